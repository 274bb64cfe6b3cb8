//! Copies that other parts of the worker keep on the store's disk, and that can give way.

use std::time::Duration;

pub trait Cache: Send + Sync {
    /// Removes copies, oldest first, until about `bytes` are freed. Returns how many bytes were.
    fn evict(&self, bytes: u64) -> u64;

    /// Removes the copies that have not been used for `idle`, and returns their size.
    fn expire(&self, idle: Duration) -> u64;

    /// The size of the staged trees, if this is the supervisor's cache and the supervisor answers.
    fn staged_bytes(&self) -> Option<u64> {
        None
    }
}
