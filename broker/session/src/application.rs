//! A session's running application, and the steps of a save, a recovery point and an export.
//!
//! Each has the same three steps: pause the editor's input, ask the adapter to write the
//! documents, and have the engine capture them.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use stillmade_domain::{Cause, Editor, JobError};
use stillmade_engine::{CaptureError, SessionRun, Snapshot, Submission, Submitted};
use stillmade_package::{EXPORTS_FOLDER, ExportFile};
use stillmade_protocol::{
    ExecutionId, Label, Name, journal,
    worker::{Checkpointed, Error, Failure, Lease, SessionState},
};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::{
    adapter::Adapter,
    lease::LeaseRequest,
    lifetimes::{CloseReason, time_until},
    recovery::PointAttempt,
    session::{ReplyTo, Session},
};

/// How long commands wait for the adapter of a starting application to read its context.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// The application gets this long to handle the editor's last input before it is asked to save.
const INPUT_SETTLING: Duration = Duration::from_millis(250);
/// When a recovery point has paused input for this long, the page says so.
const NOTICEABLE_PAUSE: Duration = Duration::from_secs(1);
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(1);
/// An application that leaves a recovery point's request unread for this long counts as busy.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Application<'run, 'job> {
    session: Arc<Session>,
    pub run: SessionRun<'run, 'job>,
    pub adapter: Adapter,
    /// Whether the latest save or export was an export that succeeded.
    has_just_exported: bool,
}

impl<'run, 'job> Application<'run, 'job> {
    /// Lets the application start, and waits for its adapter to load.
    pub async fn start(
        session: Arc<Session>,
        mut run: SessionRun<'run, 'job>,
        ends_at: Timestamp,
    ) -> Result<Self, JobError> {
        let (channels, planner) = (Arc::new(run.take_channels()?), &session.planner);
        let adapter = Adapter::open(channels.clone(), planner.package, planner.acknowledge)
            .map_err(|it| JobError::fault(format!("cannot open the adapter's channel: {it}")))?;
        session.update(|shared| {
            (shared.state, shared.ends_at) = (SessionState::Starting, Some(ends_at));
            shared.requests_left = adapter.requests_left;
        });
        run.release().await?;
        session.update(|shared| shared.channels = Some(channels));
        let limit = START_TIMEOUT.min(time_until(ends_at));
        let has_adapter = run.during(timeout(limit, adapter.wait_until_read())).await?.is_ok();
        session.update(|shared| shared.has_adapter = has_adapter);
        Ok(Self { session, run, adapter, has_just_exported: false })
    }

    pub fn enter(&self, state: SessionState) {
        let left = self.adapter.requests_left;
        self.session.update(|shared| (shared.state, shared.requests_left) = (state, left));
    }

    /// Refuses an actor who does not hold the editor lease. A command without an actor is the
    /// host's own, and needs no lease.
    pub async fn editor(&mut self, actor: Option<Label>) -> Result<Option<Editor>, Error> {
        let Some(actor) = actor else { return Ok(None) };
        let editor = self.session.read().lease.editor(&actor, Timestamp::now())?;
        // The store may have failed when the lease last moved, and the acceptance checks the record.
        self.session.record_lease().await.map(|()| Some(editor))
    }

    pub async fn save_as(&mut self, editor: Option<Editor>) -> Result<Checkpointed, CaptureError> {
        self.pause_input(SessionState::Saving).await;
        self.checkpoint(self.save_payload(), editor).await
    }

    /// Saves the previous editor's work, if that is still needed, and then moves the editor lease.
    pub async fn hand_over(
        &mut self,
        request: LeaseRequest,
        reply: ReplyTo<Lease>,
    ) -> Result<(), JobError> {
        // The lease may have moved while this command was queued.
        let without_save = self.session.update_lease(|shared, now| {
            let (lease, work) = shared.lease_and_work();
            (!lease.needs_save(&request, work, now)).then(|| lease.hand_over(&request, None, now))
        });
        let answer = match without_save {
            Some(answer) => answer,
            None => {
                let failure = failure_of(self.save_unless_exported(self.save_payload()).await)?;
                self.session.update_lease(|it, now| it.lease.hand_over(&request, failure, now))
            }
        };
        // The previous editor's export must be refused from the moment of this reply.
        let _ = reply.send(self.session.record_lease().await.and(answer));
        Ok(())
    }

    /// Succeeds if the session may now end. A failed save prevents that only if the host asked for
    /// the close or there is unsaved input.
    pub async fn save_before_closing(&mut self, reason: CloseReason) -> Result<(), CaptureError> {
        info!(
            message_id = journal::SESSION_CLOSING,
            stillmade_reason = %reason,
            "Closing the session: {reason}"
        );
        let mut payload = self.save_payload();
        payload["closing"] = true.into();
        let failure = failure_of(self.save_unless_exported(payload).await)?;
        let needs_save = reason == CloseReason::Requested || self.session.read().is_unsaved();
        match failure.filter(|_| needs_save) {
            Some(Failure { message, .. }) if reason.is_deadline() => {
                let message = format!(
                    "the session's time is up ({reason}), and its last save failed: {message}"
                );
                Err(CaptureError::RunEnded(Cause::SaveFailed.failure(message).into()))
            }
            Some(failure) => Err(CaptureError::Failed(failure)),
            None => Ok(()),
        }
    }

    /// An export saves the documents too. Saving again with no edit in between would add a revision
    /// that supersedes the export's result.
    async fn save_unless_exported(&mut self, payload: Value) -> Result<(), CaptureError> {
        self.pause_input(SessionState::Saving).await;
        if self.has_just_exported && !self.session.read().is_unsaved() {
            return Ok(());
        }
        self.checkpoint(payload, None).await.map(drop)
    }

    /// Makes a revision of the application's documents. The input must already be paused.
    async fn checkpoint(
        &mut self,
        payload: Value,
        editor: Option<Editor>,
    ) -> Result<Checkpointed, CaptureError> {
        let written = self.run.during(self.adapter.ask("checkpoint", &payload)).await?;
        let saved = match written {
            Ok(period) => self.run.checkpoint(period, editor).await,
            Err(failure) => Err(failure.into()),
        };
        match &saved {
            Ok(saved) => self.session.update(|shared| shared.note_save(saved.revision.clone())),
            Err(CaptureError::Failed(failure @ Failure { cause, .. })) => {
                // The failure's message can quote the application, so the journal gets only the
                // cause.
                warn!(
                    message_id = journal::SAVE_FAILED,
                    stillmade_cause = cause,
                    "A save failed ({cause})"
                );
                self.session.update(|shared| shared.failure = Some(for_editor(failure.clone())));
            }
            Err(CaptureError::RunEnded(_)) => {}
        }
        self.has_just_exported = false;
        saved
    }

    /// The session's state stays `running` meanwhile, because nobody asked for a recovery point.
    pub async fn take_recovery_point(&mut self) -> Result<(), JobError> {
        let (session, started) = (self.session.clone(), Instant::now());
        let editor = session.read().unsaved_by.clone();
        let announce_long_pause = async {
            sleep(NOTICEABLE_PAUSE).await;
            session.update(|shared| shared.is_pause_long = true);
            pending::<Infallible>().await
        };
        let snapshot = tokio::select! {
            snapshot = self.snapshot() => match snapshot {
                Ok(snapshot) => snapshot.ok_or(None),
                Err(CaptureError::Failed(failure)) => Err(Some(failure)),
                Err(CaptureError::RunEnded(error)) => return Err(error),
            },
            never = announce_long_pause => match never {},
        };
        // The documents have been copied, so the editor need not wait while the copy is stored.
        session.update(|shared| (shared.pause_threshold, shared.is_pause_long) = (None, false));
        let taken_at = match snapshot {
            Ok(snapshot) => self.run.keep_recovery_point(snapshot, editor).await.map_err(Some),
            Err(failure) => Err(failure),
        };

        let attempt = PointAttempt { started, ended: Instant::now() };
        let was_failing = session.read().recovery.failure().is_some();
        session.update(|shared| match taken_at {
            Ok(taken_at) => {
                shared.recovery.note_success(attempt);
                shared.recovery_point_at = Some(taken_at);
            }
            Err(failure) => shared.recovery.note_failure(attempt, failure.map(for_editor)),
        });
        if !was_failing && let Some(Failure { cause, .. }) = session.read().recovery.failure() {
            warn!(
                message_id = journal::RECOVERY_POINT_FAILED,
                stillmade_cause = cause,
                "Recovery points are failing ({cause})"
            );
        }
        Ok(())
    }

    /// Copies the documents for a recovery point. Returns `None` if the application is too busy to
    /// read the request, which is not a failure.
    async fn snapshot(&mut self) -> Result<Option<Snapshot>, CaptureError> {
        self.let_input_settle().await;
        let mut payload = self.save_payload();
        payload["recoveryPoint"] = true.into();
        let (session, adapter) = (&self.session, &mut self.adapter);
        let ask = async {
            let request = adapter.send("checkpoint", &payload)?;
            if timeout(READ_TIMEOUT, request.adapter.wait_until_read()).await.is_err() {
                let missing = Cause::AdapterTimeout.failure("the adapter has not started");
                return if session.has_adapter() { Ok(None) } else { Err(missing) };
            }
            session.update_quietly(|shared| shared.has_adapter = true);
            request.answer().await.map(Some)
        };
        let written = self.run.during(ask).await?;
        let Some(period) = written? else { return Ok(None) };
        self.run.snapshot(period).await.map(Some)
    }

    /// Replies as soon as the export's job is recorded, and then runs that job.
    pub async fn export(
        &mut self,
        submission: Submission,
        operation: Name,
        reply: ReplyTo<ExecutionId>,
    ) -> Result<(), JobError> {
        let submit = async {
            let editor = self.editor(submission.actor.clone()).await?;
            let (session, export) = (self.session.clone(), Some(operation.clone()));
            let store = &self.session.engine.store;
            let plan = store.with(move |store| session.planner.plan(store, export)).await?;
            // The export has no ID yet, but all IDs have the same length.
            let sample = self.export_payload(&operation, ExecutionId::random());
            (self.adapter.check_size("execute", &sample))
                .map_err(|failure| Cause::RequestTooLarge.refuse_session(failure.message))?;
            self.run.submit_export(submission, plan, editor).await
        };
        let (answer, new_export) = match submit.await {
            Ok(Submitted::New(job)) => (Ok(job.execution()), Some(job)),
            Ok(Submitted::Repeat(execution)) => (Ok(execution), None),
            Err(refusal) => (Err(refusal), None),
        };
        let _ = reply.send(answer);
        let Some(export) = new_export else { return Ok(()) };
        let execution = export.execution();

        self.pause_input(SessionState::Exporting).await;
        let (execute, save) = (self.export_payload(&operation, execution), self.save_payload());
        let ask = async {
            self.adapter.ask("execute", &execute).await?;
            self.adapter.ask("checkpoint", &save).await
        };
        let exported = self.run.export(export, export_folder(execution), ask).await;
        let noted = exported.map(|revision| self.session.update(|it| it.note_save(revision)));
        self.has_just_exported = noted.is_ok();
        if let Some(failure) = failure_of(noted)? {
            self.session.update(|shared| shared.failure = Some(for_editor(failure)));
        }
        Ok(())
    }

    fn save_payload(&self) -> Value {
        json!({"documentPaths": self.session.planner.documents})
    }

    fn export_payload(&self, operation: &Name, execution: ExecutionId) -> Value {
        let (planner, shared) = (&self.session.planner, self.session.read());
        let (folder, revision) = (export_folder(execution), shared.revision.as_ref());
        let locate = |ExportFile { port, path, mime_type }: &ExportFile| json!({"port": port, "path": format!("{folder}/{path}"), "mimeType": mime_type});
        json!({
            "operation": operation,
            "executionId": execution,
            "stateRevision": revision.map(|it| it.revision.to_string()).unwrap_or_default(),
            "stateSha256": revision.map(|it| it.saved.state),
            "inputs": planner.inputs,
            "outputFiles": Value::from_iter(planner.exports[operation].iter().map(locate)),
        })
    }

    /// Enters `state`, which pauses the editor's input. Input that was queued during the previous
    /// pause came before the current command, so that input is let through first.
    async fn pause_input(&mut self, state: SessionState) {
        let mut changes = self.session.subscribe();
        self.session.update(|shared| shared.pause_threshold = None);
        let drained = changes.wait_for(|shared| shared.streams_with_backlog.is_empty());
        let _ = timeout(BACKLOG_TIMEOUT, drained).await;
        self.enter(state);
        self.let_input_settle().await;
    }

    async fn let_input_settle(&mut self) {
        let last_input_at = self.session.read().last_input_at;
        sleep(time_until(last_input_at + INPUT_SETTLING).min(INPUT_SETTLING)).await;
    }
}

/// Returns the failure, if there was one that the run survives. The end of the run stays an error.
fn failure_of(result: Result<(), CaptureError>) -> Result<Option<Failure>, JobError> {
    match result {
        Ok(()) => Ok(None),
        Err(CaptureError::Failed(failure)) => Ok(Some(failure)),
        Err(CaptureError::RunEnded(error)) => Err(error),
    }
}

/// Rewords a failure for the page, whose reader can do nothing about the worker's disk.
fn for_editor(mut failure: Failure) -> Failure {
    if failure.cause == Cause::DiskFull {
        failure.message = "the worker's disk is full; keep this session open, and save again once \
                           its administrator has made room"
            .into();
    }
    failure
}

fn export_folder(export: ExecutionId) -> String {
    format!("{EXPORTS_FOLDER}/{export}")
}
