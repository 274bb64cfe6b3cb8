//! How much of the disk the worker takes.

use std::{fs, io, path::Path};

use stillmade_protocol::{runtime, worker::Storage};

impl crate::Store {
    pub fn usage(&self) -> io::Result<Storage> {
        let log = self.database_path.with_extension("db-wal");
        Ok(Storage {
            records: size(&self.database_path) + size(&log),
            blobs: folder_size(&self.content.blobs)?,
            trees: folder_size(&self.content.trees)?,
            runtimes: folder_size(runtime::FOLDER.as_ref())?,
            free: self.content.free_bytes()?,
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
