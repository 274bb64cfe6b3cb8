//! The one driver that takes any job from its claim to its receipt.
//!
//! Jobs differ only in how their first run comes about: see [`FirstRun`]. Any later run, the
//! grant's expiry, the acceptance and the receipt are the same for all.

use std::time::Duration;

use stillmade_domain::JobError;
use stillmade_protocol::{
    journal,
    worker::{CacheUse, Failure, Outcome},
};
use stillmade_store::Store;
use tokio::time::sleep;
use tracing::error;

use crate::{
    cache::{self, CacheGuard},
    job::Job,
    plan::{CachePolicy, JobOutputs, NextStep, Preparation, RunPlan, RunResult},
    sandbox::{FinishedRun, RunHistory, Sandbox},
    transactions::accept::JobEnd,
};

const RECORD_RETRY: Duration = Duration::from_secs(1);

/// An ordinary job has a sandbox of its own. A session keeps its sandbox open, an export borrows its
/// session's, and a job that an earlier broker left has had its run already.
pub trait FirstRun: Send {
    fn perform(
        self,
        job: &Job,
        attempt: &mut Attempt,
    ) -> impl Future<Output = Result<NextStep, JobError>> + Send;
}

/// What the driver learns about a job on its way to the end.
#[derive(Default)]
pub struct Attempt {
    pub runs: RunHistory,
    /// This is held until the result is recorded, so that the next job with the same key finds it.
    cache_guard: Option<CacheGuard>,
    caching: Option<CachePolicy>,
    /// The earlier end that this job repeats in place of running.
    recalled: Option<JobEnd>,
}

pub struct OwnRun {
    pub plan: RunPlan,
    pub caching: Option<CachePolicy>,
    pub preparation: Option<(&'static str, Preparation)>,
}

impl FirstRun for OwnRun {
    async fn perform(self, job: &Job, attempt: &mut Attempt) -> Result<NextStep, JobError> {
        attempt.caching = self.caching;
        if let Some(CachePolicy { key, usage }) = self.caching {
            let lock = job.engine.table.lock().cache_locks.of(key);
            let guard = tokio::select! {
                biased;
                reason = job.handle.halted() => return Err(reason),
                guard = lock.await_turn(&job.handle) => attempt.cache_guard.insert(guard),
            };
            if usage == CacheUse::Reuse {
                let awaited = guard.last_job.replace(job.id());
                attempt.recalled =
                    job.engine.store.query(move |it| cache::recall(it, key, awaited)).await?;
            }
        }
        if attempt.recalled.is_some() {
            return Ok(JobOutputs::default().into());
        }
        let Some((stage, prepare)) = self.preparation else {
            return Ok(NextStep::Run(self.plan.into()));
        };
        let (id, handle) = (job.id(), job.handle.clone());
        handle.enter(stage);
        let lock = attempt.cache_guard.as_ref().map(|it| it.lock.clone());
        let report = move |progress| {
            lock.iter().for_each(|it| it.share_progress(Some(progress)));
            handle.set_progress(Some(progress));
            handle.is_wanted()
        };
        let next = job.engine.store.with(move |store| prepare(store, id, self.plan, &report)).await;
        job.handle.set_progress(None);
        next
    }
}

impl Job {
    /// Returns once the job's receipt is committed, with the failure if there was one.
    pub async fn drive(self, first_run: impl FirstRun) -> Option<Failure> {
        let mut attempt = Attempt::default();
        let result = tokio::select! {
            result = self.produce(first_run, &mut attempt) => result,
            never = self.halt_when_grant_expires() => match never {},
        };
        let mut end = attempt.recalled.take().unwrap_or_else(|| {
            let progress = self.handle.progress.borrow();
            let RunHistory { limits, usage, .. } = attempt.runs;
            JobEnd {
                stage: progress.stage,
                limits,
                usage,
                logs: progress.to_logs(),
                ..result.into()
            }
        });
        end.cache_key = attempt.caching.filter(|it| it.usage != CacheUse::Check).map(|it| it.key);
        self.end(end).await
    }

    async fn produce(
        &self,
        first_run: impl FirstRun,
        attempt: &mut Attempt,
    ) -> Result<JobOutputs, JobError> {
        let mut next = first_run.perform(self, attempt).await?;
        loop {
            let plan = match next {
                NextStep::Accept(outputs) => return Ok(*outputs),
                NextStep::Run(plan) => *plan,
            };
            let finished = self.run_in_new_sandbox(&plan, &mut attempt.runs).await;
            self.engine.schedule(|queue| queue.vacate(self.id()));
            next = self.check_run(plan, finished?).await?;
        }
    }

    async fn run_in_new_sandbox(
        &self,
        plan: &RunPlan,
        history: &mut RunHistory,
    ) -> Result<FinishedRun, JobError> {
        self.await_slot(plan).await?;
        let mut sandbox = Sandbox::prepare(self, plan, history.last_run).await?;
        let result = sandbox.run_to_end().await;
        sandbox.stop(result, history).await
    }

    /// Has the job's kind check what a run left, and say what comes next.
    pub async fn check_run(
        &self,
        plan: RunPlan,
        finished: FinishedRun,
    ) -> Result<NextStep, JobError> {
        let (execution, FinishedRun { step, elapsed, failure, files }) = (self.id(), finished);
        let [stdout, stderr] = self.handle.progress.borrow().to_logs();
        let check = move |store: &Store| {
            let report = plan.report.as_ref().map(|wanted| &wanted.path);
            let (captured, report) = files.store(store, plan.output_folder.as_deref(), report)?;
            let result =
                RunResult { execution, step, elapsed, failure, report, captured, stdout, stderr };
            (plan.check)(store, result)
        };
        self.engine.store.with(check).await
    }

    /// Recording the end is tried again for as long as the disk refuses. The job itself never is.
    async fn end(self, mut end: JobEnd) -> Option<Failure> {
        for retries in 0_u64.. {
            let recorded;
            (recorded, end) = self.with_acceptor(|acceptor| (acceptor.end(&mut end), end)).await;
            let Err(error) = recorded else { break };
            if retries == 0 {
                error!(message_id = journal::WORKER_FAULT, "Cannot store the result yet: {error}");
            }
            sleep(RECORD_RETRY).await;
        }
        let (engine, error) = (&self.engine, end.result.err());
        engine.table.lock().statistics.count(&self.bindings, error.as_ref());
        if error.as_ref().is_some_and(|error| error.outcome == Outcome::Unknown) {
            engine.has_unknown_outcome.notify_one();
        }
        engine.schedule(|queue| queue.remove(self.id()));
        // The job's followers wake once this entry and `self` have dropped their handles.
        engine.table.lock().jobs.remove(&self.id());
        error.map(|error| error.failure)
    }
}
