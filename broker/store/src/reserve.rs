//! Disk space that is set aside, so that a full disk can still record outcomes and deletions.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use rustix::fs::{FallocateFlags, fallocate};

use crate::{Content, content::HEADROOM_BYTES};

const BYTES: u64 = 16 << 20;
/// The record of any failure, with its logs, fits in this.
const NEARLY_FULL_BYTES: u64 = 8 << 20;

pub struct Reserve(PathBuf);

impl Reserve {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// Gives the space up when the disk is nearly full, and takes it again once there is room.
    /// A failure here only means that the next write has less to fall back on.
    pub fn balance(&self, content: &Content) {
        let balance = || -> io::Result<()> {
            let (free, held) = (content.free_bytes()?, self.0.metadata().map_or(0, |it| it.len()));
            if free < NEARLY_FULL_BYTES && held > 0 {
                fs::remove_file(&self.0)?;
            } else if free > HEADROOM_BYTES + BYTES && held < BYTES {
                fallocate(File::create(&self.0)?, FallocateFlags::empty(), 0, BYTES)?;
            }
            Ok(())
        };
        let _ = balance();
    }
}
