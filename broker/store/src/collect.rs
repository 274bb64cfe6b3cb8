//! Deletes the records that have expired, and then the bytes that no record holds.
//!
//! A job's blobs get their names before its transaction commits, so a crash or a refusal between
//! the two also leaves such bytes.

use std::{
    collections::HashSet,
    io, mem,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use stillmade_protocol::{Digest, Label, admin::Collected};

use crate::{
    folder::is_older,
    pins::Pin,
    records::connection::{BATCH_ROWS, Records},
    store::Store,
};

/// Stored bytes that no record held a moment ago.
#[derive(Clone, Copy)]
pub(crate) enum UnheldContent {
    Blob(Digest),
    Tree(Digest),
}

/// Stops all removals and merges, so that a snapshot of the records can be taken and its content
/// pinned. The snapshot then never shows half of a merge.
pub(crate) struct PausedRemovals<'a> {
    store: &'a Store,
    _merges: RwLockReadGuard<'a, ()>,
    _removals: RwLockWriteGuard<'a, ()>,
}

impl PausedRemovals<'_> {
    /// Pins all that the snapshot holds, and lets removals go on.
    pub fn pin_held(self, snapshot: &Records) -> io::Result<Pin> {
        Ok(self.store.content.pins.pin(snapshot.holds().all()?))
    }
}

impl Store {
    /// Adds what it removes to `collected`. It asks `is_wanted` before each step, and stops at the
    /// first error.
    pub fn collect(
        &self,
        keep_results: Duration,
        keep_uploads: Duration,
        is_wanted: &dyn Fn() -> io::Result<()>,
        collected: &mut Collected,
    ) -> io::Result<()> {
        let uploads_cutoff = SystemTime::now() - keep_uploads;
        // A sweep writes nothing, so it makes room even where the records could not change.
        self.sweep(uploads_cutoff, is_wanted, collected)?;
        self.expire_records(Timestamp::now() - keep_results, is_wanted, collected)?;
        self.sweep(uploads_cutoff, is_wanted, collected)?;
        collected.bytes += self.caches().iter().map(|it| it.expire(keep_uploads)).sum::<u64>();
        self.content.blobs.recount().and(self.content.trees.recount()).map(drop)
    }

    /// Removes each of these blobs unless a record holds it, or it is an upload that was never
    /// used. While a backup or a check is reading the store, the removals are left to a later call.
    pub fn remove_unheld(&self, digests: impl IntoIterator<Item = Digest>) -> io::Result<()> {
        self.postponed.lock().extend(digests);
        let Some(_removing) = self.removals.try_read() else { return Ok(()) };
        let digests = mem::take(&mut *self.postponed.lock());
        for digest in digests {
            let remove = || match self.content.upload_mark(digest).exists() {
                true => Ok(()),
                false => self.content.blobs.remove(&self.content.blob_path(digest)).map(drop),
            };
            if self.unless_needed(digest, remove)?.is_none() {
                self.postponed.lock().insert(digest);
            }
        }
        Ok(())
    }

    pub(crate) fn pause_removals(&self) -> PausedRemovals<'_> {
        PausedRemovals {
            store: self,
            _merges: self.merges.read(),
            _removals: self.removals.write(),
        }
    }

    pub(crate) fn unheld(&self) -> io::Result<Vec<UnheldContent>> {
        let held = HashSet::<Digest>::from_iter(self.read_at_length(|it| it.holds().all())?);
        let unheld = |digests: Vec<Digest>| digests.into_iter().filter(|it| !held.contains(it));
        let blobs = unheld(self.content.blobs.list()?).map(UnheldContent::Blob);
        Ok(blobs.chain(unheld(self.content.trees.list()?).map(UnheldContent::Tree)).collect())
    }

    /// Removes the bytes if they are still unheld and unpinned, and if `may_go` then agrees.
    pub(crate) fn remove(
        &self,
        unheld: UnheldContent,
        may_go: impl FnOnce() -> bool,
        collected: &mut Collected,
    ) -> io::Result<()> {
        let (UnheldContent::Blob(digest) | UnheldContent::Tree(digest), content) =
            (unheld, &self.content);
        let remove = || {
            if !may_go() {
                return Ok(());
            }
            let (count, removed) = match unheld {
                UnheldContent::Blob(_) => {
                    (&mut collected.blobs, content.blobs.remove(&content.blob_path(digest))?)
                }
                UnheldContent::Tree(_) => {
                    // A tree exists for as long as its inventory does, so the inventory goes first.
                    let remove = |part| content.trees.remove(&content.tree_path(digest, part));
                    collected.bytes += remove("json")?.unwrap_or(0);
                    (&mut collected.trees, remove("bytes")?)
                }
            };
            *count += u64::from(removed.is_some());
            collected.bytes += removed.unwrap_or(0);
            Ok(())
        };
        let _removing = self.removals.read();
        self.unless_needed(digest, remove).map(drop)
    }

    /// Runs `remove` unless the digest is held or pinned. Returns `None` if it is pinned.
    fn unless_needed(
        &self,
        digest: Digest,
        remove: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<Option<()>> {
        // A hold is committed before its pin is dropped. So the records are first queried after the
        // pins have been locked, and then show every hold whose pin is gone.
        self.read(|records| {
            let unless_held = || if records.holds().contains(digest)? { Ok(()) } else { remove() };
            self.content.pins.unless_pinned(digest, unless_held).transpose()
        })
    }

    fn expire_records(
        &self,
        cutoff: Timestamp,
        is_wanted: &dyn Fn() -> io::Result<()>,
        collected: &mut Collected,
    ) -> io::Result<()> {
        let Some(_no_merge) = self.merges.try_read() else { return Ok(()) };
        let in_batches = |batch: &mut dyn FnMut(&Records) -> io::Result<bool>| {
            self.write_in_batches(|records| is_wanted().and_then(|()| batch(records)))
        };
        let mut results = self.read_at_length(|records| records.results().expired(cutoff))?;
        in_batches(&mut |records| {
            collected.results += records.results().expire_batch(&mut results, cutoff)?;
            Ok(results.is_empty())
        })?;
        let grants = self.read_at_length(|records| records.grants().expired_with_holds())?;
        for batch in grants.chunks(BATCH_ROWS as usize) {
            self.write(|records| batch.iter().try_for_each(|it| records.holds().release(it)))?;
        }
        self.release_unused_parts(None)?;
        in_batches(&mut |records| records.candidates().expire_batch(cutoff))?;
        in_batches(&mut |records| records.documents().expire_batch(cutoff))?;

        let mut after = None::<Label>;
        while let projects @ [.., last] = &self.read(|it| it.projects().names(after.as_ref()))?[..]
        {
            for project in projects {
                in_batches(&mut |records| {
                    let count = records.events().expire_batch(project, cutoff)?;
                    collected.events += count;
                    Ok(count < BATCH_ROWS)
                })?;
            }
            after = Some(last.clone());
        }
        Ok(())
    }

    fn sweep(
        &self,
        cutoff: SystemTime,
        is_wanted: &dyn Fn() -> io::Result<()>,
        collected: &mut Collected,
    ) -> io::Result<()> {
        let content = &self.content;
        for unheld in self.unheld()? {
            is_wanted()?;
            let is_old = || match unheld {
                UnheldContent::Blob(digest) => is_older(&content.blob_path(digest), cutoff),
                UnheldContent::Tree(digest) => content.is_tree_older(digest, cutoff),
            };
            self.remove(unheld, is_old, collected)?;
        }
        if content.unused_uploads.path.exists() {
            let is_old = |digest: &Digest| is_older(&content.upload_mark(*digest), cutoff);
            content.mark_used(content.unused_uploads.list()?.into_iter().filter(is_old));
        }
        Ok(())
    }
}
