//! One session, as the host, its attendant and its streams share it.

use std::sync::Arc;

use jiff::Timestamp;
use stillmade_engine::{Engine, ledger::Submission};
use stillmade_jobs::Blueprint;
use stillmade_protocol::{
    ExecutionId, Label, Name,
    worker::{self, Checkpointed, Error, Recording, Revision, SessionState},
};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tracing::{Span, info_span, span::EnteredSpan};

use crate::{
    Closing,
    attendant::{Order, Reply},
    board::Board,
};

/// Further callers wait to be let in.
const MAX_WAITING_ORDERS: usize = 16;

pub struct Session {
    pub id: ExecutionId,
    pub blueprint: Blueprint,
    pub(crate) engine: Arc<Engine>,
    pub(crate) board: watch::Sender<Board>,
    /// Wakes the attendant alone, since telling the whole board of each edit would wake every stream.
    pub(crate) edited: Notify,
    pub(crate) has_clipboard: bool,
    orders: mpsc::Sender<Order>,
}

impl Session {
    pub(crate) fn new(
        id: ExecutionId,
        engine: Arc<Engine>,
        blueprint: Blueprint,
        restored: Option<Revision>,
        has_clipboard: bool,
    ) -> (Arc<Self>, mpsc::Receiver<Order>) {
        let (orders, inbox) = mpsc::channel(MAX_WAITING_ORDERS);
        let board = watch::Sender::new(Board::new(restored));
        let edited = Notify::new();
        let session =
            Arc::new(Self { id, blueprint, engine, board, edited, has_clipboard, orders });
        tokio::spawn(session.clone().expire_leases());
        (session, inbox)
    }

    pub fn is_at(&self, project: &Label, placement: &Label) -> bool {
        (&self.blueprint.project, &self.blueprint.placement) == (project, placement)
    }

    pub fn has_ended(&self) -> bool {
        self.board.borrow().state == SessionState::Ended
    }

    pub fn describe(&self) -> worker::Session {
        let (board, blueprint) = (self.board.borrow(), &self.blueprint);
        worker::Session {
            session: self.id,
            project: blueprint.project.clone(),
            placement: blueprint.placement.clone(),
            package: blueprint.package,
            application: blueprint.application.clone(),
            state: board.state,
            exports: blueprint.exports.keys().cloned().collect(),
            lease: board.lease(Timestamp::now()).cloned(),
            viewers: board.viewers().cloned().collect(),
            unsaved: board.is_unsaved(),
            at_risk: board.recovery.is_at_risk(),
            recovery_point_at: board.recovery_point_at,
            recovery_failure: board.recovery.failure().cloned(),
            revision: board.revision.clone(),
            failure: board.failure.clone(),
            requests_left: board.requests_left,
            ends_at: board.ends_at,
            ending: board.ending.clone(),
        }
    }

    /// Whether the adapter was seen to load. A session runs without that, once it has waited for it.
    pub fn has_adapter(&self) -> bool {
        self.board.borrow().has_adapter
    }

    pub fn recording(&self) -> Result<Recording, Error> {
        let not_recorded =
            || Error::session("not-recorded", "the session was opened without recording");
        self.board.borrow().recorder.as_ref().ok_or_else(not_recorded)?.recording()
    }

    /// Changes whenever [`Self::describe`] may.
    pub fn news(&self) -> watch::Receiver<impl Sized + use<>> {
        self.board.subscribe()
    }

    /// Without an actor it is the host's own save, which needs no lease.
    pub async fn save(&self, actor: Option<Label>) -> Result<Checkpointed, Error> {
        self.order(|reply| Order::Save { actor, reply }).await
    }

    /// Returns once the export is recorded.
    pub async fn export(
        &self,
        submission: Submission,
        operation: Option<Name>,
    ) -> Result<ExecutionId, Error> {
        let operation = self.blueprint.export(operation.as_ref())?.0.clone();
        self.order(|reply| Order::Export { submission: submission.into(), operation, reply }).await
    }

    /// Returns once it has ended, in whatever way.
    pub async fn close(&self, closing: Closing) -> Result<(), Error> {
        let state = self.board.borrow().state;
        if state == SessionState::Queued {
            self.engine.cancel(self.id);
        } else {
            match self.order(|reply| Order::Close { closing, reply }).await {
                Err(error) if !self.has_ended() => return Err(error),
                _ => {}
            }
        }
        self.await_end().await;
        Ok(())
    }

    /// The attendant takes one order at a time.
    pub(crate) async fn order<T>(&self, order: impl FnOnce(Reply<T>) -> Order) -> Result<T, Error> {
        if self.board.borrow().state == SessionState::Queued {
            return Err(Error::session("session-queued", "the session waits for a slot"));
        }
        let (reply, answer) = oneshot::channel();
        // An order that is not carried out is dropped, which the answer shows.
        let _ = self.orders.send(order(reply)).await;
        match answer.await {
            Ok(answer) => answer,
            Err(_) => {
                self.await_end().await;
                Err(self.board.borrow().ended())
            }
        }
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        self.change_and_tell(change, |_| true)
    }

    /// Telling wakes every stream, so what each viewer does often must not tell the others.
    pub(crate) fn change_and_tell<T>(
        &self,
        change: impl FnOnce(&mut Board) -> T,
        is_news: impl FnOnce(&T) -> bool,
    ) -> T {
        let mut value = None;
        self.board.send_if_modified(|board| is_news(value.insert(change(board))));
        value.expect("it was just set")
    }

    /// Puts the session's identities on journal entries that its job does not make.
    pub(crate) fn enter_span(&self) -> EnteredSpan {
        // The attendant's own entries have them already.
        if Span::current().metadata().is_some_and(|it| it.name() == "job") {
            return Span::none().entered();
        }
        info_span!(
            "session",
            stillmade_execution_id = %self.id,
            stillmade_project = %self.blueprint.project,
            stillmade_placement = %self.blueprint.placement,
        )
        .entered()
    }

    async fn await_end(&self) {
        let _ = self.board.subscribe().wait_for(|board| board.state == SessionState::Ended).await;
    }
}
