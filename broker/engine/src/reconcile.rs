//! Starts the engine, and ends the jobs that a crash left, as far as the supervisor can prove that
//! their processes are gone. No job is run again.

use std::{collections::hash_map::Entry, io, sync::Arc, time::Duration};

use stillmade_domain::{JobClaim, JobError};
use stillmade_policy::config::Config;
use stillmade_protocol::{
    RunId,
    admin::{self, UnknownJob},
    worker::State,
};
use stillmade_store::{OrphanedJob, Store};
use tokio::time::sleep;
use tracing::Instrument;

use crate::{
    driver::{Attempt, FirstRun},
    engine::{ActiveJob, Engine, JobTable},
    job::Job,
    plan::NextStep,
    supervisor::Supervisor,
    transactions::{results, signer::Signer},
    tree::load_layer,
};

const UNKNOWN_RECHECK: Duration = Duration::from_secs(5);
/// The clock can jump past any timer, so the grants are looked at regularly.
const EXPIRY_RECHECK: Duration = Duration::from_secs(1);

/// The run, if there was one, that a job had under an earlier broker.
struct OrphanedRun {
    run: Option<RunId>,
    reason: JobError,
}

impl FirstRun for OrphanedRun {
    async fn perform(self, job: &Job, _: &mut Attempt) -> Result<NextStep, JobError> {
        if self.run.is_some() {
            job.engine.supervisor.await_gone(job.id(), self.run).await?;
        }
        Err(self.reason)
    }
}

/// Each job's receipt is to name its layer's packages, unless a backup has come without them.
fn orphans(store: &Store, broker: &str) -> io::Result<Vec<OrphanedJob>> {
    let mut jobs = store.read(|records| records.claims().not_owned_by(broker))?;
    for layer in jobs.iter_mut().filter_map(|it| it.bindings.layer.as_mut()) {
        if store.content.contains(layer.id) {
            *layer = load_layer(store, layer.id)?;
        }
    }
    Ok(jobs)
}

impl Engine {
    pub async fn start(
        store: Arc<Store>,
        signer: Signer,
        supervisor: Arc<dyn Supervisor>,
        config: Config,
    ) -> io::Result<Arc<Self>> {
        let engine = Arc::new(Self::new(store, signer, supervisor, config)?);
        engine.record_expiries().await;
        engine.end_orphaned_jobs(JobError::broker_restarted()).await?;
        tokio::spawn(engine.clone().keep_recording_expiries());
        tokio::spawn(engine.clone().keep_resolving_unknown_outcomes());
        Ok(engine)
    }

    /// Takes over each unfinished job that this broker has no claim on. Such a job ends with
    /// `reason` if its processes are seen gone, and otherwise as unknown.
    pub async fn end_orphaned_jobs(self: &Arc<Self>, reason: JobError) -> io::Result<()> {
        let name = self.name.clone();
        let orphans = self.store.with(move |store| orphans(store, &name)).await?;
        let JobTable { jobs, queue, .. } = &mut *self.table.lock();
        for OrphanedJob { bindings, last_run, epoch } in orphans {
            let execution = bindings.execution;
            let Entry::Vacant(entry) = jobs.entry(execution) else { continue };
            let state = last_run.map_or(State::Queued, |_| State::Running);
            let handle = entry.insert(ActiveJob::new(&bindings, state, 0)).handle.clone();
            if let Some(placement) = bindings.project.clone().zip(bindings.placement.clone()) {
                queue.lease_placement(execution, placement);
            }
            let claim = JobClaim { execution, owner: self.name.clone(), epoch: epoch + 1 };
            let job = Job::new(self.clone(), bindings, claim, handle);
            let span = job.span();
            tokio::spawn(
                job.drive(OrphanedRun { run: last_run, reason: reason.clone() }).instrument(span),
            );
        }
        Ok(())
    }

    pub async fn unknown_jobs(&self) -> io::Result<Vec<UnknownJob>> {
        self.store.query(|records| records.jobs().unknown()).await
    }

    /// Frees the placement of a job whose outcome is unknown, once its processes are seen gone.
    pub async fn resolve(&self, job: UnknownJob, force: bool) -> Result<(), admin::Error> {
        let execution = job.execution;
        let run = self.store.query(move |records| records.jobs().last_run(execution)).await?;
        let evidence = match self.supervisor.confirm_gone(execution, run).await {
            Ok(()) => "the supervisor has seen its processes gone",
            Err(_) if force => "the admin forced it",
            Err(reason) => return Err(admin::Error::StillUnknown { reason }),
        };
        Ok(self.store.with(move |store| results::resolve(store, &job, evidence)).await?)
    }

    async fn keep_resolving_unknown_outcomes(self: Arc<Self>) {
        loop {
            match self.unknown_jobs().await {
                Ok(jobs) if jobs.is_empty() => self.has_unknown_outcome.notified().await,
                jobs => {
                    for job in jobs.into_iter().flatten() {
                        // A job that is still unknown stays listed, with its reason.
                        let _ = self.resolve(job, false).await;
                    }
                    sleep(UNKNOWN_RECHECK).await;
                }
            }
        }
    }

    async fn keep_recording_expiries(self: Arc<Self>) {
        loop {
            sleep(EXPIRY_RECHECK).await;
            self.record_expiries().await;
        }
    }
}
