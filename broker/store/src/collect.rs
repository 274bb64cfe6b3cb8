//! Removes what has expired, and then the bytes that no record holds.
//!
//! An acceptance names its blobs before it commits, so a crash between the two leaves such bytes.

use std::{
    io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use stillmade_protocol::{Digest, admin::Collected};

use crate::Store;

/// Small enough that no job waits long for the records.
const RESULTS_PER_TRANSACTION: u64 = 256;

impl Store {
    pub fn collect(&self, keep_results: Duration, keep_uploads: Duration) -> io::Result<Collected> {
        let mut collected = Collected::default();
        let (results_cutoff, uploads_cutoff) =
            (Timestamp::now() - keep_results, SystemTime::now() - keep_uploads);
        // This writes nothing, so it makes room even where the records could not change.
        self.sweep(uploads_cutoff, &mut collected)?;
        let mut last = None::<String>;
        loop {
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
        self.sweep(uploads_cutoff, &mut collected)?;
        Ok(collected)
    }

    fn sweep(&self, cutoff: SystemTime, collected: &mut Collected) -> io::Result<()> {
        let mut remove = |digest: Digest, path: PathBuf| -> io::Result<u64> {
            // Under the records' lock, so that no hold can come between the look and the removal.
            let removed = self.read(|records| match records.is_held(digest)? {
                true => Ok(None),
                false => self.content.remove_if_old(&path, cutoff),
            })?;
            collected.bytes += removed.unwrap_or(0);
            Ok(removed.is_some().into())
        };
        for digest in self.content.list_blobs()? {
            collected.blobs += remove(digest, self.content.blob_path(digest))?;
        }
        for digest in self.content.list_trees()? {
            // The inventory says that a tree exists, so it goes first.
            let inventory = self.content.tree_path(digest, "json");
            remove(digest, inventory.clone())?;
            if !inventory.exists() {
                collected.trees += remove(digest, self.content.tree_path(digest, "bytes"))?;
            }
        }
        Ok(())
    }
}
