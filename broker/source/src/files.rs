//! Reads single files of a sealed tree.

use std::{fs::File, io, os::unix::fs::FileExt};

use stillmade_protocol::{
    Digest,
    tree::{Entry, Inventory, Kind},
    worker,
};

use crate::error::Error;

pub struct Files {
    pub inventory: Inventory,
    contents: File,
    offsets: Vec<u64>,
}

impl Files {
    pub fn new(inventory: Inventory, contents: File) -> Self {
        let offsets = inventory.located().map(|(_, offset)| offset).collect();
        Self { inventory, contents, offsets }
    }

    pub fn lengths(&self) -> impl Iterator<Item = (&str, u64)> {
        self.inventory.entries().iter().map(|it| (it.path.as_str(), it.length))
    }

    /// Reads a regular file into memory, so the caller must have checked the file's length.
    pub fn read_regular(&self, path: &str) -> Result<Vec<u8>, worker::Error> {
        match self.inventory.find(path).filter(|it| it.kind == Kind::File) {
            Some(entry) => Ok(self.read(entry)?),
            None => Err(worker::Error::invalid("", format!("{path}: it is a link"))),
        }
    }

    /// Reads an entry of this tree into memory, so the caller must have checked the entry's length.
    pub fn read(&self, entry: &Entry) -> Result<Vec<u8>, Error> {
        let failed = Error::io("read the sealed tree");
        let index = self.inventory.entries().partition_point(|it| it.path < entry.path);
        let mut bytes = vec![0; entry.length as usize];
        self.contents.read_exact_at(&mut bytes, self.offsets[index]).map_err(failed)?;
        if Digest::of(&bytes) != entry.sha256 {
            return Err(failed(io::Error::other(format!("{:?} has changed", entry.path))));
        }
        Ok(bytes)
    }
}
