//! Decides when a session's next recovery point is due. There is no I/O here.
//!
//! The editor's input waits while a point is taken. So a point is taken in a pause where there is
//! one, and a document that is slow to save is saved less often.

use std::time::Duration;

use stillmade_protocol::worker::Failure;
use tokio::time::Instant;

use crate::rfb::Pressed;

/// With no key or click for this long, the editor is taken to have paused.
const PAUSE: Duration = Duration::from_secs(2);
/// An edit is in a point after this long. The rest of the promised 30 s is for a stroke to end.
const TARGET_AGE: Duration = Duration::from_secs(20);
/// A key that is down puts a point off for no longer than this.
const KEY_PATIENCE: Duration = Duration::from_secs(3);
/// Between points that are taken in pauses, the editor gets this many times their duration.
const WORK_PER_POINT: u32 = 3;
/// The same, for points that follow no new input.
const IDLE_PER_POINT: u32 = 10;
/// The wait after a failure doubles up to this.
const MAX_RETRY: Duration = Duration::from_secs(16);
/// One failure is often a matter of timing, and is not worth alarming anyone.
const FAILURES_TO_REPORT: u32 = 2;

/// How far a session's unsaved work is protected against a crash.
#[derive(Default)]
pub struct Recovery {
    /// The oldest edit that no revision or point holds.
    oldest_edit: Option<Instant>,
    newest_edit: Option<Instant>,
    /// Whether input waits for a point, because it may make the application quit.
    is_urgent: bool,
    last_attempt: Option<Attempt>,
    failures_in_a_row: u32,
    last_failure: Option<Failure>,
}

/// One try at a point, from when input began to wait.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub started: Instant,
    pub ended: Instant,
}

impl Recovery {
    pub fn is_at_risk(&self) -> bool {
        self.oldest_edit.is_some()
    }

    /// Why points keep failing, if they do.
    pub fn failure(&self) -> Option<&Failure> {
        self.last_failure.as_ref().filter(|_| self.failures_in_a_row >= FAILURES_TO_REPORT)
    }

    pub fn note_edit(&mut self, now: Instant) {
        self.oldest_edit.get_or_insert(now);
        self.newest_edit = Some(now);
    }

    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// A revision holds every edit. The last attempt stays, as a measure of what a point costs.
    pub fn note_save(&mut self) {
        *self = Self { last_attempt: self.last_attempt, ..Self::default() };
    }

    /// A point now holds every edit from before the attempt.
    pub fn note_success(&mut self, attempt: Attempt) {
        // An edit that arrived afterwards may have been waiting since the start.
        let has_newer_edit = self.newest_edit.is_some_and(|edit| edit > attempt.started);
        *self = Self {
            oldest_edit: has_newer_edit.then_some(attempt.started),
            newest_edit: self.newest_edit,
            is_urgent: self.is_urgent && has_newer_edit,
            last_attempt: Some(attempt),
            ..Self::default()
        };
    }

    /// Without a `failure`, the application was merely busy.
    pub fn note_failure(&mut self, attempt: Attempt, failure: Option<Failure>) {
        (self.last_attempt, self.is_urgent) = (Some(attempt), false);
        self.failures_in_a_row += 1;
        self.last_failure = failure.or(self.last_failure.take());
    }

    /// When the next point is due. None is, until there is an edit since the last save.
    pub fn due(&self) -> Option<Instant> {
        let newest_edit = self.newest_edit?;
        if self.is_urgent {
            return Some(newest_edit);
        }
        let cost = self.last_attempt.map(|it| it.ended - it.started).unwrap_or_default();
        let after = |wait| self.last_attempt.map_or(newest_edit, |it| it.ended + wait);
        if self.failures_in_a_row > 0 {
            let retry = PAUSE * 2_u32.pow(self.failures_in_a_row.min(8) - 1);
            return Some(after(retry.min(MAX_RETRY).max(cost)));
        }
        let Some(oldest_edit) = self.oldest_edit else {
            // An application can go on working long after the click that started it.
            return Some(after(TARGET_AGE.max(cost * IDLE_PER_POINT)));
        };
        let in_pause = (newest_edit + PAUSE).max(after(cost * WORK_PER_POINT));
        let at_latest = oldest_edit + TARGET_AGE.saturating_sub(cost);
        Some(in_pause.min(self.last_attempt.map_or(at_latest, |it| at_latest.max(it.ended + cost))))
    }

    /// If a point is due: the most that the editor may have down as it is taken.
    ///
    /// That is never a button, since the point would cut a stroke in two. A key that stays
    /// down while input waits would repeat, so that is avoided for as long as there is time.
    pub fn may_be_pressed(&self, now: Instant) -> Option<Pressed> {
        let due = self.due().filter(|due| *due <= now)?;
        Some(if self.is_urgent || now >= due + KEY_PATIENCE {
            Pressed::Key
        } else {
            Pressed::Nothing
        })
    }

    /// When [`Self::may_be_pressed`] next changes by itself.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        let due = self.due()?;
        [due, due + KEY_PATIENCE].into_iter().find(|time| *time > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(100);

    /// Plays ten minutes, with an edit at each step that `edits_at` picks. Returns the greatest age
    /// that an unprotected edit reached, and the share of the time that went to points.
    fn play(cost: Duration, edits_at: impl Fn(u32) -> bool) -> (Duration, f64) {
        let (start, mut recovery) = (Instant::now(), Recovery::default());
        let (mut oldest, mut greatest_age, mut points) = (None, Duration::ZERO, 0);
        let mut steps = 0..6000;
        while let Some(step) = steps.next() {
            let now = start + STEP * step;
            if edits_at(step) {
                recovery.note_edit(now);
                oldest.get_or_insert(now);
            }
            if recovery.may_be_pressed(now).is_some() {
                let ended = now + cost;
                greatest_age = greatest_age.max(ended - oldest.unwrap_or(ended));
                let mut waiting = steps.by_ref().take(cost.div_duration_f64(STEP) as usize);
                let waited: Vec<_> = waiting.by_ref().filter(|step| edits_at(*step)).collect();
                oldest = waited.first().map(|step| start + STEP * *step);
                oldest.iter().for_each(|_| recovery.note_edit(ended));
                recovery.note_success(Attempt { started: now, ended });
                points += 1;
            }
        }
        (greatest_age, (cost * points).div_duration_f64(STEP * 6000))
    }

    #[test]
    fn no_edit_grows_30_seconds_old_and_the_editor_keeps_half_of_the_time() {
        for cost in [200, 1000, 5000, 9000].map(Duration::from_millis) {
            for period in [1, 15, 25, 70, 400] {
                let (age, share) = play(cost, |step| step % period == 0);
                assert!(age > Duration::ZERO && age < Duration::from_secs(30), "{cost:?} {age:?}");
                assert!(share <= 0.5, "{cost:?} {period} {share}");
            }
        }
    }

    #[test]
    fn a_point_follows_a_pause_and_then_keeps_coming_slowly() {
        let (start, mut recovery) = (Instant::now(), Recovery::default());
        assert_eq!(recovery.due(), None);
        recovery.note_edit(start);
        assert_eq!(recovery.due(), Some(start + PAUSE));
        let may_be_pressed =
            |seconds| recovery.may_be_pressed(start + Duration::from_secs(seconds));
        assert_eq!(
            [1, 2, 600].map(may_be_pressed),
            [None, Some(Pressed::Nothing), Some(Pressed::Key)]
        );

        let ended = start + PAUSE + STEP;
        recovery.note_success(Attempt { started: start + PAUSE, ended });
        assert_eq!((recovery.is_at_risk(), recovery.due()), (false, Some(ended + TARGET_AGE)));
    }

    #[test]
    fn only_a_repeated_failure_is_reported_and_a_busy_application_never_is() {
        let (now, mut recovery) = (Instant::now(), Recovery::default());
        let (attempt, failure) = (Attempt { started: now, ended: now }, Failure::new("x", ""));
        recovery.note_edit(now);
        (0..40).for_each(|_| recovery.note_failure(attempt, None));
        assert_eq!((recovery.failure(), recovery.due()), (None, Some(now + MAX_RETRY)));

        recovery.note_success(attempt);
        recovery.note_failure(attempt, Some(failure.clone()));
        assert_eq!(recovery.failure(), None);
        recovery.note_failure(attempt, Some(failure.clone()));
        assert_eq!(recovery.failure(), Some(&failure));
    }
}
