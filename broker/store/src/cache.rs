//! Caches that share the store's disk, and that the store can shrink when it needs room.
//!
//! There are two. The supervisor keeps staged trees, which are its root-only copies of the sources
//! and packages that jobs have read. The daemon keeps partial downloads of runtimes. Whatever is
//! removed from either cache can be copied or downloaded again.

use std::time::Duration;

pub trait Cache: Send + Sync {
    /// Removes the least recently used entries until about `bytes` are freed, and returns how many
    /// bytes were freed.
    fn evict(&self, bytes: u64) -> u64;

    /// Removes the entries that have not been used for `idle`, and returns their size in bytes.
    fn expire(&self, idle: Duration) -> u64;

    /// Returns the total size of the supervisor's staged trees. Returns `None` for any other cache,
    /// or if the supervisor does not answer.
    fn staged_bytes(&self) -> Option<u64> {
        None
    }
}
