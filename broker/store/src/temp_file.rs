//! A temporary file that never grows beyond the disk space that is reserved for it.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use tempfile::{NamedTempFile, TempPath};

use crate::space::Reservation;

pub struct TempFile {
    file: NamedTempFile,
    reservation: Reservation,
}

impl TempFile {
    pub(crate) fn new(file: NamedTempFile, reservation: Reservation) -> Self {
        Self { file, reservation }
    }

    pub(crate) fn path(&self) -> &Path {
        self.file.path()
    }

    /// Opens the file for reading from its start.
    pub fn reopen(&self) -> io::Result<File> {
        File::open(self.path())
    }

    /// What the file may still grow by. Writing past that reserves more, or fails.
    pub fn reservation(&mut self) -> &mut Reservation {
        &mut self.reservation
    }

    pub fn truncate(&self, length: u64) -> io::Result<()> {
        self.file.as_file().set_len(length)
    }

    /// Gives back what is left of the reservation. The file is removed when the path is dropped.
    pub(crate) fn into_parts(self) -> (File, TempPath) {
        self.file.into_parts()
    }
}

impl Write for TempFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.reservation.write(self.file.as_file_mut(), bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The supervisor writes through the descriptor, and is asked to append no more than was reserved.
impl AsFd for TempFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
