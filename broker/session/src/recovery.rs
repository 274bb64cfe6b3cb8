//! Decides when a session's next recovery point is due. There is no I/O here.
//!
//! A recovery point, or "point", is a copy of unsaved work that survives a crash. The editor's
//! input is paused while a point is taken. Points are therefore taken while the editor rests if
//! possible, and less often for a document that is slow to save.

use std::time::Duration;

use stillmade_protocol::worker::Failure;
use tokio::time::Instant;

use crate::rfb::Pressed;

/// An editor who has sent no key or click for this long is resting.
const REST: Duration = Duration::from_secs(2);
/// Every edit should be in a point after this long. The promise is 30 s, which leaves time for a
/// stroke to end.
const TARGET_AGE: Duration = Duration::from_secs(20);
/// A key that is held down delays a point by at most this long.
const MAX_WAIT_FOR_KEY: Duration = Duration::from_secs(3);
/// A rest leads to a point only once this many times the last point's duration has passed.
const WORK_PER_POINT: u32 = 3;
/// With no new input, the wait between points is at least this many times the last point's
/// duration.
const IDLE_PER_POINT: u32 = 10;
/// The wait before a retry doubles with each failure, up to this limit.
const MAX_RETRY: Duration = Duration::from_secs(16);
/// A single failure is often bad timing, so failures are reported only after this many in a row.
const FAILURES_TO_REPORT: u32 = 2;

/// Tracks which edits a crash would lose, and how the latest attempts at a point went.
#[derive(Default)]
pub struct RecoverySchedule {
    /// When the oldest edit that is in no revision or point was made.
    oldest_edit: Option<Instant>,
    newest_edit: Option<Instant>,
    /// Whether a point is needed at once, because the next input may make the application quit.
    is_urgent: bool,
    last_attempt: Option<PointAttempt>,
    failures_in_a_row: u32,
    last_failure: Option<Failure>,
}

/// One attempt to take a point. An attempt starts when the input is paused.
#[derive(Clone, Copy)]
pub struct PointAttempt {
    pub started: Instant,
    pub ended: Instant,
}

impl RecoverySchedule {
    pub fn is_at_risk(&self) -> bool {
        self.oldest_edit.is_some()
    }

    /// The latest failure, once there have been enough in a row to report.
    pub fn failure(&self) -> Option<&Failure> {
        self.last_failure.as_ref().filter(|_| self.failures_in_a_row >= FAILURES_TO_REPORT)
    }

    pub fn note_edit(&mut self, now: Instant) {
        self.oldest_edit.get_or_insert(now);
        self.newest_edit = Some(now);
    }

    pub fn make_urgent(&mut self) {
        self.is_urgent = true;
    }

    /// Records that a revision holds every edit. The last attempt is kept to estimate a point's
    /// cost.
    pub fn note_save(&mut self) {
        *self = Self { last_attempt: self.last_attempt, ..Self::default() };
    }

    /// Records that a point holds every edit from before the attempt.
    pub fn note_success(&mut self, attempt: PointAttempt) {
        // A newer edit may have been queued since the attempt started, so its age counts from then.
        let has_newer_edit = self.newest_edit.is_some_and(|edit| edit > attempt.started);
        *self = Self {
            oldest_edit: has_newer_edit.then_some(attempt.started),
            newest_edit: self.newest_edit,
            is_urgent: self.is_urgent && has_newer_edit,
            last_attempt: Some(attempt),
            ..Self::default()
        };
    }

    /// `failure` is `None` if the application was only too busy to be asked.
    pub fn note_failure(&mut self, attempt: PointAttempt, failure: Option<Failure>) {
        (self.last_attempt, self.is_urgent) = (Some(attempt), false);
        self.failures_in_a_row += 1;
        self.last_failure = failure.or(self.last_failure.take());
    }

    /// When the next point is due. Returns `None` if there has been no edit since the last save.
    pub fn due(&self) -> Option<Instant> {
        let newest_edit = self.newest_edit?;
        if self.is_urgent {
            return Some(newest_edit);
        }
        let cost = self.last_attempt.map(|it| it.ended - it.started).unwrap_or_default();
        let after = |wait| self.last_attempt.map_or(newest_edit, |it| it.ended + wait);
        if self.failures_in_a_row > 0 {
            let retry = REST * 2_u32.pow(self.failures_in_a_row.min(8) - 1);
            return Some(after(retry.min(MAX_RETRY).max(cost)));
        }
        let Some(oldest_edit) = self.oldest_edit else {
            // Points continue without input, because one click can start work that takes a long
            // time.
            return Some(after(TARGET_AGE.max(cost * IDLE_PER_POINT)));
        };
        let after_rest = (newest_edit + REST).max(after(cost * WORK_PER_POINT));
        let at_latest = oldest_edit + TARGET_AGE.saturating_sub(cost);
        let at_latest = self.last_attempt.map_or(at_latest, |it| at_latest.max(it.ended + cost));
        Some(after_rest.min(at_latest))
    }

    /// If a point is due, returns the most that the editor may be pressing when the input is
    /// paused.
    ///
    /// A button is never allowed, because the pause would cut a stroke in two. A key that stays
    /// down during the pause would repeat, so a key is allowed only when the point cannot wait.
    pub fn pause_threshold(&self, now: Instant) -> Option<Pressed> {
        let due = self.due().filter(|due| *due <= now)?;
        let cannot_wait = self.is_urgent || now >= due + MAX_WAIT_FOR_KEY;
        Some(if cannot_wait { Pressed::Key } else { Pressed::Nothing })
    }

    /// When the result of [`Self::pause_threshold`] will next change, if nothing else happens.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        let due = self.due()?;
        [due, due + MAX_WAIT_FOR_KEY].into_iter().find(|time| *time > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(100);

    /// Plays ten minutes, with an edit at each step that `edits_at` picks. Returns the greatest age
    /// that an unprotected edit reached, and the greatest share of the time that had gone to points
    /// when another point began.
    fn play(cost: Duration, edits_at: impl Fn(u32) -> bool) -> (Duration, f64) {
        let (start, mut recovery) = (Instant::now(), RecoverySchedule::default());
        let (mut oldest, mut greatest_age, mut spent) = (None, Duration::ZERO, Duration::ZERO);
        let (mut steps, mut greatest_share) = (0..6000, 0.0);
        while let Some(step) = steps.next() {
            let now = start + STEP * step;
            if edits_at(step) {
                recovery.note_edit(now);
                oldest.get_or_insert(now);
            }
            if recovery.pause_threshold(now).is_some() {
                let ended = now + cost;
                greatest_age = greatest_age.max(ended - oldest.unwrap_or(ended));
                let mut waiting = steps.by_ref().take(cost.div_duration_f64(STEP) as usize);
                let waited: Vec<_> = waiting.by_ref().filter(|step| edits_at(*step)).collect();
                oldest = waited.first().map(|step| start + STEP * *step);
                oldest.iter().for_each(|_| recovery.note_edit(ended));
                recovery.note_success(PointAttempt { started: now, ended });
                greatest_share = f64::max(greatest_share, spent.div_duration_f64(now - start));
                spent += cost;
            }
        }
        (greatest_age, greatest_share)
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
        let (start, mut recovery) = (Instant::now(), RecoverySchedule::default());
        assert_eq!(recovery.due(), None);
        recovery.note_edit(start);
        assert_eq!(recovery.due(), Some(start + REST));
        let pause_threshold =
            |seconds| recovery.pause_threshold(start + Duration::from_secs(seconds));
        assert_eq!(
            [1, 2, 600].map(pause_threshold),
            [None, Some(Pressed::Nothing), Some(Pressed::Key)]
        );

        let ended = start + REST + STEP;
        recovery.note_success(PointAttempt { started: start + REST, ended });
        assert_eq!((recovery.is_at_risk(), recovery.due()), (false, Some(ended + TARGET_AGE)));
    }

    #[test]
    fn only_a_repeated_failure_is_reported_and_a_busy_application_never_is() {
        let (now, mut recovery) = (Instant::now(), RecoverySchedule::default());
        let (attempt, failure) = (PointAttempt { started: now, ended: now }, Failure::new("x", ""));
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
