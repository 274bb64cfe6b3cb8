//! Runs jobs from inside the broker, with no more rights than a host has.

use std::sync::Arc;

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
use stillmade_store::{Records, Store};
use tracing::Instrument;

/// A job's grant must outlast the wait in a full queue.
const GRANT_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
const EVIDENCE_BYTES_PER_LOG: usize = 3 << 10;

#[derive(Clone)]
pub struct Client {
    pub engine: Arc<Engine>,
    pub sessions: Arc<Sessions>,
    pub config: Arc<Config>,
}

/// Dropping the handle cancels the job.
pub struct JobHandle {
    pub execution: ExecutionId,
    pub grant: Option<GrantId>,
    engine: Arc<Engine>,
}

pub struct EndedJob {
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

impl Client {
    pub async fn store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        self.engine.store.with(work).await
    }

    pub async fn with_source<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        self.engine.store.with_source(work).await
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Records) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.engine.store.query(work).await
    }

    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Records) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.store(|store| store.write(work)).await
    }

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
    ) -> Result<JobHandle, Error> {
        let scope = Submission::of(&request, json!(request).to_string())?;
        let (identities, runs_package) = (request.identities.take(), request.media.is_none());
        let (store, config) = (&self.engine.store, self.config.clone());
        let plan = stillmade_jobs::plan(store, config, request, hidden).await?;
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
    ) -> Result<JobHandle, Error> {
        let (client, grant) = (self.clone(), submission.grant);
        uninterrupted(async move {
            let execution = client.engine.submit(submission, identities, plan).await?;
            Ok(client.adopt(execution, grant))
        })
        .await
    }

    pub fn adopt(&self, execution: ExecutionId, grant: Option<GrantId>) -> JobHandle {
        JobHandle { execution, grant, engine: self.engine.clone() }
    }
}

impl JobHandle {
    pub fn cancel(&self) {
        self.engine.cancel(self.execution);
    }

    /// Waits for the job. A fault of the worker is an error, because it says nothing about the package.
    pub async fn end(&self) -> Result<EndedJob, Error> {
        let (execution, job) = (self.execution, self.engine.follow(self.execution).end().await?);
        let JobResult { conclusion, receipt } = job.result.expect("the job has ended");
        let receipt =
            stillmade_receipt::read_unverified(&receipt).map_err(std::io::Error::other)?;
        let (receipt, limits) = (receipt.digest, receipt.statement.predicate.limits);
        let ended = EndedJob { execution, conclusion, receipt, limits };
        match ended.conclusion.outcome {
            Outcome::Succeeded | Outcome::Failed | Outcome::Cancelled => Ok(ended),
            _ => Err(ended.worker_fault()),
        }
    }

    /// Like `end`, but for a job that authoring did not stop, so a cancellation is an error too.
    pub async fn finish(&self) -> Result<EndedJob, Error> {
        match self.end().await? {
            ended if ended.conclusion.outcome == Outcome::Cancelled => Err(ended.worker_fault()),
            ended => Ok(ended),
        }
    }
}

impl Drop for JobHandle {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl EndedJob {
    pub fn cause(&self) -> Option<Cause> {
        self.conclusion.failure.as_ref()?.cause.parse().ok()
    }

    /// Returns the failure's message and the end of each log, for the model to repair from.
    pub fn evidence(&self) -> String {
        let message = self.conclusion.failure.iter().map(|it| it.message.clone());
        Vec::from_iter(message.chain(self.logs())).join("\n")
    }

    pub fn logs(&self) -> impl Iterator<Item = String> {
        let tail = |(name, Log { text, .. }): (&str, &Log)| {
            let start = text.ceil_char_boundary(text.len().saturating_sub(EVIDENCE_BYTES_PER_LOG));
            let cut = if start > 0 { "the end of " } else { "" };
            (!text.trim().is_empty())
                .then(|| format!("--- {cut}standard {name} ---\n{}", text[start..].trim_end()))
        };
        [("output", &self.conclusion.stdout), ("error", &self.conclusion.stderr)]
            .into_iter()
            .filter_map(tail)
    }

    pub fn worker_fault(&self) -> Error {
        let reason = self.conclusion.failure.as_ref().map_or("", |it| &it.message);
        let (id, outcome) = (self.execution, self.conclusion.outcome);
        Error::Fault { reason: format!("job {id} ended {outcome}: {reason}") }
    }
}
