//! Opens the database so that it can start, and go on committing, on a disk without a free block.
//!
//! A commit only appends to SQLite's write-ahead log and updates that log's index. Both files are
//! therefore given their blocks in advance. Copying the log into the database can wait for room.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use rusqlite::Connection;
use rustix::{
    fs::{FallocateFlags, fallocate},
    io::Errno,
};

use crate::schema;

const LOG_BYTES: u64 = 32 << 20;
/// SQLite needs 32 KiB of index for each 16 MiB of log.
const INDEX_BYTES: u64 = 256 << 10;
/// SQLite's usual way to reach files, with which other programs can open the database too.
const SHARED_VFS: &str = "unix";
/// This way of reaching files keeps the log's index in memory, and shuts other programs out.
const EXCLUSIVE_VFS: &str = "unix-excl";

pub struct Database {
    path: PathBuf,
    vfs: &'static str,
    /// Closing any descriptor of the index would drop SQLite's locks on it, so this one stays open.
    _index: Option<File>,
}

impl Database {
    /// Also returns the first connection, which has migrated the records.
    pub fn open(path: PathBuf, ballast: &Path) -> io::Result<(Self, Connection)> {
        let (log, index) = (path.with_extension("db-wal"), path.with_extension("db-shm"));
        if path.exists() && preallocate(&log, LOG_BYTES).is_err_and(|it| is_full(&it)) {
            // If this fails too, the blocks that the log already has may still be enough.
            let _ = move_log_into_ballast(&log, ballast);
        }
        let mut database = Self { path, vfs: SHARED_VFS, _index: None };
        // SQLite makes the index anew at each start, so blocks cannot be kept for that.
        let connection = database.connect().or_else(|_| {
            database.vfs = EXCLUSIVE_VFS;
            database.connect()
        })?;
        // Without these blocks the database still works, for as long as the disk has room.
        let _ = preallocate(&log, LOG_BYTES);
        database._index = File::options().write(true).open(index).ok().inspect(|index| {
            let _ = fallocate(index, FallocateFlags::KEEP_SIZE, 0, INDEX_BYTES);
        });
        Ok((database, connection))
    }

    pub fn connect(&self) -> io::Result<Connection> {
        open(&self.path, self.vfs)
    }

    /// The size of the database and its log.
    pub fn bytes(&self) -> u64 {
        let files = [self.path.clone(), self.path.with_extension("db-wal")];
        files.iter().filter_map(|file| file.metadata().ok()).map(|it| it.len()).sum()
    }
}

/// Opens a backup's database, and migrates it if an earlier version of the worker wrote it.
pub fn open_copy(path: &Path) -> io::Result<Connection> {
    open(path, SHARED_VFS)
}

fn open(path: &Path, vfs: &str) -> io::Result<Connection> {
    let open = || -> Result<_, Box<dyn std::error::Error>> {
        let mut connection = Connection::open_with_flags_and_vfs(path, Default::default(), vfs)?;
        connection.set_prepared_statement_cache_capacity(128);
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;",
        )?;
        schema::migrate(&mut connection).map(|()| connection)
    };
    open().map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

fn preallocate(path: &Path, bytes: u64) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    Ok(fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes)?)
}

fn is_full(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOSPC | Errno::DQUOT))
}

/// Deleting the ballast would not help where root has filled the disk, because its blocks would go
/// to the file system's own reserve. Overwriting and renaming it needs no new block.
fn move_log_into_ballast(log: &Path, ballast: &Path) -> io::Result<()> {
    /// SQLite reads a log up to its first invalid frame, and a frame of zeros is invalid.
    const END_OF_LOG_BYTES: u64 = 8192;
    let mut new_log = File::options().write(true).open(ballast)?;
    let length = log.metadata().map_or(0, |it| it.len());
    let capacity = new_log.metadata()?.len().min(LOG_BYTES);
    if capacity < length + END_OF_LOG_BYTES {
        return Err(io::ErrorKind::StorageFull.into());
    }
    if length > 0 {
        io::copy(&mut File::open(log)?, &mut new_log)?;
    }
    io::copy(&mut io::repeat(0).take(END_OF_LOG_BYTES), &mut new_log)?;
    new_log.set_len(capacity)?;
    new_log.sync_all()?;
    fs::rename(ballast, log)?;
    File::open(log.with_file_name(""))?.sync_all()
}
