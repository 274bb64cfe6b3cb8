//! Makes expiry final, whatever happens to the system's clock afterwards.
//!
//! A token or a lease lives in memory, so an [`Expiry`] is all that it needs. A grant outlives the
//! broker, so its expiry is also recorded in the database.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use stillmade_protocol::GrantId;
use stillmade_store::Store;

use crate::{Engine, JobError, standing};

/// The clock can jump past any timer, so the grants are looked at regularly.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The end of a term. It comes when the clock says so or when the term's length has elapsed,
/// whichever is first, and once it has been seen to pass it stays passed. Clones share that.
#[derive(Clone)]
pub struct Expiry {
    at: Timestamp,
    /// The same moment on the monotonic clock, which nobody can set.
    deadline: Instant,
    has_passed: Arc<AtomicBool>,
}

impl Expiry {
    pub fn new(now: Timestamp, at: Timestamp) -> Self {
        let deadline = Instant::now() + time_between(now, at);
        Self { at, deadline, has_passed: Arc::default() }
    }

    pub fn has_passed(&self, now: Timestamp) -> bool {
        self.time_left(now).is_zero()
    }

    pub fn time_left(&self, now: Timestamp) -> Duration {
        let by_term = self.deadline.saturating_duration_since(Instant::now());
        let left = time_between(now, self.at).min(by_term);
        if self.has_passed.fetch_or(left.is_zero(), Relaxed) { Duration::ZERO } else { left }
    }

    /// Passes no later than either of the two.
    fn earlier(self, other: &Self) -> Self {
        let has_passed = self.has_passed.load(Relaxed) || other.has_passed.load(Relaxed);
        Self {
            at: self.at.min(other.at),
            deadline: self.deadline.min(other.deadline),
            has_passed: Arc::new(has_passed.into()),
        }
    }
}

fn time_between(start: Timestamp, end: Timestamp) -> Duration {
    start.duration_until(end).try_into().unwrap_or_default()
}

/// The grants, for jobs and for authoring, whose expiry has not been recorded yet.
#[derive(Default)]
pub(crate) struct LiveGrants(Mutex<Watched>);

#[derive(Default)]
struct Watched {
    grants: HashMap<GrantId, Expiry>,
    /// Passes no later than any of them, so that most checks need not look at each.
    first: Option<Expiry>,
}

impl LiveGrants {
    pub fn load(store: &Store) -> io::Result<Self> {
        let live = Self::default();
        for (grant, expires_at) in store.read(|records| records.live_grants())? {
            live.add(grant, expires_at);
        }
        Ok(live)
    }

    pub fn remove(&self, grant: GrantId) {
        self.watched().grants.remove(&grant);
    }

    fn add(&self, grant: GrantId, expires_at: Timestamp) {
        let (mut watched, expiry) = (self.watched(), Expiry::new(Timestamp::now(), expires_at));
        let first = watched.first.take().unwrap_or_else(|| expiry.clone());
        watched.first = Some(first.earlier(&expiry));
        watched.grants.insert(grant, expiry);
    }

    fn may_have_expired(&self, now: Timestamp) -> bool {
        self.watched().first.as_ref().is_some_and(|first| first.has_passed(now))
    }

    /// Returns the grants that have expired since the last time, with their times of expiry.
    fn record_expired(&self, store: &Store) -> HashMap<GrantId, Timestamp> {
        let now = Timestamp::now();
        if !self.may_have_expired(now) {
            return HashMap::new();
        }
        let expired: HashMap<_, _> = (self.watched().grants.iter())
            .filter(|(_, expiry)| expiry.has_passed(now))
            .map(|(grant, expiry)| (*grant, expiry.at))
            .collect();
        let mark = || store.write(|it| expired.keys().try_for_each(|id| it.mark_expired(*id)));
        // If the disk refuses, the grants stay here, and the next check tries again.
        if expired.is_empty() || mark().is_ok() {
            let Watched { grants, first } = &mut *self.watched();
            grants.retain(|grant, _| !expired.contains_key(grant));
            *first = grants.values().cloned().reduce(|first, next| first.earlier(&next));
        }
        expired
    }

    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.0.lock().expect("a panic aborts")
    }
}

impl Engine {
    /// Has a new grant's expiry recorded when it comes.
    pub fn watch_expiry(&self, grant: GrantId, expires_at: Timestamp) {
        self.live_grants.add(grant, expires_at);
    }

    /// Returns once every grant that has expired by now is recorded as such.
    pub async fn record_expiries(self: &Arc<Self>) {
        if self.live_grants.may_have_expired(Timestamp::now()) {
            let this = self.clone();
            self.ledger.store.with(move |_| this.record_expiries_blocking()).await;
        }
    }

    /// Also stops the jobs under those grants.
    pub(crate) fn record_expiries_blocking(&self) {
        let expired = self.live_grants.record_expired(&self.ledger.store);
        if expired.is_empty() {
            return;
        }
        for job in self.table().jobs.values() {
            if let Some(expires_at) = job.grant.and_then(|grant| expired.get(&grant)) {
                job.live.halt(JobError::from(standing::grant_expired(*expires_at)));
            }
        }
    }

    pub(crate) async fn watch_expiries(self: Arc<Self>) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            self.record_expiries().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn what_was_seen_to_expire_stays_expired_when_the_clock_goes_back() {
        let expiry = Expiry::new(at(0), at(600));
        let seen = [599, 600, 0].map(|second| expiry.clone().has_passed(at(second)));
        assert_eq!(seen, [false, true, true]);
    }

    #[test]
    fn a_clock_that_goes_back_does_not_lengthen_a_term() {
        let expiry = Expiry::new(at(1000), at(1000) + Duration::from_millis(5));
        std::thread::sleep(Duration::from_millis(5));
        assert!(expiry.has_passed(at(0)));
    }
}
