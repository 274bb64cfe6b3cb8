//! Keeps the supervisor from writing into the disk blocks that a file system reserves for root.
//!
//! The broker reserves space for what the supervisor writes, but the supervisor does not trust the
//! broker, and another program can fill the disk meanwhile. The kernel would let root go on
//! writing. Files that the broker then deleted would only refill root's reserve, and free no space
//! for the broker.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
};

/// Covers the file system's own bookkeeping, and the other threads that write at the same time.
const MARGIN_BYTES: u64 = 4 << 20;

/// Fails if an unprivileged account could not write `bytes` to the file system of `node`.
pub fn check_room(node: impl AsFd, bytes: u64) -> io::Result<()> {
    let disk = rustix::fs::fstatvfs(node)?;
    if disk.f_bavail * disk.f_frsize < bytes + MARGIN_BYTES {
        return Err(rustix::io::Errno::NOSPC.into());
    }
    Ok(())
}

/// A writer that fails with a full disk at the point where an unprivileged account would.
pub struct Unprivileged<'a>(pub &'a File);

impl Write for Unprivileged<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check_room(self.0, bytes.len() as u64)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
