//! A folder of files that are named by digests, with a running total of their size.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use parking_lot::Mutex;
use stillmade_protocol::Digest;
use tempfile::TempPath;

pub struct Folder {
    pub path: PathBuf,
    /// This is `None` until the files have first been counted.
    bytes: Mutex<Option<u64>>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self { path, bytes: Mutex::default() }
    }

    /// Only the first call visits the files.
    pub fn bytes(&self) -> io::Result<u64> {
        let known = *self.bytes.lock();
        known.map_or_else(|| self.recount(), Ok)
    }

    /// A file that changes during the count may be missed or counted twice, until the next count.
    pub fn recount(&self) -> io::Result<u64> {
        let mut total = 0;
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let is_finished = !entry.file_name().as_encoded_bytes().starts_with(b".");
            total += if is_finished { length(&entry.path()) } else { 0 };
        }
        Ok(*self.bytes.lock().insert(total))
    }

    /// Gives a finished file its name, replacing any file of that name.
    pub fn insert(&self, file: TempPath, path: &Path) -> io::Result<()> {
        let (added, removed) = (length(&file), length(path));
        file.persist(path)?;
        self.adjust(added, removed);
        Ok(())
    }

    /// Returns the file's size, or `None` if there was no such file.
    pub fn remove(&self, path: &Path) -> io::Result<Option<u64>> {
        let bytes = length(path);
        match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            removed => removed?,
        }
        self.adjust(0, bytes);
        Ok(Some(bytes))
    }

    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    /// The digests that name the files, in order and each once.
    pub fn list(&self) -> io::Result<Vec<Digest>> {
        let mut digests = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let path = entry?.path();
            digests.extend(path.file_stem().and_then(|name| name.to_str()?.parse::<Digest>().ok()));
        }
        digests.sort();
        digests.dedup();
        Ok(digests)
    }

    fn adjust(&self, added: u64, removed: u64) {
        self.bytes.lock().iter_mut().for_each(|it| *it = (*it + added).saturating_sub(removed));
    }
}

/// Whether a file was last written no later than `cutoff`, or does not exist.
pub fn is_older(file: &Path, cutoff: SystemTime) -> bool {
    match file.metadata().and_then(|it| it.modified()) {
        Ok(written) => written <= cutoff,
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

fn length(file: &Path) -> u64 {
    file.metadata().map_or(0, |it| it.len())
}
