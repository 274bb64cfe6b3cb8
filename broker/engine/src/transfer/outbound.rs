//! Gives a tree to the supervisor in batches, which it reads from where their bytes are stored.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::fd::AsFd,
    sync::Arc,
};

use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Digest,
    supervisor::{Request, Stage},
    tree::Entry,
    varlink::Client,
};
use stillmade_store::{Priority, Store, file_cost};

use crate::{
    FileSource, JobError, MountTree,
    live::Live,
    tree::{Gathered, Piece},
};

/// Even with the longest paths, all escaped, a batch fits in one message.
const BATCH_ENTRIES: usize = 256;
/// A batch ends once it has this much, so that a cancellation and the reservation can keep up.
const BATCH_BYTES: u64 = 16 << 20;
/// Loose files up to this size are copied into one temporary file, to save a call for each.
const SMALL_FILE_BYTES: u64 = 64 << 10;

pub async fn stage(
    supervisor: &mut Client<Request>,
    store: &Arc<Store>,
    mount: TreeMount,
    tree: MountTree,
    live: &Live,
) -> Result<(), JobError> {
    let mut outbound = store.with(|store| Outbound::open(store, tree)).await?;
    let tree = outbound.digest;
    if mount.is_cached() {
        let any_file = store.with(|store| tempfile::tempfile_in(store.content.incoming())).await?;
        let question = Stage { mount, tree, entries: Vec::new(), offset: None, last: false };
        if supervisor.call_with(&question, &[any_file.as_fd()]).await?.staged {
            return Ok(());
        }
    }
    let bytes = outbound.gathered.inventory.disk_bytes();
    let reserve = move |store: &Store| store.content.space.reserve(bytes, Priority::Running);
    let mut reservation = store.with(reserve).await?;
    loop {
        live.is_wanted()?;
        let batch;
        (batch, outbound) = store.with(|store| (outbound.next_batch(store), outbound)).await;
        let Batch { entries, contents, offset } = batch?;
        let written = entries.iter().map(|entry| file_cost(entry.length)).sum();
        let last = outbound.sent == outbound.gathered.pieces.len();
        let request = Stage { mount, tree, entries, offset: Some(offset), last };
        if supervisor.call_with(&request, &[contents.as_fd()]).await?.staged {
            return Ok(());
        }
        reservation.spend(written);
    }
}

struct Outbound {
    digest: Digest,
    gathered: Gathered,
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
enum Source {
    /// In one of the sealed trees, at an offset.
    Tree(usize, u64),
    OwnFile,
    SharedFile,
}

impl Outbound {
    fn open(store: &Store, tree: MountTree) -> io::Result<Self> {
        let (digest, gathered) = match tree {
            MountTree::Stored(digest) => (digest, Gathered::of_stored(store.content.tree(digest)?)),
            tree => {
                let gathered = tree.gather_for_staging(store)?.map_err(io::Error::other)?;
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
            Some(Piece::Stored { tree, offset }) => {
                (self.gathered.stored[*tree].try_clone()?, *offset)
            }
            Some(Piece::Loose(FileSource::Blob(blob))) if entries.len() == 1 => {
                (store.content.open(blob.clone()).map_err(name_entry)?, 0)
            }
            Some(Piece::Loose(FileSource::Installed(path))) if entries.len() == 1 => {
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
                (Source::Tree(a, start), Source::Tree(b, end)) => a == b && start + length == end,
                (Source::SharedFile, Source::SharedFile) => true,
                _ => false,
            };
            if !follows || bytes >= BATCH_BYTES {
                return next;
            }
        }
        limit
    }

    fn source(&self, index: usize) -> Source {
        let is_large = self.gathered.inventory.entries()[index].length > SMALL_FILE_BYTES;
        match self.gathered.pieces[index] {
            Piece::Stored { tree, offset } => Source::Tree(tree, offset),
            Piece::Loose(FileSource::Blob(_) | FileSource::Installed(_)) if is_large => {
                Source::OwnFile
            }
            Piece::Loose(_) => Source::SharedFile,
        }
    }
}
