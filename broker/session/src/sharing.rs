//! Saves and closes an idle session when another owner's session is waiting for its slot.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use stillmade_policy::INTERACTIVE;
use stillmade_protocol::{ExecutionId, worker::SessionState};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{Closing, Session, Sessions};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A session's last input, and since when it has been seen without any newer one. Idle time is
/// measured here on the monotonic clock, so setting the system's clock closes no session.
#[derive(Clone, Copy)]
struct Quiet {
    last_input: Timestamp,
    since: Instant,
}

impl Sessions {
    /// Runs for as long as the broker does.
    pub async fn share_slots(self: Arc<Self>) {
        let patience = Duration::from_secs(self.config.sessions.yield_seconds().into());
        let mut quiet = HashMap::new();
        let mut closing: Option<JoinHandle<()>> = None;
        loop {
            sleep(CHECK_INTERVAL).await;
            quiet = self.observe(&quiet);
            // One at a time, since the slot that is being freed may be all that is wanted.
            if quiet.is_empty() || closing.as_ref().is_some_and(|it| !it.is_finished()) {
                continue;
            }
            let longest_idle = (self.engine.blocking_other_owners(&INTERACTIVE).into_iter())
                .filter_map(|id| Some((quiet.get(&id)?.since, id)))
                .min_by_key(|(since, _)| *since)
                .filter(|(since, _)| since.elapsed() >= patience);
            let Some((_, id)) = longest_idle else { continue };
            // A session that cannot save goes on, and is asked again after another idle period.
            quiet.remove(&id);
            let sessions = self.clone();
            closing = Some(tokio::spawn(async move {
                let _ = sessions.close_all(Closing::Idle, |it| it.id == id).await;
            }));
        }
    }

    /// Returns the sessions that could be idle, given what was seen of them `before`.
    fn observe(&self, before: &HashMap<ExecutionId, Quiet>) -> HashMap<ExecutionId, Quiet> {
        let observe = |session: &Arc<Session>| {
            let last_input = session.board.borrow().last_input;
            let unchanged = before.get(&session.id).filter(|it| it.last_input == last_input);
            (session.id, unchanged.copied().unwrap_or(Quiet { last_input, since: Instant::now() }))
        };
        // Saves do not count as use, or a host that saves on a timer would keep its slot for ever.
        let is_open = |session: &Session| {
            matches!(session.board.borrow().state, SessionState::Running | SessionState::Saving)
        };
        self.live(is_open).iter().map(observe).collect()
    }
}
