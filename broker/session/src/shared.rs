//! The state of one session that the host's calls, the driver and the streams share. There is no
//! I/O here.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use stillmade_domain::Cause;
use stillmade_engine::Channels;
use stillmade_protocol::{
    Label,
    worker::{Error, Failure, Revision, SessionState},
};
use tokio::time::Instant;

use crate::{
    lease::{EditorLease, UnsavedWork},
    recorder::Recorder,
    recovery::RecoverySchedule,
    rfb::{Input, Pressed},
    viewers::{StreamId, Viewers},
};

#[derive(Default)]
pub struct SharedState {
    pub state: SessionState,
    /// Present from the application's start until the session ends.
    pub channels: Option<Arc<Channels>>,
    /// Whether the application's adapter has been seen to read its context or a request.
    pub has_adapter: bool,
    /// How many more requests fit in the current adapter session.
    pub requests_left: u32,
    pub ends_at: Option<Timestamp>,
    /// The name of the reason for which the session ended.
    pub ending: Option<String>,
    /// Why the last save or export failed. Once the session has ended, why the session failed.
    pub failure: Option<Failure>,

    pub lease: EditorLease,
    pub viewers: Viewers,

    pub revision: Option<Revision>,
    /// The last actor whose keys or clicks reached the application since the last accepted save.
    pub unsaved_by: Option<Label>,
    pub recovery: RecoverySchedule,
    pub recovery_point_at: Option<Timestamp>,

    pub last_input_at: Timestamp,
    /// When [`Self::observe_idleness`] first saw the session unused. This is on the monotonic clock,
    /// so that setting the system's clock gives no session's slot away.
    pub idle_since: Option<Instant>,
    /// What the editor is pressing in the application.
    pub pressed: Pressed,
    /// Present while a recovery point is due or under way. Input is then paused as soon as the
    /// editor is pressing no more than this.
    pub pause_threshold: Option<Pressed>,
    /// Whether a recovery point has paused the input for long enough that the editor may notice.
    pub is_pause_long: bool,
    /// The streams that have queued input that the display has not been sent yet.
    pub streams_with_backlog: BTreeSet<StreamId>,
    /// The screen's width, if an editor has resized the screen.
    pub screen_width: Option<u16>,
    pub recorder: Option<Recorder>,
}

impl SharedState {
    /// The refusal for a call on a session that has ended.
    pub fn ended_error(&self) -> Error {
        let ending = self.ending.as_deref().unwrap_or_default();
        let detail = self.failure.as_ref().map_or(String::new(), |it| format!(": {}", it.message));
        Cause::SessionEnded.refuse_session(format!("the session has ended ({ending}){detail}"))
    }

    pub fn expect_open(&self) -> Result<(), Error> {
        if self.state == SessionState::Ended { Err(self.ended_error()) } else { Ok(()) }
    }

    pub fn end(&mut self, ending: String, failure: Option<Failure>) {
        if let Some(recovered) = failure.as_ref().and_then(|it| it.recovered.clone()) {
            self.revision = Some(*recovered);
        }
        (self.state, self.ending, self.failure) = (SessionState::Ended, Some(ending), failure);
        (self.channels, self.lease, self.requests_left) = (None, EditorLease::default(), 0);
    }

    /// Input is paused during a capture, so that the captured documents are what the editor saw.
    pub fn is_input_paused(&self) -> bool {
        matches!(self.state, SessionState::Saving | SessionState::Exporting)
            || self.pause_threshold.is_some_and(|threshold| self.pressed <= threshold)
    }

    pub fn is_unsaved(&self) -> bool {
        self.unsaved_by.is_some()
    }

    pub fn note_save(&mut self, revision: Revision) {
        (self.revision, self.unsaved_by, self.failure) = (Some(revision), None, None);
        self.recovery_point_at = None;
        self.recovery.note_save();
    }

    pub fn note_use(&mut self, now: Timestamp) {
        (self.last_input_at, self.idle_since) = (now, None);
    }

    /// Saves do not count as use, or a host that saves on a timer would keep its slot for ever.
    pub fn observe_idleness(&mut self, now: Instant) {
        let can_be_idle = matches!(self.state, SessionState::Running | SessionState::Saving);
        self.idle_since = can_be_idle.then(|| self.idle_since.unwrap_or(now));
    }

    pub fn note_input(&mut self, input: &Input, now: Timestamp) {
        self.note_use(now);
        self.recorder.iter_mut().for_each(|recorder| recorder.note(input, now));
        if let Input::Resize(message) = input {
            self.screen_width = Some(u16::from_be_bytes([message[2], message[3]]));
        }
    }

    /// Returns whether the edit changes the status that viewers see.
    pub fn note_edit(&mut self, editor: Label, now: Instant) -> bool {
        let was_shown = self.is_unsaved() && self.recovery.is_at_risk();
        self.unsaved_by = Some(editor);
        self.recovery.note_edit(now);
        !was_shown
    }

    /// Returns the editor lease, together with the work that it may have to wait for.
    pub fn lease_and_work(&mut self) -> (&mut EditorLease, UnsavedWork<'_>) {
        let is_application_running = self.channels.is_some();
        (
            &mut self.lease,
            UnsavedWork { is_application_running, unsaved_by: self.unsaved_by.as_ref() },
        )
    }

    /// Returns the stream's actor, if the actor holds the editor lease and the stream's role is
    /// `editor`. The actor may have other such streams.
    pub fn editor_of(&self, stream: StreamId, now: Timestamp) -> Option<&Label> {
        let holder = &self.lease.current(now)?.actor;
        self.viewers.could_edit(stream, holder, now).then_some(holder)
    }

    /// Whether `stream` is the one stream whose new input is accepted.
    pub fn is_editing(&self, stream: StreamId, now: Timestamp) -> bool {
        let editor = self.editor_of(stream, now);
        editor.and_then(|actor| self.viewers.editing_stream(actor, now)) == Some(stream)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use stillmade_protocol::worker::ViewerRole;

    use super::*;
    use crate::{
        lease::LeaseRequest,
        viewers::tests::{actor, at, join},
    };

    #[test]
    fn editing_needs_both_the_role_and_a_lease_that_has_not_expired() {
        let (mut shared, term) = (SharedState::default(), Duration::from_secs(10));
        let request = LeaseRequest { actor: actor("a"), term, takes_over: false, is_forced: false };
        let (lease, work) = shared.lease_and_work();
        lease.acquire(&request, work, at(0)).unwrap();
        let holder = join(&mut shared.viewers, "a", ViewerRole::Editor);
        let watching = join(&mut shared.viewers, "a", ViewerRole::Viewer);
        let other = join(&mut shared.viewers, "b", ViewerRole::Editor);
        let editing = |now| [holder, watching, other].map(|it| shared.is_editing(it, at(now)));
        assert_eq!((editing(9), editing(10)), ([true, false, false], [false; 3]));
    }

    #[test]
    fn input_ends_an_idle_period_but_a_save_does_not() {
        let (mut shared, start) = (SharedState::default(), Instant::now());
        let observe = |shared: &mut SharedState, state, second| {
            shared.state = state;
            shared.observe_idleness(start + Duration::from_secs(second));
            shared.idle_since.map(|since| (since - start).as_secs())
        };
        assert_eq!(observe(&mut shared, SessionState::Starting, 0), None);
        assert_eq!(observe(&mut shared, SessionState::Running, 1), Some(1));
        assert_eq!(observe(&mut shared, SessionState::Saving, 2), Some(1));
        shared.note_use(at(2));
        assert_eq!(observe(&mut shared, SessionState::Running, 3), Some(3));
    }

    #[test]
    fn only_the_first_edit_changes_the_status() {
        let mut shared = SharedState::default();
        let changes = [(); 2].map(|()| shared.note_edit(actor("a"), Instant::now()));
        assert_eq!(changes, [true, false]);
        assert_eq!(shared.lease_and_work().1.unsaved_by, Some(&actor("a")));
    }
}
