//! Lets the event loop wait on a kernel file. This is the daemon's only `unsafe`.

use std::{fs::File, io};

use tokio::io::{Interest, unix::AsyncFd};

#[allow(unsafe_code)]
pub fn register(file: File, interest: Interest) -> io::Result<AsyncFd<File>> {
    // SAFETY: a `File` owns one open descriptor, and keeps it unchanged until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(file, interest) }?)
}
