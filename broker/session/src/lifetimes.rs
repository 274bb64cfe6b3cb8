//! When a session ends by itself. Each time leaves room for a last save. There is no I/O here.

use std::time::Duration;

use jiff::Timestamp;
use stillmade_policy::{INTERACTIVE, config};
use stillmade_protocol::worker::Error;

/// Between the session's own end and the supervisor's deadline: an export, and then a save.
const WALL_MARGIN_SECONDS: u64 = 90;
const GRANT_MARGIN: Duration = Duration::from_secs(30);

/// Why a session is saved and ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    Requested,
    /// The application's user closed it.
    Quit,
    Idle,
    Lifetime,
    GrantExpiry,
    Drain,
    InputsChanged,
    PlacementChanged,
}

impl Closing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Requested => "closed",
            Self::Quit => "quit",
            Self::Idle => "idle",
            Self::Lifetime => "lifetime",
            Self::GrantExpiry => "grant-expiring",
            Self::Drain => "drain",
            Self::InputsChanged => "inputs-changed",
            Self::PlacementChanged => "placement-changed",
        }
    }

    /// Whether the session would be killed shortly, if it went on after a failed save.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Lifetime | Self::GrantExpiry)
    }
}

pub struct Lifetimes {
    total_seconds: u64,
    pub idle: Duration,
    grant_expiry: Option<Timestamp>,
}

impl Lifetimes {
    /// A request can only shorten them.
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

    /// What the supervisor is to enforce.
    pub fn wall_seconds(&self) -> u64 {
        self.total_seconds + WALL_MARGIN_SECONDS
    }

    /// Of a session that gets its slot at `start`.
    pub fn end(&self, start: Timestamp) -> (Timestamp, Closing) {
        let own = (start + Duration::from_secs(self.total_seconds), Closing::Lifetime);
        let by_grant = self.grant_expiry.map(|expiry| {
            let left = Duration::try_from(start.duration_until(expiry)).unwrap_or_default();
            (expiry - GRANT_MARGIN.min(left / 2), Closing::GrantExpiry)
        });
        by_grant.filter(|(time, _)| *time < own.0).unwrap_or(own)
    }
}

#[test]
fn a_session_ends_before_its_profile_or_its_grant_would_kill_it() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let end = |timeout, expiry| {
        let lifetimes =
            Lifetimes::new(&Default::default(), timeout, None, Some(at(expiry))).unwrap();
        (lifetimes.end(at(0)), lifetimes.wall_seconds())
    };
    assert_eq!(end(None, 9000), ((at(7110), Closing::Lifetime), 7200));
    assert_eq!(end(Some(10), 9000), ((at(10), Closing::Lifetime), 100));
    assert_eq!(end(None, 600).0, (at(570), Closing::GrantExpiry));
    assert_eq!(end(None, 20).0, (at(10), Closing::GrantExpiry));
}
