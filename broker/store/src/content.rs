//! Bytes, named by their digest. A name appears only once its bytes are on disk.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufReader, BufWriter},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use parking_lot::Mutex;
use rustix::fs::{Advice, fadvise};
use stillmade_protocol::{Digest, HashingWriter, tree::Inventory};
use tempfile::NamedTempFile;

use crate::{
    folder::{Folder, is_older},
    pins::Pins,
    space::{Priority, Reservation, Space},
    temp_file::TempFile,
};

const UNFINISHED: &str = ".unfinished-";

pub struct Content {
    pub space: Arc<Space>,
    /// Uploads, outputs, and the files and inventories of saved state.
    pub(crate) blobs: Folder,
    /// Sealed sources and packages: `DIGEST.json` is the inventory, `DIGEST.bytes` the content.
    pub(crate) trees: Folder,
    /// An empty file for each upload that no request has used yet.
    pub(crate) unused_uploads: Folder,
    incoming: PathBuf,
    pub(crate) pins: Pins,
    /// The blobs that were found sound, each with the time of its last change at that moment.
    pub(crate) verified: Mutex<HashMap<Digest, (i64, i64)>>,
}

pub struct NewTree {
    pub inventory: Inventory,
    pub contents: TempFile,
}

pub struct SealedTree {
    pub inventory: Inventory,
    pub contents: File,
}

impl Content {
    pub(crate) fn new(root: &Path, space: Arc<Space>) -> io::Result<Self> {
        // The version of the layout is in the folders' names.
        let [blobs, trees, incoming] =
            ["projects/blobs-v1", "blocks/trees-v1", "projects/incoming"]
                .map(|name| root.join(name));
        for folder in [&blobs, &trees, &incoming] {
            fs::create_dir_all(folder)?;
            File::open(folder.join(".."))?.sync_all()?;
        }
        // The folders themselves stay, since a full disk could not make them again.
        for (folder, prefix) in [(&incoming, ""), (&trees, UNFINISHED)] {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
                    fs::remove_file(entry.path())?;
                }
            }
        }
        let [blobs, trees, unused_uploads] =
            [blobs, trees, root.join("projects/unused-uploads")].map(Folder::new);
        let (pins, verified) = Default::default();
        Ok(Self { space, blobs, trees, unused_uploads, incoming, pins, verified })
    }

    /// Returns a function that makes empty files without names. Whoever writes to one must reserve
    /// the room.
    pub fn scratch_files(&self) -> impl Fn() -> io::Result<File> + use<> {
        let folder = self.incoming.clone();
        move || tempfile::tempfile_in(&folder)
    }

    /// Refuses new work early if `bytes` would not fit now. Its writes still reserve their own room.
    pub fn check_room(&self, bytes: u64) -> io::Result<()> {
        self.space.reserve(bytes, Priority::New).map(drop)
    }

    /// Returns a file that can become a blob.
    pub fn temp_file(&self, reservation: Reservation) -> io::Result<TempFile> {
        Ok(TempFile::new(NamedTempFile::new_in(&self.incoming)?, reservation))
    }

    /// Returns a file that can become a tree. Trees may be on another file system than blobs, and a
    /// rename cannot cross file systems.
    pub fn tree_file(&self) -> io::Result<TempFile> {
        let reservation = self.space.reserve(0, Priority::New)?;
        Ok(TempFile::new(NamedTempFile::with_prefix_in(UNFINISHED, &self.trees.path)?, reservation))
    }

    pub(crate) fn blob_path(&self, digest: Digest) -> PathBuf {
        self.blobs.path.join(digest.to_string())
    }

    /// Returns the open blob and its length, or `None` if there is no such blob.
    pub fn blob(&self, digest: Digest) -> io::Result<Option<(File, u64)>> {
        match File::open(self.blob_path(digest)) {
            Ok(file) => file.metadata().map(|metadata| Some((file, metadata.len()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Lists the files of a saved state. The inventory is a blob, and so is each file.
    pub fn state(&self, digest: Digest) -> io::Result<Inventory> {
        Ok(serde_json::from_slice(&self.read(digest)?)?)
    }

    pub fn verify_blob(&self, digest: Digest) -> io::Result<()> {
        verify(&File::open(self.blob_path(digest))?, digest)
    }

    pub fn seal(&self, NewTree { inventory, contents }: NewTree) -> io::Result<Digest> {
        let mut listing = self.tree_file()?;
        let digest = inventory.write(BufWriter::new(&mut listing))?;
        // This keeps garbage collection from finding an earlier copy unused, and then removing this
        // copy.
        let _pin = self.pins.pin([digest]);
        for (file, extension) in [(contents, "bytes"), (listing, "json")] {
            let (file, path) = file.into_parts();
            file.sync_all()?;
            self.trees.insert(path, &self.tree_path(digest, extension))?;
        }
        self.trees.sync().map(|()| digest)
    }

    /// The tree is not checked here, because the supervisor checks it against its digest while staging.
    pub fn tree(&self, digest: Digest) -> io::Result<SealedTree> {
        let open =
            |part| File::open(self.tree_path(digest, part)).map_err(unreadable("tree", digest));
        let (listing, contents) = (BufReader::new(open("json")?), open("bytes")?);
        Ok(SealedTree { inventory: serde_json::from_reader(listing)?, contents })
    }

    pub fn tree_bytes(&self, digest: Digest) -> io::Result<u64> {
        Ok(self.tree_path(digest, "bytes").metadata().map_err(unreadable("tree", digest))?.len())
    }

    pub(crate) fn verify_tree(&self, digest: Digest) -> io::Result<()> {
        let SealedTree { inventory, contents } = self.tree(digest)?;
        verify_tree(digest, &inventory, &contents)
    }

    /// Whether there is a blob or a tree with this digest.
    pub fn contains(&self, digest: Digest) -> bool {
        self.blob_path(digest).exists() || self.tree_path(digest, "json").exists()
    }

    /// Whether a tree was last sealed no later than `cutoff`.
    pub(crate) fn is_tree_older(&self, digest: Digest, cutoff: SystemTime) -> bool {
        ["json", "bytes"].iter().all(|part| is_older(&self.tree_path(digest, part), cutoff))
    }

    pub(crate) fn tree_path(&self, digest: Digest, extension: &str) -> PathBuf {
        self.trees.path.join(format!("{digest}.{extension}"))
    }
}

pub(crate) fn unreadable(kind: &str, digest: Digest) -> impl Fn(io::Error) -> io::Error {
    move |it| io::Error::new(it.kind(), format!("{kind} {digest}: {it}"))
}

pub(crate) fn verify(file: &File, digest: Digest) -> io::Result<()> {
    // Dropping the cached pages makes the disk itself answer.
    fadvise(file, 0, None, Advice::DontNeed)?;
    let found = HashingWriter::new(io::sink()).copy(file, file.metadata()?.len())?;
    if found == digest { Ok(()) } else { Err(mismatch(digest)) }
}

pub(crate) fn verify_tree(digest: Digest, inventory: &Inventory, bytes: &File) -> io::Result<()> {
    let mut bytes = BufReader::new(bytes);
    for entry in inventory.entries() {
        if HashingWriter::new(io::sink()).copy(&mut bytes, entry.length)? != entry.sha256 {
            return Err(mismatch(digest));
        }
    }
    if inventory.write(io::sink())? == digest { Ok(()) } else { Err(mismatch(digest)) }
}

pub(crate) fn mismatch(digest: Digest) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the bytes stored as {digest} have changed"))
}
