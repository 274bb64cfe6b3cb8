//! Keeps an index as an SQLite file, which is replaced whole when the mirror's has changed.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, SystemTime},
};

use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use crate::{error::Error, release::Release};

/// How long an index is used before the mirror is asked again.
const MAX_AGE: Duration = Duration::from_hours(24);
/// While the mirror cannot be reached, the stored index serves, and the mirror is asked this often.
const RETRY: Duration = Duration::from_mins(5);
const UNFINISHED: &str = "unfinished-";

/// Indexes are brought up to date one at a time, so that jobs which start together share the work.
static UPDATING: Mutex<()> = Mutex::new(());

/// The file's time of modification is when the mirror last confirmed the index.
pub struct CachedIndex(pub PathBuf);

impl CachedIndex {
    /// `update` is called if the stored index is absent or old.
    pub fn open(&self, update: impl FnOnce() -> Result<(), Error>) -> Result<Connection, Error> {
        // A slow mirror holds up only one caller, as long as the others have an index to use.
        let take_turn =
            || if self.0.exists() { UPDATING.try_lock().ok() } else { UPDATING.lock().ok() };
        if let Some(_turn) = (!self.is_fresh()).then(take_turn).flatten() {
            match if self.is_fresh() { Ok(()) } else { update() } {
                Err(Error::Unreachable { .. }) if self.0.exists() => {
                    self.set_age(MAX_AGE - RETRY)?
                }
                updated => updated?,
            }
        }
        self.connect()
    }

    /// Calls `update` however fresh the stored index is, and passes on any failure.
    pub fn refresh(&self, update: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let _turn = UPDATING.lock().expect("a panic aborts");
        update()
    }

    /// Has the next use ask the mirror.
    pub fn expire(&self) {
        // An index that is not stored needs no such reminder.
        let _ = self.set_age(MAX_AGE);
    }

    /// Calls `fill` with a new database, unless the stored one was made from the same `contents`.
    pub fn update(
        &self,
        releases: &[Release],
        contents: &str,
        fill: impl FnOnce(&Connection) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if let Ok(stored) = self.connect() {
            let mut query = stored.prepare("SELECT 1 FROM releases WHERE url = ? AND date > ?")?;
            for Release { url, date, .. } in releases {
                if query.exists((url, date.as_second()))? {
                    let reason = "it is older than a release that this worker has seen".into();
                    return Err(Error::BadSignature { url: format!("{url}/InRelease"), reason });
                }
            }
            if version(&stored)? == contents {
                return self.set_age(Duration::ZERO);
            }
        }
        let draft = self.new_draft()?;
        let database = Connection::open(draft.path())?;
        database.execute_batch(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY; BEGIN;
             CREATE TABLE releases (url TEXT, date INTEGER); CREATE TABLE version (contents TEXT);",
        )?;
        database.execute("INSERT INTO version VALUES (?)", [contents])?;
        for Release { url, date, .. } in releases {
            database.execute("INSERT INTO releases VALUES (?, ?)", (url, date.as_second()))?;
        }
        fill(&database)?;
        database.execute_batch("COMMIT")?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(&self.0).map(drop).map_err(|it| it.error)?)
    }

    /// Also removes the drafts that an earlier broker left, since only one is written at a time.
    fn new_draft(&self) -> Result<NamedTempFile, Error> {
        let folder = self.0.parent().unwrap_or(Path::new("."));
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(UNFINISHED.as_bytes()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(NamedTempFile::with_prefix_in(UNFINISHED, folder)?)
    }

    /// The file never changes, so SQLite need not lock it for each query.
    fn connect(&self) -> Result<Connection, Error> {
        let database = Connection::open_with_flags(&self.0, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        database.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY")?;
        Ok(database)
    }

    /// Returns when the mirror last confirmed the index, unless it is time to ask again.
    pub fn confirmed_at(&self) -> Option<SystemTime> {
        let time = fs::metadata(&self.0).and_then(|it| it.modified()).ok()?;
        time.elapsed().is_ok_and(|age| age < MAX_AGE).then_some(time)
    }

    fn is_fresh(&self) -> bool {
        self.confirmed_at().is_some()
    }

    fn set_age(&self, age: Duration) -> Result<(), Error> {
        Ok(File::open(&self.0)?.set_modified(SystemTime::now() - age)?)
    }
}

/// Returns a text that changes whenever the index does.
fn version(database: &Connection) -> rusqlite::Result<String> {
    database.query_row("SELECT contents FROM version", (), |row| row.get(0))
}
