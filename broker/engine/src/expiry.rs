//! Makes expiry final, whatever happens to the system's clock afterwards.
//!
//! A browser's session token and a session's editor lease live only in memory, so an [`Expiry`] is
//! all that they need. A job grant or an authoring grant survives a restart of the broker, so the
//! database also records that the grant has expired.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use stillmade_protocol::GrantId;
use stillmade_store::Store;

/// The moment at which a token, a lease or a grant stops being valid. The expiry passes when either
/// the wall clock or the monotonic clock reaches it, so setting the wall clock back gains no time.
/// Once an expiry has been seen to pass, it stays passed, in all of its clones.
#[derive(Clone)]
pub struct Expiry {
    at: Timestamp,
    /// This is the same moment on the monotonic clock, which nobody can set.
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
        let by_monotonic_clock = self.deadline.saturating_duration_since(Instant::now());
        let left = time_between(now, self.at).min(by_monotonic_clock);
        if self.has_passed.fetch_or(left.is_zero(), Relaxed) { Duration::ZERO } else { left }
    }

    /// Returns an expiry that passes no later than either of the two.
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
pub(crate) struct GrantWatch(Mutex<WatchedGrants>);

#[derive(Default)]
struct WatchedGrants {
    grants: HashMap<GrantId, Expiry>,
    /// This passes no later than any grant's expiry, so most checks need not look at every grant.
    earliest: Option<Expiry>,
}

impl GrantWatch {
    pub fn load(store: &Store) -> io::Result<Self> {
        let watch = Self::default();
        for (grant, expires_at) in store.read(|records| records.grants().in_force())? {
            watch.add(grant, expires_at);
        }
        Ok(watch)
    }

    /// Stops watching a grant. `earliest` may now be too early, which is harmless: it causes one
    /// needless scan in [`Self::record_expired`], and that scan corrects it.
    pub fn remove(&self, grant: GrantId) {
        self.0.lock().grants.remove(&grant);
    }

    pub fn add(&self, grant: GrantId, expires_at: Timestamp) {
        let (mut watched, expiry) = (self.0.lock(), Expiry::new(Timestamp::now(), expires_at));
        let earliest = watched.earliest.take().unwrap_or_else(|| expiry.clone());
        watched.earliest = Some(earliest.earlier(&expiry));
        watched.grants.insert(grant, expiry);
    }

    pub fn may_have_expired(&self, now: Timestamp) -> bool {
        self.0.lock().earliest.as_ref().is_some_and(|earliest| earliest.has_passed(now))
    }

    /// Marks the newly expired grants in the database, and returns them with their expiry times. If
    /// the write fails, the grants are returned all the same, and the next call returns them again.
    pub fn record_expired(&self, store: &Store) -> HashMap<GrantId, Timestamp> {
        let now = Timestamp::now();
        if !self.may_have_expired(now) {
            return HashMap::new();
        }
        let expired: HashMap<_, _> = (self.0.lock().grants.iter())
            .filter(|(_, expiry)| expiry.has_passed(now))
            .map(|(grant, expiry)| (*grant, expiry.at))
            .collect();
        let mark =
            || store.write(|it| expired.keys().try_for_each(|id| it.grants().mark_expired(*id)));
        // If the disk refuses, the grants stay here, and the next check tries again.
        if expired.is_empty() || mark().is_ok() {
            let WatchedGrants { grants, earliest } = &mut *self.0.lock();
            grants.retain(|grant, _| !expired.contains_key(grant));
            *earliest = grants.values().cloned().reduce(|so_far, next| so_far.earlier(&next));
        }
        expired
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
    fn a_clock_that_goes_back_does_not_delay_an_expiry() {
        let expiry = Expiry::new(at(1000), at(1000) + Duration::from_millis(5));
        std::thread::sleep(Duration::from_millis(5));
        assert!(expiry.has_passed(at(0)));
    }
}
