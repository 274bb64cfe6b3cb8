//! How much of the disk the worker takes.

use std::{fs, io, path::Path};

use stillmade_protocol::{runtime, worker::Storage};

impl crate::Store {
    pub fn usage(&self) -> io::Result<Storage> {
        Ok(Storage {
            records: self.database.bytes(),
            blobs: folder_size(&self.content.blobs)?,
            trees: folder_size(&self.content.trees)?,
            runtimes: folder_size(runtime::FOLDER.as_ref())?,
            staged: self.caches().iter().find_map(|cache| cache.staged_bytes()),
            reserved: self.content.space.reserved_bytes()?,
            free: self.content.space.free_bytes()?,
            lacking: self.content.space.shortfall(0, crate::Priority::New),
        })
    }
}

fn folder_size(folder: &Path) -> io::Result<u64> {
    fs::read_dir(folder)?.map(|entry| Ok(size(&entry?.path()))).sum()
}

/// A file that has just been collected takes nothing.
fn size(file: &Path) -> u64 {
    file.metadata().map_or(0, |it| it.len())
}
