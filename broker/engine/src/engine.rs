//! What all jobs share: the store, the signer, the supervisor, and the table of active jobs.

use std::{collections::HashMap, io, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use stillmade_domain::{backlog::Footprint, grant_expired, queue::Queue};
use stillmade_policy::config::Config;
use stillmade_protocol::{ExecutionId, GrantId, threads::ThreadLimit, worker::State};
use stillmade_receipt::Bindings;
use stillmade_store::Store;
use tokio::sync::{Notify, watch};

use crate::{
    cache::CacheLocks, expiry::GrantWatch, handle::JobHandle, statistics::Statistics,
    supervisor::Supervisor, transactions::signer::Signer,
};

/// All jobs but sessions share these threads, so that a session can save whatever the others do.
const JOB_THREADS: usize = 64;

pub struct Engine {
    pub store: Arc<Store>,
    pub signer: Arc<Signer>,
    pub supervisor: Arc<dyn Supervisor>,
    /// Changes whenever a runtime may have become usable, and when a drain begins or ends.
    pub runtime_news: watch::Sender<()>,
    /// The owner of this broker's claims. It is new at each start.
    pub(crate) name: String,
    pub(crate) table: Mutex<JobTable>,
    pub(crate) has_unknown_outcome: Notify,
    pub(crate) grants: GrantWatch,
    pub(crate) job_threads: ThreadLimit,
}

pub struct JobTable {
    /// A job is added here before it is recorded, and removed after its result is.
    pub jobs: HashMap<ExecutionId, ActiveJob>,
    pub queue: Queue,
    pub statistics: Statistics,
    pub cache_locks: CacheLocks,
    pub is_draining: bool,
}

pub struct ActiveJob {
    pub handle: JobHandle,
    pub profile: String,
    pub grant: Option<GrantId>,
    pub footprint: Footprint,
}

impl ActiveJob {
    pub fn new(bindings: &Bindings, state: State, bytes: usize) -> Self {
        Self {
            handle: JobHandle::new(state),
            profile: bindings.profile.clone(),
            grant: bindings.grant,
            footprint: Footprint { owner: None, project: bindings.project.clone(), bytes },
        }
    }
}

impl Engine {
    pub(crate) fn new(
        store: Arc<Store>,
        signer: Signer,
        supervisor: Arc<dyn Supervisor>,
        config: Config,
    ) -> io::Result<Self> {
        let table = JobTable {
            jobs: HashMap::new(),
            statistics: Statistics::new(&config),
            queue: Queue::new(config),
            cache_locks: CacheLocks::default(),
            is_draining: false,
        };
        Ok(Self {
            grants: GrantWatch::load(&store)?,
            store,
            signer: signer.into(),
            supervisor,
            runtime_news: watch::Sender::default(),
            name: uuid::Uuid::new_v4().to_string(),
            table: Mutex::new(table),
            has_unknown_outcome: Notify::new(),
            job_threads: ThreadLimit::new(JOB_THREADS),
        })
    }

    /// Runs `work` on a thread. If `work` finds that a grant has expired, the expiry is recorded
    /// before this returns, so a clock that goes back cannot revive a grant that was refused.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        let this = self.clone();
        let work = move |store: &Store| {
            let value = work(store);
            this.stop_jobs_of_expired_grants();
            value
        };
        self.store.with(work).await
    }

    /// Returns once every grant that has expired by now is recorded as expired.
    pub async fn record_expiries(self: &Arc<Self>) {
        if self.grants.may_have_expired(Timestamp::now()) {
            self.with(|_| ()).await;
        }
    }

    /// Arranges for a new grant's expiry to be recorded when it comes.
    pub fn watch_expiry(&self, grant: GrantId, expires_at: Timestamp) {
        self.grants.add(grant, expires_at);
    }

    /// Changes the queue, and wakes whichever jobs can then start.
    pub(crate) fn schedule(&self, change: impl FnOnce(&mut Queue)) {
        let JobTable { jobs, queue, .. } = &mut *self.table.lock();
        change(queue);
        while let Some(execution) = queue.start_next() {
            jobs[&execution].handle.has_slot.notify_one();
        }
    }

    fn stop_jobs_of_expired_grants(&self) {
        let expired = self.grants.record_expired(&self.store);
        if expired.is_empty() {
            return;
        }
        for job in self.table.lock().jobs.values() {
            if let Some(expires_at) = job.grant.and_then(|grant| expired.get(&grant)) {
                job.handle.halt(grant_expired(*expires_at).into());
            }
        }
    }
}
