//! All that the broker keeps. Every call here blocks, and what it has written is durable.

mod backup;
mod blobs;
mod check;
mod collect;
mod content;
mod evict;
mod log_file;
mod pins;
mod records;
mod space;
mod temp_file;
mod usage;

use std::{
    collections::HashSet,
    io,
    path::Path,
    sync::{
        Arc, Mutex, OnceLock, RwLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use rusqlite::Connection;
use stillmade_protocol::{Digest, Label, worker::Event};
use tokio::sync::Semaphore;

pub use backup::Unpacked;
pub use blobs::{BlobHandle, Draft, NewBlob};
pub use content::{Content, NewTree, SealedTree};
pub use evict::Cache;
use pins::Pin;
pub use records::{
    Applied, CandidateKeys, Document, Dossier, Execution, Head, Hold, Phase, Records,
    RecoveryPoint, Runtime, Setting, Unfinished, value_bytes,
};
pub use space::{HEADROOM_BYTES, Metered, Priority, Reservation, Space, file_cost};
pub use temp_file::TempFile;

use crate::{evict::HAS_RECORDS, log_file::LiveDatabase};

pub const ROOT: &str = "/var/lib/stillmade";

/// Each can take a few hundred MiB.
const MAX_SOURCE_READERS: usize = 3;

pub struct Store {
    pub content: Content,
    connection: Mutex<Connection>,
    database: LiveDatabase,
    /// Whether the latest transaction that got to its commit found the disk full.
    cannot_commit: AtomicBool,
    source_readers: Semaphore,
    /// Shared to remove stored bytes, and taken whole to pause that. It comes before `connection`.
    removals: RwLock<()>,
    /// Blobs that `remove_unheld` could not remove yet.
    postponed: Mutex<HashSet<Digest>>,
    caches: Mutex<Vec<Arc<dyn Cache>>>,
    /// When eviction may search the store again. One thread evicts at a time, and holds this.
    next_search: Mutex<Instant>,
}

impl Store {
    /// Needs no free disk space, unless the store is new.
    pub fn open(root: &Path) -> io::Result<Arc<Self>> {
        let owner = Arc::new(OnceLock::<Weak<Self>>::new());
        let evicting = owner.clone();
        let space = Space::new(
            &root.join("projects"),
            Box::new(move |shortfall| {
                if let Some(store) = evicting.get().and_then(Weak::upgrade) {
                    store.make_room(shortfall);
                }
            }),
        );
        let content = Content::new(root, space)?;
        let (database, connection) =
            LiveDatabase::open(root.join("projects/records.db"), content.space.ballast_path())?;
        let store = Arc::new(Self {
            content,
            connection: Mutex::new(connection),
            database,
            cannot_commit: AtomicBool::new(false),
            source_readers: Semaphore::new(MAX_SOURCE_READERS),
            removals: RwLock::default(),
            postponed: Mutex::default(),
            caches: Mutex::default(),
            next_search: Mutex::new(Instant::now()),
        });
        owner.get_or_init(|| Arc::downgrade(&store));
        Ok(store)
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
        let connection = self.connection.lock().expect("a panic aborts");
        let had_records = HAS_RECORDS.replace(true);
        let value = work(&Records::new(&connection, &self.content));
        HAS_RECORDS.set(had_records);
        value
    }

    /// One transaction, which an error rolls back. Also returns the events that it committed.
    pub fn write<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce(&Records) -> Result<T, E>,
    ) -> Result<(T, Vec<(Label, Event)>), E> {
        self.read(|records| {
            self.content.space.balance();
            let mut is_committing = false;
            let result = records.transaction(|it| work(it).inspect(|_| is_committing = true));
            if is_committing {
                let is_stuck = result.is_err() && self.is_nearly_full();
                self.cannot_commit.store(is_stuck, Ordering::Relaxed);
            }
            result
        })
    }

    pub fn cannot_commit(&self) -> bool {
        self.cannot_commit.load(Ordering::Relaxed)
    }

    /// Reads the records as of one moment, for as long as it takes, and holds up no writer.
    pub fn snapshot<T>(&self, work: impl FnOnce(&Records) -> io::Result<T>) -> io::Result<T> {
        Records::new(&self.database.connect()?, &self.content).snapshot(work)
    }
}
