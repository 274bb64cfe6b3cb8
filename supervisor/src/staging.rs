//! Staging copies a tree of files from the broker into a folder that only root can reach, and
//! hashes the copy. The broker therefore cannot change what a job reads after it was checked.
//!
//! The files belong to the run's account, so that the job can change them through an overlay. The
//! job sees the copy itself only through read-only mounts. A package layer belongs to root.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{FileExt, fchown},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use rustix::fs::{
    AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, Uid, chownat, fchmod, futimens, mkdirat,
    openat, symlinkat, utimensat,
};
use stillmade_policy::layout::{self, STAGED_FILE_UNIX_SECONDS};
use stillmade_protocol::{
    Digest, HashingWriter,
    tree::{self, Entry, Kind},
};
use tempfile::TempDir;

use crate::{
    disk::{self, Unprivileged},
    error::{Context, Error, Result, storage},
    layers,
};

/// This folder is emptied when the supervisor starts, so no copy in it needs a sync.
const FOLDER: &str = "/var/lib/stillmade/cache/staged";

const DATE: Timespec = Timespec { tv_sec: STAGED_FILE_UNIX_SECONDS, tv_nsec: 0 };
const DATES: Timestamps = Timestamps { last_access: DATE, last_modification: DATE };

/// The size of all finished trees, whether cached or in use.
static STAGED_BYTES: AtomicU64 = AtomicU64::new(0);

/// The UID and GID of a staged tree's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Owner(pub u32, pub u32);

impl Owner {
    /// A layer belongs to root, as a runtime does. No other tree can, since no job's account is root.
    pub const LAYER: Self = Self(0, 0);
}

/// A verified copy of a tree. Dropping the copy removes its folder, which can be slow.
pub struct StagedTree {
    folder: Folder,
    pub digest: Digest,
    pub owner: Owner,
    pub disk_bytes: u64,
}

struct Folder(PathBuf);

impl StagedTree {
    fn new(folder: Folder, digest: Digest, owner: Owner, disk_bytes: u64) -> Self {
        STAGED_BYTES.fetch_add(disk_bytes, Ordering::Relaxed);
        Self { folder, digest, owner, disk_bytes }
    }

    pub fn path(&self) -> &Path {
        &self.folder.0
    }
}

impl Drop for StagedTree {
    fn drop(&mut self) {
        STAGED_BYTES.fetch_sub(self.disk_bytes, Ordering::Relaxed);
    }
}

/// Whatever cannot be removed now is removed at the next start.
impl Drop for Folder {
    fn drop(&mut self) {
        let is_layer = self.0.starts_with(layers::FOLDER);
        let _ = if is_layer { layers::remove(&self.0) } else { fs::remove_dir_all(&self.0) };
    }
}

pub fn staged_bytes() -> u64 {
    STAGED_BYTES.load(Ordering::Relaxed)
}

/// Drops a value on another thread, because removing a staged folder would stall the event loop.
pub fn discard(owner: impl Send + 'static) {
    tokio::task::spawn_blocking(|| drop(owner));
}

/// Removes what an earlier supervisor staged, except for the whole layers, which are returned.
pub fn recover() -> Result<Vec<StagedTree>> {
    let remove = || fs::read_dir(FOLDER)?.try_for_each(|entry| fs::remove_dir_all(entry?.path()));
    let layers = remove().and_then(|()| layers::recover()).context("clear the staged trees")?;
    let adopt = |(path, digest, bytes)| StagedTree::new(Folder(path), digest, Owner::LAYER, bytes);
    Ok(layers.into_iter().map(adopt).collect())
}

/// A tree whose entries are still arriving.
pub struct PartialTree {
    pub digest: Digest,
    folder: Folder,
    builder: tree::Builder,
    writer: Writer,
}

impl PartialTree {
    pub fn begin(digest: Digest, owner: Owner) -> Result<Self> {
        let parent = if owner == Owner::LAYER { layers::FOLDER } else { FOLDER };
        let make =
            || disk::check_room(File::open(parent)?, 0).and_then(|()| TempDir::new_in(parent));
        let folder = Folder(make().map_err(|it| storage("make a folder to stage in", it))?.keep());
        let root = File::open(&folder.0).context("open the folder to stage in")?.into();
        let writer = Writer { owner, root, open: Vec::new(), offset: 0 };
        Ok(Self { digest, folder, builder: tree::Builder::for_staging(), writer })
    }

    pub fn add(&mut self, entries: Vec<Entry>, contents: &File, offset: Option<u64>) -> Result<()> {
        if offset.is_some_and(|it| i64::try_from(it).is_err()) {
            return Err(Error::invalid("offset", "no file is so long"));
        }
        self.writer.offset = offset.unwrap_or(self.writer.offset);
        for entry in &entries {
            let Entry { executable, kind, length, ref path, sha256 } = *entry;
            if self.writer.owner == Owner::LAYER && !layout::may_be_in_layer(path.as_str()) {
                return Err(Error::invalid("entries", format!("a layer cannot hold {path:?}")));
            }
            let copy = |_: &_| match self.writer.write(entry, contents) {
                Ok(()) => Ok(sha256),
                Err(error) => Err(io::Error::new(error.kind(), format!("{path:?}: {error}"))),
            };
            self.builder
                .add_with(path.clone(), kind, executable, length, copy)
                .map_err(classify)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<StagedTree> {
        let inventory = self.builder.finish();
        let digest = inventory.write(io::sink()).context("hash the inventory")?;
        if digest != self.digest {
            let reason = format!("the copy's digest is {digest}, not {}", self.digest);
            return Err(Error::TreeMismatch { reason });
        }
        self.writer.finish().context("finish staging")?;
        Ok(StagedTree::new(self.folder, digest, self.writer.owner, inventory.disk_bytes()))
    }
}

fn classify(error: tree::Error) -> Error {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    match error {
        tree::Error::Io(error) if matches!(error.kind(), InvalidData | UnexpectedEof) => {
            Error::TreeMismatch { reason: error.to_string() }
        }
        tree::Error::Io(error) => storage("stage a file", error),
        other => Error::invalid("entries", other),
    }
}

/// Writes a tree's entries. Each step creates one new name in a folder that the writer itself
/// created and holds open, so no link can redirect a write. Entries arrive in path order, so a
/// finished folder is never needed again.
struct Writer {
    owner: Owner,
    root: OwnedFd,
    /// The open folders on the path from the root to the latest entry.
    open: Vec<(String, OwnedFd)>,
    /// Where the next entry's content starts. The descriptor's own position is not used, because
    /// the broker shares it and could move it.
    offset: u64,
}

impl Writer {
    fn write(&mut self, entry: &Entry, contents: &File) -> io::Result<()> {
        let (folder, name) = entry.path.split();
        // Folders, links and empty files take room too.
        disk::check_room(&self.root, 0)?;
        self.enter(folder)?;
        let bytes = ReadAt { file: contents, offset: self.offset };
        self.offset += entry.length;
        let verify = |found| match found == entry.sha256 {
            true => Ok(()),
            false => Err(io::Error::new(io::ErrorKind::InvalidData, "it does not have its digest")),
        };
        if entry.kind == Kind::Link {
            let mut target = Vec::new();
            verify(HashingWriter::new(&mut target).copy(bytes, entry.length)?)?;
            symlinkat(target, self.folder(), name)?;
            let (uid, gid) = (Uid::from_raw(self.owner.0), Gid::from_raw(self.owner.1));
            chownat(self.folder(), name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
            return Ok(utimensat(self.folder(), name, &DATES, AtFlags::SYMLINK_NOFOLLOW)?);
        }
        let is_layer = self.owner == Owner::LAYER;
        if is_layer && layers::link_from_pool(entry, self.folder(), name) {
            return Ok(());
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(openat(self.folder(), name, flags, Mode::empty())?);
        verify(HashingWriter::new(Unprivileged(&file)).copy(bytes, entry.length)?)?;
        self.hand_over(file, if entry.executable { 0o755 } else { 0o644 })?;
        if is_layer {
            layers::add_to_pool(entry, self.folder(), name);
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.enter("")?;
        self.hand_over(&self.root, 0o755)
    }

    fn enter(&mut self, folder: &str) -> io::Result<()> {
        let names = || folder.split_terminator('/');
        let shared = names().zip(&self.open).take_while(|(name, (open, _))| name == open).count();
        for (_, finished) in self.open.split_off(shared) {
            self.hand_over(finished, 0o755)?;
        }
        for name in names().skip(shared) {
            mkdirat(self.folder(), name, Mode::RWXU)?;
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            self.open.push((name.into(), openat(self.folder(), name, flags, Mode::empty())?));
        }
        Ok(())
    }

    fn folder(&self) -> &OwnedFd {
        self.open.last().map_or(&self.root, |(_, folder)| folder)
    }

    fn hand_over(&self, node: impl AsFd, mode: u32) -> io::Result<()> {
        fchmod(&node, Mode::from_raw_mode(mode))?;
        futimens(&node, &DATES)?;
        fchown(node, Some(self.owner.0), Some(self.owner.1))
    }
}

struct ReadAt<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
