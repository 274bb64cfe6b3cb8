//! All that the broker keeps. Every call here blocks, and what it has written is durable.

mod backup;
mod check;
mod collect;
mod content;
mod records;
mod reserve;
mod usage;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use rusqlite::Connection;
use stillmade_protocol::{Label, worker::Event};
use tokio::sync::Semaphore;

pub use backup::Unpacked;
pub use content::{Content, Draft, HEADROOM_BYTES, NewBlob, NewTree, Tree, read_checked};
pub use records::{
    Applied, CandidateKeys, Document, Dossier, Execution, Head, Hold, Phase, Records,
    RecoveryPoint, Runtime, Setting, Unfinished, value_bytes,
};

pub const ROOT: &str = "/var/lib/stillmade";

/// Each can take a few hundred MiB.
const MAX_SOURCE_READERS: usize = 3;

pub struct Store {
    pub content: Content,
    database: Mutex<Connection>,
    database_path: PathBuf,
    reserve: reserve::Reserve,
    source_readers: Semaphore,
}

impl Store {
    pub fn open(root: &Path) -> io::Result<Arc<Self>> {
        let (content, database_path) = (Content::open(root)?, root.join("projects/records.db"));
        let reserve = reserve::Reserve::at(root.join("projects/reserve"));
        reserve.balance(&content);
        let database = Mutex::new(records::open(&database_path)?);
        let source_readers = Semaphore::new(MAX_SOURCE_READERS);
        Ok(Arc::new(Self { content, database, database_path, reserve, source_readers }))
    }

    /// Runs `work` away from the event loop, where it delays no other client.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let store = self.clone();
        stillmade_protocol::threads::run(move || work(&store)).await
    }

    /// The same, for work that holds a whole source's inventory in memory.
    pub async fn with_source<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let _turn = self.source_readers.acquire().await;
        self.with(work).await
    }

    /// No record changes while `work` runs.
    pub fn read<T>(&self, work: impl FnOnce(&Records) -> T) -> T {
        work(&Records::new(&self.database.lock().expect("a panic aborts"), &self.content))
    }

    /// One transaction, which an error rolls back. Also returns the events that it committed.
    pub fn write<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce(&Records) -> Result<T, E>,
    ) -> Result<(T, Vec<(Label, Event)>), E> {
        self.read(|records| {
            self.reserve.balance(&self.content);
            records.transaction(work)
        })
    }

    /// Reads the records as of one moment, for as long as it takes, and holds up no writer.
    pub fn snapshot<T>(&self, work: impl FnOnce(&Records) -> io::Result<T>) -> io::Result<T> {
        let database = records::open(&self.database_path)?;
        Records::new(&database, &self.content).snapshot(work)
    }
}
