//! What the clients of the host socket may occupy: connections, calls, threads and memory.
//!
//! Calls are counted, not connections, and each kind of call has places of its own. So no number
//! of waiting calls keeps a job from being submitted, and nothing keeps a session from being saved.

use std::{
    collections::{HashMap, VecDeque},
    mem::{self, Discriminant},
    sync::Arc,
};

use parking_lot::Mutex;
use stillmade_protocol::{
    ExecutionId,
    threads::ThreadLimit,
    varlink::{Budget, Mode},
    worker::{Error, Request},
};
use tokio::sync::oneshot;

use crate::heap;

/// Calls, replies and transfers share this much memory. The rest of the unit's `MemoryMax=` is for
/// the queue, the sessions and the readers of sources.
const MEMORY_BYTES: usize = 384 << 20;
const MAX_IDLE_CONNECTIONS: usize = 2048;
const MAX_WAITING_CALLS: usize = 4096;
const MAX_TRANSFERS: usize = 1024;
const MAX_OTHER_CALLS: usize = 1024;
/// Each urgent method has this many places for each session or job that it names.
const RESERVED_CALLS: usize = 16;

const ORDINARY_THREADS: usize = 32;
const URGENT_THREADS: usize = 16;

/// The limits of one group of clients. Root has a `Capacity` to itself, and all hosts share
/// another.
pub struct Capacity {
    pub memory: Arc<Budget>,
    pub ordinary_threads: ThreadLimit,
    urgent_threads: ThreadLimit,
    calls: Mutex<HashMap<CallKind, usize>>,
    /// The connections that are between calls, longest idle first. Dropping a sender evicts its
    /// connection, and a closed sender's connection is idle no longer.
    idle: Mutex<VecDeque<oneshot::Sender<()>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CallKind {
    /// The call keeps or protects someone's work, or shows the admin what is going on.
    Urgent(Discriminant<Request>, Option<ExecutionId>),
    /// The call waits for something to happen, for as long as that takes.
    Waiting,
    Transfer,
    Other,
}

impl CallKind {
    pub fn of(request: &Request, mode: Mode) -> Self {
        use Request::*;
        let subject = match request {
            SaveSession(it) => Some(it.session),
            ExportSession(it) => Some(it.session),
            CloseSession(it) => Some(it.session),
            CreateToken(it) => Some(it.session),
            RevokeViewer(it) => Some(it.session),
            AcquireLease(it) => Some(it.session),
            RenewLease(it) => Some(it.session),
            ReleaseLease(it) => Some(it.session),
            GetSession(it) if mode != Mode::More => Some(it.session),
            Checkpoint(it) => Some(it.execution),
            Cancel(it) => Some(it.execution),
            Describe(_) | GetStatus(_) | ListSessions(_) | RevokeGrant(_) => None,
            Follow(_) | GetSession(_) | InstallRuntime(_) | RepairRuntime(_) => {
                return Self::Waiting;
            }
            Events(_) | GetCandidate(_) if mode == Mode::More => return Self::Waiting,
            Upload(_) | Download(_) => return Self::Transfer,
            _ => return Self::Other,
        };
        Self::Urgent(mem::discriminant(request), subject)
    }

    /// Returns how many such calls may be under way, and what a refusal calls them.
    fn limit(self) -> (usize, &'static str) {
        match self {
            Self::Urgent(..) => (RESERVED_CALLS, "urgent calls"),
            Self::Waiting => (MAX_WAITING_CALLS, "calls that wait"),
            Self::Transfer => (MAX_TRANSFERS, "uploads and downloads"),
            Self::Other => (MAX_OTHER_CALLS, "calls in progress"),
        }
    }
}

/// Counts one call toward the limit for its kind of call, until this value is dropped.
pub struct CallPermit<'a> {
    capacity: &'a Capacity,
    kind: CallKind,
}

impl Capacity {
    pub fn new() -> Self {
        Self {
            memory: Budget::new(MEMORY_BYTES, heap::trim).into(),
            ordinary_threads: ThreadLimit::new(ORDINARY_THREADS),
            urgent_threads: ThreadLimit::new(URGENT_THREADS),
            calls: Mutex::default(),
            idle: Mutex::default(),
        }
    }

    /// If the places reserved for an urgent call are taken, the call competes with ordinary calls.
    pub fn admit(&self, kind: CallKind) -> Result<CallPermit<'_>, Error> {
        let mut calls = self.calls.lock();
        let is_full =
            |kind: CallKind| calls.get(&kind).is_some_and(|count| *count >= kind.limit().0);
        let kind = match kind {
            CallKind::Urgent(..) if is_full(kind) => CallKind::Other,
            _ => kind,
        };
        if is_full(kind) {
            let (limit, name) = kind.limit();
            return Err(Error::Busy { reason: format!("the broker has {limit} {name}") });
        }
        *calls.entry(kind).or_default() += 1;
        Ok(CallPermit { capacity: self, kind })
    }

    /// Counts a connection as idle until this future is dropped, and returns once too many newer
    /// connections are idle as well. Evicting the oldest, and not refusing the newest, means that
    /// anyone can always connect.
    pub async fn await_eviction(&self) -> Error {
        let _ = self.add_idle().await;
        Error::Busy { reason: format!("the broker has {MAX_IDLE_CONNECTIONS} idle connections") }
    }

    fn add_idle(&self) -> oneshot::Receiver<()> {
        let (mut idle, (sender, evicted)) = (self.idle.lock(), oneshot::channel());
        idle.retain(|it| !it.is_closed());
        if idle.len() >= MAX_IDLE_CONNECTIONS {
            idle.pop_front();
        }
        idle.push_back(sender);
        evicted
    }
}

impl CallPermit<'_> {
    pub fn threads(&self) -> &ThreadLimit {
        match self.kind {
            CallKind::Urgent(..) => &self.capacity.urgent_threads,
            _ => &self.capacity.ordinary_threads,
        }
    }
}

impl Drop for CallPermit<'_> {
    fn drop(&mut self) {
        let mut calls = self.capacity.calls.lock();
        let count = calls.get_mut(&self.kind).expect("this call was counted");
        *count -= 1;
        if *count == 0 {
            calls.remove(&self.kind);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_the_longest_idle_connection_is_evicted_and_only_at_the_limit() {
        let capacity = Capacity::new();
        let go_idle = || {
            let mut eviction = Box::pin(capacity.await_eviction());
            assert!(eviction.as_mut().now_or_never().is_none());
            eviction
        };
        let mut idle = Vec::from_iter((0..MAX_IDLE_CONNECTIONS).map(|_| go_idle()));
        // A connection that has received a call leaves room for another.
        drop(idle.remove(1));
        idle.push(go_idle());
        assert!(idle[0].as_mut().now_or_never().is_none());

        idle.push(go_idle());
        assert!(matches!(idle[0].as_mut().now_or_never(), Some(Error::Busy { .. })));
        assert!(idle[1].as_mut().now_or_never().is_none());
    }
}
