//! What is done with a session's running application: saves, recovery points, exports and
//! hand-overs.

use std::{convert::Infallible, future::pending, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use stillmade_domain::JobError;
use stillmade_engine::{SessionRun, Snapshot, ledger::Submission};
use stillmade_package::{EXPORTS_FOLDER, ExportFile};
use stillmade_protocol::{
    ExecutionId, Label, Name, journal,
    worker::{Checkpointed, Error, Failure, Revision, SessionState},
};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::{
    Session,
    access::time_until,
    adapter::Adapter,
    attendant::{Attendant, Order, Reply, Task},
    board::Claim,
    lifetimes::Closing,
    recovery::Attempt,
};

/// The application gets this long for the editor's last input before it is asked to save.
const INPUT_SETTLING: Duration = Duration::from_millis(250);
const NOTICEABLE_PAUSE: Duration = Duration::from_secs(1);
const BACKLOG_PATIENCE: Duration = Duration::from_secs(1);
/// An application that leaves a recovery point's request unread for this long is busy.
const READ_PATIENCE: Duration = Duration::from_secs(3);

pub struct Visit<'a, 'b, 'job> {
    attendant: &'a mut Attendant,
    console: SessionRun<'b, 'job>,
    adapter: Adapter,
    /// Whether the last request was an export's, and that was accepted.
    has_just_exported: bool,
}

impl<'a, 'b, 'job> Visit<'a, 'b, 'job> {
    pub fn new(
        attendant: &'a mut Attendant,
        console: SessionRun<'b, 'job>,
        adapter: Adapter,
    ) -> Self {
        Self { attendant, console, adapter, has_just_exported: false }
    }

    /// Takes one task after another until the session closes.
    pub async fn last_until(mut self, end: (Timestamp, Closing)) -> Result<(), JobError> {
        while self.attendant.closed.is_none() {
            self.enter(SessionState::Running);
            let next = self.attendant.next_task(&self.adapter.notices, end);
            match self.console.during(next).await? {
                Task::RecoveryPoint => self.take_recovery_point().await?,
                Task::Order(order) => {
                    self.carry_out(order).await?;
                    self.attendant.last_order_at = Timestamp::now();
                }
            }
        }
        Ok(())
    }

    /// A caller that has gone is not told, and its order still holds.
    async fn carry_out(&mut self, order: Order) -> Result<(), JobError> {
        let session = self.attendant.session.clone();
        match order {
            Order::Save { actor, reply } => {
                let _ = reply.send(match session.expect_editor(actor.as_ref()) {
                    Ok(()) => {
                        self.hold_input(SessionState::Saving).await;
                        self.save(actor).await?.map_err(Error::of_checkpoint)
                    }
                    Err(error) => Err(error),
                });
            }
            Order::Export { submission, operation, reply } => {
                match session.expect_editor(submission.actor.as_ref()) {
                    Ok(()) => self.export(submission, operation, reply).await?,
                    Err(error) => drop(reply.send(Err(error))),
                }
            }
            Order::HandOver { actor, term, takes_over, is_forced, reply } => {
                // The lease can move while this order waits, and again while it saves.
                let claim = || session.board.borrow().claim(&actor, takes_over, Timestamp::now());
                let saved =
                    if matches!(claim(), Ok(Claim::Save)) { self.secure().await? } else { Ok(()) };
                let how =
                    session.change(|board| board.end_claim(&actor)).and(claim()).and(match saved {
                        Ok(()) => Ok("handed-over"),
                        Err(_) if is_forced => Ok("forced"),
                        Err(failure) => Err(Error::of_checkpoint(failure)),
                    });
                let _ = reply.send(how.map(|how| session.grant_lease(actor, term, how)));
            }
            Order::Close { closing, reply } => {
                let _ = reply.send(self.close(closing).await?.map_err(Error::of_checkpoint));
            }
        }
        Ok(())
    }

    async fn close(&mut self, closing: Closing) -> Result<Result<(), Failure>, JobError> {
        let reason = closing.name();
        info!(
            message_id = journal::SESSION_CLOSING,
            stillmade_reason = reason,
            "Closing the session: {reason}"
        );
        let saved = self.secure().await?;
        let matters =
            closing == Closing::Requested || self.attendant.session.board.borrow().is_unsaved();
        match saved {
            Err(Failure { message, .. }) if matters && closing.is_final() => {
                let message = format!(
                    "the session's time is up ({reason}), and its last save failed: {message}"
                );
                Err(Failure::new("save-failed", message).into())
            }
            Err(failure) if matters => Ok(Err(failure)),
            _ => {
                self.attendant.closed = Some(closing);
                Ok(Ok(()))
            }
        }
    }

    /// Saves, unless an export just has: a further revision would supersede that export's result.
    async fn secure(&mut self) -> Result<Result<(), Failure>, JobError> {
        self.hold_input(SessionState::Saving).await;
        if self.has_just_exported && !self.attendant.session.board.borrow().is_unsaved() {
            return Ok(Ok(()));
        }
        Ok(self.save(None).await?.map(drop))
    }

    /// The input must be held already.
    async fn save(
        &mut self,
        actor: Option<Label>,
    ) -> Result<Result<Checkpointed, Failure>, JobError> {
        let payload = self.save_payload();
        let answer = self.console.during(self.adapter.ask("checkpoint", &payload)).await?;
        let saved = match still_editing(&self.attendant.session, actor.as_ref()).and(answer) {
            Ok(period) => self.console.checkpoint(period, actor).await?,
            Err(failure) => Err(failure),
        };
        if let Err(Failure { cause, .. }) = &saved {
            // The message can quote the application.
            warn!(
                message_id = journal::SAVE_FAILED,
                stillmade_cause = cause,
                "A save failed ({cause})"
            );
        }
        self.note(saved.clone().map(|it| it.revision));
        self.has_just_exported = false;
        Ok(saved)
    }

    /// The session stays `running` meanwhile, since nobody has asked for this.
    async fn take_recovery_point(&mut self) -> Result<(), JobError> {
        let (session, started) = (self.attendant.session.clone(), Instant::now());
        let editor = session.board.borrow().unsaved_by().cloned();
        let explain_if_long = async {
            sleep(NOTICEABLE_PAUSE).await;
            session.change(|board| board.is_pause_long = true);
            pending::<Infallible>().await
        };
        let snapshot = tokio::select! {
            snapshot = self.snapshot() => snapshot?,
            never = explain_if_long => match never {},
        };
        session.change(|board| (board.pause, board.is_pause_long) = (None, false));
        let kept = match snapshot {
            Some(Ok(snapshot)) => Some(self.console.keep_recovery_point(snapshot, editor).await),
            Some(Err(failure)) => Some(Err(failure)),
            None => None,
        };

        let attempt = Attempt { started, ended: Instant::now() };
        let was_failing = session.board.borrow().recovery.failure().is_some();
        session.change(|board| match kept {
            Some(Ok(taken_at)) => {
                board.recovery.note_success(attempt);
                board.recovery_point_at = Some(taken_at);
            }
            failed => {
                board.recovery.note_failure(attempt, failed.and_then(Result::err).map(for_editor))
            }
        });
        if let Some(Failure { cause, .. }) = session.board.borrow().recovery.failure()
            && !was_failing
        {
            warn!(
                message_id = journal::RECOVERY_POINT_FAILED,
                stillmade_cause = cause,
                "Recovery points are failing ({cause})"
            );
        }
        Ok(())
    }

    /// Returns `None` if the application is too busy to be asked.
    async fn snapshot(&mut self) -> Result<Option<Result<Snapshot, Failure>>, JobError> {
        self.let_input_settle().await;
        let mut payload = self.save_payload();
        payload["recoveryPoint"] = true.into();
        let (session, adapter) = (&self.attendant.session, &mut self.adapter);
        let answer = self.console.during(async {
            let exchange = match adapter.send("checkpoint", &payload) {
                Ok(exchange) => exchange,
                Err(failure) => return Some(Err(failure)),
            };
            if timeout(READ_PATIENCE, exchange.await_read()).await.is_err() {
                let missing = Failure::new("adapter-timeout", "the adapter has not started");
                return (!session.has_adapter()).then_some(Err(missing));
            }
            session.change_and_tell(|board| board.has_adapter = true, |()| false);
            Some(exchange.answer().await)
        });
        Ok(match answer.await? {
            Some(Ok(period)) => Some(self.console.snapshot(period).await?),
            Some(Err(failure)) => Some(Err(failure)),
            None => None,
        })
    }

    async fn export(
        &mut self,
        submission: Box<Submission>,
        operation: Name,
        reply: Reply<ExecutionId>,
    ) -> Result<(), JobError> {
        let actor = submission.actor.clone();
        let enrolled = async {
            let plan = self.attendant.plan(Some(operation.clone())).await?;
            // Every ID is as long as this one.
            let sample = self.export_payload(&operation, ExecutionId::random());
            (self.adapter.check_size("execute", &sample))
                .map_err(|it| Error::session(&it.cause, it.message))?;
            self.console.enrol(*submission, plan).await
        };
        let (answer, export) = match enrolled.await {
            Ok(Ok(export)) => (Ok(export.execution()), Some(export)),
            Ok(Err(repeated)) => (Ok(repeated), None),
            Err(error) => (Err(error), None),
        };
        let _ = reply.send(answer);
        let Some(export) = export else { return Ok(()) };
        let execution = export.execution();

        self.hold_input(SessionState::Exporting).await;
        let (execute, flush) = (self.export_payload(&operation, execution), self.save_payload());
        let ask = async {
            self.adapter.ask("execute", &execute).await?;
            let period = self.adapter.ask("checkpoint", &flush).await?;
            still_editing(&self.attendant.session, actor.as_ref()).map(|()| period)
        };
        let exported = self.console.export(export, folder_of(execution), ask).await?;
        self.has_just_exported = exported.is_ok();
        self.note(exported);
        Ok(())
    }

    fn save_payload(&self) -> Value {
        json!({"documentPaths": self.attendant.session.blueprint.documents})
    }

    fn export_payload(&self, operation: &Name, execution: ExecutionId) -> Value {
        let Session { blueprint, board, .. } = &*self.attendant.session;
        let (folder, revision) = (folder_of(execution), &board.borrow().revision);
        let locate = |ExportFile { port, path, mime_type }: &ExportFile| json!({"port": port, "path": format!("{folder}/{path}"), "mimeType": mime_type});
        json!({
            "operation": operation,
            "executionId": execution,
            "stateRevision": revision.as_ref().map(|it| it.revision.to_string()).unwrap_or_default(),
            "stateSha256": revision.as_ref().map(|it| it.saved.state),
            "inputs": blueprint.inputs,
            "outputFiles": Value::from_iter(blueprint.exports[operation].iter().map(locate)),
        })
    }

    async fn hold_input(&mut self, state: SessionState) {
        // Input that waited for the last save or recovery point came before this order.
        let mut board = self.attendant.session.board.subscribe();
        self.attendant.session.change(|board| board.pause = None);
        let _ = timeout(BACKLOG_PATIENCE, board.wait_for(|board| board.backlogs == 0)).await;
        self.enter(state);
        self.let_input_settle().await;
    }

    async fn let_input_settle(&mut self) {
        let last_input = self.attendant.session.board.borrow().last_input;
        sleep(time_until(last_input + INPUT_SETTLING).min(INPUT_SETTLING)).await;
    }

    fn enter(&self, state: SessionState) {
        let left = self.adapter.requests_left;
        self.attendant.session.change(|board| (board.state, board.requests_left) = (state, left));
    }

    fn note(&self, outcome: Result<Revision, Failure>) {
        self.attendant.session.change(|board| match outcome {
            Ok(revision) => board.accept(revision),
            Err(failure) => board.failure = Some(for_editor(failure)),
        });
    }
}

/// The receipt will name the actor, who may have lost the lease while the adapter worked.
fn still_editing(session: &Session, actor: Option<&Label>) -> Result<(), Failure> {
    session.expect_editor(actor).map_err(|error| Failure::new("not-editor", error))
}

/// The page shows this failure to a person who can do nothing about the worker's disk.
fn for_editor(mut failure: Failure) -> Failure {
    if failure.cause == "disk-full" {
        failure.message = "the worker's disk is full; keep this session open, and save again once \
                           its administrator has made room"
            .into();
    }
    failure
}

fn folder_of(export: ExecutionId) -> String {
    format!("{EXPORTS_FOLDER}/{export}")
}
