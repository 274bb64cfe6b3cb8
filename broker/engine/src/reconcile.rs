//! Settles what a crash left, as far as the supervisor can prove it. No job is run again.

use std::{collections::HashSet, io, sync::Arc, time::Duration};

use stillmade_protocol::{
    ExecutionId, RunId,
    admin::{self, UnknownJob},
    supervisor::{self, Report},
    varlink::Client,
    worker::State,
};
use stillmade_receipt::Bindings;
use stillmade_store::Unfinished;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use crate::{Engine, Entry, JobError, Table, drive::Job, span_of};

/// How long a job waits for proof before it ends as unknown. The search goes on afterwards.
const PATIENCE: Duration = Duration::from_secs(20);
const ASK_INTERVAL: Duration = Duration::from_millis(200);
const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const PROOF: &str = "the supervisor has seen its processes gone";

impl Engine {
    /// Ends each recorded job that this broker is not driving, with `reason` if it is seen gone.
    pub async fn settle_leftovers(self: &Arc<Self>, reason: fn() -> JobError) -> io::Result<()> {
        let this = self.clone();
        let leftovers = self.ledger.store.with(move |store| {
            // Under the records' lock, so that no job can end between the two looks.
            store.read(|records| -> io::Result<Vec<Unfinished<Bindings>>> {
                let driven: HashSet<_> = this.table().jobs.keys().copied().collect();
                let mut jobs = records.unfinished::<Bindings>()?;
                jobs.retain(|job| !driven.contains(&job.bindings.execution));
                Ok(jobs)
            })
        });
        for Unfinished { bindings, run } in leftovers.await? {
            let entry = Entry::new(&bindings, run.map_or(State::Queued, |_| State::Running), 0);
            let (execution, live) = (bindings.execution, entry.live.clone());
            let Table { jobs, queue, .. } = &mut *self.table();
            if let Some(placement) = bindings.project.clone().zip(bindings.placement.clone()) {
                queue.lease(execution, placement);
            }
            jobs.insert(execution, entry);

            let (span, engine, bindings) = (span_of(&bindings), self.clone(), bindings.into());
            let (timeout_seconds, project_slots, expires_at) = Default::default();
            let job = Job { engine, bindings, live, timeout_seconds, project_slots, expires_at };
            let settle = async move {
                let unknown = match run {
                    Some(_) => await_gone(execution, run).await.err(),
                    None => None,
                };
                job.end(Err(unknown.unwrap_or_else(reason)).into()).await;
            };
            tokio::spawn(settle.instrument(span));
        }
        Ok(())
    }

    pub async fn unknowns(self: &Arc<Self>) -> io::Result<Vec<UnknownJob>> {
        self.ledger.store.with(|store| store.read(|records| records.unknowns())).await
    }

    pub async fn resolve(
        self: &Arc<Self>,
        job: UnknownJob,
        force: bool,
    ) -> Result<(), admin::Error> {
        let execution = job.execution;
        let run =
            self.ledger.store.with(move |store| store.read(|it| it.last_run(execution))).await?;
        let evidence = match ask(execution, run).await {
            Ok(()) => PROOF,
            Err(_) if force => "the admin forced it",
            Err(reason) => return Err(admin::Error::StillUnknown { reason }),
        };
        Ok(self.with(move |ledger| ledger.resolve(&job, evidence)).await?)
    }

    /// Resolves each unknown outcome as soon as there is proof.
    pub(crate) async fn watch_unknowns(self: Arc<Self>) {
        loop {
            match self.unknowns().await {
                Ok(jobs) if jobs.is_empty() => self.doubt.notified().await,
                jobs => {
                    for job in jobs.into_iter().flatten() {
                        // What is still unknown stays listed, with its reason.
                        let _ = self.resolve(job, false).await;
                    }
                    sleep(WATCH_INTERVAL).await;
                }
            }
        }
    }
}

/// Asks the supervisor, which may first have to restart, until the job has no fence.
pub async fn await_gone(execution: ExecutionId, run: Option<RunId>) -> Result<(), JobError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match ask(execution, run).await {
            Ok(()) => return Ok(()),
            Err(obstacle) if Instant::now() >= deadline => {
                return Err(JobError::end_not_observed(obstacle));
            }
            Err(_) => sleep(ASK_INTERVAL).await,
        }
    }
}

async fn ask(execution: ExecutionId, run: Option<RunId>) -> Result<(), String> {
    let report = async { Client::connect(supervisor::SOCKET).await?.call(&Report {}).await };
    let Ok(Ok(report)) = timeout(PATIENCE, report).await else {
        return Err("the supervisor does not answer".into());
    };
    let mut fences = report.fences.into_iter();
    match fences.find(|fence| Some(fence.run) == run || fence.execution == Some(execution)) {
        Some(fence) => Err(fence.obstacle.unwrap_or_else(|| "its run is still fenced".into())),
        None => Ok(()),
    }
}
