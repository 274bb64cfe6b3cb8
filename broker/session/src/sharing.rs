//! Saves and closes an idle session when another owner's session is waiting for its slot.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use stillmade_policy::INTERACTIVE;
use stillmade_protocol::{ExecutionId, worker::SessionState};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{lifetimes::CloseReason, registry::Sessions, session::Session};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A session's latest input, and when that input was first seen here. Idle time is measured on the
/// monotonic clock, so that setting the system's clock closes no session.
#[derive(Clone, Copy)]
struct IdleTimer {
    last_input_at: Timestamp,
    since: Instant,
}

impl Sessions {
    /// Runs for as long as the broker does.
    pub async fn close_idle_for_waiting_owners(self: Arc<Self>) {
        let max_idle = Duration::from_secs(self.config.sessions.yield_seconds().into());
        let mut idle = HashMap::new();
        let mut closing: Option<JoinHandle<()>> = None;
        loop {
            sleep(CHECK_INTERVAL).await;
            idle = self.observe(&idle);
            // Sessions are closed one at a time, because one free slot may be enough.
            if idle.is_empty() || closing.as_ref().is_some_and(|it| !it.is_finished()) {
                continue;
            }
            let longest_idle = (self.engine.blocking_other_owners(&INTERACTIVE).into_iter())
                .filter_map(|id| Some((idle.get(&id)?.since, id)))
                .min_by_key(|(since, _)| *since)
                .filter(|(since, _)| since.elapsed() >= max_idle);
            let Some((_, id)) = longest_idle else { continue };
            // A session that cannot save goes on, and is asked again after another idle period.
            idle.remove(&id);
            let sessions = self.clone();
            closing = Some(tokio::spawn(async move {
                let _ = sessions.close_all(CloseReason::Idle, |it| it.id == id).await;
            }));
        }
    }

    /// Returns the idle period of each running session. A period from `before` continues if the
    /// session has had no input since.
    fn observe(&self, before: &HashMap<ExecutionId, IdleTimer>) -> HashMap<ExecutionId, IdleTimer> {
        let observe = |session: &Arc<Session>| {
            let now =
                IdleTimer { last_input_at: session.read().last_input_at, since: Instant::now() };
            let same = before.get(&session.id).filter(|it| it.last_input_at == now.last_input_at);
            (session.id, same.copied().unwrap_or(now))
        };
        // Saves do not count as use, or a host that saves on a timer would keep its slot for ever.
        let is_open = |session: &Session| {
            matches!(session.read().state, SessionState::Running | SessionState::Saving)
        };
        self.live(is_open).iter().map(observe).collect()
    }
}
