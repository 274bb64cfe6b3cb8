//! Reads files in `/proc`, and lets the event loop wait on kernel files. This file holds the
//! supervisor's only `unsafe` block.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use tokio::io::{Interest, unix::AsyncFd};

/// Reads a file in `/proc` or `/sys`. Such files report a size of zero, which would make `fs::read`
/// start with many tiny reads.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(8 << 10);
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    // Mount points and process names elsewhere on the worker need not be UTF-8.
    Ok(String::from_utf8_lossy(&bytes).into())
}

pub fn pids() -> io::Result<Vec<u32>> {
    let names = fs::read_dir("/proc")?.map(|entry| Ok(entry?.file_name()));
    let names: Vec<_> = names.collect::<io::Result<_>>()?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}

#[allow(unsafe_code)]
pub fn register(file: File, interest: Interest) -> io::Result<AsyncFd<File>> {
    // SAFETY: a `File` owns one open descriptor, and keeps it unchanged until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(file, interest) }?)
}
