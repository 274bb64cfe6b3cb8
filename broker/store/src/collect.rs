//! Removes what has expired, and then the bytes that no record holds.
//!
//! An acceptance names its blobs before it commits, so a crash between the two leaves such bytes.

use std::{
    collections::HashSet,
    fs, io, mem,
    path::Path,
    sync::RwLockWriteGuard,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use stillmade_protocol::{Digest, admin::Collected};

use crate::{Pin, Records, Store, content};

/// Small enough that no job waits long for the records.
const RESULTS_PER_TRANSACTION: u64 = 256;

/// Stored bytes that no record held a moment ago.
#[derive(Clone, Copy)]
pub(crate) enum Unheld {
    Blob(Digest),
    Tree(Digest),
}

/// Stops all removals, so that a snapshot of the records can be taken and its content pinned.
pub(crate) struct Pause<'a> {
    store: &'a Store,
    _removals: RwLockWriteGuard<'a, ()>,
}

impl Pause<'_> {
    /// Pins all that the snapshot holds, and lets removals go on.
    pub fn pin_held(self, snapshot: &Records) -> io::Result<Pin> {
        Ok(self.store.content.pins.pin(snapshot.held()?))
    }
}

impl Store {
    pub fn collect(&self, keep_results: Duration, keep_uploads: Duration) -> io::Result<Collected> {
        let mut collected = Collected::default();
        self.collect_while(keep_results, keep_uploads, &|| Ok(()), &mut collected)?;
        Ok(collected)
    }

    /// Stops at the first error from `is_wanted`, which is asked before each step.
    pub fn collect_while(
        &self,
        keep_results: Duration,
        keep_uploads: Duration,
        is_wanted: &dyn Fn() -> io::Result<()>,
        collected: &mut Collected,
    ) -> io::Result<()> {
        let (results_cutoff, uploads_cutoff) =
            (Timestamp::now() - keep_results, SystemTime::now() - keep_uploads);
        // This writes nothing, so it makes room even where the records could not change.
        self.sweep(uploads_cutoff, is_wanted, collected)?;
        let mut last = None::<String>;
        loop {
            is_wanted()?;
            let (expired, _) = self.write(|records| {
                records.expire_results(results_cutoff, last.as_deref(), RESULTS_PER_TRANSACTION)
            })?;
            collected.results += expired.len() as u64;
            let Some(highest) = expired.into_iter().max() else { break };
            last = Some(highest);
        }
        (collected.events, _) = self.write(|records| {
            records.expire_documents(results_cutoff)?;
            records.expire_events(results_cutoff)
        })?;
        self.sweep(uploads_cutoff, is_wanted, collected)?;
        for cache in self.caches() {
            collected.bytes += cache.expire(keep_uploads);
        }
        Ok(())
    }

    /// Removes those of the blobs that no record holds, apart from uploads that were never used.
    /// One that a backup or a check is reading is removed by a later call, so this never waits
    /// for either. It takes the records' lock, and so cannot be called within a transaction.
    pub fn remove_unheld(&self, digests: impl IntoIterator<Item = Digest>) -> io::Result<()> {
        let postponed = || self.postponed.lock().expect("a panic aborts");
        postponed().extend(digests);
        let Ok(_removing) = self.removals.try_read() else { return Ok(()) };
        let digests = mem::take(&mut *postponed());
        for digest in digests {
            self.read(|records| -> io::Result<()> {
                if records.is_held(digest)? {
                    return Ok(());
                }
                let remove = || match self.content.upload_mark(digest).exists() {
                    true => Ok(None),
                    false => remove_file(&self.content.blob_path(digest)),
                };
                if self.content.pins.unless_pinned(digest, remove).transpose()?.is_none() {
                    postponed().insert(digest);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    pub(crate) fn pause_removals(&self) -> Pause<'_> {
        Pause { store: self, _removals: self.removals.write().expect("a panic aborts") }
    }

    pub(crate) fn unheld(&self) -> io::Result<Vec<Unheld>> {
        let held = HashSet::<Digest>::from_iter(self.snapshot(|records| records.held())?);
        let unheld = |digests: Vec<Digest>| digests.into_iter().filter(|it| !held.contains(it));
        let blobs = unheld(self.content.list_blobs()?).map(Unheld::Blob);
        Ok(blobs.chain(unheld(self.content.list_trees()?).map(Unheld::Tree)).collect())
    }

    /// Removes it if it is still unheld and unpinned, and if `may_go` then agrees.
    pub(crate) fn remove(
        &self,
        unheld: Unheld,
        may_go: impl FnOnce() -> bool,
        collected: &mut Collected,
    ) -> io::Result<()> {
        let (Unheld::Blob(digest) | Unheld::Tree(digest), content) = (unheld, &self.content);
        let remove = || {
            if !may_go() {
                return Ok(());
            }
            let (count, file) = match unheld {
                Unheld::Blob(_) => (&mut collected.blobs, content.blob_path(digest)),
                Unheld::Tree(_) => {
                    // The inventory says that a tree exists, so it goes first.
                    let inventory = remove_file(&content.tree_path(digest, "json"))?;
                    collected.bytes += inventory.unwrap_or(0);
                    (&mut collected.trees, content.tree_path(digest, "bytes"))
                }
            };
            if let Some(bytes) = remove_file(&file)? {
                *count += 1;
                collected.bytes += bytes;
            }
            Ok(())
        };
        let _removing = self.removals.read().expect("a panic aborts");
        // Under the records' lock, so that no hold can come between the look and the removal.
        self.read(|records| match records.is_held(digest)? {
            true => Ok(()),
            false => content.pins.unless_pinned(digest, remove).unwrap_or(Ok(())),
        })
    }

    fn sweep(
        &self,
        cutoff: SystemTime,
        is_wanted: &dyn Fn() -> io::Result<()>,
        collected: &mut Collected,
    ) -> io::Result<()> {
        for unheld in self.unheld()? {
            is_wanted()?;
            let is_old = || match unheld {
                Unheld::Blob(digest) => is_older(&self.content.blob_path(digest), cutoff),
                Unheld::Tree(digest) => self.content.is_tree_older(digest, cutoff),
            };
            self.remove(unheld, is_old, collected)?;
        }
        if self.content.unused_uploads.exists() {
            let marked = content::list(&self.content.unused_uploads)?.into_iter();
            let is_old = |digest: &Digest| is_older(&self.content.upload_mark(*digest), cutoff);
            self.content.mark_used(marked.filter(is_old));
        }
        Ok(())
    }
}

/// Whether a file was last written no later than `cutoff`, or does not exist.
pub(crate) fn is_older(file: &Path, cutoff: SystemTime) -> bool {
    match file.metadata().and_then(|it| it.modified()) {
        Ok(written) => written <= cutoff,
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// Returns the file's size, or `None` if there was no such file.
fn remove_file(file: &Path) -> io::Result<Option<u64>> {
    match file.metadata().and_then(|it| fs::remove_file(file).map(|()| it.len())) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
