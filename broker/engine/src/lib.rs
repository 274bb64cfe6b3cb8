//! The life of every job: recorded, queued, dispatched once, and ended with a receipt.
//!
//! `standing`, `room` and `queue` decide, without I/O. `ledger` commits each step. `drive` and `dispatch`
//! take a job through them and the supervisor. Only this crate calls the supervisor, signs or
//! accepts; a kind of job supplies a [`JobPlan`], and a session also an [`SessionDriver`].

mod attend;
mod cache;
mod debug;
mod dispatch;
mod drain;
mod drive;
mod expiry;
mod explain;
mod follow;
mod images;
#[allow(clippy::disallowed_methods, reason = "this is the one place")]
pub mod ledger;
mod live;
mod log;
mod plan;
mod queue;
mod reconcile;
mod room;
mod standing;
mod status;
mod transfer;
mod tree;

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use stillmade_policy::{Profile, config::Config};
use stillmade_protocol::{
    ExecutionId, GrantId, Label, journal,
    threads::ThreadLimit,
    worker::{
        Checkpointed, CreateGrant, Error, Failure, Grant, Identities, Project, PutProject, State,
    },
};
use stillmade_receipt::Bindings;
use tokio::sync::{Notify, oneshot};
use tracing::{Instrument, Span, info, info_span};

pub use attend::{CaptureError, Channels, Export, SessionDriver, SessionRun, Snapshot, Submitted};
pub use debug::Shell;
pub use expiry::Expiry;
pub use follow::Follower;
pub use plan::{
    Caching, Captured, JobOutputs, JobPlan, NewState, NextStep, Provenance, Proxy, ResultCheck,
    RunPlan, RunResult, StateCheck, Step,
};
use stillmade_domain::JobError;
pub use transfer::StagedTrees;
pub use tree::{FileSource, MountTree};

use crate::{
    drive::Job,
    expiry::LiveGrants,
    ledger::{Enrolled, Enrolment, Ledger, Submission},
    live::Live,
    queue::Queue,
    room::Footprint,
    status::Tallies,
};

/// For the blocking work of all jobs but sessions, which must be able to save whatever the others do.
const JOB_THREADS: usize = 64;

pub struct Engine {
    pub ledger: Ledger,
    table: Mutex<Table>,
    /// A job has ended with an unknown outcome.
    doubt: Notify,
    live_grants: LiveGrants,
    job_threads: ThreadLimit,
}

struct Table {
    /// A job is here from before it is recorded until after its result is.
    jobs: HashMap<ExecutionId, Entry>,
    queue: Queue,
    tallies: Tallies,
    turns: cache::Turns,
    is_draining: bool,
}

struct Entry {
    live: Live,
    profile: String,
    grant: Option<GrantId>,
    footprint: Footprint,
}

enum Intake {
    New(Job),
    /// The job that the same request made before.
    Repeat(ExecutionId),
}

impl Entry {
    fn new(bindings: &Bindings, state: State, bytes: usize) -> Self {
        Self {
            live: Live::new(state),
            profile: bindings.profile.clone(),
            grant: bindings.grant,
            footprint: Footprint { owner: None, project: bindings.project.clone(), bytes },
        }
    }
}

impl Engine {
    /// Also settles the jobs that an earlier broker left.
    pub async fn start(ledger: Ledger, config: Config) -> io::Result<Arc<Self>> {
        let (jobs, tallies) = (HashMap::new(), Tallies::new(&config));
        let table = Mutex::new(Table {
            jobs,
            queue: Queue::new(config),
            tallies,
            turns: Default::default(),
            is_draining: false,
        });
        let live_grants = ledger.store.with(LiveGrants::load).await?;
        let (doubt, job_threads) = (Notify::new(), ThreadLimit::new(JOB_THREADS));
        let engine = Arc::new(Self { ledger, table, doubt, live_grants, job_threads });
        engine.record_expiries().await;
        tokio::spawn(engine.clone().watch_expiries());
        engine.settle_leftovers(JobError::broker_restarted).await?;
        tokio::spawn(engine.clone().watch_unknowns());
        Ok(engine)
    }

    /// Runs `work` away from the event loop.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> T {
        let this = self.clone();
        let work = move |_: &_| {
            let value = work(&this.ledger);
            // If `work` saw a grant expired, that is recorded before anyone hears of it.
            this.record_expiries_blocking();
            value
        };
        self.ledger.store.with(work).await
    }

    /// The job that an earlier submission of this same request made.
    pub async fn earlier(
        self: &Arc<Self>,
        submission: &Submission,
    ) -> Result<Option<ExecutionId>, Error> {
        let (Some(id), digest) = (submission.request_id.clone(), submission.digest) else {
            return Ok(None);
        };
        self.with(move |ledger| ledger.earlier(Some(&id), digest)).await
    }

    /// Returns once the job is durably recorded.
    pub async fn submit(
        self: &Arc<Self>,
        submission: Submission,
        identities: Identities,
        plan: JobPlan,
    ) -> Result<ExecutionId, Error> {
        let job = match self.enrol(submission, identities, &plan).await? {
            Intake::New(job) => job,
            Intake::Repeat(first) => return Ok(first),
        };
        let (execution, span) = (job.bindings.execution, span_of(&job.bindings));
        tokio::spawn(self.job_threads.apply(job.drive(plan.run, plan.caching)).instrument(span));
        Ok(execution)
    }

    async fn enrol(
        self: &Arc<Self>,
        submission: Submission,
        identities: Identities,
        plan: &JobPlan,
    ) -> Result<Intake, Error> {
        let (timeout_seconds, bytes) = (submission.timeout_seconds, submission.parameters.len());
        let is_internal = submission.is_internal;
        let enrolment = Enrolment::new(submission, identities, plan)?;
        let bindings = Arc::new(enrolment.bindings.clone());
        let execution = bindings.execution;
        let mut entry = Entry::new(&bindings, State::Queued, bytes + plan.weight());
        if let Some(project) = bindings.project.clone() {
            entry.footprint.owner = Some(self.with(move |it| it.project(&project)).await?.owner);
        }
        let live = self.reserve(&bindings, entry, is_internal)?;
        let enrolled = self.with(|ledger| ledger.enrol(enrolment)).await;
        if !matches!(enrolled, Ok(Enrolled::New { .. })) {
            self.table().jobs.remove(&execution);
        }
        let (project_slots, expires_at) = match enrolled? {
            Enrolled::New { project_slots, expires_at } => (project_slots, expires_at),
            Enrolled::Repeat(first) => return Ok(Intake::Repeat(first)),
        };
        span_of(&bindings)
            .in_scope(|| info!(message_id = journal::JOB_QUEUED, "Queued job {execution}"));
        let engine = self.clone();
        Ok(Intake::New(Job { engine, bindings, live, timeout_seconds, project_slots, expires_at }))
    }

    pub fn follow(self: &Arc<Self>, execution: ExecutionId) -> Follower {
        let progress = self.table().jobs.get(&execution).map(|job| job.live.progress.subscribe());
        Follower::new(execution, self.clone(), progress)
    }

    /// Asks a job to stop. Its outcome tells whether that came before its acceptance.
    pub fn cancel(&self, execution: ExecutionId) {
        if self.halt(execution, JobError::cancelled()) {
            info!(
                message_id = journal::CANCEL_REQUESTED,
                stillmade_execution_id = %execution,
                "Asked to cancel job {execution}",
            );
        }
    }

    /// Commits a change, and returns once the jobs that it has overtaken are gone. Without a
    /// project, it may concern any job.
    pub async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        project: Option<Label>,
        work: impl FnOnce(&Ledger) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let value = self.with(work).await?;
        self.stop_overtaken(project).await.map(|()| value)
    }

    pub async fn stop_overtaken(self: &Arc<Self>, project: Option<Label>) -> Result<(), Error> {
        self.stop(self.with(move |ledger| ledger.overtaken(project.as_ref())).await?).await;
        Ok(())
    }

    pub async fn create_grant(self: &Arc<Self>, request: CreateGrant) -> Result<Grant, Error> {
        let grant = self.with(|ledger| ledger.create_grant(request)).await?;
        self.watch_expiry(grant.grant, grant.expires_at);
        Ok(grant)
    }

    /// Returns the jobs that ran under it, once they are gone.
    pub async fn revoke_grant(self: &Arc<Self>, id: GrantId) -> Result<Vec<ExecutionId>, Error> {
        let (grant, stopped) = self.with(move |ledger| ledger.revoke_grant(id)).await?;
        self.live_grants.remove(id);
        self.stop_overtaken(Some(grant.project)).await.map(|()| stopped)
    }

    pub async fn put_project(self: &Arc<Self>, request: PutProject) -> Result<Project, Error> {
        let project = self.with(|ledger| ledger.put_project(request)).await?;
        let Project { project: name, owner, slots, .. } = &project;
        for job in self.table().jobs.values_mut() {
            if job.footprint.project.as_ref() == Some(name) {
                job.footprint.owner = Some(owner.clone());
            }
        }
        self.schedule(|queue| queue.update_project(name, owner, *slots));
        Ok(project)
    }

    /// The running jobs of a profile without which another owner's job of that profile would start.
    pub fn blocking_other_owners(&self, profile: &Profile) -> Vec<ExecutionId> {
        self.table().queue.blocking_other_owners(profile)
    }

    pub async fn checkpoint(
        self: &Arc<Self>,
        execution: ExecutionId,
    ) -> Result<Checkpointed, Error> {
        let (request, answer) = oneshot::channel();
        let inbox = self
            .table()
            .jobs
            .get(&execution)
            .map(|it| it.live.progress.borrow().checkpoints.clone());
        if inbox.is_none() {
            self.follow(execution).next().await?;
        }
        // A request that nobody takes is dropped, which the answer shows.
        drop(inbox.flatten().map(move |inbox| inbox.send(request)));
        let not_running = |_| Failure::new("not-running", "the job's commands are not running");
        let answer = answer.await.map_err(not_running).flatten();
        answer.map_err(Error::of_checkpoint)
    }

    /// Returns once they have ended.
    async fn stop(self: &Arc<Self>, jobs: Vec<(ExecutionId, JobError)>) {
        let mut stopping = Vec::new();
        for (execution, reason) in jobs {
            self.halt(execution, reason);
            stopping.push(self.follow(execution));
        }
        for mut follower in stopping {
            follower.wait().await;
        }
    }

    fn halt(&self, execution: ExecutionId, reason: JobError) -> bool {
        self.table().jobs.get(&execution).map(|job| job.live.halt(reason)).is_some()
    }

    /// An export needs no room, because each running session has at most one.
    fn reserve(&self, bindings: &Bindings, entry: Entry, is_internal: bool) -> Result<Live, Error> {
        let Table { jobs, is_draining, .. } = &mut *self.table();
        if *is_draining && !is_internal {
            return Err(Error::Busy { reason: "the worker is draining".into() });
        }
        if bindings.export_of.is_none() {
            room::check(&entry.footprint, jobs.values().map(|it| &it.footprint))
                .map_err(|reason| Error::Busy { reason })?;
        }
        Ok(jobs.entry(bindings.execution).or_insert(entry).live.clone())
    }

    /// Changes the queue, and wakes whichever jobs can then start.
    fn schedule(&self, change: impl FnOnce(&mut Queue)) {
        let Table { jobs, queue, .. } = &mut *self.table();
        change(queue);
        while let Some(execution) = queue.start_next() {
            jobs[&execution].live.has_slot.notify_one();
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().expect("a panic aborts")
    }
}

/// Puts the job's identities on every journal entry about it.
fn span_of(bindings: &Bindings) -> Span {
    info_span!(
        "job",
        stillmade_execution_id = %bindings.execution,
        stillmade_session_id = bindings.export_of.map(display),
        stillmade_request_id = bindings.request_id.as_ref().map(display),
        stillmade_project = bindings.project.as_ref().map(display),
        stillmade_placement = bindings.placement.as_ref().map(display),
        stillmade_actor = bindings.actor.as_ref().map(display),
        stillmade_grant = bindings.grant.map(display),
        stillmade_profile = bindings.profile,
        stillmade_runtime = %bindings.runtime,
        stillmade_package = bindings.package.map(display),
        stillmade_commit = bindings.source.as_ref().map(|source| &source.commit),
    )
}
