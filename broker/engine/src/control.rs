//! The requests that affect jobs which are under way: cancelling, draining, checkpoints, and the
//! host's changes to what a job relies on.

use std::{sync::Arc, time::Duration};

use stillmade_domain::{Cause, JobError};
use stillmade_policy::Profile;
use stillmade_protocol::{
    Digest, ExecutionId, GrantId, Label, journal,
    worker::{Checkpointed, CreateGrant, Error, Grant, Project, PutProject},
};
use stillmade_store::Store;
use tokio::{sync::oneshot, time::timeout};
use tracing::info;

use crate::{
    engine::Engine,
    transactions::{grants, preconditions, projects},
};

impl Engine {
    /// Asks a job to stop. The job's outcome tells whether the request came before its acceptance.
    pub fn cancel(&self, execution: ExecutionId) {
        if self.halt(execution, JobError::cancelled()) {
            info!(
                message_id = journal::CANCEL_REQUESTED,
                stillmade_execution_id = %execution,
                "Asked to cancel job {execution}",
            );
        }
    }

    /// Commits a change, and returns once the jobs whose preconditions it has broken have ended.
    /// A change without a project may concern any job.
    pub async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        project: Option<Label>,
        work: impl FnOnce(&Store) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        // A change of several transactions may have broken preconditions even if it then fails.
        let result = self.with(work).await;
        let stopped = self.stop_jobs_with_broken_preconditions(project).await;
        result.and_then(|value| stopped.map(|()| value))
    }

    /// Stops the jobs whose preconditions no longer hold, in one project or in all.
    pub async fn stop_jobs_with_broken_preconditions(
        self: &Arc<Self>,
        project: Option<Label>,
    ) -> Result<(), Error> {
        let find =
            move |store: &Store| store.read(|it| preconditions::broken(it, project.as_ref()));
        self.stop(self.with(find).await?).await;
        Ok(())
    }

    /// Returns once the jobs in this runtime have ended.
    pub async fn stop_jobs_on(
        self: &Arc<Self>,
        runtime: Digest,
        reason: JobError,
    ) -> Result<(), Error> {
        let jobs = self.store.query(move |records| records.jobs().unfinished_on(runtime)).await?;
        self.stop(jobs.into_iter().map(|job| (job, reason.clone())).collect()).await;
        Ok(())
    }

    pub async fn create_grant(self: &Arc<Self>, request: CreateGrant) -> Result<Grant, Error> {
        let grant = self.with(|store| grants::create(store, request)).await?;
        self.watch_expiry(grant.grant, grant.expires_at);
        Ok(grant)
    }

    /// Returns the jobs that were running under the grant, once they have ended.
    pub async fn revoke_grant(self: &Arc<Self>, id: GrantId) -> Result<Vec<ExecutionId>, Error> {
        let (grant, stopped) = self.with(move |store| grants::revoke(store, id)).await?;
        self.grants.remove(id);
        self.stop_jobs_with_broken_preconditions(Some(grant.project)).await.map(|()| stopped)
    }

    /// A project's new owner and slots also apply to the jobs that it already has.
    pub async fn put_project(self: &Arc<Self>, request: PutProject) -> Result<Project, Error> {
        let project = self.with(|store| projects::put(store, request)).await?;
        let Project { project: name, owner, slots, .. } = &project;
        for job in self.table.lock().jobs.values_mut() {
            if job.footprint.project.as_ref() == Some(name) {
                job.footprint.owner = Some(owner.clone());
            }
        }
        self.schedule(|queue| queue.update_project(name, owner, *slots));
        Ok(project)
    }

    /// The running jobs of a profile without which another owner's job of that profile would start.
    pub fn blocking_other_owners(&self, profile: &Profile) -> Vec<ExecutionId> {
        self.table.lock().queue.blocking_other_owners(profile)
    }

    pub async fn checkpoint(
        self: &Arc<Self>,
        execution: ExecutionId,
    ) -> Result<Checkpointed, Error> {
        let (reply, answer) = oneshot::channel();
        let is_active = (self.table.lock().jobs.get(&execution))
            .map(|job| job.handle.request_checkpoint(reply))
            .is_some();
        if !is_active {
            // This fails if there is no such job at all.
            self.follow(execution).next().await?;
        }
        let not_running = || Cause::NotRunning.failure("the job's commands are not running");
        answer.await.unwrap_or_else(|_| Err(not_running())).map_err(Error::of_checkpoint)
    }

    pub fn is_draining(&self) -> bool {
        self.table.lock().is_draining
    }

    /// A draining worker takes no new job from a host, and lets its current jobs finish.
    pub fn set_draining(&self, is_draining: bool) {
        self.table.lock().is_draining = is_draining;
        self.runtime_news.send_replace(());
        let change = if is_draining { "Stopped" } else { "Resumed" };
        info!(
            message_id = journal::DRAIN_CHANGED,
            stillmade_draining = is_draining,
            "{change} taking new jobs"
        );
    }

    /// Waits for the jobs that are active now, and returns how many jobs are active afterwards.
    pub async fn await_idle(self: &Arc<Self>, patience: Duration) -> usize {
        let jobs = Vec::from_iter(self.table.lock().jobs.keys().copied());
        let _ = timeout(patience, self.await_ends(jobs)).await;
        self.table.lock().jobs.len()
    }

    async fn stop(self: &Arc<Self>, jobs: Vec<(ExecutionId, JobError)>) {
        let is_halted = |(job, reason)| self.halt(job, reason).then_some(job);
        self.await_ends(jobs.into_iter().filter_map(is_halted).collect()).await;
    }

    async fn await_ends(self: &Arc<Self>, jobs: Vec<ExecutionId>) {
        for job in jobs {
            self.follow(job).wait().await;
        }
    }

    /// Returns whether the job is active.
    fn halt(&self, execution: ExecutionId, reason: JobError) -> bool {
        self.table.lock().jobs.get(&execution).map(|job| job.handle.halt(reason)).is_some()
    }
}
