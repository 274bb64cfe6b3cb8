//! Keeps staged package layers across restarts, and lets them share their files.
//!
//! Most layers have most of their files in common, so every file is also linked into a pool under
//! its digest, and is copied only once. A layer counts as whole once it has a mark, which is written
//! after everything else has reached the disk.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, linkat, syncfs};
use stillmade_protocol::{Digest, tree::Entry};

pub const FOLDER: &str = "/var/lib/stillmade/cache/layers";
const POOL: &str = "/var/lib/stillmade/cache/layers/pool";
/// No job sees this file, because it lies beside the layer's `usr` and `etc`.
const MARK: &str = "whole.json";

/// Links the pool's copy of an entry to `name`. Returns false if the entry must be copied instead.
pub fn link_from_pool(entry: &Entry, folder: impl AsFd, name: &str) -> bool {
    linkat(CWD, pooled(entry), folder, name, AtFlags::empty()).is_ok()
}

/// Offers a verified copy to later layers. A failure costs them only a copy of their own.
pub fn add_to_pool(entry: &Entry, folder: impl AsFd, name: &str) {
    let _ = linkat(folder, name, CWD, pooled(entry), AtFlags::empty());
}

fn pooled(Entry { sha256, executable, .. }: &Entry) -> String {
    format!("{POOL}/{sha256}{}", if *executable { "x" } else { "" })
}

pub fn mark_whole(layer: &Path, digest: Digest, disk_bytes: u64) -> io::Result<()> {
    syncfs(File::open(layer)?)?;
    fs::write(layer.join(MARK), serde_json::to_vec(&(digest, disk_bytes))?)
}

/// The mark goes first, so that a crash cannot leave part of a layer that passes for a whole one.
pub fn remove(layer: &Path) -> io::Result<()> {
    if fs::remove_file(layer.join(MARK)).is_ok() {
        File::open(layer)?.sync_all()?;
    }
    fs::remove_dir_all(layer).and_then(|()| sweep_pool())
}

/// Lists the whole layers, each with its digest and size, and removes everything else. The files
/// that stay in the pool then all belong to a whole layer, so a power cut cannot have damaged them.
pub fn recover() -> io::Result<Vec<(PathBuf, Digest, u64)>> {
    fs::create_dir_all(POOL)?;
    let mut whole = Vec::new();
    for entry in fs::read_dir(FOLDER)? {
        let layer = entry?.path();
        match serde_json::from_slice(&fs::read(layer.join(MARK)).unwrap_or_default()) {
            Ok((digest, disk_bytes)) => whole.push((layer, digest, disk_bytes)),
            Err(_) if layer == Path::new(POOL) => {}
            Err(_) => fs::remove_dir_all(layer)?,
        }
    }
    sweep_pool().map(|()| whole)
}

/// Removes the files that no layer has. Another thread may be doing the same.
fn sweep_pool() -> io::Result<()> {
    for entry in fs::read_dir(POOL)? {
        let entry = entry?;
        if entry.metadata().is_ok_and(|it| it.nlink() == 1) {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}
