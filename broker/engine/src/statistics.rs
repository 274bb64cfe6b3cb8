//! Counts how the jobs since the broker's start have ended, and how long they took.

use std::collections::HashMap;

use jiff::Timestamp;
use stillmade_domain::JobError;
use stillmade_policy::{PROFILES, Profile, config::Config};
use stillmade_protocol::worker::{Bucket, Load, Outcome, OutcomeCount};
use stillmade_receipt::Bindings;

const BUCKETS_MILLISECONDS: [u64; 12] =
    [50, 100, 250, 500, 1_000, 2_500, 5_000, 15_000, 60_000, 300_000, 1_200_000, 7_200_000];

pub struct Statistics {
    pub by_profile: HashMap<&'static str, Load>,
}

impl Statistics {
    pub fn new(config: &Config) -> Self {
        let load = |profile: &Profile| Load {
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
        Self { by_profile: PROFILES.iter().map(|profile| (profile.name, load(profile))).collect() }
    }

    pub fn count(&mut self, job: &Bindings, error: Option<&JobError>) {
        let Some(load) = self.by_profile.get_mut(job.profile.as_str()) else { return };
        let outcome = error.map_or(Outcome::Succeeded, |it| it.outcome);
        let cause = error.map(|it| it.failure.cause.clone());
        match load.outcomes.iter_mut().find(|it| (it.outcome, &it.cause) == (outcome, &cause)) {
            Some(tally) => tally.jobs += 1,
            None => load.outcomes.push(OutcomeCount { outcome, cause, jobs: 1 }),
        }
        let took = Timestamp::now().duration_since(job.submitted_at).as_millis().max(0) as u64;
        load.total_milliseconds += took;
        load.latency.iter_mut().filter(|it| took <= it.milliseconds).for_each(|it| it.jobs += 1);
    }
}
