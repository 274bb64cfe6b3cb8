//! Takes one job from the queue to its receipt.

use std::{convert::Infallible, future::ready, io, sync::Arc, time::Duration};

use jiff::Timestamp;
use stillmade_protocol::{
    Digest, ExecutionId, RunId, journal,
    worker::{CacheUse, Failure, Outcome},
};
use stillmade_receipt::Bindings;
use stillmade_store::Store;
use tokio::{sync::OwnedMutexGuard, time::sleep};
use tracing::{error, info};

use crate::{
    Caching, Engine, JobError, JobOutputs, NextStep, RunPlan, RunResult, cache,
    dispatch::{self, Harvest, Observed},
    ledger::{Ending, Ledger},
    live::Live,
    queue::{Demand, Express},
};

const RECORD_RETRY: Duration = Duration::from_secs(1);
/// Expiry goes by the calendar, which can jump past a timer.
const EXPIRY_RECHECK: Duration = Duration::from_secs(10);

pub struct Job {
    pub engine: Arc<Engine>,
    pub bindings: Arc<Bindings>,
    pub live: Live,
    pub timeout_seconds: Option<u64>,
    pub project_slots: Option<u32>,
    /// When the job's grant expires.
    pub expires_at: Option<Timestamp>,
}

impl Job {
    pub async fn drive(self, run: RunPlan, caching: Option<Caching>) {
        // It is held until the result is recorded.
        let mut turn = None;
        let work = async {
            let Some(Caching { key, usage }) = caching else { return self.perform(run).await };
            let mut ending = match self.await_turn(key, usage, &mut turn).await {
                Ok(None) => self.perform(run).await,
                Ok(Some(stored)) => stored,
                Err(setback) => Err(setback).into(),
            };
            if let Ok(products) = &mut ending.result {
                products.cache_key = (usage != CacheUse::Check).then_some(key);
            }
            ending
        };
        let ending = self.until_expiry(work).await;
        self.end(ending).await;
    }

    /// Halts the job if its grant expires while `work` goes on.
    pub async fn until_expiry<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            value = work => value,
            never = self.halt_at_expiry() => match never {},
        }
    }

    /// Returns the ending that this job can repeat, if there is one.
    async fn await_turn(
        &self,
        key: Digest,
        usage: CacheUse,
        held: &mut Option<OwnedMutexGuard<Option<ExecutionId>>>,
    ) -> Result<Option<Ending>, JobError> {
        let turn = self.engine.table().turns.of(key);
        let last = tokio::select! {
            biased;
            setback = self.live.halted() => return Err(setback),
            last = turn.lock_owned() => held.insert(last),
        };
        if usage != CacheUse::Reuse {
            return Ok(None);
        }
        let awaited = last.replace(self.bindings.execution);
        let store = &self.engine.ledger.store;
        Ok(store
            .with(move |store| store.read(|records| cache::recall(records, key, awaited)))
            .await?)
    }

    async fn perform(&self, run: RunPlan) -> Ending {
        let mut observed = Observed::default();
        let result = self.produce(run, &mut observed).await;
        self.ending(result, observed)
    }

    pub fn ending(&self, result: Result<JobOutputs, JobError>, observed: Observed) -> Ending {
        let progress = self.live.progress.borrow();
        let (stage, logs) = (progress.stage, progress.logs.each_ref().map(|log| log.to_log()));
        let Observed { limits, usage, .. } = observed;
        Ending { result, stage, limits, usage, logs, cached_from: None }
    }

    /// Whether the job is still wanted, permitted and current.
    pub async fn check(&self) -> Result<(), JobError> {
        self.check_then(|_| Ok(())).await
    }

    pub async fn check_then<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
    ) -> Result<T, JobError> {
        self.live.is_wanted()?;
        let execution = self.bindings.execution;
        let checked = move |ledger: &Ledger| {
            ledger.check(execution)?;
            Ok(work(&ledger.store)?)
        };
        self.engine.with(checked).await
    }

    /// Comes before any of the job's code runs in `run`.
    pub async fn dispatch(
        &self,
        previous: Option<RunId>,
        run: RunId,
        runtime: Digest,
    ) -> Result<(), JobError> {
        let execution = self.bindings.execution;
        self.engine.with(move |ledger| ledger.dispatch(execution, previous, run, runtime)).await?;
        info!(message_id = journal::JOB_DISPATCHED, stillmade_run_id = %run, "Dispatched as run {run}");
        Ok(())
    }

    /// Only the recording is tried again, for as long as the disk refuses it. The job is not.
    pub async fn end(self, mut ending: Ending) -> Option<Failure> {
        let Self { engine, bindings, live, .. } = self;
        for attempt in 0_u64.. {
            let (bindings, live) = (bindings.clone(), live.clone());
            let recorded;
            (recorded, ending) = engine
                .with(move |ledger| {
                    (ledger.end(&bindings, &mut ending, || live.is_wanted()), ending)
                })
                .await;
            let Err(error) = recorded else { break };
            if attempt == 0 {
                error!(message_id = journal::WORKER_FAULT, "Cannot store the result yet: {error}");
            }
            sleep(RECORD_RETRY).await;
        }
        let setback = ending.result.err();
        engine.table().tallies.count(&bindings, setback.as_ref());
        if setback.as_ref().is_some_and(|setback| setback.outcome == Outcome::Unknown) {
            engine.doubt.notify_one();
        }
        engine.schedule(|queue| queue.remove(bindings.execution));
        // With `live`, this drops the last sender of its progress, which wakes its followers.
        engine.table().jobs.remove(&bindings.execution);
        setback.map(|setback| setback.failure)
    }

    pub async fn produce(
        &self,
        mut run: RunPlan,
        observed: &mut Observed,
    ) -> Result<JobOutputs, JobError> {
        loop {
            let harvest = async {
                self.await_slot(&run).await?;
                dispatch::dispatch(self, &run, observed).await
            };
            let harvest = harvest.await;
            self.engine.schedule(|queue| queue.vacate(self.bindings.execution));
            match self.judge(run, harvest?).await? {
                NextStep::Accept(products) => return Ok(*products),
                NextStep::Run(next) => run = *next,
            }
        }
    }

    pub async fn judge(&self, run: RunPlan, harvest: Harvest) -> Result<NextStep, JobError> {
        let (execution, Harvest { step, elapsed, failure, capture }) =
            (self.bindings.execution, harvest);
        let [stdout, stderr] = self.live.progress.borrow().logs.each_ref().map(|it| it.to_log());
        let judge = move |store: &Store| {
            let report = run.report.as_ref().map(|wanted| &wanted.path);
            let (captured, report) = capture.store(store, run.output_folder.as_deref(), report)?;
            let evidence =
                RunResult { execution, step, elapsed, failure, report, captured, stdout, stderr };
            (run.judge)(store, evidence)
        };
        self.engine.ledger.store.with(judge).await
    }

    pub async fn await_slot(&self, run: &RunPlan) -> Result<(), JobError> {
        let Bindings { execution, project, placement, export_of, .. } = &*self.bindings;
        let project = project.clone().zip(self.project_slots);
        // An export's session has the placement, and waits for it.
        let placement = placement.clone().filter(|_| export_of.is_none());
        let owner = self.engine.table().jobs[execution].footprint.owner.clone();
        let express = Express::of(run, export_of.is_some());
        let demand = Demand { profile: run.profile, owner, project, placement, express };
        self.engine.schedule(|queue| queue.push(*execution, demand));
        tokio::select! {
            biased;
            setback = self.live.halted() => return Err(setback),
            // It was checked a moment ago, and will be at its dispatch.
            () = self.live.has_slot.notified() => return Ok(()),
            () = ready(()) => {}
        }
        tokio::select! {
            biased;
            setback = self.live.halted() => Err(setback),
            () = self.live.has_slot.notified() => self.check().await,
        }
    }

    async fn halt_at_expiry(&self) -> Infallible {
        while let Some(expiry) = self.expires_at.filter(|_| self.live.is_wanted().is_ok()) {
            match Duration::try_from(Timestamp::now().duration_until(expiry)) {
                Ok(left) => sleep(left.min(EXPIRY_RECHECK)).await,
                Err(_) => self.check().await.unwrap_or_else(|setback| self.live.halt(setback)),
            }
        }
        std::future::pending().await
    }
}
