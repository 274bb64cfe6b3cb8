//! Runs an interactive package's session in a test project.

use std::sync::Arc;

use serde_json::json;
use stillmade_domain::Cause;
use stillmade_engine::{Submission, transactions::placements::apply_inputs};
use stillmade_jobs::placements;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Name,
    worker::{
        ApplyInputs, Conclusion, Error, Object, Open, OpenSession, Outcome, PrepareSession,
        Recording, Revision,
    },
};
use stillmade_receipt::read_unverified;
use stillmade_session::Session;
use stillmade_store::Store;

use super::{
    error::TestError,
    project::{TestJob, TestProject, label},
};
use crate::{
    cause::AuthoringCause::{AdapterNotLoaded, NoWindow},
    client::{self, FinishedJob, JobGuard, actor},
};

const NEVER_POLLED: &str =
    "the adapter never called poll(), so it was not loaded or its event loop did not run";
const STILL_STARTING: &str = "the generic adapter was still opening the document, running \"start\", or waiting for \"saveAs\" to write the document";

pub struct TestSession {
    pub job: JobGuard,
    pub handle: Arc<Session>,
}

/// Opens a package in a placement, and applies the inputs that its session will start with.
fn place(store: &Store, config: &Config, open: Open, inputs: Object) -> Result<(), Error> {
    placements::open(store, config, &open)?;
    let (project, placement, inputs) = (open.project.clone(), open.placement.clone(), Some(inputs));
    let apply = ApplyInputs { project, placement, operation: None, inputs, connections: None };
    let applied = placements::check_inputs(store, config, apply)?.applied;
    apply_inputs(store, &open.project, &open.placement, open.package, &applied).map(drop)
}

impl TestProject {
    /// Returns as soon as the session is queued.
    pub async fn request_session(&self, job: TestJob) -> Result<TestSession, Error> {
        let TestJob { placement, inputs, hidden, ceilings, revision, grant, timeout_seconds } = job;
        let revision = revision.or(self.revision(&placement).await?);
        let (client, project, placement) =
            (self.client.clone(), self.id.clone(), label(&placement));
        let (package, development) = (self.package, Some(true));
        let open =
            Open { project: project.clone(), placement: placement.clone(), package, development };
        let config = client.config.clone();
        let place = move |store: &Store| place(store, &config, open, inputs);
        client.engine.change(Some(project.clone()), place).await?;
        let prepare = PrepareSession {
            project: project.clone(),
            placement: placement.clone(),
            draft_only: None,
        };
        let grant = match grant {
            Some(grant) => grant,
            None => client.grant(project.clone(), client.sessions.prepare(prepare).await?).await?,
        };
        let request = OpenSession {
            project,
            placement,
            revision,
            grant,
            ceilings,
            actor: actor(),
            identities: Some(self.identities()),
            request_id: None,
            draft_only: None,
            timeout_seconds,
            idle_seconds: None,
            record: None,
        };
        client::uninterrupted(async move {
            let parameters = json!(request).to_string();
            let id = client.sessions.open(request, parameters, hidden).await?;
            Ok(TestSession { job: client.adopt(id, Some(grant)), handle: client.sessions.get(id)? })
        })
        .await
    }

    /// Returns once the application's adapter can answer.
    pub async fn open(&mut self, job: TestJob) -> Result<TestSession, TestError> {
        let session = self.request_session(job).await?;
        session.handle.wait_until_started().await;
        if session.handle.has_adapter() {
            return Ok(session);
        }
        let is_generic = self.manifest.has_generic_adapter();
        let error = AdapterNotLoaded.refuse(if is_generic { STILL_STARTING } else { NEVER_POLLED });
        Err(self.give_up(&session, "starting the application", error).await)
    }

    pub async fn play(&mut self, session: &TestSession, edit: &Recording) -> Result<(), TestError> {
        let error = match session.handle.play(edit).await {
            Ok(true) => return Ok(()),
            Ok(false) => NoWindow.refuse("the application showed no window"),
            Err(error) => error,
        };
        Err(self.give_up(session, "showing the application", error).await)
    }

    /// Waits until the window is drawn, because an application may still be loading when its adapter
    /// first answers.
    pub async fn await_window(&mut self, session: &TestSession) -> Result<(), TestError> {
        let nothing = Recording { format_version: Recording::FORMAT_VERSION, steps: Vec::new() };
        self.play(session, &nothing).await
    }

    pub async fn save(&mut self, session: &TestSession) -> Result<Revision, TestError> {
        match session.handle.save(None).await {
            Ok(saved) => {
                self.receipts.extend(read_unverified(&saved.receipt).map(|it| it.digest));
                Ok(saved.revision)
            }
            Err(error) => Err(self.give_up(session, "the save", error).await),
        }
    }

    pub async fn export(
        &mut self,
        session: &TestSession,
        name: &Name,
    ) -> Result<FinishedJob, TestError> {
        let parameters = json!({"session": session.job.execution, "operation": name});
        let submission = Submission::new(None, parameters.to_string())?;
        let error = match session.handle.export(submission, Some(name.clone())).await {
            Ok(execution) => {
                let ended = self.client.adopt(execution, None).end().await?;
                self.record_job(&ended);
                let Some(failure) = &ended.conclusion.failure else { return Ok(ended) };
                Error::of_checkpoint(failure.clone())
            }
            Err(error) => error,
        };
        Err(self.give_up(session, &format!("the export {name}"), error).await)
    }

    /// Ends a session without saving.
    pub async fn discard(&mut self, session: &TestSession) -> Result<FinishedJob, Error> {
        session.job.cancel();
        self.await_end(session).await
    }

    pub async fn await_end(&mut self, session: &TestSession) -> Result<FinishedJob, Error> {
        let ended = session.job.end().await?;
        // The placement stays taken until the session has noticed that its job has ended.
        session.handle.wait_until_ended().await;
        self.record_job(&ended);
        Ok(ended)
    }

    /// Ends a session after `what` has failed, unless `error` is the worker's fault. If the session's
    /// job had already failed, the job's own failure is reported, because it explains more than `error`.
    async fn give_up(&mut self, session: &TestSession, what: &str, error: Error) -> TestError {
        let (Error::CheckpointFailed { cause, reason }
        | Error::SessionRefused { cause, reason }
        | Error::AuthoringRefused { cause, reason }) = error
        else {
            return error.into();
        };
        let had_ended = session.handle.has_ended();
        let ended = match self.discard(session).await {
            Ok(ended) => ended,
            Err(error) => return error.into(),
        };
        let Conclusion { outcome, failure, .. } = &ended.conclusion;
        if let (Outcome::Failed, Some(failure)) = (outcome, failure) {
            return TestError::of_job(what, failure, &ended);
        }
        if had_ended || ended.cause() != Some(Cause::Cancelled) {
            let reason = format!("session {} was ended from outside", ended.execution);
            return Error::Fault { reason }.into();
        }
        TestError::of_failure(what, &cause, ended.logs_after(Some(reason)))
    }
}
