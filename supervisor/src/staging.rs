//! Staging copies a tree of files from the broker into a folder that only root can reach, and
//! hashes the copy. The broker therefore cannot change what a job reads after it was checked.
//!
//! The files belong to the run's account, so that the job can change them through an overlay. The
//! job sees the copy itself only through read-only mounts.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{FileExt, fchown},
    },
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::fs::{
    AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, Uid, chownat, fchmod, futimens, mkdirat,
    openat, symlinkat, utimensat,
};
use stillmade_policy::layout::STAGED_FILE_UNIX_SECONDS;
use stillmade_protocol::{
    Digest, HashingWriter, RelativePath,
    supervisor::{TrimCache, Trimmed},
    tree::{self, Entry, Kind},
};
use tempfile::TempDir;

use crate::{
    account::Account,
    disk::{self, Unprivileged},
    error::{Context, Error, Result, blocking, storage},
};

const FOLDER: &str = "/var/lib/stillmade/cache/staged";
/// The cache drops its oldest trees beyond these bounds. A tree that a run uses stays on disk until
/// the run ends.
const MAX_CACHED_BYTES: u64 = 4 << 30;
const MAX_CACHED_TREES: usize = 128;

const DATE: Timespec = Timespec { tv_sec: STAGED_FILE_UNIX_SECONDS, tv_nsec: 0 };
const DATES: Timestamps = Timestamps { last_access: DATE, last_modification: DATE };

/// The size of all finished trees, whether cached or in use.
static STAGED_BYTES: AtomicU64 = AtomicU64::new(0);

/// A verified copy of a tree. Dropping the copy removes its folder, which can be slow.
pub struct StagedTree {
    folder: TempDir,
    digest: Digest,
    uid: u32,
    disk_bytes: u64,
}

impl StagedTree {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for StagedTree {
    fn drop(&mut self) {
        STAGED_BYTES.fetch_sub(self.disk_bytes, Ordering::Relaxed);
    }
}

/// Staged trees with the time of their last use, oldest first. The cache is emptied when the
/// supervisor starts, so no copy needs a sync.
#[derive(Default)]
pub struct Cache(Mutex<VecDeque<(Arc<StagedTree>, Instant)>>);

impl Cache {
    pub fn get(&self, digest: Digest, account: &Account) -> Option<Arc<StagedTree>> {
        let mut trees = self.0.lock().expect("a panic aborts");
        let index =
            trees.iter().position(|(it, _)| (it.digest, it.uid) == (digest, account.uid))?;
        let (tree, _) = trees.remove(index)?;
        trees.push_back((tree.clone(), Instant::now()));
        Some(tree)
    }

    pub fn insert(&self, tree: Arc<StagedTree>) {
        let mut trees = self.0.lock().expect("a panic aborts");
        trees.push_back((tree, Instant::now()));
        while trees.len() > MAX_CACHED_TREES
            || trees.iter().map(|(tree, _)| tree.disk_bytes).sum::<u64>() > MAX_CACHED_BYTES
        {
            discard(trees.pop_front());
        }
    }

    pub async fn trim(&self, TrimCache { bytes, idle_seconds }: TrimCache) -> Result<Trimmed> {
        let max_idle = idle_seconds.map_or(Duration::MAX, Duration::from_secs);
        let (mut removed, mut freed_bytes) = (Vec::new(), 0);
        self.0.lock().expect("a panic aborts").retain(|(tree, used_at)| {
            // Dropping a tree that a run still uses would free nothing.
            let goes = Arc::strong_count(tree) == 1
                && (freed_bytes < bytes.unwrap_or(0) || used_at.elapsed() >= max_idle);
            if goes {
                freed_bytes += tree.disk_bytes;
                removed.push(tree.clone());
            }
            !goes
        });
        blocking(move || {
            drop(removed);
            Ok(Trimmed { freed_bytes, staged_bytes: STAGED_BYTES.load(Ordering::Relaxed) })
        })
        .await
    }
}

/// Drops a value on another thread, because removing a staged folder would stall the event loop.
pub fn discard(owner: impl Send + 'static) {
    tokio::task::spawn_blocking(|| drop(owner));
}

pub fn remove_leftovers() -> Result<()> {
    let remove = || fs::read_dir(FOLDER)?.try_for_each(|entry| fs::remove_dir_all(entry?.path()));
    remove().context("clear the staged trees")
}

/// A tree whose entries are still arriving.
pub struct PartialTree {
    pub digest: Digest,
    folder: TempDir,
    builder: tree::Builder,
    writer: Writer,
}

impl PartialTree {
    pub fn begin(digest: Digest, account: Account) -> Result<Self> {
        let make =
            || disk::check_room(File::open(FOLDER)?, 0).and_then(|()| TempDir::new_in(FOLDER));
        let folder = make().map_err(|it| storage("make a folder to stage in", it))?;
        let root = File::open(folder.path()).context("open the folder to stage in")?.into();
        let writer = Writer { account, root, open: Vec::new(), offset: 0 };
        Ok(Self { digest, folder, builder: tree::Builder::for_staging(), writer })
    }

    pub fn add(&mut self, entries: Vec<Entry>, contents: &File, offset: Option<u64>) -> Result<()> {
        if offset.is_some_and(|it| i64::try_from(it).is_err()) {
            return Err(Error::invalid("offset", "no file is so long"));
        }
        self.writer.offset = offset.unwrap_or(self.writer.offset);
        for Entry { executable, kind, length, path, sha256 } in entries {
            let copy = |path: &RelativePath| {
                let found = self.writer.write(path, kind, executable, length, contents);
                match found
                    .map_err(|error| io::Error::new(error.kind(), format!("{path:?}: {error}")))?
                {
                    found if found == sha256 => Ok(found),
                    _ => Err(io::Error::new(
                        io::ErrorKind::InvalidData,
                        format!("{path:?} does not have its digest"),
                    )),
                }
            };
            self.builder.add_with(path, kind, executable, length, copy).map_err(classify)?;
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
        let disk_bytes = inventory.disk_bytes();
        STAGED_BYTES.fetch_add(disk_bytes, Ordering::Relaxed);
        Ok(StagedTree { folder: self.folder, digest, uid: self.writer.account.uid, disk_bytes })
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
    account: Account,
    root: OwnedFd,
    /// The open folders on the path from the root to the latest entry.
    open: Vec<(String, OwnedFd)>,
    /// Where the next entry's content starts. The descriptor's own position is not used, because
    /// the broker shares it and could move it.
    offset: u64,
}

impl Writer {
    fn write(
        &mut self,
        path: &RelativePath,
        kind: Kind,
        executable: bool,
        length: u64,
        contents: &File,
    ) -> io::Result<Digest> {
        let (folder, name) = path.split();
        // Folders, links and empty files take room too.
        disk::check_room(&self.root, 0)?;
        self.enter(folder)?;
        let bytes = ReadAt { file: contents, offset: self.offset };
        self.offset += length;
        if kind == Kind::Link {
            let mut target = Vec::new();
            let digest = HashingWriter::new(&mut target).copy(bytes, length)?;
            symlinkat(target, self.folder(), name)?;
            let owner = (Uid::from_raw(self.account.uid), Gid::from_raw(self.account.gid));
            chownat(self.folder(), name, Some(owner.0), Some(owner.1), AtFlags::SYMLINK_NOFOLLOW)?;
            utimensat(self.folder(), name, &DATES, AtFlags::SYMLINK_NOFOLLOW)?;
            return Ok(digest);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(openat(self.folder(), name, flags, Mode::empty())?);
        let digest = HashingWriter::new(Unprivileged(&file)).copy(bytes, length)?;
        self.hand_over(file, if executable { 0o755 } else { 0o644 })?;
        Ok(digest)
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
        fchown(node, Some(self.account.uid), Some(self.account.gid))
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
