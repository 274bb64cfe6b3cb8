//! Makes room on a disk that is filling up, by removing what can be made or sent again.
//!
//! Nothing that a record holds is ever evicted, so results, revisions and assets are safe. Neither
//! is a package, since its author may have no other copy.

use std::{
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use stillmade_protocol::{Digest, admin::Collected, journal};
use tracing::{info, warn};

use crate::{
    cache::Cache,
    collect::UnheldContent,
    folder::is_older,
    space::{HEADROOM_BYTES, Priority, Shortfall, file_cost},
    store::{IS_IN_TRANSACTION, Store},
};

/// How long a client has to use an upload, and a job to be accepted with the tree that it sealed.
const UNUSED_GRACE: Duration = Duration::from_hours(1);
/// How long a client has to submit the build of a source that it has sealed.
const SOURCE_GRACE: Duration = Duration::from_mins(1);
/// After a search that found nothing to evict, the next waits this many times as long as it took.
const SEARCH_PAUSE_FACTOR: u32 = 10;

struct Evictable {
    stored_at: SystemTime,
    bytes: u64,
    content: Stored,
}

enum Stored {
    Unheld(UnheldContent),
    /// A tree that only unused sources or previews refer to.
    Source(Digest),
}

impl Store {
    /// Caches give way in the order in which they are added, and before anything in the store.
    pub fn add_cache(&self, cache: Arc<dyn Cache>) {
        self.caches.lock().push(cache);
    }

    /// Whether less than twice the headroom is left, so that new work may soon be refused.
    pub fn is_nearly_full(&self) -> bool {
        self.pressure() > 0
    }

    /// Evicts until the disk is no longer nearly full, or nothing is left to evict.
    pub fn relieve_pressure(&self) {
        if self.is_nearly_full() {
            self.evict(&|| self.pressure(), true);
        }
    }

    /// Evicts everything that may be evicted, however much room there is.
    pub fn evict_all(&self, collected: &mut Collected) -> io::Result<()> {
        collected.bytes += self.caches().iter().map(|cache| cache.evict(u64::MAX)).sum::<u64>();
        self.evictables()?.into_iter().try_for_each(|it| self.evict_one(it.content, collected))
    }

    /// Evicts for one reservation. The store loses nothing to a request that cannot fit anyway.
    pub(crate) fn make_room(&self, shortfall: Shortfall) {
        self.evict(shortfall, false);
    }

    pub(crate) fn caches(&self) -> Vec<Arc<dyn Cache>> {
        self.caches.lock().clone()
    }

    fn pressure(&self) -> u64 {
        self.content.space.shortfall(HEADROOM_BYTES, Priority::New)
    }

    fn evict(&self, shortfall: Shortfall, evicts_even_if_too_little: bool) {
        if IS_IN_TRANSACTION.get() {
            return;
        }
        let mut next_search = self.next_search.lock();
        let mut collected = Collected::default();
        for cache in self.caches() {
            if let lacking @ 1.. = shortfall() {
                collected.bytes += cache.evict(lacking);
            }
        }
        if shortfall() > 0 && Instant::now() >= *next_search {
            let start = Instant::now();
            if let Err(error) =
                self.evict_stored(shortfall, evicts_even_if_too_little, &mut collected)
            {
                warn!(message_id = journal::WORKER_FAULT, "Cannot make room on the disk: {error}");
            }
            if collected.blobs + collected.trees == 0 {
                *next_search = start + start.elapsed() * SEARCH_PAUSE_FACTOR;
            }
        }
        if let bytes @ 1.. = collected.bytes {
            info!(message_id = journal::STORE_COLLECTED, "Evicted {bytes} bytes to make room");
        }
    }

    fn evict_stored(
        &self,
        shortfall: Shortfall,
        evicts_even_if_too_little: bool,
        collected: &mut Collected,
    ) -> io::Result<()> {
        let evictables = self.evictables()?;
        if evicts_even_if_too_little
            || evictables.iter().map(|it| it.bytes).sum::<u64>() >= shortfall()
        {
            for evictable in evictables.into_iter().take_while(|_| shortfall() > 0) {
                self.evict_one(evictable.content, collected)?;
            }
        }
        Ok(())
    }

    /// Lists all that may be evicted, oldest first.
    fn evictables(&self) -> io::Result<Vec<Evictable>> {
        let sources =
            self.read_at_length(|records| records.documents().unused_source_trees(SOURCE_GRACE))?;
        let unheld = self.unheld()?.into_iter().filter(|it| self.is_past_grace(*it));
        let all = unheld.map(Stored::Unheld).chain(sources.into_iter().map(Stored::Source));
        let describe = |content: Stored| {
            let file = self.file_of(&content).metadata().ok()?;
            let (stored_at, bytes) = (file.modified().ok()?, file_cost(file.len()));
            Some(Evictable { stored_at, bytes, content })
        };
        let mut evictables: Vec<_> = all.filter_map(describe).collect();
        evictables.sort_by_key(|it| it.stored_at);
        Ok(evictables)
    }

    fn evict_one(&self, content: Stored, collected: &mut Collected) -> io::Result<()> {
        match content {
            Stored::Unheld(it) => self.remove(it, || self.is_past_grace(it), collected),
            Stored::Source(tree) => {
                let Some(_no_merge) = self.merges.try_read() else { return Ok(()) };
                let cutoff = SystemTime::now() - SOURCE_GRACE;
                self.write(|records| {
                    records.documents().forget_unused_sources(tree, SOURCE_GRACE)
                })?;
                let is_old = || self.content.is_tree_older(tree, cutoff);
                self.remove(UnheldContent::Tree(tree), is_old, collected)
            }
        }
    }

    /// A blob without an upload's mark was deleted or has served its purpose, and needs no grace.
    fn is_past_grace(&self, unheld: UnheldContent) -> bool {
        let cutoff = SystemTime::now() - UNUSED_GRACE;
        match unheld {
            UnheldContent::Blob(digest) => is_older(&self.content.upload_mark(digest), cutoff),
            UnheldContent::Tree(digest) => self.content.is_tree_older(digest, cutoff),
        }
    }

    fn file_of(&self, content: &Stored) -> PathBuf {
        match *content {
            Stored::Unheld(UnheldContent::Blob(digest)) => self.content.blob_path(digest),
            Stored::Unheld(UnheldContent::Tree(digest)) | Stored::Source(digest) => {
                self.content.tree_path(digest, "bytes")
            }
        }
    }
}
