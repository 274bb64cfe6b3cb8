//! The life of every job: recorded, queued, dispatched once, and ended with a receipt.
//!
//! `standing` and `queue` decide, without I/O. `ledger` commits each step. `drive` and `dispatch`
//! take a job through them and the supervisor. Only this crate calls the supervisor, signs or
//! accepts; a kind of job supplies a [`Plan`], and a session also an [`Attendant`].

mod attend;
mod cache;
mod debug;
mod dispatch;
mod drain;
mod drive;
mod follow;
mod images;
#[allow(clippy::disallowed_methods, reason = "this is the one place")]
pub mod ledger;
mod live;
mod log;
mod plan;
mod queue;
mod reconcile;
mod setback;
mod standing;
mod status;
mod transfer;
mod tree;

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use stillmade_policy::config::Config;
use stillmade_protocol::{
    ExecutionId, GrantId, Label, journal,
    worker::{Checkpointed, Error, Failure, Identities, Project, PutProject, State},
};
use stillmade_receipt::Bindings;
use tokio::sync::{Notify, oneshot};
use tracing::{Instrument, Span, info, info_span};

pub use attend::{Attendant, Channels, Console, Export, Snapshot};
pub use debug::Shell;
pub use follow::Follower;
pub use plan::{
    Caching, Captured, Evidence, Judge, NewState, Plan, Products, Provenance, Proxy, Run, Saver,
    Step, Verdict,
};
pub use setback::Setback;
pub use tree::{Bytes, Tree};

use crate::{
    drive::Job,
    ledger::{Enrolled, Enrolment, Ledger, Submission},
    live::Live,
    queue::Queue,
    status::Tallies,
};

/// Bounds on the jobs that have not ended. One project cannot take all of the room.
const MAX_JOBS: usize = 1024;
const MAX_JOBS_PER_PROJECT: usize = 512;
const MAX_BYTES: usize = 64 << 20;
const MAX_BYTES_PER_PROJECT: usize = 32 << 20;

pub struct Lifecycle {
    pub ledger: Ledger,
    table: Mutex<Table>,
    /// A job has ended with an unknown outcome.
    doubt: Notify,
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
    project: Option<Label>,
    profile: String,
    bytes: usize,
}

enum Intake {
    New(Job),
    /// The job that the same request made before.
    Repeat(ExecutionId),
}

impl Entry {
    fn new(bindings: &Bindings, state: State, bytes: usize) -> Self {
        let (project, profile) = (bindings.project.clone(), bindings.profile.clone());
        Self { live: Live::new(state), project, profile, bytes }
    }
}

impl Lifecycle {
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
        let lifecycle = Arc::new(Self { ledger, table, doubt: Notify::new() });
        lifecycle.settle_leftovers(Setback::broker_restarted).await?;
        tokio::spawn(lifecycle.clone().watch_unknowns());
        Ok(lifecycle)
    }

    /// Runs `work` away from the event loop.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> T {
        let this = self.clone();
        self.ledger.store.with(move |_| work(&this.ledger)).await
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
        plan: Plan,
    ) -> Result<ExecutionId, Error> {
        let job = match self.enrol(submission, identities, &plan).await? {
            Intake::New(job) => job,
            Intake::Repeat(first) => return Ok(first),
        };
        let (execution, span) = (job.bindings.execution, span_of(&job.bindings));
        tokio::spawn(job.drive(plan.run, plan.caching).instrument(span));
        Ok(execution)
    }

    async fn enrol(
        self: &Arc<Self>,
        submission: Submission,
        identities: Identities,
        plan: &Plan,
    ) -> Result<Intake, Error> {
        let (timeout_seconds, bytes) = (submission.timeout_seconds, submission.parameters.len());
        let is_internal = submission.is_internal;
        let enrolment = Enrolment::new(submission, identities, plan)?;
        let bindings = Arc::new(enrolment.bindings.clone());
        let execution = bindings.execution;
        let live = self.reserve(&bindings, bytes + plan.weight(), is_internal)?;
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
        let lifecycle = self.clone();
        Ok(Intake::New(Job {
            lifecycle,
            bindings,
            live,
            timeout_seconds,
            project_slots,
            expires_at,
        }))
    }

    pub fn follow(self: &Arc<Self>, execution: ExecutionId) -> Follower {
        let progress = self.table().jobs.get(&execution).map(|job| job.live.progress.subscribe());
        Follower::new(execution, self.clone(), progress)
    }

    /// Asks a job to stop. Its outcome tells whether that came before its acceptance.
    pub fn cancel(&self, execution: ExecutionId) {
        if self.halt(execution, Setback::cancelled()) {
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

    /// Returns the jobs that ran under it, once they are gone.
    pub async fn revoke_grant(self: &Arc<Self>, id: GrantId) -> Result<Vec<ExecutionId>, Error> {
        let (grant, stopped) = self.with(move |ledger| ledger.revoke_grant(id)).await?;
        self.stop_overtaken(Some(grant.project)).await.map(|()| stopped)
    }

    pub async fn put_project(self: &Arc<Self>, request: PutProject) -> Result<Project, Error> {
        let project = self.with(|ledger| ledger.put_project(request)).await?;
        self.schedule(|queue| queue.set_slots(&project.project, project.slots));
        Ok(project)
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
    async fn stop(self: &Arc<Self>, jobs: Vec<(ExecutionId, Setback)>) {
        let mut stopping = Vec::new();
        for (execution, reason) in jobs {
            self.halt(execution, reason);
            stopping.push(self.follow(execution));
        }
        for mut follower in stopping {
            follower.wait().await;
        }
    }

    fn halt(&self, execution: ExecutionId, reason: Setback) -> bool {
        self.table().jobs.get(&execution).map(|job| job.live.halt(reason)).is_some()
    }

    fn reserve(&self, bindings: &Bindings, bytes: usize, is_internal: bool) -> Result<Live, Error> {
        let (Table { jobs, is_draining, .. }, project) = (&mut *self.table(), &bindings.project);
        let in_project = jobs.values().filter(|job| project.is_some() && job.project == *project);
        let reason = if *is_draining && !is_internal {
            "the worker is draining".into()
        } else if in_project.clone().count() >= MAX_JOBS_PER_PROJECT
            || in_project.map(|it| it.bytes).sum::<usize>() > MAX_BYTES_PER_PROJECT
        {
            let mib = MAX_BYTES_PER_PROJECT >> 20;
            format!(
                "the project has {MAX_JOBS_PER_PROJECT} jobs or {mib} MiB of requests that have not ended"
            )
        } else if jobs.len() >= MAX_JOBS
            || jobs.values().map(|it| it.bytes).sum::<usize>() + bytes > MAX_BYTES
        {
            format!("the queue is full, at {MAX_JOBS} jobs or {} MiB of requests", MAX_BYTES >> 20)
        } else {
            let entry = Entry::new(bindings, State::Queued, bytes);
            return Ok(jobs.entry(bindings.execution).or_insert(entry).live.clone());
        };
        Err(Error::Busy { reason })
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
