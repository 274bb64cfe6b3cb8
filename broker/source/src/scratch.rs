//! Provides temporary files, and lets the caller decide whether the disk has room for them.

use std::{fs::File, io, path::Path, rc::Rc};

/// Reserves disk space for a range of a file, given as an offset and a length, or fails.
type Allocate = dyn Fn(&File, u64, u64) -> io::Result<()>;

#[derive(Clone)]
pub struct Scratch {
    create: Rc<dyn Fn() -> io::Result<File>>,
    allocate: Rc<Allocate>,
}

impl Scratch {
    pub fn new(
        create: impl Fn() -> io::Result<File> + 'static,
        allocate: impl Fn(&File, u64, u64) -> io::Result<()> + 'static,
    ) -> Self {
        Self { create: Rc::new(create), allocate: Rc::new(allocate) }
    }

    pub(crate) fn file(&self) -> io::Result<File> {
        (self.create)()
    }

    /// Reserves disk space for a range of `file`. Call this before writing to the range.
    pub(crate) fn allocate(&self, file: &File, offset: u64, length: u64) -> io::Result<()> {
        (self.allocate)(file, offset, length)
    }
}

/// Uses a plain folder, without reserving disk space.
impl<P: AsRef<Path> + ?Sized> From<&P> for Scratch {
    fn from(folder: &P) -> Self {
        let folder = folder.as_ref().to_owned();
        Self::new(move || tempfile::tempfile_in(&folder), |_, _, _| Ok(()))
    }
}
