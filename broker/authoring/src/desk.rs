//! Runs jobs as a host would, from inside the broker. They get no right that a host's would not.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use stillmade_engine::{
    Engine, JobPlan,
    ledger::{Ledger, Submission},
};
use stillmade_policy::{Limits, config::Config};
use stillmade_protocol::{
    Digest, ExecutionId, GrantId, Label,
    worker::{Conclusion, CreateGrant, Error, Identities, JobResult, Log, Outcome, Submit, Terms},
};
use stillmade_session::Sessions;
use stillmade_store::{Records, Store};
use tracing::Instrument;

/// Long enough for a full queue.
const GRANT_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
const EVIDENCE_BYTES_PER_LOG: usize = 3 << 10;

#[derive(Clone)]
pub struct Desk {
    pub engine: Arc<Engine>,
    pub sessions: Arc<Sessions>,
    pub config: Arc<Config>,
}

/// Dropping it cancels the job.
pub struct Running {
    pub execution: ExecutionId,
    pub grant: Option<GrantId>,
    engine: Arc<Engine>,
}

pub struct Ended {
    pub execution: ExecutionId,
    pub conclusion: Conclusion,
    pub receipt: Digest,
    pub limits: Option<Limits>,
}

/// On whose behalf these jobs run.
pub fn actor() -> Label {
    env!("CARGO_PKG_NAME").parse().expect("it is a constant")
}

/// `work` goes on to its end even if nobody waits for it, so it is never left half done.
pub async fn whole<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(work.in_current_span()).await.expect("a panic aborts")
}

impl Desk {
    pub async fn ledger<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> T {
        self.engine.with(work).await
    }

    pub async fn store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        self.engine.ledger.store.with(work).await
    }

    pub async fn with_source<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        self.engine.ledger.store.with_source(work).await
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Records) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.store(|store| store.read(work)).await
    }

    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Records) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.store(|store| Ok(store.write(work)?.0)).await
    }

    pub async fn grant(&self, project: Label, terms: Terms) -> Result<GrantId, Error> {
        let (expires_at, development) = (Timestamp::now() + GRANT_LIFETIME, Some(true));
        let request = CreateGrant { project, actor: actor(), terms, expires_at, development };
        Ok(self.ledger(|ledger| ledger.create_grant(request)).await?.grant)
    }

    /// Returns once the grant's jobs are gone.
    pub async fn revoke(&self, grant: GrantId) -> Result<(), Error> {
        self.engine.revoke_grant(grant).await.map(drop)
    }

    /// A job in a project gets a grant of its own, unless it names one.
    pub async fn submit(
        &self,
        mut request: Submit,
        hidden: Option<Vec<String>>,
    ) -> Result<Running, Error> {
        let (scope, config) =
            (Submission::of(&request, json!(request).to_string())?, self.config.clone());
        let (identities, runs_package) = (request.identities.take(), request.media.is_none());
        let store = &self.engine.ledger.store;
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
    ) -> Result<Running, Error> {
        let (desk, grant) = (self.clone(), submission.grant);
        whole(async move {
            let execution = desk.engine.submit(submission, identities, plan).await?;
            Ok(desk.adopt(execution, grant))
        })
        .await
    }

    pub fn adopt(&self, execution: ExecutionId, grant: Option<GrantId>) -> Running {
        Running { execution, grant, engine: self.engine.clone() }
    }
}

impl Running {
    pub fn cancel(&self) {
        self.engine.cancel(self.execution);
    }

    /// The worker's own trouble is an error, since it says nothing about what was run.
    pub async fn end(&self) -> Result<Ended, Error> {
        let (execution, job) = (self.execution, self.engine.follow(self.execution).end().await?);
        let JobResult { conclusion, receipt } = job.result.expect("it has ended");
        let receipt =
            stillmade_receipt::read_unverified(&receipt).map_err(std::io::Error::other)?;
        let ended = Ended {
            execution,
            conclusion,
            receipt: receipt.digest,
            limits: receipt.statement.predicate.limits,
        };
        match ended.conclusion.outcome {
            Outcome::Succeeded | Outcome::Failed | Outcome::Cancelled => Ok(ended),
            _ => Err(ended.trouble()),
        }
    }

    /// For a job that nothing here has stopped.
    pub async fn finish(&self) -> Result<Ended, Error> {
        match self.end().await? {
            ended if ended.conclusion.outcome == Outcome::Cancelled => Err(ended.trouble()),
            ended => Ok(ended),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl Ended {
    pub fn cause(&self) -> Option<&str> {
        self.conclusion.failure.as_ref().map(|it| it.cause.as_str())
    }

    /// Its failure's message, and the end of each log.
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

    pub fn trouble(&self) -> Error {
        let reason = self.conclusion.failure.as_ref().map_or("", |it| &it.message);
        Error::Fault {
            reason: format!("job {} ended {}: {reason}", self.execution, self.conclusion.outcome),
        }
    }
}
