//! What a session is doing, and who may watch and edit it. There is no I/O here.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use stillmade_engine::{Channels, Expiry};
use stillmade_protocol::{
    Digest, Label,
    worker::{Error, Failure, Lease, Revision, SessionState, Viewer, ViewerRole},
};
use tokio::time::Instant;

use crate::{
    recorder::Recorder,
    recovery::Recovery,
    rfb::{Input, Pressed},
};

const MAX_TOKENS: usize = 4096;
const MAX_STREAMS: usize = 256;

#[derive(Default)]
pub struct Board {
    pub state: SessionState,
    /// Present while a display can be shown.
    pub channels: Option<Arc<Channels>>,
    pub revision: Option<Revision>,
    /// Of the last save or export, or of the session once it has ended.
    pub failure: Option<Failure>,
    pub requests_left: u32,
    pub ends_at: Option<Timestamp>,
    pub ending: Option<String>,
    /// Whether the application's adapter has read its context.
    pub has_adapter: bool,
    /// When the application last got any input.
    pub last_input: Timestamp,
    /// What the editor has down in the application.
    pub pressed: Pressed,
    /// Present while a recovery point is due or under way. Input then waits as soon as the editor
    /// has no more than this down.
    pub pause: Option<Pressed>,
    /// Whether a recovery point is taking long enough for the editor to notice.
    pub is_pause_long: bool,
    /// How many streams have input that has waited, and is not yet passed on.
    pub backlogs: usize,
    pub recovery: Recovery,
    /// When the recovery point was taken, if there is one.
    pub recovery_point_at: Option<Timestamp>,
    /// The width that an editor last gave the screen.
    pub screen_width: Option<u16>,
    pub recorder: Option<Recorder>,
    /// Whose keys or clicks it has got since the last accepted save.
    unsaved_by: Option<Label>,
    lease: Option<(Lease, Expiry)>,
    /// Those who wait for a save before they get the lease.
    claimants: Vec<Label>,
    /// By the digest of their secret.
    tokens: HashMap<Digest, Pass>,
    streams: BTreeMap<StreamId, Pass>,
    /// Of an actor's streams that could edit, only the one nearest to the end does.
    edit_order: VecDeque<StreamId>,
    last_stream: u64,
}

/// What a token allows.
#[derive(Clone)]
pub struct Pass {
    pub viewer: Viewer,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    /// Decides when it has expired, since the clock can go back.
    pub expiry: Expiry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(u64);

/// What stands between an actor and the lease.
#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    Nothing,
    /// Another's work must be saved first.
    Save,
}

impl Board {
    pub fn new(revision: Option<Revision>) -> Self {
        Self { revision, ..Self::default() }
    }

    pub fn ended(&self) -> Error {
        let cause = self.ending.as_deref().unwrap_or_default();
        let detail =
            self.failure.as_ref().map(|it| format!(": {}", it.message)).unwrap_or_default();
        Error::session("session-ended", format!("the session has ended ({cause}){detail}"))
    }

    pub fn end(&mut self, ending: String, failure: Option<Failure>) {
        if let Some(recovered) = failure.as_ref().and_then(|it| it.recovered.clone()) {
            self.revision = Some(*recovered);
        }
        (self.state, self.ending, self.failure) = (SessionState::Ended, Some(ending), failure);
        (self.channels, self.lease, self.requests_left) = (None, None, 0);
    }

    /// Input waits meanwhile, so that what is captured is what the editor saw.
    pub fn holds_input(&self) -> bool {
        matches!(self.state, SessionState::Saving | SessionState::Exporting)
            || self.pause.is_some_and(|at_most| self.pressed <= at_most)
    }

    pub fn is_unsaved(&self) -> bool {
        self.unsaved_by.is_some()
    }

    pub fn unsaved_by(&self) -> Option<&Label> {
        self.unsaved_by.as_ref()
    }

    pub fn accept(&mut self, revision: Revision) {
        (self.revision, self.unsaved_by, self.failure) = (Some(revision), None, None);
        self.recovery_point_at = None;
        self.recovery.note_save();
    }

    pub fn note_input(&mut self, input: &Input, now: Timestamp) {
        self.last_input = now;
        self.recorder.iter_mut().for_each(|recorder| recorder.note(input, now));
        if let Input::Resize(message) = input {
            self.screen_width = Some(u16::from_be_bytes([message[2], message[3]]));
        }
    }

    /// Returns whether that is news.
    pub fn note_edit(&mut self, stream: StreamId, now: Instant) -> bool {
        let was_known = self.is_unsaved() && self.recovery.is_at_risk();
        if let Some(Pass { viewer, .. }) = self.streams.get(&stream) {
            self.unsaved_by = Some(viewer.actor.clone());
            self.recovery.note_edit(now);
        }
        !was_known
    }

    pub fn lease(&self, now: Timestamp) -> Option<&Lease> {
        self.lease.as_ref().filter(|(_, expiry)| !expiry.has_passed(now)).map(|(lease, _)| lease)
    }

    pub fn lease_expiry(&self) -> Option<Expiry> {
        self.lease.as_ref().map(|(_, expiry)| expiry.clone())
    }

    pub fn expect_editor(&self, actor: &Label, now: Timestamp) -> Result<(), Error> {
        match self.lease(now) {
            _ if self.state == SessionState::Ended => Err(self.ended()),
            Some(lease) if lease.actor == *actor => Ok(()),
            _ => Err(Error::session("not-editor", "the actor does not hold the editor lease")),
        }
    }

    pub fn claim(&self, actor: &Label, takes_over: bool, now: Timestamp) -> Result<Claim, Error> {
        let has_work = match self.lease(now) {
            _ if self.state == SessionState::Ended => return Err(self.ended()),
            Some(lease) if lease.actor == *actor => false,
            Some(Lease { actor, expires_at }) if !takes_over => {
                let reason = format!(
                    "{:?} holds the lease until {expires_at}; wait, or take it over",
                    actor.as_str()
                );
                return Err(Error::session("lease-held", reason));
            }
            Some(_) => true,
            None => self.unsaved_by.as_ref().is_some_and(|editor| editor != actor),
        };
        Ok(if has_work && self.channels.is_some() { Claim::Save } else { Claim::Nothing })
    }

    pub fn begin_claim(&mut self, actor: Label) {
        self.claimants.push(actor);
    }

    pub fn end_claim(&mut self, actor: &Label) -> Result<(), Error> {
        let place = self.claimants.iter().position(|it| it == actor);
        let revoked = || Error::session("not-editor", "the actor was revoked during the save");
        place.map(|place| drop(self.claimants.swap_remove(place))).ok_or_else(revoked)
    }

    /// Returns the one before, even if it has expired.
    pub fn set_lease(&mut self, lease: Option<Lease>) -> Option<Lease> {
        let expiry = lease.as_ref().map(|it| Expiry::new(Timestamp::now(), it.expires_at));
        std::mem::replace(&mut self.lease, lease.zip(expiry)).map(|(lease, _)| lease)
    }

    pub fn add_token(&mut self, secret: Digest, pass: Pass) -> Result<(), Error> {
        self.tokens.retain(|_, it| !it.expiry.has_passed(pass.issued_at));
        if self.state == SessionState::Ended {
            return Err(self.ended());
        }
        if self.tokens.len() == MAX_TOKENS {
            return Err(Error::Busy {
                reason: format!("the session has {MAX_TOKENS} live tokens"),
            });
        }
        self.tokens.insert(secret, pass);
        Ok(())
    }

    pub fn revoke(&mut self, actor: &Label) {
        self.claimants.retain(|it| it != actor);
        self.tokens.retain(|_, pass| pass.viewer.actor != *actor);
        self.streams.retain(|_, pass| pass.viewer.actor != *actor);
        self.edit_order.retain(|stream| self.streams.contains_key(stream));
    }

    /// An error here, and below, is the cause with which the stream is closed.
    pub fn join(&mut self, secret: Digest, now: Timestamp) -> Result<StreamId, &'static str> {
        let pass = self.redeem(secret, now)?;
        if self.streams.len() == MAX_STREAMS {
            return Err("too-many-viewers");
        }
        self.last_stream += 1;
        self.streams.insert(StreamId(self.last_stream), pass);
        self.edit_order.push_front(StreamId(self.last_stream));
        Ok(StreamId(self.last_stream))
    }

    /// Makes it the one of its actor's streams that edits. Returns whether that is news.
    pub fn prefer(&mut self, stream: StreamId) -> bool {
        let is_news = self.edit_order.back() != Some(&stream);
        self.edit_order.retain(|it| *it != stream);
        self.edit_order.push_back(stream);
        is_news
    }

    /// The role may change, but not the actor. Returns whether anyone needs to know.
    pub fn renew(
        &mut self,
        stream: StreamId,
        secret: Digest,
        now: Timestamp,
    ) -> Result<bool, &'static str> {
        let (old, pass) = (self.pass(stream, now)?, self.redeem(secret, now)?);
        if old.viewer.actor != pass.viewer.actor {
            return Err("token-invalid");
        }
        let is_news = old.viewer.role != pass.viewer.role || pass.expires_at < old.expires_at;
        self.streams.insert(stream, pass);
        Ok(is_news)
    }

    pub fn leave(&mut self, stream: StreamId) {
        self.streams.remove(&stream);
        self.edit_order.retain(|it| *it != stream);
    }

    pub fn pass(&self, stream: StreamId, now: Timestamp) -> Result<&Pass, &'static str> {
        let pass = self.streams.get(&stream).ok_or("revoked")?;
        if pass.expiry.has_passed(now) { Err("token-expired") } else { Ok(pass) }
    }

    /// Whether its role and the lease allow editing. Its actor may have other such streams.
    pub fn is_editors(&self, stream: StreamId, now: Timestamp) -> bool {
        self.pass(stream, now).is_ok_and(|Pass { viewer, .. }| {
            viewer.role == ViewerRole::Editor
                && self.lease(now).is_some_and(|lease| lease.actor == viewer.actor)
        })
    }

    pub fn may_edit(&self, stream: StreamId, now: Timestamp) -> bool {
        self.is_editors(stream, now)
            && self.edit_order.iter().rfind(|it| self.is_editors(**it, now)) == Some(&stream)
    }

    pub fn viewers(&self) -> impl Iterator<Item = &Viewer> {
        self.streams.values().map(|pass| &pass.viewer)
    }

    fn redeem(&self, secret: Digest, now: Timestamp) -> Result<Pass, &'static str> {
        self.tokens
            .get(&secret)
            .filter(|it| !it.expiry.has_passed(now))
            .cloned()
            .ok_or("token-invalid")
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn actor(name: &str) -> Label {
        name.parse().unwrap()
    }

    /// "a" holds the lease until second 10.
    fn board() -> Board {
        let folder = File::open("/").unwrap().into();
        let channels = Some(Arc::new(Channels { folder, job_uid: 1, display_uid: 2 }));
        let lease =
            Some((Lease { actor: actor("a"), expires_at: at(10) }, Expiry::new(at(0), at(10))));
        Board { state: SessionState::Running, channels, lease, ..Board::default() }
    }

    /// It lasts until second 20.
    fn token(board: &mut Board, name: &str, role: ViewerRole) -> Digest {
        let (secret, viewer) =
            (Digest::of(format!("{name} {role}")), Viewer { actor: actor(name), role });
        let expiry = Expiry::new(at(0), at(20));
        board
            .add_token(secret, Pass { viewer, issued_at: at(0), expires_at: at(20), expiry })
            .unwrap();
        secret
    }

    fn join(board: &mut Board, name: &str, role: ViewerRole) -> StreamId {
        let secret = token(board, name, role);
        board.join(secret, at(0)).unwrap()
    }

    #[test]
    fn editing_needs_both_the_role_and_a_lease_that_has_not_expired() {
        let mut board = board();
        let holder = join(&mut board, "a", ViewerRole::Editor);
        let watching = join(&mut board, "a", ViewerRole::Viewer);
        let other = join(&mut board, "b", ViewerRole::Editor);
        let editing = |now| [holder, watching, other].map(|it| board.may_edit(it, at(now)));
        assert_eq!((editing(9), editing(10)), ([true, false, false], [false; 3]));
    }

    #[test]
    fn one_stream_of_the_lease_holder_edits_at_a_time() {
        let mut board = board();
        let streams = [(); 2].map(|()| join(&mut board, "a", ViewerRole::Editor));
        let editing = |board: &Board| streams.map(|it| board.may_edit(it, at(1)));
        assert_eq!(editing(&board), [true, false]);
        board.prefer(streams[1]);
        assert_eq!(editing(&board), [false, true]);
        board.leave(streams[1]);
        assert_eq!(editing(&board), [true, false]);
    }

    #[test]
    fn anothers_work_is_saved_before_the_lease_moves() {
        let mut board = board();
        assert!(board.claim(&actor("b"), false, at(9)).is_err());
        assert_eq!(board.claim(&actor("b"), true, at(9)).unwrap(), Claim::Save);
        assert_eq!(board.claim(&actor("b"), false, at(10)).unwrap(), Claim::Nothing);

        let stream = join(&mut board, "a", ViewerRole::Editor);
        assert!(
            board.note_edit(stream, Instant::now()) && !board.note_edit(stream, Instant::now())
        );
        assert_eq!(board.claim(&actor("b"), false, at(10)).unwrap(), Claim::Save);
        assert_eq!(board.claim(&actor("a"), false, at(10)).unwrap(), Claim::Nothing);
    }

    #[test]
    fn a_stream_lasts_only_while_its_own_actor_has_a_token() {
        let mut board = board();
        let [ours, theirs] = ["a", "b"].map(|name| token(&mut board, name, ViewerRole::Viewer));
        let [stream, other] = [ours, theirs].map(|secret| board.join(secret, at(0)).unwrap());
        assert_eq!(board.renew(stream, theirs, at(1)), Err("token-invalid"));
        assert_eq!(board.pass(stream, at(20)).err(), Some("token-expired"));
        assert_eq!(board.join(ours, at(0)), Err("token-invalid"));

        board.revoke(&actor("a"));
        assert_eq!(board.pass(stream, at(1)).err(), Some("revoked"));
        assert_eq!(board.join(ours, at(1)), Err("token-invalid"));
        assert!(board.pass(other, at(1)).is_ok());
    }
}
