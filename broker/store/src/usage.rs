//! How much of the disk the worker takes.

use std::io;

use stillmade_protocol::{runtime, worker::Storage};

use crate::{folder::Folder, space::Priority, store::Store};

impl Store {
    pub fn usage(&self) -> io::Result<Storage> {
        Ok(Storage {
            records: self.database.bytes(),
            blobs: self.content.blobs.bytes()?,
            trees: self.content.trees.bytes()?,
            runtimes: Folder::new(runtime::FOLDER.into()).bytes()?,
            staged: self.caches().iter().find_map(|cache| cache.staged_bytes()),
            reserved: self.content.space.reserved_bytes()?,
            free: self.content.space.free_bytes()?,
            lacking: self.content.space.shortfall(0, Priority::New),
        })
    }
}
