//! A drained worker takes no new job from a host, and lets those that it has end.

use std::{sync::Arc, time::Duration};

use stillmade_protocol::journal;
use tracing::info;

use crate::Engine;

impl Engine {
    pub fn is_draining(&self) -> bool {
        self.table().is_draining
    }

    pub fn set_draining(&self, is_draining: bool) {
        self.table().is_draining = is_draining;
        self.ledger.runtime_news.send_replace(());
        let change = if is_draining { "Stopped" } else { "Resumed" };
        info!(
            message_id = journal::DRAIN_CHANGED,
            stillmade_draining = is_draining,
            "{change} taking new jobs"
        );
    }

    /// Waits for the jobs that there are now. Returns how many there are afterwards.
    pub async fn await_idle(self: &Arc<Self>, patience: Duration) -> usize {
        let jobs: Vec<_> = self.table().jobs.keys().copied().collect();
        let all = async {
            for job in jobs {
                self.follow(job).wait().await;
            }
        };
        let _ = tokio::time::timeout(patience, all).await;
        self.table().jobs.len()
    }
}
