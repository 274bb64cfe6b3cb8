//! Opens the store, and runs transactions on its one writer and its pool of readers.

use std::{
    cell::Cell,
    collections::HashSet,
    io,
    path::Path,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use parking_lot::{FairMutex, Mutex, RwLock};
use rusqlite::Connection;
use stillmade_protocol::{Digest, threads};
use tokio::sync::Semaphore;

use crate::{
    cache::Cache, content::Content, database::Database, readers::Readers,
    records::connection::Records, space::Space, subscribers::Subscribers,
};

pub const ROOT: &str = "/var/lib/stillmade";

/// Reading a source's inventory can take a few hundred MiB of memory.
const MAX_SOURCE_READERS: usize = 3;
/// Each commit writes the same index pages to the log again. On a full disk the log cannot be
/// emptied, so a deletion must fit into few commits, even though other writers then wait longer.
const BATCHES_PER_COMMIT_ON_FULL_DISK: usize = 64;

thread_local! {
    /// Eviction needs connections of its own, so a thread that is in a transaction must not evict.
    pub(crate) static IS_IN_TRANSACTION: Cell<bool> = const { Cell::new(false) };
}

pub struct Store {
    pub content: Content,
    pub subscribers: Subscribers,
    /// The lock is fair, so that work of many transactions lets other writers in between.
    pub(crate) writer: FairMutex<Connection>,
    readers: Readers,
    pub(crate) database: Database,
    /// A commit that fails may still have reached the disk, until a later commit overwrites it.
    pub(crate) has_last_commit_failed: AtomicBool,
    source_readers: Semaphore,
    /// Whatever removes stored bytes shares this lock, so taking it exclusively pauses removals.
    pub(crate) removals: RwLock<()>,
    /// Whatever deletes records because nothing refers to them shares this lock, or does nothing. A
    /// merge takes the lock exclusively, because it brings a record before those that refer to it.
    pub(crate) merges: RwLock<()>,
    /// The blobs that `remove_unheld` could not remove yet.
    pub(crate) postponed: Mutex<HashSet<Digest>>,
    pub(crate) caches: Mutex<Vec<Arc<dyn Cache>>>,
    /// When eviction may search the store again. The one thread that is evicting holds this lock.
    pub(crate) next_search: Mutex<Instant>,
}

impl Store {
    /// Opening a store needs no free disk space, unless the store is new.
    pub fn open(root: &Path) -> io::Result<Arc<Self>> {
        let this = Arc::new(OnceLock::<Weak<Self>>::new());
        let evicting = this.clone();
        let space = Space::new(
            &root.join("projects"),
            Box::new(move |shortfall| {
                if let Some(store) = evicting.get().and_then(Weak::upgrade) {
                    store.make_room(shortfall);
                }
            }),
        );
        let content = Content::new(root, space)?;
        let (database, writer) =
            Database::open(root.join("projects/records.db"), content.space.ballast_path())?;
        let store = Arc::new(Self {
            content,
            subscribers: Subscribers::default(),
            writer: FairMutex::new(writer),
            readers: Readers::open(&database)?,
            database,
            has_last_commit_failed: AtomicBool::new(false),
            source_readers: Semaphore::new(MAX_SOURCE_READERS),
            removals: RwLock::default(),
            merges: RwLock::default(),
            postponed: Mutex::default(),
            caches: Mutex::default(),
            next_search: Mutex::new(Instant::now()),
        });
        this.get_or_init(|| Arc::downgrade(&store));
        Ok(store)
    }

    /// Runs `work` on a thread, where its blocking calls delay no other client.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let store = self.clone();
        threads::run(move || work(&store)).await
    }

    /// Like [`Self::with`], for work that holds a whole source's inventory in memory.
    pub async fn with_source<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let _permit = self.source_readers.acquire().await;
        self.with(work).await
    }

    /// Runs [`Self::read`] on a thread.
    pub async fn query<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Records) -> T + Send + 'static,
    ) -> T {
        self.with(|store| store.read(work)).await
    }

    /// Shows `work` the records as of one moment, while writers go on. `work` must not begin another
    /// transaction, since it could then wait for a connection that it has itself.
    pub fn read<T>(&self, work: impl FnOnce(&Records) -> T) -> T {
        in_transaction(|| self.readers.read(work))
    }

    /// Like [`Self::read`], on a connection of its own, so that `work` may take as long as it needs.
    pub fn read_at_length<T>(&self, work: impl FnOnce(&Records) -> io::Result<T>) -> io::Result<T> {
        Records::new(&self.database.connect()?).read(work)
    }

    /// Commits what `work` changes, unless `work` fails. Every other writer waits meanwhile, so
    /// `work` must touch no file, and must change a bounded number of rows.
    pub fn write<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce(&Records) -> Result<T, E>,
    ) -> Result<T, E> {
        self.content.space.balance();
        let (result, events) = in_transaction(|| {
            let (writer, mut has_reached_commit) = (self.writer.lock(), false);
            let records = Records::new(&writer);
            let result = records.write(|it| work(it).inspect(|_| has_reached_commit = true));
            if has_reached_commit {
                self.has_last_commit_failed.store(result.is_err(), Ordering::Relaxed);
            }
            (result, records.events.take())
        });
        result.inspect(|_| self.subscribers.announce(events))
    }

    /// Repeats `work`, in one transaction after another, until `work` says that it has done the last batch.
    pub fn write_in_batches<E: From<io::Error>>(
        &self,
        mut work: impl FnMut(&Records) -> Result<bool, E>,
    ) -> Result<(), E> {
        let batches = if self.is_nearly_full() { BATCHES_PER_COMMIT_ON_FULL_DISK } else { 1 };
        let mut transaction = |records: &Records| {
            for _ in 0..batches {
                records.begin_batch();
                if work(records)? {
                    return Ok(true);
                }
            }
            Ok::<_, E>(false)
        };
        while !self.write(&mut transaction)? {}
        Ok(())
    }

    /// Whether the disk is so full that not even the records can be written.
    pub fn cannot_commit(&self) -> bool {
        self.has_last_commit_failed.load(Ordering::Relaxed) && self.is_nearly_full()
    }
}

fn in_transaction<T>(work: impl FnOnce() -> T) -> T {
    let was_in_transaction = IS_IN_TRANSACTION.replace(true);
    debug_assert!(!was_in_transaction, "transactions must not nest");
    let value = work();
    IS_IN_TRANSACTION.set(was_in_transaction);
    value
}
