//! The rules of the editor lease, which lets one actor at a time edit a session.
//!
//! Each method that changes the lease makes its own checks, so one lock around the call makes the
//! check and the change atomic. There is no I/O here, and the caller passes the time in.

use std::time::Duration;

use jiff::Timestamp;
use stillmade_domain::{Cause, Editor};
use stillmade_engine::Expiry;
use stillmade_protocol::{
    Label,
    worker::{Error, Failure, Lease},
};

#[derive(Default)]
pub struct EditorLease {
    /// An expired lease stays here until [`Self::expire`] removes it or a new one replaces it.
    held: Option<(Lease, Expiry)>,
    /// This rises whenever the lease goes to another actor than the last one who had it.
    epoch: u64,
    last_holder: Option<Label>,
    /// The actors who will get the lease once the previous editor's work is saved.
    waiting: Vec<Label>,
    /// The latest change of holder, which the caller takes and logs.
    pub event: Option<(Label, LeaseEvent)>,
}

pub struct LeaseRequest {
    pub actor: Label,
    pub term: Duration,
    /// Whether to take the lease from an actor who still holds it.
    pub takes_over: bool,
    /// Whether to take the lease even if the previous editor's work cannot be saved.
    pub is_forced: bool,
}

/// What a session would have to save before its lease moves.
#[derive(Clone, Copy)]
pub struct UnsavedWork<'a> {
    pub is_application_running: bool,
    pub unsaved_by: Option<&'a Label>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum LeaseEvent {
    Acquired,
    HandedOver,
    Forced,
    Released,
    Expired,
}

impl EditorLease {
    pub fn current(&self, now: Timestamp) -> Option<&Lease> {
        self.held.as_ref().filter(|(_, expiry)| !expiry.has_passed(now)).map(|(lease, _)| lease)
    }

    pub fn is_held_by(&self, actor: &Label, now: Timestamp) -> bool {
        self.current(now).is_some_and(|lease| lease.actor == *actor)
    }

    pub fn time_left(&self, now: Timestamp) -> Option<Duration> {
        self.held.as_ref().map(|(_, expiry)| expiry.time_left(now))
    }

    pub fn holder(&self, now: Timestamp) -> Option<Editor> {
        self.current(now).map(|lease| Editor { actor: lease.actor.clone(), epoch: self.epoch })
    }

    /// Refuses an actor who does not hold the lease.
    pub fn editor(&self, actor: &Label, now: Timestamp) -> Result<Editor, Error> {
        self.holder(now).filter(|holder| holder.actor == *actor).ok_or_else(Editor::refusal)
    }

    /// Whether another actor's work must be saved before `request` is granted.
    pub fn needs_save(&self, request: &LeaseRequest, work: UnsavedWork, now: Timestamp) -> bool {
        let previous_editor = self.current(now).map(|lease| &lease.actor).or(work.unsaved_by);
        work.is_application_running
            && previous_editor.is_some_and(|actor| *actor != request.actor)
            && self.expect_available(request, now).is_ok()
    }

    /// Returns `None` if a save must come first. The actor then waits for [`Self::hand_over`].
    pub fn acquire(
        &mut self,
        request: &LeaseRequest,
        work: UnsavedWork,
        now: Timestamp,
    ) -> Result<Option<Lease>, Error> {
        self.expect_available(request, now)?;
        if self.needs_save(request, work, now) {
            self.waiting.push(request.actor.clone());
            return Ok(None);
        }
        Ok(Some(self.assign(&request.actor, request.term, LeaseEvent::Acquired, now)))
    }

    /// Answers an actor who has waited for a save. The request is checked again, because the lease
    /// can move and the actor can be revoked while the save is under way.
    pub fn hand_over(
        &mut self,
        request: &LeaseRequest,
        save_failure: Option<Failure>,
        now: Timestamp,
    ) -> Result<Lease, Error> {
        let Some(index) = self.waiting.iter().position(|actor| *actor == request.actor) else {
            return Err(Cause::NotEditor.refuse_session("the actor was revoked during the save"));
        };
        self.waiting.swap_remove(index);
        self.expect_available(request, now)?;
        let event = match save_failure {
            None => LeaseEvent::HandedOver,
            Some(_) if request.is_forced => LeaseEvent::Forced,
            Some(failure) => return Err(Error::of_checkpoint(failure)),
        };
        Ok(self.assign(&request.actor, request.term, event, now))
    }

    pub fn renew(&mut self, actor: Label, term: Duration, now: Timestamp) -> Result<Lease, Error> {
        self.editor(&actor, now)?;
        Ok(self.assign(&actor, term, LeaseEvent::Acquired, now))
    }

    /// Does nothing unless `actor` holds the lease.
    pub fn release(&mut self, actor: &Label, now: Timestamp) {
        if self.is_held_by(actor, now) {
            self.event = self.held.take().map(|(lease, _)| (lease.actor, LeaseEvent::Released));
        }
    }

    /// Ends the actor's lease, and the actor's requests that are waiting for a save.
    pub fn revoke(&mut self, actor: &Label, now: Timestamp) {
        self.waiting.retain(|waiting| waiting != actor);
        self.release(actor, now);
    }

    /// Does nothing unless the lease has expired.
    pub fn expire(&mut self, now: Timestamp) {
        let expired = self.held.take_if(|(_, expiry)| expiry.has_passed(now));
        self.event = expired.map(|(lease, _)| (lease.actor, LeaseEvent::Expired));
    }

    fn expect_available(&self, request: &LeaseRequest, now: Timestamp) -> Result<(), Error> {
        match self.current(now) {
            Some(Lease { actor, expires_at }) if *actor != request.actor && !request.takes_over => {
                Err(Cause::LeaseHeld.refuse_session(format!(
                    "{:?} holds the lease until {expires_at}; wait, or take it over",
                    actor.as_str()
                )))
            }
            _ => Ok(()),
        }
    }

    /// If `actor` holds the lease already, this is a renewal, and nothing is logged.
    fn assign(&mut self, actor: &Label, term: Duration, how: LeaseEvent, now: Timestamp) -> Lease {
        if !self.is_held_by(actor, now) {
            self.event = Some((actor.clone(), how));
        }
        if self.last_holder.replace(actor.clone()).as_ref() != Some(actor) {
            self.epoch += 1;
        }
        let lease = Lease { actor: actor.clone(), expires_at: now + term };
        self.held = Some((lease.clone(), Expiry::new(now, lease.expires_at)));
        lease
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERM: Duration = Duration::from_secs(1000);
    const SAVED: UnsavedWork = UnsavedWork { is_application_running: true, unsaved_by: None };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn actor(name: &str) -> Label {
        name.parse().unwrap()
    }

    fn request(name: &str) -> LeaseRequest {
        LeaseRequest { actor: actor(name), term: TERM, takes_over: false, is_forced: false }
    }

    fn takeover(name: &str) -> LeaseRequest {
        LeaseRequest { takes_over: true, ..request(name) }
    }

    /// Returns a lease that "a" holds until second 1000.
    fn held_by_a() -> EditorLease {
        let mut lease = EditorLease::default();
        lease.acquire(&request("a"), SAVED, at(0)).unwrap().unwrap();
        assert_eq!(lease.event.take(), Some((actor("a"), LeaseEvent::Acquired)));
        lease
    }

    fn cause<T>(result: Result<T, Error>) -> Cause {
        match result {
            Err(Error::SessionRefused { cause, .. } | Error::CheckpointFailed { cause, .. }) => {
                cause.parse().unwrap()
            }
            _ => panic!("the call was not refused with a cause"),
        }
    }

    #[test]
    fn another_actors_work_is_saved_before_the_lease_moves() {
        let (mut lease, a) = (held_by_a(), actor("a"));
        let unsaved = UnsavedWork { unsaved_by: Some(&a), ..SAVED };
        assert_eq!(cause(lease.acquire(&request("b"), SAVED, at(999))), Cause::LeaseHeld);
        assert!(!lease.needs_save(&request("b"), unsaved, at(999)));
        assert_eq!(lease.acquire(&takeover("b"), SAVED, at(999)).unwrap(), None);
        assert!(lease.is_held_by(&a, at(999)));
        let not_started = UnsavedWork { is_application_running: false, ..SAVED };
        assert!(!lease.needs_save(&takeover("b"), not_started, at(999)));

        assert!(!lease.needs_save(&request("b"), SAVED, at(1000)));
        assert!(lease.needs_save(&request("b"), unsaved, at(1000)));
        assert!(!lease.needs_save(&request("a"), unsaved, at(1000)));
    }

    #[test]
    fn a_failed_save_keeps_the_lease_where_it_is_unless_forced() {
        let (mut lease, failure) = (held_by_a(), Some(Cause::AdapterFailed.failure("")));
        let forced = LeaseRequest { is_forced: true, ..takeover("b") };
        lease.acquire(&takeover("b"), SAVED, at(1)).unwrap();
        let refused = lease.hand_over(&takeover("b"), failure.clone(), at(2));
        assert_eq!(cause(refused), Cause::AdapterFailed);
        assert!(lease.is_held_by(&actor("a"), at(2)));

        lease.acquire(&forced, SAVED, at(3)).unwrap();
        assert_eq!(lease.hand_over(&forced, failure, at(4)).unwrap().expires_at, at(1004));
        assert_eq!(lease.event, Some((actor("b"), LeaseEvent::Forced)));
    }

    #[test]
    fn a_request_is_checked_again_after_its_save() {
        let (mut lease, a) = (held_by_a(), actor("a"));
        lease.acquire(&takeover("b"), SAVED, at(1)).unwrap();
        lease.revoke(&actor("b"), at(2));
        assert_eq!(cause(lease.hand_over(&takeover("b"), None, at(3))), Cause::NotEditor);

        let unsaved = UnsavedWork { unsaved_by: Some(&a), ..SAVED };
        assert_eq!(lease.acquire(&request("b"), unsaved, at(1000)).unwrap(), None);
        assert!(lease.acquire(&request("a"), unsaved, at(1001)).unwrap().is_some());
        assert_eq!(cause(lease.hand_over(&request("b"), None, at(1002))), Cause::LeaseHeld);
    }

    #[test]
    fn the_epoch_outlasts_renewals_but_not_another_holder() {
        let mut lease = held_by_a();
        let editor = lease.editor(&actor("a"), at(1)).ok();
        lease.renew(actor("a"), TERM, at(500)).unwrap();
        lease.acquire(&request("a"), SAVED, at(600)).unwrap();
        assert!(editor.is_some() && lease.holder(at(1599)) == editor && lease.event.is_none());

        lease.release(&actor("a"), at(1599));
        lease.acquire(&request("a"), SAVED, at(1599)).unwrap();
        assert_eq!(lease.holder(at(1599)), editor);

        for (from, to) in [("a", "b"), ("b", "a")] {
            lease.release(&actor(from), at(1599));
            lease.acquire(&request(to), SAVED, at(1599)).unwrap();
        }
        assert_ne!(Some(lease.editor(&actor("a"), at(1599)).unwrap()), editor);
    }

    #[test]
    fn only_its_holder_or_its_expiry_ends_a_lease() {
        let mut lease = held_by_a();
        lease.release(&actor("b"), at(1));
        lease.expire(at(999));
        assert_eq!(cause(lease.renew(actor("b"), TERM, at(999))), Cause::NotEditor);
        assert!(lease.is_held_by(&actor("a"), at(999)) && lease.event.is_none());

        assert_eq!(cause(lease.renew(actor("a"), TERM, at(1000))), Cause::NotEditor);
        assert_eq!(lease.current(at(1)), None, "setting the clock back revives no lease");
        lease.expire(at(1));
        assert_eq!(lease.event, Some((actor("a"), LeaseEvent::Expired)));
    }
}
