//! The handle through which the host's calls, the driver and the streams reach one session.

use std::sync::Arc;

use jiff::Timestamp;
use stillmade_domain::Cause;
use stillmade_engine::{Engine, Submission};
use stillmade_jobs::SessionPlanner;
use stillmade_protocol::{
    ExecutionId, Label, Name, journal,
    worker::{self, Checkpointed, Error, Lease, Recording, SessionState},
};
use stillmade_store::Store;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tracing::{Span, info, info_span, span::EnteredSpan};

use crate::{lease::LeaseRequest, lifetimes::CloseReason, shared::SharedState};

/// When this many commands are queued, further callers wait for room in the queue.
const MAX_QUEUED_COMMANDS: usize = 16;

pub struct Session {
    pub id: ExecutionId,
    pub planner: SessionPlanner,
    pub(crate) engine: Arc<Engine>,
    pub(crate) has_clipboard: bool,
    /// Announcing each edit through `shared` would wake every stream, and not only the driver.
    pub(crate) wake_driver: Notify,
    shared: watch::Sender<SharedState>,
    commands: mpsc::Sender<Command>,
}

/// Work that needs the application. The session's driver carries out one command at a time. Only
/// the driver issues `RecoveryPoint`, once the editor's input is paused for it.
pub enum Command {
    RecoveryPoint,
    Save { actor: Option<Label>, reply: ReplyTo<Checkpointed> },
    Export { submission: Box<Submission>, operation: Name, reply: ReplyTo<ExecutionId> },
    HandOver { request: LeaseRequest, reply: ReplyTo<Lease> },
    Close { reason: CloseReason, reply: ReplyTo<()> },
}

/// A command is carried out even if its caller has gone, so a failure to reply is always ignored.
pub type ReplyTo<T> = oneshot::Sender<Result<T, Error>>;

impl Session {
    pub(crate) fn new(
        id: ExecutionId,
        engine: Arc<Engine>,
        planner: SessionPlanner,
        shared: SharedState,
        has_clipboard: bool,
    ) -> (Arc<Self>, mpsc::Receiver<Command>) {
        let (commands, queue) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let (shared, wake_driver) = (watch::Sender::new(shared), Notify::new());
        let session = Self { id, planner, engine, has_clipboard, wake_driver, shared, commands };
        (Arc::new(session), queue)
    }

    pub fn is_at(&self, project: &Label, placement: &Label) -> bool {
        (&self.planner.project, &self.planner.placement) == (project, placement)
    }

    pub fn has_ended(&self) -> bool {
        self.read().state == SessionState::Ended
    }

    pub fn describe(&self) -> worker::Session {
        let (shared, planner) = (self.read(), &self.planner);
        worker::Session {
            session: self.id,
            project: planner.project.clone(),
            placement: planner.placement.clone(),
            package: planner.package,
            application: planner.application.clone(),
            state: shared.state,
            exports: planner.exports.keys().cloned().collect(),
            lease: shared.lease.current(Timestamp::now()).cloned(),
            viewers: shared.viewers.connected().cloned().collect(),
            unsaved: shared.is_unsaved(),
            at_risk: shared.recovery.is_at_risk(),
            recovery_point_at: shared.recovery_point_at,
            recovery_failure: shared.recovery.failure().cloned(),
            revision: shared.revision.clone(),
            failure: shared.failure.clone(),
            requests_left: shared.requests_left,
            ends_at: shared.ends_at,
            ending: shared.ending.clone(),
        }
    }

    /// Whether the adapter has been seen to load. A session keeps running even if it has not.
    pub fn has_adapter(&self) -> bool {
        self.read().has_adapter
    }

    pub fn recording(&self) -> Result<Recording, Error> {
        match &self.read().recorder {
            Some(recorder) => recorder.recording(),
            None => {
                Err(Cause::NotRecorded.refuse_session("the session was opened without recording"))
            }
        }
    }

    /// Returns a receiver that is woken whenever the result of [`Self::describe`] may have changed.
    pub fn changes(&self) -> watch::Receiver<impl Sized + use<>> {
        self.subscribe()
    }

    /// A save without an actor is the host's own, and needs no editor lease.
    pub async fn save(&self, actor: Option<Label>) -> Result<Checkpointed, Error> {
        self.send(|reply| Command::Save { actor, reply }).await
    }

    /// Returns the export's job as soon as that job is recorded, without waiting for its result.
    pub async fn export(
        &self,
        submission: Submission,
        operation: Option<Name>,
    ) -> Result<ExecutionId, Error> {
        let operation = self.planner.export(operation.as_ref())?.0.clone();
        self.send(|reply| Command::Export { submission: submission.into(), operation, reply }).await
    }

    /// Saves and ends the session. Succeeds once the session has ended, even for another reason.
    pub async fn close(&self, reason: CloseReason) -> Result<(), Error> {
        if self.read().state == SessionState::Queued {
            self.engine.cancel(self.id);
        } else if let Err(error) = self.send(|reply| Command::Close { reason, reply }).await
            && !self.has_ended()
        {
            return Err(error);
        }
        self.wait_until_ended().await;
        Ok(())
    }

    /// Queues a command for the driver, and waits for the reply.
    pub(crate) async fn send<T>(
        &self,
        command: impl FnOnce(ReplyTo<T>) -> Command,
    ) -> Result<T, Error> {
        if self.read().state == SessionState::Queued {
            return Err(Cause::SessionQueued.refuse_session("the session waits for a slot"));
        }
        let (reply, answer) = oneshot::channel();
        // When the session ends, its commands are dropped, and that closes their reply channels.
        let _ = self.commands.send(command(reply)).await;
        if let Ok(answer) = answer.await {
            return answer;
        }
        self.wait_until_ended().await;
        Err(self.read().ended_error())
    }

    /// Locks the shared state for reading. Drop the result before any update, or that will
    /// deadlock.
    pub(crate) fn read(&self) -> watch::Ref<'_, SharedState> {
        self.shared.borrow()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<SharedState> {
        self.shared.subscribe()
    }

    /// Runs `change` as one atomic step, and then wakes every subscriber.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut SharedState) -> T) -> T {
        self.update_and_wake_if(change, |_| true)
    }

    pub(crate) fn update_quietly<T>(&self, change: impl FnOnce(&mut SharedState) -> T) -> T {
        self.update_and_wake_if(change, |_| false)
    }

    /// Every stream is a subscriber, so a change that each viewer makes often must not wake them
    /// all.
    pub(crate) fn update_and_wake_if<T>(
        &self,
        change: impl FnOnce(&mut SharedState) -> T,
        must_wake: impl FnOnce(&T) -> bool,
    ) -> T {
        let mut value = None;
        self.shared.send_if_modified(|shared| must_wake(value.insert(change(shared))));
        value.expect("the closure has run")
    }

    /// Checks and changes the editor lease in one atomic step, and logs any change of holder. The
    /// time is read under the lock, so that it cannot go stale while the lock is awaited.
    pub(crate) fn update_lease<T>(&self, step: impl FnOnce(&mut SharedState, Timestamp) -> T) -> T {
        let (value, event) =
            self.update(|shared| (step(shared, Timestamp::now()), shared.lease.event.take()));
        if let Some((actor, event)) = event {
            let _span = self.enter_span();
            info!(
                message_id = journal::LEASE_CHANGED,
                stillmade_actor = %actor,
                stillmade_event = %event,
                "Editor lease: {event}",
            );
        }
        value
    }

    /// Writes the lease's holder to the records, where each accepting transaction checks it. The
    /// holder is read inside the transaction, so that no earlier holder can overwrite a later one.
    pub(crate) async fn record_lease(&self) -> Result<(), Error> {
        let (session, shared) = (self.id, self.subscribe());
        let holder = move || shared.borrow().lease.holder(Timestamp::now());
        let write =
            move |store: &Store| store.write(|it| it.leases().set_holder(session, holder()));
        Ok(self.engine.store.with(write).await?)
    }

    /// Adds the session's identities to journal entries that are made outside its job.
    pub(crate) fn enter_span(&self) -> EnteredSpan {
        // The driver runs inside the job's span, which has the same fields.
        if Span::current().metadata().is_some_and(|span| span.name() == "job") {
            return Span::none().entered();
        }
        info_span!(
            "session",
            stillmade_execution_id = %self.id,
            stillmade_project = %self.planner.project,
            stillmade_placement = %self.planner.placement,
        )
        .entered()
    }

    /// Returns once the session has either started or ended.
    pub async fn wait_until_started(&self) {
        let is_pending = |state| matches!(state, SessionState::Queued | SessionState::Starting);
        let _ = self.subscribe().wait_for(|shared| !is_pending(shared.state)).await;
    }

    pub async fn wait_until_ended(&self) {
        let _ = self.subscribe().wait_for(|shared| shared.state == SessionState::Ended).await;
    }
}
