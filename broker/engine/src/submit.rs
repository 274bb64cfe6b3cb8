//! Takes a new job in: finds room for it, records it durably, and starts its driver.

use std::sync::Arc;

use stillmade_domain::{JobClaim, backlog};
use stillmade_protocol::{
    ExecutionId, journal,
    worker::{DRAINING, Error, Identities, State},
};
use tracing::{Instrument, info};

use crate::{
    driver::OwnRun,
    engine::{ActiveJob, Engine, JobTable},
    handle::JobHandle,
    job::{Job, span_of},
    plan::JobPlan,
    submission::{NewJob, Submission},
    transactions::{self, lookup::expect_project, submit::Recorded},
};

pub(crate) enum Intake {
    New(Job),
    /// The same request was made before, and this is its job.
    Repeat(ExecutionId),
}

impl Engine {
    /// Returns the job that an earlier submission of this same request made, if there is one.
    pub async fn find_repeat(&self, submission: &Submission) -> Result<Option<ExecutionId>, Error> {
        let (Some(id), digest) = (submission.request_id.clone(), submission.digest) else {
            return Ok(None);
        };
        self.store.query(move |it| transactions::submit::find_repeat(it, Some(&id), digest)).await
    }

    /// Returns once the job is durably recorded.
    pub async fn submit(
        self: &Arc<Self>,
        submission: Submission,
        identities: Identities,
        plan: JobPlan,
    ) -> Result<ExecutionId, Error> {
        let job = match self.take_in(submission, identities, &plan).await? {
            Intake::New(job) => job,
            Intake::Repeat(first) => return Ok(first),
        };
        let (execution, span) = (job.id(), job.span());
        let JobPlan { run, caching, preparation, .. } = plan;
        let driver = job.drive(OwnRun { plan: run, caching, preparation });
        tokio::spawn(self.job_threads.apply(driver).instrument(span));
        Ok(execution)
    }

    pub(crate) async fn take_in(
        self: &Arc<Self>,
        submission: Submission,
        identities: Identities,
        plan: &JobPlan,
    ) -> Result<Intake, Error> {
        let Submission { timeout_seconds, is_internal, .. } = submission;
        let bytes = submission.parameters.len() + plan.memory_bytes();
        let new = NewJob::new(submission, identities, plan)?;
        let (bindings, execution) = (new.bindings.clone(), new.bindings.execution);
        let mut active = ActiveJob::new(&bindings, State::Queued, bytes);
        if let Some(project) = bindings.project.clone() {
            let project = self.store.query(move |records| expect_project(records, &project));
            active.footprint.owner = Some(project.await?.owner);
        }
        // An export needs no room of its own, because each running session has at most one.
        let handle =
            self.add_to_table(execution, active, is_internal, bindings.export_of.is_none())?;

        let claim = JobClaim { execution, owner: self.name.clone(), epoch: 1 };
        let first_claim = claim.clone();
        let recorded =
            self.with(move |store| transactions::submit::record(store, new, &first_claim)).await;
        if !matches!(recorded, Ok(Recorded::New { .. })) {
            self.table.lock().jobs.remove(&execution);
        }
        let (project_slots, grant_expires_at) = match recorded? {
            Recorded::New { project_slots, grant_expires_at } => (project_slots, grant_expires_at),
            Recorded::Repeat(first) => return Ok(Intake::Repeat(first)),
        };
        span_of(&bindings)
            .in_scope(|| info!(message_id = journal::JOB_QUEUED, "Queued job {execution}"));
        let job = Job::new(self.clone(), bindings, claim, handle);
        Ok(Intake::New(Job { timeout_seconds, project_slots, grant_expires_at, ..job }))
    }

    fn add_to_table(
        &self,
        execution: ExecutionId,
        job: ActiveJob,
        is_internal: bool,
        needs_room: bool,
    ) -> Result<JobHandle, Error> {
        let JobTable { jobs, is_draining, .. } = &mut *self.table.lock();
        if *is_draining && !is_internal {
            return Err(Error::Busy { reason: DRAINING.into() });
        }
        if needs_room {
            backlog::check(&job.footprint, jobs.values().map(|it| &it.footprint))
                .map_err(|reason| Error::Busy { reason })?;
        }
        Ok(jobs.entry(execution).or_insert(job).handle.clone())
    }
}
