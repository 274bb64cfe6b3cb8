//! Decides who may use how much of the disk. Every writer reserves its bytes here first.
//!
//! A reservation is a promise in this process's memory, and shrinks as its bytes are written. The
//! room that is kept for saves is a real file, the ballast, so that no other program can take it.

use std::{
    fs::{File, Metadata},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use rustix::{
    fs::{FallocateFlags, fallocate, statvfs},
    io::Errno,
};

/// What new uploads and jobs leave free, so that the jobs under way can still be accepted.
pub const HEADROOM_BYTES: u64 = 64 << 20;
/// What every writer leaves free, so that the database can record outcomes and deletions.
const RECORDS_BYTES: u64 = 16 << 20;
/// The ballast holds the largest save, unless that is more than a sixteenth of the disk.
const MAX_BALLAST_BYTES: u64 = 256 << 20;
/// The ballast changes in steps of this size, so that small writes do not resize it.
const BALLAST_STEP_BYTES: u64 = 4 << 20;
/// The inodes that only a save may use, unless that is more than a sixteenth of them.
const MAX_KEPT_INODES: u64 = 16_384;
/// A writer that does not know its length reserves at least this much at a time.
const GROWTH_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 4096;

/// How far a writer may fill the disk. Each priority may use what those before it must leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Work that can still be refused: an upload, a seal, an import, an install or a new job.
    New,
    /// What an admitted job stages and returns.
    Running,
    /// What a person has made in a session, which no retry can bring back.
    Save,
}

/// Returns how many bytes are still lacking, each time that it is called.
pub(crate) type Shortfall<'a> = &'a dyn Fn() -> u64;

/// Empties caches until nothing is lacking, as far as that is possible.
type Evict = Box<dyn Fn(Shortfall) + Send + Sync>;

pub struct Space {
    folder: PathBuf,
    ballast: PathBuf,
    /// The bytes that are reserved and not yet written.
    promised: Mutex<u64>,
    /// The space that the file system reserves for root, which can be measured only while other
    /// accounts have room left.
    kept_for_root: AtomicU64,
    evict: Evict,
}

/// Bytes that no other writer will be given. Dropping it gives back what was not spent.
#[must_use]
pub struct Reservation {
    space: Arc<Space>,
    priority: Priority,
    bytes: u64,
}

/// A client's file, whose growth is reserved if it lies on the store's disk.
pub struct ReservingWriter<W> {
    output: W,
    reservation: Option<Reservation>,
}

/// The file system at one moment.
#[derive(Clone, Copy)]
struct Disk {
    total: u64,
    /// What an unprivileged account may still write, less what is promised.
    free: u64,
    /// What root has used of its own blocks. Freed bytes refill those before anyone else gets any.
    overdraft: u64,
    ballast: u64,
    lacking_inodes: u64,
}

impl Disk {
    fn full_ballast(self) -> u64 {
        (self.total / 16).min(MAX_BALLAST_BYTES)
    }

    fn shortfall(self, bytes: u64, priority: Priority) -> u64 {
        let (must_leave, lacking_inodes) = match priority {
            Priority::New => (self.full_ballast() + HEADROOM_BYTES, self.lacking_inodes),
            Priority::Running => (self.full_ballast() + RECORDS_BYTES, self.lacking_inodes),
            Priority::Save => (RECORDS_BYTES, 0),
        };
        let needed = bytes.saturating_add(must_leave + self.overdraft);
        let lacking = needed.saturating_sub(self.free + self.ballast);
        lacking.max(lacking_inodes * BLOCK_BYTES)
    }

    /// The ballast's size once `bytes` more are promised.
    fn right_ballast(self, bytes: u64) -> u64 {
        if self.overdraft > self.ballast {
            // Giving it up would free nothing that the broker may use.
            return self.ballast;
        }
        let needed = bytes + RECORDS_BYTES + self.overdraft;
        let spare = (self.free + self.ballast).saturating_sub(needed);
        (spare - spare % BALLAST_STEP_BYTES).min(self.full_ballast())
    }
}

/// About what a file of this length takes on disk, with its inode and its name.
pub fn file_cost(length: u64) -> u64 {
    length.saturating_add(BLOCK_BYTES)
}

impl Space {
    pub(crate) fn new(folder: &Path, evict: Evict) -> Arc<Self> {
        Arc::new(Self {
            folder: folder.into(),
            ballast: folder.join("reserve"),
            promised: Mutex::default(),
            kept_for_root: AtomicU64::default(),
            evict,
        })
    }

    /// Fails with `StorageFull` if the bytes do not fit even after the caches have given way.
    pub fn reserve(self: &Arc<Self>, bytes: u64, priority: Priority) -> io::Result<Reservation> {
        let mut reservation = Reservation { space: self.clone(), priority, bytes: 0 };
        reservation.grow_to(bytes).map(|()| reservation)
    }

    /// Reserves a range of a file by allocating it, for a writer that keeps no reservation.
    pub fn allocate(self: &Arc<Self>, file: &File, offset: u64, length: u64) -> io::Result<()> {
        let _reservation = self.reserve(length, Priority::New)?;
        match fallocate(file, FallocateFlags::KEEP_SIZE, offset, length) {
            // On such a file system, having found room is all that can be done.
            Err(Errno::OPNOTSUPP) => Ok(()),
            other => Ok(other?),
        }
    }

    /// `file` describes what `output` writes to.
    pub fn meter<W>(
        self: &Arc<Self>,
        output: W,
        file: &Metadata,
    ) -> io::Result<ReservingWriter<W>> {
        let shares_disk = file.is_file() && file.dev() == self.folder.metadata()?.dev();
        let reservation = shares_disk.then(|| self.reserve(0, Priority::New)).transpose()?;
        Ok(ReservingWriter { output, reservation })
    }

    /// How many more bytes would have to be free for this reservation. An error counts as none,
    /// since removing files would not mend it.
    pub(crate) fn shortfall(&self, bytes: u64, priority: Priority) -> u64 {
        self.measure(*self.promised.lock()).map_or(0, |disk| disk.shortfall(bytes, priority))
    }

    /// Gives up ballast if the database needs the room, and takes it back once there is plenty.
    pub(crate) fn balance(&self) {
        let promised = self.promised.lock();
        // A failure here only means that the next write has less to fall back on.
        let _ = self.measure(*promised).and_then(|disk| self.resize_ballast(disk, 0));
    }

    pub(crate) fn ballast_path(&self) -> &Path {
        &self.ballast
    }

    pub(crate) fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.measure(0)?.free)
    }

    /// What is promised to writers under way, and what is kept for saves.
    pub(crate) fn reserved_bytes(&self) -> io::Result<u64> {
        Ok(*self.promised.lock() + self.measure(0)?.ballast)
    }

    fn promise(&self, bytes: u64, priority: Priority) -> io::Result<()> {
        if self.try_promise(bytes, priority)? == 0 {
            return Ok(());
        }
        (self.evict)(&|| self.shortfall(bytes, priority));
        match self.try_promise(bytes, priority)? {
            0 => Ok(()),
            lacking => Err(io::Error::new(
                io::ErrorKind::StorageFull,
                format!("the worker's disk lacks {} MiB for this", lacking.div_ceil(1 << 20)),
            )),
        }
    }

    /// Returns how many bytes are lacking. Only if that is none has it promised anything.
    fn try_promise(&self, bytes: u64, priority: Priority) -> io::Result<u64> {
        let mut promised = self.promised.lock();
        let disk = self.measure(*promised)?;
        let lacking = disk.shortfall(bytes, priority);
        if lacking == 0 {
            // A ballast that cannot grow is no reason to refuse, as its room is counted anyway.
            let _ = self.resize_ballast(disk, bytes);
            *promised += bytes;
        }
        Ok(lacking)
    }

    fn resize_ballast(&self, disk: Disk, newly_promised: u64) -> io::Result<()> {
        let right = disk.right_ballast(newly_promised);
        if right == disk.ballast {
            return Ok(());
        }
        let file = File::options().write(true).create(true).truncate(false).open(&self.ballast)?;
        if right < disk.ballast {
            return file.set_len(right);
        }
        Ok(fallocate(file, FallocateFlags::empty(), 0, right)?)
    }

    fn measure(&self, promised: u64) -> io::Result<Disk> {
        let disk = statvfs(&self.folder)?;
        if disk.f_bavail > 0 {
            let kept = disk.f_bfree.saturating_sub(disk.f_bavail);
            self.kept_for_root.store(kept * disk.f_frsize, Relaxed);
        }
        Ok(Disk {
            total: disk.f_blocks * disk.f_frsize,
            free: (disk.f_bavail * disk.f_frsize).saturating_sub(promised),
            overdraft: self
                .kept_for_root
                .load(Relaxed)
                .saturating_sub(disk.f_bfree * disk.f_frsize),
            ballast: self.ballast.metadata().map_or(0, |it| it.len()),
            lacking_inodes: (disk.f_files / 16).min(MAX_KEPT_INODES).saturating_sub(disk.f_favail),
        })
    }
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Reserves more, so that at least `bytes` are left.
    pub fn grow_to(&mut self, bytes: u64) -> io::Result<()> {
        let more = bytes.saturating_sub(self.bytes);
        self.space.promise(more, self.priority).map(|()| self.bytes += more)
    }

    /// Records that bytes have been written, which the file system now counts itself.
    pub fn spend(&mut self, bytes: u64) {
        let spent = bytes.min(self.bytes);
        self.bytes -= spent;
        *self.space.promised.lock() -= spent;
    }

    /// Writes to a file on the store's disk, after reserving more if that is needed.
    pub(crate) fn write(&mut self, file: &mut impl Write, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes < bytes.len() as u64 {
            self.grow_to(GROWTH_BYTES.max(bytes.len() as u64))?;
        }
        file.write(bytes).inspect(|written| self.spend(*written as u64))
    }

    /// Moves up to `bytes` into a reservation of their own.
    pub fn split_off(&mut self, bytes: u64) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { space: self.space.clone(), priority: self.priority, bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.spend(self.bytes);
    }
}

impl<W: Write> Write for ReservingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.reservation {
            Some(reservation) => reservation.write(&mut self.output, bytes),
            None => self.output.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn disk(free_mib: u64, ballast_mib: u64) -> Disk {
        let (free, ballast) = (free_mib * MIB, ballast_mib * MIB);
        Disk { total: 16 << 30, free, overdraft: 0, ballast, lacking_inodes: 0 }
    }

    #[test]
    fn each_priority_may_use_what_the_one_before_must_leave() {
        for (priority, most_mib) in
            [(Priority::New, 16), (Priority::Running, 64), (Priority::Save, 320)]
        {
            assert_eq!(disk(80, 256).shortfall(most_mib * MIB, priority), 0);
            assert_eq!(disk(80, 256).shortfall(most_mib * MIB + 1, priority), 1);
        }
    }

    #[test]
    fn the_ballast_gives_way_to_a_save_and_is_refilled_before_new_work() {
        assert_eq!(disk(0, 256).right_ballast(100 * MIB), 140 * MIB);
        assert_eq!(disk(100, 140).right_ballast(0), 224 * MIB);
        assert_eq!(disk(100, 140).shortfall(0, Priority::New), 80 * MIB);
        assert_eq!(disk(4096, 0).right_ballast(0), 256 * MIB);
    }

    #[test]
    fn the_ballast_covers_what_root_has_overdrawn_and_is_kept_if_it_cannot() {
        let overdrawn = |mib| Disk { overdraft: mib * MIB, ..disk(0, 256) };
        assert_eq!(overdrawn(100).shortfall(40 * MIB, Priority::Save), 0);
        assert_eq!(overdrawn(100).right_ballast(40 * MIB), 100 * MIB);
        assert_eq!(overdrawn(300).shortfall(40 * MIB, Priority::Save), 100 * MIB);
        assert_eq!(overdrawn(300).right_ballast(0), 256 * MIB);
    }

    #[test]
    fn only_a_save_may_use_the_last_inodes() {
        let disk = Disk { lacking_inodes: 1, ..disk(4096, 256) };
        assert!(disk.shortfall(0, Priority::Running) > 0);
        assert_eq!(disk.shortfall(0, Priority::Save), 0);
    }
}
