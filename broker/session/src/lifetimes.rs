//! When a session ends by itself. Each limit leaves time for a last save.

use std::time::Duration;

use jiff::Timestamp;
use stillmade_policy::{INTERACTIVE, config};
use stillmade_protocol::worker::Error;

/// A session ends this long before the supervisor would kill it, which leaves time to finish an
/// export and then to save.
const WALL_MARGIN_SECONDS: u64 = 90;
/// A session ends this long before its grant expires, because the last save needs the grant.
const GRANT_MARGIN: Duration = Duration::from_secs(30);

/// Why a session is saved and ended. Hosts see the name as the session's `ending`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum CloseReason {
    #[strum(to_string = "closed")]
    Requested,
    /// The user quit the application from its own interface.
    Quit,
    Idle,
    Lifetime,
    GrantExpiring,
    Drain,
    InputsChanged,
    PlacementChanged,
}

impl CloseReason {
    /// Whether the session's time is up, so that it cannot keep running after a failed save.
    pub fn is_deadline(self) -> bool {
        matches!(self, Self::Lifetime | Self::GrantExpiring)
    }
}

pub struct Lifetimes {
    total_seconds: u64,
    pub idle: Duration,
    grant_expiry: Option<Timestamp>,
}

impl Lifetimes {
    /// The request's limits can only be shorter than those of the profile and the configuration.
    pub fn new(
        config: &config::Sessions,
        timeout_seconds: Option<u64>,
        idle_seconds: Option<u32>,
        grant_expiry: Option<Timestamp>,
    ) -> Result<Self, Error> {
        let total_seconds = (INTERACTIVE.wall_seconds(timeout_seconds))
            .map_err(|reason| Error::invalid("timeoutSeconds", reason))?
            .min(INTERACTIVE.limits.wall_seconds - WALL_MARGIN_SECONDS);
        let most = config.idle_seconds();
        match idle_seconds.unwrap_or(most) {
            seconds if (1..=most).contains(&seconds) => {
                Ok(Self { total_seconds, idle: Duration::from_secs(seconds.into()), grant_expiry })
            }
            _ => Err(Error::invalid("idleSeconds", format!("this worker allows 1 to {most}"))),
        }
    }

    /// The time limit that the supervisor enforces.
    pub fn wall_seconds(&self) -> u64 {
        self.total_seconds + WALL_MARGIN_SECONDS
    }

    /// When and why a session that gets its slot at `start` must end, even if it is still in use.
    pub fn end(&self, start: Timestamp) -> (Timestamp, CloseReason) {
        let own = (start + Duration::from_secs(self.total_seconds), CloseReason::Lifetime);
        let by_grant = self.grant_expiry.map(|expiry| {
            let left = Duration::try_from(start.duration_until(expiry)).unwrap_or_default();
            (expiry - GRANT_MARGIN.min(left / 2), CloseReason::GrantExpiring)
        });
        by_grant.filter(|(time, _)| *time < own.0).unwrap_or(own)
    }
}

pub fn time_until(time: Timestamp) -> Duration {
    Timestamp::now().duration_until(time).try_into().unwrap_or_default()
}

#[test]
fn a_session_ends_before_its_profile_or_its_grant_would_kill_it() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let end = |timeout, expiry| {
        let lifetimes =
            Lifetimes::new(&Default::default(), timeout, None, Some(at(expiry))).unwrap();
        (lifetimes.end(at(0)), lifetimes.wall_seconds())
    };
    assert_eq!(end(None, 9000), ((at(7110), CloseReason::Lifetime), 7200));
    assert_eq!(end(Some(10), 9000), ((at(10), CloseReason::Lifetime), 100));
    assert_eq!(end(None, 600).0, (at(570), CloseReason::GrantExpiring));
    assert_eq!(end(None, 20).0, (at(10), CloseReason::GrantExpiring));
}
