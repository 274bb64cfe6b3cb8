//! The supervisor's cache of staged trees, as the store sees it.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use stillmade_protocol::supervisor::{TrimCache, Trimmed};
use stillmade_store::Cache;
use tokio::{runtime::Handle, time::timeout};

use crate::supervisor::Supervisor;

/// Removing gigabytes of small files takes a while. After this the supervisor goes on alone.
const TRIM_TIMEOUT: Duration = Duration::from_secs(20);
/// The worker's status must not wait long for a supervisor that is in trouble.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// The supervisor refuses an integer that a JSON number cannot hold exactly.
const MAX_JSON_INTEGER: u64 = (1 << 53) - 1;

/// The store calls a cache from its threads, which block while the event loop asks the supervisor.
pub struct StagedTrees {
    pub supervisor: Arc<dyn Supervisor>,
    pub event_loop: Handle,
}

impl StagedTrees {
    /// A supervisor that does not answer frees nothing, and that is all that a caller needs to know.
    fn trim(&self, request: TrimCache, patience: Duration) -> Option<Trimmed> {
        let (sender, receiver) = mpsc::channel();
        let connecting = self.supervisor.connect();
        self.event_loop.spawn(async move {
            let call = async { connecting.await?.call(&request).await };
            if let Ok(Ok(trimmed)) = timeout(patience, call).await {
                let _ = sender.send(trimmed);
            }
        });
        receiver.recv_timeout(patience).ok()
    }
}

impl Cache for StagedTrees {
    fn evict(&self, bytes: u64) -> u64 {
        let request = TrimCache { bytes: Some(bytes.min(MAX_JSON_INTEGER)), idle_seconds: None };
        self.trim(request, TRIM_TIMEOUT).map_or(0, |it| it.freed_bytes)
    }

    fn expire(&self, idle: Duration) -> u64 {
        let request = TrimCache { bytes: None, idle_seconds: Some(idle.as_secs()) };
        self.trim(request, TRIM_TIMEOUT).map_or(0, |it| it.freed_bytes)
    }

    fn staged_bytes(&self) -> Option<u64> {
        self.trim(TrimCache::default(), STATUS_TIMEOUT).map(|it| it.staged_bytes)
    }
}
