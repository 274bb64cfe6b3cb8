//! Runs jobs from inside the broker, with no more rights than a host has.

use std::{io, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use stillmade_domain::Cause;
use stillmade_engine::{Engine, JobPlan, Submission, transactions::grants};
use stillmade_policy::{Limits, config::Config};
use stillmade_protocol::{
    Digest, ExecutionId, GrantId, Label,
    worker::{Conclusion, CreateGrant, Error, Identities, JobResult, Log, Outcome, Submit, Terms},
};
use stillmade_session::Sessions;
use stillmade_store::Store;
use tracing::Instrument;

/// A job's grant must outlast the wait in a full queue.
const GRANT_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
const EVIDENCE_BYTES_PER_LOG: usize = 3 << 10;

#[derive(Clone)]
pub struct JobClient {
    pub engine: Arc<Engine>,
    pub store: Arc<Store>,
    pub sessions: Arc<Sessions>,
    pub config: Arc<Config>,
}

/// Dropping the guard cancels the job.
pub struct JobGuard {
    pub execution: ExecutionId,
    pub grant: Option<GrantId>,
    engine: Arc<Engine>,
}

pub struct FinishedJob {
    pub execution: ExecutionId,
    pub conclusion: Conclusion,
    pub receipt: Digest,
    pub limits: Option<Limits>,
}

/// Returns the actor that authoring's grants and receipts name.
pub fn actor() -> Label {
    env!("CARGO_PKG_NAME").parse().expect("the text is a constant")
}

/// Runs `work` to its end even if the caller is dropped, so that the work is never left half done.
pub async fn uninterrupted<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(work.in_current_span()).await.expect("a panic aborts")
}

impl JobClient {
    pub async fn grant(&self, project: Label, terms: Terms) -> Result<GrantId, Error> {
        let (expires_at, development) = (Timestamp::now() + GRANT_LIFETIME, Some(true));
        let request = CreateGrant { project, actor: actor(), terms, expires_at, development };
        Ok(self.engine.with(|store| grants::create(store, request)).await?.grant)
    }

    /// Returns once every job under the grant has stopped.
    pub async fn revoke(&self, grant: GrantId) -> Result<(), Error> {
        self.engine.revoke_grant(grant).await.map(drop)
    }

    /// Creates a grant for a job in a project, unless the request names one. The job cannot read the
    /// paths in `hidden`.
    pub async fn submit(
        &self,
        mut request: Submit,
        hidden: Option<Vec<String>>,
    ) -> Result<JobGuard, Error> {
        let scope = Submission::of(&request, json!(request).to_string())?;
        let (identities, runs_package) = (request.identities.take(), request.media.is_none());
        let plan = stillmade_jobs::plan(&self.store, self.config.clone(), request, hidden).await?;
        let mut grant = scope.grant;
        if let Some(project) = scope.project.clone().filter(|_| runs_package && grant.is_none()) {
            grant = Some(self.grant(project, plan.terms()).await?);
        }
        let submission = Submission { actor: grant.map(|_| actor()), grant, ..scope };
        self.enqueue(submission, identities.unwrap_or_default(), plan).await
    }

    pub async fn enqueue(
        &self,
        submission: Submission,
        identities: Identities,
        plan: JobPlan,
    ) -> Result<JobGuard, Error> {
        let (client, grant) = (self.clone(), submission.grant);
        uninterrupted(async move {
            let execution = client.engine.submit(submission, identities, plan).await?;
            Ok(client.adopt(execution, grant))
        })
        .await
    }

    pub fn adopt(&self, execution: ExecutionId, grant: Option<GrantId>) -> JobGuard {
        JobGuard { execution, grant, engine: self.engine.clone() }
    }
}

impl JobGuard {
    pub fn cancel(&self) {
        self.engine.cancel(self.execution);
    }

    /// Waits for the job. A fault of the worker is an error, because it says nothing about the package.
    pub async fn end(&self) -> Result<FinishedJob, Error> {
        let (execution, job) = (self.execution, self.engine.follow(self.execution).end().await?);
        let JobResult { conclusion, receipt } = job.result.expect("the job has ended");
        let receipt = stillmade_receipt::read_unverified(&receipt).map_err(io::Error::other)?;
        let (receipt, limits) = (receipt.digest, receipt.statement.predicate.limits);
        let ended = FinishedJob { execution, conclusion, receipt, limits };
        // A layer that cannot be made says nothing about the package's code either.
        if let Some(cause) = ended.cause().filter(|it| it.is_about_layer()) {
            return Err(cause.refuse_layer(ended.evidence()));
        }
        match ended.conclusion.outcome {
            Outcome::Succeeded | Outcome::Failed | Outcome::Cancelled => Ok(ended),
            _ => Err(ended.worker_fault()),
        }
    }

    /// Like `end`, but for a job that authoring did not stop, so a cancellation is an error too.
    pub async fn finish(&self) -> Result<FinishedJob, Error> {
        match self.end().await? {
            ended if ended.conclusion.outcome == Outcome::Cancelled => Err(ended.worker_fault()),
            ended => Ok(ended),
        }
    }
}

impl Drop for JobGuard {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl FinishedJob {
    pub fn cause(&self) -> Option<Cause> {
        self.conclusion.failure.as_ref()?.cause.parse().ok()
    }

    /// Returns the failure's message and the end of each log, for the model to repair from.
    pub fn evidence(&self) -> String {
        self.logs_after(self.conclusion.failure.as_ref().map(|it| it.message.clone()))
    }

    pub fn logs_after(&self, message: Option<String>) -> String {
        let Conclusion { stdout, stderr, .. } = &self.conclusion;
        let mut parts = Vec::from_iter(message);
        for (name, Log { text, .. }) in [("output", stdout), ("error", stderr)] {
            let start = text.ceil_char_boundary(text.len().saturating_sub(EVIDENCE_BYTES_PER_LOG));
            let cut = if start > 0 { "the end of " } else { "" };
            if !text.trim().is_empty() {
                parts.push(format!("--- {cut}standard {name} ---\n{}", text[start..].trim_end()));
            }
        }
        parts.join("\n")
    }

    fn worker_fault(&self) -> Error {
        let reason = self.conclusion.failure.as_ref().map_or("", |it| &it.message);
        let (id, outcome) = (self.execution, self.conclusion.outcome);
        Error::Fault { reason: format!("job {id} ended {outcome}: {reason}") }
    }
}
