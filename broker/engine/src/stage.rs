//! Gives a tree to the supervisor in batches, which it reads from where their bytes are stored.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::fd::AsFd,
    sync::Arc,
};

use stillmade_domain::JobError;
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{Digest, supervisor::Stage, tree::Entry};
use stillmade_store::{Priority, Store, file_cost};

use crate::{
    handle::JobHandle,
    supervisor::RunConnection,
    tree::{FileSource, GatheredTree, MountTree, TreeContent},
};

/// Even with the longest paths, all escaped, a batch fits in one message.
const BATCH_ENTRIES: usize = 256;
/// A batch ends once it has this much, so that a cancellation and the reservation can keep up.
const BATCH_BYTES: u64 = 16 << 20;
/// Loose files up to this size are copied into one temporary file, to save a call for each.
const SMALL_FILE_BYTES: u64 = 64 << 10;

pub async fn stage(
    supervisor: &mut RunConnection,
    store: &Arc<Store>,
    mount: TreeMount,
    tree: MountTree,
    job: &JobHandle,
) -> Result<(), JobError> {
    let (scratch_file, described) = (store.content.scratch_files(), tree.clone());
    let look_up = move |store: &Store| -> io::Result<_> {
        Ok((described.known_digest(store)?, scratch_file()?))
    };
    let gather = || store.with(|store| Batches::open(store, tree));
    let mut batches = if mount.is_cached() {
        // An empty batch asks whether the supervisor has the tree. The call needs some descriptor.
        let (known, any_file) = store.with(look_up).await?;
        let mut is_staged = async |tree| -> Result<_, JobError> {
            let question = Stage { mount, tree, entries: Vec::new(), offset: None, last: false };
            Ok(supervisor.call(&question, &[any_file.as_fd()]).await?.staged)
        };
        // Listing a large tree takes longer than a short job, so that waits for the answer if it can.
        if let Some(digest) = known
            && is_staged(digest).await?
        {
            return Ok(());
        }
        let batches = gather().await?;
        if known.is_none() && is_staged(batches.digest).await? {
            return Ok(());
        }
        batches
    } else {
        gather().await?
    };
    let tree = batches.digest;
    let bytes = batches.gathered.inventory.disk_bytes();
    let reserve = move |store: &Store| store.content.space.reserve(bytes, Priority::Running);
    let mut reservation = store.with(reserve).await?;
    loop {
        job.is_wanted()?;
        let batch;
        (batch, batches) = store.with(|store| (batches.next_batch(store), batches)).await;
        let Batch { entries, contents, offset } = batch?;
        let written = entries.iter().map(|entry| file_cost(entry.length)).sum();
        let last = batches.sent == batches.gathered.pieces.len();
        let request = Stage { mount, tree, entries, offset: Some(offset), last };
        if supervisor.call(&request, &[contents.as_fd()]).await?.staged {
            return Ok(());
        }
        reservation.spend(written);
    }
}

struct Batches {
    digest: Digest,
    gathered: GatheredTree,
    /// How many of the entries have been put into batches.
    sent: usize,
}

/// Entries whose contents follow one another in one file.
struct Batch {
    entries: Vec<Entry>,
    contents: File,
    offset: u64,
}

/// Where the supervisor reads an entry's content.
enum ContentLocation {
    /// The content is in the sealed tree with this index, at this offset.
    Tree(usize, u64),
    OwnFile,
    SharedFile,
}

impl Batches {
    fn open(store: &Store, tree: MountTree) -> io::Result<Self> {
        let (digest, gathered) = match tree {
            MountTree::Stored(digest) => {
                (digest, GatheredTree::of_stored(store.content.tree(digest)?))
            }
            tree => {
                let gathered = tree.gather_for_staging(store).map_err(io::Error::other)?;
                (gathered.inventory.write(io::sink())?, gathered)
            }
        };
        Ok(Self { digest, gathered, sent: 0 })
    }

    /// The supervisor hashes its copy, so a stored file that has changed is found there.
    fn next_batch(&mut self, store: &Store) -> io::Result<Batch> {
        let range = self.sent..self.batch_end();
        self.sent = range.end;
        let entries = self.gathered.inventory.entries()[range.clone()].to_vec();
        let name_entry =
            |it: io::Error| io::Error::new(it.kind(), format!("{:?}: {it}", entries[0].path));
        let (contents, offset) = match self.gathered.pieces.get(range.start) {
            Some(TreeContent::Stored { tree, offset }) => {
                (self.gathered.stored[*tree].try_clone()?, *offset)
            }
            Some(TreeContent::Loose(FileSource::Blob(blob))) if entries.len() == 1 => {
                (store.content.open(blob.clone()).map_err(name_entry)?, 0)
            }
            Some(TreeContent::Loose(FileSource::Installed(path))) if entries.len() == 1 => {
                (File::open(path).map_err(name_entry)?, 0)
            }
            _ => {
                let bytes = entries.iter().map(|entry| entry.length).sum();
                let reservation = store.content.space.reserve(bytes, Priority::Running)?;
                let mut shared = BufWriter::new(store.content.temp_file(reservation)?);
                self.gathered.write(store, range, &mut shared)?;
                shared.flush()?;
                (shared.get_ref().reopen()?, 0)
            }
        };
        Ok(Batch { entries, contents, offset })
    }

    fn batch_end(&self) -> usize {
        let entries = self.gathered.inventory.entries();
        let limit = entries.len().min(self.sent + BATCH_ENTRIES);
        let mut bytes = 0;
        for next in self.sent + 1..limit {
            let length = entries[next - 1].length;
            bytes += length;
            let follows = match (self.source(next - 1), self.source(next)) {
                (ContentLocation::Tree(a, start), ContentLocation::Tree(b, end)) => {
                    a == b && start + length == end
                }
                (ContentLocation::SharedFile, ContentLocation::SharedFile) => true,
                _ => false,
            };
            if !follows || bytes >= BATCH_BYTES {
                return next;
            }
        }
        limit
    }

    fn source(&self, index: usize) -> ContentLocation {
        let is_large = self.gathered.inventory.entries()[index].length > SMALL_FILE_BYTES;
        match self.gathered.pieces[index] {
            TreeContent::Stored { tree, offset } => ContentLocation::Tree(tree, offset),
            TreeContent::Loose(FileSource::Blob(_) | FileSource::Installed(_)) if is_large => {
                ContentLocation::OwnFile
            }
            TreeContent::Loose(_) => ContentLocation::SharedFile,
        }
    }
}
