//! Reports what the worker and its jobs are doing now.

use std::io;

use stillmade_policy::PROFILES;
use stillmade_protocol::worker::{JobSummary, ListJobs, Load, State, Status};

use crate::{engine::Engine, transactions::results};

impl Engine {
    pub async fn status(&self) -> io::Result<Status> {
        let stored = self.store.with(|store| -> io::Result<_> {
            let head = store.read(|records| records.receipts().head())?;
            Ok((head, store.read(|records| records.jobs().unknown())?.len(), store.usage()?))
        });
        let (head, unknown, storage) = stored.await?;
        let table = self.table.lock();
        let load = |name: &str| {
            let jobs = || table.jobs.values().filter(|job| job.profile == name);
            let running =
                jobs().filter(|job| job.handle.progress.borrow().state == State::Running).count();
            Load {
                running,
                queued: jobs().count() - running,
                ..table.statistics.by_profile[name].clone()
            }
        };
        Ok(Status {
            draining: table.is_draining,
            profiles: PROFILES.iter().map(|profile| load(profile.name)).collect(),
            unknown,
            receipts: head.map_or(0, |it| it.sequence),
            head: head.map(|it| it.digest),
            storage,
        })
    }

    pub async fn jobs(&self, filter: ListJobs) -> io::Result<Vec<JobSummary>> {
        let mut jobs =
            self.store.query(move |records| results::summaries(records, &filter)).await?;
        let table = self.table.lock();
        for job in jobs.iter_mut().filter(|job| job.state != State::Ended) {
            if let Some(active) = table.jobs.get(&job.execution) {
                let progress = active.handle.progress.borrow();
                (job.state, job.stage) = (progress.state, progress.stage.map(String::from));
            }
        }
        Ok(jobs)
    }
}
