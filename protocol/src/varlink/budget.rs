//! The memory that a server's connections share for large calls, large replies and transfers.
//!
//! A connection that needs memory waits for it and reads nothing meanwhile, so the connection's
//! client waits too. Waiting cannot deadlock, because a call takes from the pools in the order of
//! [`Budget`]'s fields and never goes back. Small calls and small replies need nothing from the
//! budget.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep},
};

/// A message up to this length on the wire is read or written without a reservation.
pub(super) const SMALL_MESSAGE_BYTES: usize = 16 << 10;
/// A call is parsed without a reservation if [`estimate_parsed_bytes`] is at most this.
pub(super) const SMALL_PARSED_BYTES: usize = 128 << 10;

/// While other connections wait for memory, a client that holds some must transfer at least this
/// fast.
const MIN_BYTES_PER_SECOND: f64 = 65_536.0;
/// How far a client may fall behind [`MIN_BYTES_PER_SECOND`]. A dropped call can simply be sent
/// again, but dropping a reply or a transfer closes the connection, so replies and transfers get
/// more time.
const CALL_PATIENCE: Duration = Duration::from_secs(1);
const CONNECTION_PATIENCE: Duration = Duration::from_secs(5);
/// A reply's size is unknown until it has been built, so only the number of builders is bounded.
const MAX_REPLY_BUILDERS: usize = 2;

pub struct Budget {
    pub(super) arriving_calls: Pool,
    pub(super) parsed_calls: Pool,
    pub(super) reply_builders: Semaphore,
    pub(super) transfers: Pool,
    pub(super) replies: Pool,
    trim_heap: fn(),
    bytes_parsed_since_trim: AtomicUsize,
}

impl Budget {
    /// `trim_heap` returns the allocator's freed memory to the kernel.
    pub fn new(bytes: usize, trim_heap: fn()) -> Self {
        let sixth = bytes / 6;
        Self {
            arriving_calls: Pool::new(sixth, CALL_PATIENCE),
            parsed_calls: Pool::new(2 * sixth, CALL_PATIENCE),
            reply_builders: Semaphore::new(MAX_REPLY_BUILDERS),
            transfers: Pool::new(2 * sixth, CONNECTION_PATIENCE),
            replies: Pool::new(sixth, CONNECTION_PATIENCE),
            trim_heap,
            bytes_parsed_since_trim: AtomicUsize::new(0),
        }
    }

    /// An allocator keeps freed memory for the thread that used it, so calls that take turns in
    /// the pool could still add up to several pools. The heap is trimmed before that happens.
    pub(super) fn prepare_to_parse(&self, bytes: usize) {
        if self.bytes_parsed_since_trim.fetch_add(bytes, Relaxed) + bytes
            > self.parsed_calls.capacity
        {
            self.bytes_parsed_since_trim.store(bytes, Relaxed);
            (self.trim_heap)();
        }
    }
}

/// Estimates generously how much memory a call takes while it is parsed, hashed and carried out.
/// Punctuation inside strings is counted too, which can only raise the estimate.
pub(super) fn estimate_parsed_bytes(message: &[u8]) -> usize {
    const COPIES_OF_TEXT: usize = 6;
    const BYTES_PER_OBJECT: usize = 1024;
    const BYTES_PER_VALUE: usize = 128;
    let count = |marks: &[u8]| message.iter().filter(|byte| marks.contains(byte)).count();
    COPIES_OF_TEXT * message.len() + BYTES_PER_OBJECT * count(b"{") + BYTES_PER_VALUE * count(b"[,")
}

pub(super) struct Pool {
    capacity: usize,
    free: Arc<Semaphore>,
    waiters: watch::Sender<usize>,
    patience: Duration,
}

impl Pool {
    fn new(capacity: usize, patience: Duration) -> Self {
        let (free, waiters) = (Semaphore::new(capacity).into(), watch::Sender::new(0));
        Self { capacity, free, waiters, patience }
    }

    /// Waits for memory, serving callers in the order in which they came. A caller that wants more
    /// than the whole pool gets the whole pool.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let bytes = u32::try_from(bytes.min(self.capacity)).expect("a pool is under 4 GiB");
        let permit = match self.free.clone().try_acquire_many_owned(bytes) {
            Ok(permit) => permit,
            Err(_) => {
                let _waiter = Waiter::join(&self.waiters);
                self.free.clone().acquire_many_owned(bytes).await.expect("it is never closed")
            }
        };
        let (waiters, patience) = (self.waiters.subscribe(), self.patience);
        Reservation { _permit: permit, waiters, patience, credit: patience }
    }
}

/// Counts as one waiter until it is dropped, so that a cancelled wait does not stay in the count.
struct Waiter<'a>(&'a watch::Sender<usize>);

impl<'a> Waiter<'a> {
    fn join(waiters: &'a watch::Sender<usize>) -> Self {
        waiters.send_modify(|count| *count += 1);
        Self(waiters)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

/// Memory from a pool, which returns to the pool when the reservation is dropped.
pub(super) struct Reservation {
    _permit: OwnedSemaphorePermit,
    waiters: watch::Receiver<usize>,
    patience: Duration,
    /// How much longer the client may keep this connection waiting.
    credit: Duration,
}

/// How one read or write ended.
pub(super) enum Transfer {
    /// This many bytes were read or written.
    Moved(usize),
    /// The client was too slow to keep memory that another connection is waiting for.
    Stalled,
}

impl Reservation {
    /// Awaits one read or write, which returns how many bytes it moved. Gives up if the client is
    /// too slow while other connections wait for memory.
    pub async fn pace<E>(
        &mut self,
        transfer: impl Future<Output = Result<usize, E>>,
    ) -> Result<Transfer, E> {
        let start = Instant::now();
        let stalled = async {
            sleep(self.credit).await;
            let _ = self.waiters.wait_for(|count| *count > 0).await;
        };
        let bytes = tokio::select! {
            biased;
            moved = transfer => moved?,
            () = stalled => return Ok(Transfer::Stalled),
        };
        let earned = Duration::from_secs_f64(bytes as f64 / MIN_BYTES_PER_SECOND);
        self.credit = (self.credit.saturating_sub(start.elapsed()) + earned).min(self.patience);
        Ok(Transfer::Moved(bytes))
    }
}
