//! What the jobs are doing now, and how those since the broker's start have ended.

use std::{collections::HashMap, io, sync::Arc};

use jiff::Timestamp;
use stillmade_policy::{PROFILES, config::Config};
use stillmade_protocol::worker::{
    Bucket, JobSummary, ListJobs, Load, Outcome, State, Status, Tally,
};
use stillmade_receipt::Bindings;

use crate::{Engine, JobError};

const BUCKETS_MILLISECONDS: [u64; 12] =
    [50, 100, 250, 500, 1_000, 2_500, 5_000, 15_000, 60_000, 300_000, 1_200_000, 7_200_000];

/// By profile.
pub struct Tallies(HashMap<&'static str, Load>);

impl Tallies {
    pub fn new(config: &Config) -> Self {
        let load = |profile: &&stillmade_policy::Profile| Load {
            profile: profile.name.into(),
            slots: config.slots(profile),
            queued: 0,
            running: 0,
            outcomes: Vec::new(),
            latency: BUCKETS_MILLISECONDS
                .map(|milliseconds| Bucket { milliseconds, jobs: 0 })
                .into(),
            total_milliseconds: 0,
        };
        Self(PROFILES.iter().map(|profile| (profile.name, load(profile))).collect())
    }

    pub fn count(&mut self, job: &Bindings, setback: Option<&JobError>) {
        let Some(load) = self.0.get_mut(job.profile.as_str()) else { return };
        let outcome = setback.map_or(Outcome::Succeeded, |it| it.outcome);
        let cause = setback.map(|it| it.failure.cause.clone());
        match load.outcomes.iter_mut().find(|it| (it.outcome, &it.cause) == (outcome, &cause)) {
            Some(tally) => tally.jobs += 1,
            None => load.outcomes.push(Tally { outcome, cause, jobs: 1 }),
        }
        let took = Timestamp::now().duration_since(job.submitted_at).as_millis().max(0) as u64;
        load.total_milliseconds += took;
        load.latency.iter_mut().filter(|it| took <= it.milliseconds).for_each(|it| it.jobs += 1);
    }
}

impl Engine {
    pub async fn status(self: &Arc<Self>) -> io::Result<Status> {
        let stored = self.ledger.store.with(|store| {
            let (head, unknown) =
                store.read(|it| io::Result::Ok((it.head()?, it.unknowns()?.len())))?;
            io::Result::Ok((head, unknown, store.usage()?))
        });
        let (head, unknown, storage) = stored.await?;
        let table = self.table();
        let load = |name: &str| {
            let jobs = || table.jobs.values().filter(|job| job.profile == name);
            let running =
                jobs().filter(|job| job.live.progress.borrow().state == State::Running).count();
            Load { running, queued: jobs().count() - running, ..table.tallies.0[name].clone() }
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

    pub async fn jobs(self: &Arc<Self>, filter: ListJobs) -> io::Result<Vec<JobSummary>> {
        let mut jobs = self.with(move |ledger| ledger.jobs(&filter)).await?;
        let table = self.table();
        for job in jobs.iter_mut().filter(|job| job.state != State::Ended) {
            if let Some(progress) =
                table.jobs.get(&job.execution).map(|it| it.live.progress.borrow())
            {
                (job.state, job.stage) = (progress.state, progress.stage.map(String::from));
            }
        }
        Ok(jobs)
    }
}
