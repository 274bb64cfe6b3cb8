//! One run of a session's application: its saves, exports and hand-overs.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use stillmade_lifecycle::{Console, Setback, ledger::Submission};
use stillmade_package::{EXPORTS_FOLDER, ExportFile};
use stillmade_protocol::{
    ExecutionId, Label, Name, journal,
    worker::{Checkpointed, Error, Failure, Revision, SessionState},
};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::{
    Session,
    access::time_until,
    adapter::Adapter,
    attendant::{Attendant, Order, Reply},
    board::Claim,
    lifetimes::Closing,
};

/// The application gets this long for the editor's last input before it is asked to save.
const INPUT_SETTLING: Duration = Duration::from_millis(250);
/// With only these left, a save reopens the application. Several, since that save may fail.
const RESERVED_REQUESTS: u32 = 8;
const REQUESTS_TO_EXPORT: u32 = 2;

pub struct Visit<'a, 'b, 'job> {
    attendant: &'a mut Attendant,
    console: Console<'b, 'job>,
    adapter: Adapter,
    /// Whether the last request was an export's, and that was accepted.
    has_just_exported: bool,
    must_reopen: bool,
    is_closing: bool,
}

impl<'a, 'b, 'job> Visit<'a, 'b, 'job> {
    pub fn new(attendant: &'a mut Attendant, console: Console<'b, 'job>, adapter: Adapter) -> Self {
        let (has_just_exported, must_reopen, is_closing) = Default::default();
        Self { attendant, console, adapter, has_just_exported, must_reopen, is_closing }
    }

    /// Takes orders until the session closes or the application must be reopened.
    pub async fn last_until(mut self, end: (Timestamp, Closing)) -> Result<(), Setback> {
        while self.attendant.closed.is_none() && !self.must_reopen {
            self.enter(SessionState::Running);
            let order = match self.attendant.deferred.take() {
                Some(order) => order,
                None => self.console.during(self.attendant.next_order(end)).await?,
            };
            self.carry_out(order).await?;
        }
        Ok(())
    }

    /// A caller that has gone is not told, and its order still holds.
    async fn carry_out(&mut self, order: Order) -> Result<(), Setback> {
        let session = self.attendant.session.clone();
        match order {
            Order::Save { actor, reply } => {
                let _ = reply.send(match session.expect_editor(actor.as_ref()) {
                    Ok(()) => self.save(actor).await?.map_err(Error::of_checkpoint),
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

    async fn close(&mut self, closing: Closing) -> Result<Result<(), Failure>, Setback> {
        let reason = closing.name();
        info!(
            message_id = journal::SESSION_CLOSING,
            stillmade_reason = reason,
            "Closing the session: {reason}"
        );
        self.is_closing = true;
        let saved = self.secure().await?;
        self.is_closing = false;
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
    async fn secure(&mut self) -> Result<Result<(), Failure>, Setback> {
        if self.has_just_exported && !self.attendant.session.board.borrow().is_unsaved() {
            self.enter(SessionState::Saving);
            return Ok(Ok(()));
        }
        Ok(self.save(None).await?.map(drop))
    }

    async fn save(
        &mut self,
        actor: Option<Label>,
    ) -> Result<Result<Checkpointed, Failure>, Setback> {
        if self.adapter.requests_left == 1 && !self.is_closing {
            let reason = "the application's last request is kept for closing the session";
            return Ok(Err(Failure::new("requests-exhausted", reason)));
        }
        self.hold_input(SessionState::Saving).await;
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
        self.must_reopen = saved.is_ok() && self.adapter.requests_left < RESERVED_REQUESTS;
        Ok(saved)
    }

    async fn export(
        &mut self,
        submission: Box<Submission>,
        operation: Name,
        reply: Reply<ExecutionId>,
    ) -> Result<(), Setback> {
        if self.adapter.requests_left < RESERVED_REQUESTS + REQUESTS_TO_EXPORT {
            match self.save(submission.actor.clone()).await? {
                Ok(_) => {
                    self.attendant.deferred = Some(Order::Export { submission, operation, reply });
                    self.must_reopen = true;
                }
                Err(failure) => drop(reply.send(Err(Error::of_checkpoint(failure)))),
            }
            return Ok(());
        }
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
        self.enter(state);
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
            Err(failure) => board.failure = Some(failure),
        });
    }
}

/// The receipt will name the actor, who may have lost the lease while the adapter worked.
fn still_editing(session: &Session, actor: Option<&Label>) -> Result<(), Failure> {
    session.expect_editor(actor).map_err(|error| Failure::new("not-editor", error))
}

fn folder_of(export: ExecutionId) -> String {
    format!("{EXPORTS_FOLDER}/{export}")
}
