//! The life of every job: recorded, queued, dispatched once, and ended with a receipt.
//!
//! Only this crate calls the supervisor, signs or accepts. A kind of job supplies a [`Plan`].

mod accept;
mod dispatch;
mod follow;
mod live;
mod log;
mod plan;
mod setback;

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use jiff::Timestamp;
use stillmade_policy::{PROFILES, config::Config};
use stillmade_protocol::{
    Digest, ExecutionId, RequestId, journal,
    worker::{Error, Log, State},
};
use stillmade_receipt::{Bindings, SigningKey};
use stillmade_store::{Execution, Store};
use tokio::sync::Semaphore;
use tracing::{Instrument, Span, error, field, info, info_span};

pub use follow::Follower;
pub use plan::{Evidence, Judge, Plan, Provenance, Step, Tree};

use crate::{accept::Products, dispatch::Attempt, live::Live, setback::Setback};

/// Jobs that have not ended, and the size of their requests together, which memory follows.
const MAX_UNFINISHED_JOBS: usize = 1024;
const MAX_UNFINISHED_BYTES: usize = 64 << 20;

/// A request as it was made, apart from what it asks to run.
pub struct Submission {
    pub request_id: Option<RequestId>,
    pub parameters: String,
    pub digest: Digest,
    pub timeout_seconds: Option<u64>,
}

pub struct Lifecycle {
    store: Arc<Store>,
    key: SigningKey,
    /// By profile. A semaphore serves its waiters in order, so it is the queue.
    slots: HashMap<&'static str, Semaphore>,
    /// Each with the size of its request. A job leaves only after its result is stored.
    unfinished: Mutex<HashMap<ExecutionId, (Live, usize)>>,
}

impl Lifecycle {
    /// Also settles the jobs that an earlier broker left. None of them is run again.
    pub async fn start(
        store: Arc<Store>,
        key: SigningKey,
        config: &Config,
    ) -> io::Result<Arc<Self>> {
        let slots = PROFILES.iter().map(|it| (it.name, Semaphore::new(config.slots(it)))).collect();
        let leftovers = store.with(|store| store.records.unfinished::<Bindings>()).await?;
        let lifecycle = Arc::new(Self { store, key, slots, unfinished: Mutex::default() });
        for (bindings, run) in leftovers {
            let live = Live::new(if run.is_some() { State::Running } else { State::Queued });
            lifecycle.table().insert(bindings.execution, (live.clone(), 0));
            let (lifecycle, span) = (lifecycle.clone(), span_of(&bindings));
            let settle = async move {
                let unknown = match run {
                    Some(run) => dispatch::confirm_gone(run).await.err(),
                    None => None,
                };
                let setback = unknown.unwrap_or_else(Setback::broker_restarted);
                lifecycle.end(bindings, live, setback.into(), Default::default()).await;
            };
            tokio::spawn(settle.instrument(span));
        }
        Ok(lifecycle)
    }

    /// The job that an earlier submission of this same request made.
    pub async fn earlier(&self, submission: &Submission) -> Result<Option<ExecutionId>, Error> {
        let Some(id) = submission.request_id.clone() else { return Ok(None) };
        match self.store.with(move |store| store.records.request(&id)).await? {
            Some((execution, digest)) if digest != submission.digest => {
                Err(Error::RequestConflict { execution })
            }
            found => Ok(found.map(|(execution, _)| execution)),
        }
    }

    /// Returns once the job is durably recorded.
    pub async fn submit(
        self: &Arc<Self>,
        submission: Submission,
        mut plan: Plan,
    ) -> Result<ExecutionId, Error> {
        let timeout_seconds = submission.timeout_seconds;
        plan.profile
            .wall_seconds(timeout_seconds)
            .map_err(|it| Error::invalid("timeoutSeconds", it))?;
        let bindings = bind(&submission, &mut plan);
        let execution = bindings.execution;
        let live = self.reserve(execution, submission.parameters.len())?;
        let record = Execution {
            id: execution,
            request_id: submission.request_id.clone(),
            request_digest: submission.digest,
            request: submission.parameters.clone(),
            bindings: bindings.clone(),
        };
        let recorded = self.store.with(move |store| store.records.add_execution(&record)).await;
        if !matches!(recorded, Ok(true)) {
            self.table().remove(&execution);
            recorded?;
            // Another connection submitted the same request ID a moment ago.
            return self
                .earlier(&submission)
                .await?
                .ok_or_else(|| Error::not_found("job", execution));
        }

        let span = span_of(&bindings);
        span.in_scope(|| info!(message_id = journal::JOB_QUEUED, "Queued job {execution}"));
        tokio::spawn(self.clone().drive(bindings, plan, timeout_seconds, live).instrument(span));
        Ok(execution)
    }

    pub fn follow(&self, execution: ExecutionId) -> Follower {
        let progress = self.table().get(&execution).map(|(live, _)| live.progress.subscribe());
        Follower::new(execution, self.store.clone(), progress)
    }

    /// Asks a job to stop. Its outcome tells whether that came before its acceptance.
    pub fn cancel(&self, execution: ExecutionId) {
        if let Some((live, _)) = self.table().get(&execution) {
            info!(
                message_id = journal::CANCEL_REQUESTED,
                stillmade_execution_id = %execution,
                "Asked to cancel job {execution}",
            );
            live.cancel();
        }
    }

    fn reserve(&self, execution: ExecutionId, bytes: usize) -> Result<Live, Error> {
        let mut table = self.table();
        let used: usize = table.values().map(|(_, bytes)| bytes).sum();
        if table.len() >= MAX_UNFINISHED_JOBS || used + bytes > MAX_UNFINISHED_BYTES {
            let mib = MAX_UNFINISHED_BYTES >> 20;
            let reason = format!(
                "the queue is full, at {MAX_UNFINISHED_JOBS} jobs or {mib} MiB of requests"
            );
            return Err(Error::Busy { reason });
        }
        let live = Live::new(State::Queued);
        table.insert(execution, (live.clone(), bytes));
        Ok(live)
    }

    async fn drive(
        self: Arc<Self>,
        bindings: Bindings,
        plan: Plan,
        timeout_seconds: Option<u64>,
        live: Live,
    ) {
        let (execution, store) = (bindings.execution, &self.store);
        let admitted = tokio::select! {
            biased;
            cancelled = live.cancellation() => Err(cancelled),
            slot = self.slots[plan.profile.name].acquire() => Ok(slot),
        };
        let Attempt { result, limits, usage } = match admitted {
            Ok(_slot) => {
                let job =
                    dispatch::Job { execution, plan: &plan, timeout_seconds, store, live: &live };
                dispatch::dispatch(job).await
            }
            Err(cancelled) => cancelled.into(),
        };
        let logs = live.progress.borrow().logs.each_ref().map(|log| log.to_log());
        let validate = move |store: &Store| {
            (result.and_then(|harvest| accept::validate(store, &plan, harvest, &logs)), logs)
        };
        let (result, logs) = store.with(validate).await;
        self.end(bindings, live, Attempt { result, limits, usage }, logs).await;
    }

    async fn end(
        self: &Arc<Self>,
        bindings: Bindings,
        live: Live,
        attempt: Attempt<Products>,
        logs: [Log; 2],
    ) {
        let (execution, this, span) = (bindings.execution, self.clone(), Span::current());
        let accept = move |store: &Store| {
            span.in_scope(|| accept::accept(store, &this.key, bindings, &live, attempt, logs))
        };
        if let Err(error) = self.store.with(accept).await {
            error!(message_id = journal::WORKER_FAULT, "Cannot store the job's result: {error}");
        }
        // This drops the last sender of its progress, which wakes its followers.
        self.table().remove(&execution);
    }

    fn table(&self) -> MutexGuard<'_, HashMap<ExecutionId, (Live, usize)>> {
        self.unfinished.lock().expect("a panic aborts")
    }
}

fn bind(submission: &Submission, plan: &mut Plan) -> Bindings {
    let Provenance { claim, package, operation, source, build_file, inputs } =
        std::mem::take(&mut plan.provenance);
    Bindings {
        execution: ExecutionId::random(),
        request_id: submission.request_id.clone(),
        request: submission.digest,
        submitted_at: Timestamp::now(),
        claim,
        profile: plan.profile.name.into(),
        runtime: plan.runtime,
        commands: plan.commands(),
        package,
        operation,
        source,
        build_file,
        inputs,
        state_before: None,
    }
}

/// Puts the job's identities on every journal entry about it.
fn span_of(bindings: &Bindings) -> Span {
    info_span!(
        "job",
        stillmade_execution_id = %bindings.execution,
        stillmade_request_id = bindings.request_id.as_ref().map(field::display),
        stillmade_profile = bindings.profile,
        stillmade_runtime = %bindings.runtime,
        stillmade_package = bindings.package.map(field::display),
        stillmade_commit = bindings.source.as_ref().map(|source| &source.commit),
    )
}
