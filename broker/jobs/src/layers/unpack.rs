//! Downloads Debian packages, and stores each as a sealed tree under the digest of its `.deb`.

use std::{
    io,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    thread,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stillmade_debian::{Archive, Package, deb};
use stillmade_domain::{Cause, JobError};
use stillmade_engine::ReportProgress;
use stillmade_policy::layout::may_be_in_layer;
use stillmade_protocol::{
    Digest,
    build::ALTERNATIVE_SCRIPTS,
    tree::Kind,
    worker::{Error, Frames},
};
use stillmade_source::archive::seal_system_files;
use stillmade_store::{Document, NewTree, Priority, Store};

use super::Mirror;
use crate::sources;

/// As in a runtime, these folders are left out, apart from each package's copyright file.
const DOCUMENTATION: [&str; 6] = [
    "usr/share/doc/",
    "usr/share/gtk-doc/html/",
    "usr/share/info/",
    "usr/share/lintian/",
    "usr/share/locale/",
    "usr/share/man/",
];
/// In a runtime, each of these is a link to the same folder in `usr`.
const MERGED_FOLDERS: [&str; 4] = ["bin/", "lib/", "lib64/", "sbin/"];

/// All jobs together work on this many packages at once, which bounds the memory for decompression.
static LANES: [Mutex<()>; 4] = [const { Mutex::new(()) }; 4];

#[derive(Serialize, Deserialize)]
struct StoredDeb {
    tree: Digest,
}

/// Returns the tree of the package with this `.deb`, if the store has it.
pub fn stored_tree(store: &Store, deb: Digest) -> io::Result<Option<Digest>> {
    let stored = store.read(|records| records.documents().get(Document::Deb, deb))?;
    Ok(stored.map(|StoredDeb { tree }| tree))
}

/// Stores several packages side by side. Each is stored whole or not at all.
pub fn store_all(
    store: &Store,
    archive: &Archive,
    packages: &[Package],
    report: ReportProgress,
) -> Result<(), JobError> {
    let total = packages.iter().map(|it| it.bytes).sum();
    let (next, done, has_failed) = (AtomicUsize::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let work = |lane: &Mutex<()>| -> Result<(), JobError> {
        while let Some(package) = packages.get(next.fetch_add(1, Relaxed)) {
            let _lane = lane.lock();
            if has_failed.load(Relaxed) {
                break;
            }
            report(Frames { done: done.load(Relaxed), total })?;
            store_one(store, archive, package)?;
            done.fetch_add(package.bytes, Relaxed);
        }
        Ok(())
    };
    let work = |lane| work(lane).inspect_err(|_| has_failed.store(true, Relaxed));
    thread::scope(|scope| {
        let threads = LANES.each_ref().map(|lane| scope.spawn(move || work(lane)));
        threads.into_iter().try_for_each(|it| it.join().expect("a panic aborts"))
    })
}

impl Mirror<'_> {
    /// Returns a package's tree, and downloads the package if the store lacks it.
    pub fn tree_of(&self, store: &Store, package: &Package) -> Result<Digest, Error> {
        let _lane = LANES[0].lock();
        store_one(store, &self.archive, package)
    }
}

fn store_one(store: &Store, archive: &Archive, package: &Package) -> Result<Digest, Error> {
    let Package { name, sha256, bytes, unpacked_bytes, .. } = package;
    if let Some(tree) = stored_tree(store, *sha256)? {
        return Ok(tree);
    }
    store.content.check_room(bytes + 2 * unpacked_bytes)?;
    let mut download =
        store.content.temp_file(store.content.space.reserve(*bytes, Priority::New)?)?;
    archive.download(package, &mut download).map_err(Mirror::refusal)?;
    let (deb, mut contents) = (download.reopen()?, store.content.tree_file()?);
    let unusable = |reason: &dyn ToString| {
        Cause::LayerFailed.refuse_layer(format!("cannot unpack {name}: {}", reason.to_string()))
    };
    let sealed = deb::read(deb, |script, files| {
        let has_alternatives = String::from_utf8_lossy(&script).contains("update-alternatives");
        let extra = has_alternatives.then(|| (format!("{ALTERNATIVE_SCRIPTS}/{name}"), script));
        seal_system_files(files, place, extra.as_slice(), sources::scratch(store), &mut contents)
    });
    let inventory = match sealed.map_err(|error| unusable(&error))? {
        Ok(inventory) => inventory,
        Err(error) if error.is_worker_fault() => return Err(error.into()),
        Err(error) => return Err(unusable(&error)),
    };
    let tree = store.content.seal(NewTree { inventory, contents })?;
    store.add_document(Document::Deb, *sha256, tree, &StoredDeb { tree })?;
    Ok(tree)
}

/// Returns where a member of a package lies in a layer, if a layer has it at all.
pub(super) fn place(member: &[u8], kind: Kind) -> Option<Vec<u8>> {
    let path = str::from_utf8(member).ok()?.trim_start_matches("./");
    let is_merged = MERGED_FOLDERS.iter().any(|folder| path.starts_with(folder));
    let path = if is_merged { format!("usr/{path}") } else { path.into() };
    let is_notice = kind == Kind::File && path.ends_with("/copyright");
    let is_wanted = is_notice || !DOCUMENTATION.iter().any(|folder| path.starts_with(folder));
    (is_wanted && may_be_in_layer(&path)).then(|| path.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_has_what_programs_use_and_each_licence() {
        for (member, placed) in [
            ("./lib/udev/a", Some("usr/lib/udev/a")),
            ("./etc/fonts/fonts.conf", Some("etc/fonts/fonts.conf")),
            ("./usr/share/doc/a/copyright", Some("usr/share/doc/a/copyright")),
            ("./usr/share/doc/a/NEWS", None),
            ("./var/lib/a", None),
            ("./etc/passwd", None),
            ("./lib", None),
        ] {
            assert_eq!(place(member.as_bytes(), Kind::File), placed.map(Vec::from));
        }
    }
}
