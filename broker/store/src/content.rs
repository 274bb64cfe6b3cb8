//! Bytes, named by their digest. A name appears only once its bytes are on disk.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Seek},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
    time::SystemTime,
};

use rustix::fs::{Advice, fadvise};
use stillmade_protocol::{Digest, HashingWriter, tree::Inventory};
use tempfile::NamedTempFile;

/// What new uploads and jobs leave free, so that the jobs under way can still be accepted.
pub const HEADROOM_BYTES: u64 = 64 << 20;
const UNFINISHED: &str = ".unfinished-";

pub struct Content {
    /// Uploads, outputs, and the files and inventories of saved state.
    pub(crate) blobs: PathBuf,
    /// Sealed sources and packages: `DIGEST.json` is the inventory, `DIGEST.bytes` the content.
    pub(crate) trees: PathBuf,
    incoming: PathBuf,
    /// Keeps a name from being renewed between the look at its age and its removal.
    naming: Mutex<()>,
}

/// On disk, but without a name until it is published.
pub struct NewBlob {
    file: NamedTempFile,
    digest: Digest,
}

impl NewBlob {
    /// `digest` must be that of what was written to `file`.
    pub fn finish(file: NamedTempFile, digest: Digest) -> io::Result<Self> {
        file.as_file().sync_all()?;
        Ok(Self { file, digest })
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }
}

/// Written, but neither synced nor checked.
pub struct Draft(NewBlob);

impl Draft {
    /// The disk starts on it at once, so that the syncs of several drafts share one commit of the
    /// file system.
    pub fn of(file: NamedTempFile, digest: Digest) -> io::Result<Self> {
        fadvise(&file, 0, None, Advice::DontNeed)?;
        Ok(Self(NewBlob { file, digest }))
    }

    /// Reads the bytes back from the disk, to see that they have their digest.
    pub fn confirm(self) -> io::Result<NewBlob> {
        let mut file = self.0.file.as_file();
        file.sync_all().and_then(|()| file.rewind()).and_then(|()| verify(file, self.0.digest))?;
        Ok(self.0)
    }
}

pub struct NewTree {
    pub inventory: Inventory,
    pub contents: NamedTempFile,
}

pub struct Tree {
    pub inventory: Inventory,
    pub contents: File,
}

impl Content {
    pub(crate) fn open(root: &Path) -> io::Result<Self> {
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
        Ok(Self { blobs, trees, incoming, naming: Mutex::default() })
    }

    /// For temporary files. It is emptied at each start.
    pub fn incoming(&self) -> &Path {
        &self.incoming
    }

    pub(crate) fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.incoming)?;
        Ok(disk.f_bavail * disk.f_frsize)
    }

    pub fn check_room(&self, bytes: u64) -> io::Result<()> {
        let (free, needed) = (self.free_bytes()?, bytes.saturating_add(HEADROOM_BYTES));
        if free < needed {
            let reason = format!("its disk has {free} bytes free, and this needs {needed}");
            return Err(io::Error::new(io::ErrorKind::StorageFull, reason));
        }
        Ok(())
    }

    pub fn blob_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(&self.incoming)
    }

    /// Trees may be on another file system than blobs, and a rename cannot cross one.
    pub fn tree_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(UNFINISHED, &self.trees)
    }

    pub fn receive(&self, bytes: impl Read, length: u64) -> io::Result<NewBlob> {
        let file = self.blob_file()?;
        let digest = HashingWriter::new(file.as_file()).copy(bytes, length)?;
        NewBlob::finish(file, digest)
    }

    /// For bytes that must have a known digest.
    pub fn draft(&self, digest: Digest, mut bytes: impl Read) -> io::Result<Draft> {
        let mut file = self.blob_file()?;
        io::copy(&mut bytes, file.as_file_mut())?;
        Draft::of(file, digest)
    }

    /// Stores bytes under their name.
    pub fn put(&self, bytes: &[u8]) -> io::Result<Digest> {
        self.name(self.receive(bytes, bytes.len() as u64)?)
    }

    pub fn name(&self, blob: NewBlob) -> io::Result<Digest> {
        let digest = blob.digest;
        self.publish(vec![blob]).map(|()| digest)
    }

    /// Replacing an existing blob also mends it, should it have been damaged.
    pub fn publish(&self, blobs: Vec<NewBlob>) -> io::Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        for NewBlob { file, digest } in blobs {
            let _naming = self.naming();
            file.persist(self.blob_path(digest))?;
        }
        File::open(&self.blobs)?.sync_all()
    }

    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        self.blobs.join(digest.to_string())
    }

    /// Returns the open blob and its length, or `None` if there is no such blob.
    pub fn blob(&self, digest: Digest) -> io::Result<Option<(File, u64)>> {
        match File::open(self.blob_path(digest)) {
            Ok(file) => file.metadata().map(|metadata| Some((file, metadata.len()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns a whole blob that is known to be small, having checked it.
    pub fn read(&self, digest: Digest) -> io::Result<Vec<u8>> {
        read_checked(&self.blob_path(digest), digest)
    }

    /// The files of a saved state. Its inventory is a blob, and so is each of them.
    pub fn state(&self, digest: Digest) -> io::Result<Inventory> {
        Ok(serde_json::from_slice(&self.read(digest)?)?)
    }

    pub fn verify_blob(&self, digest: Digest) -> io::Result<()> {
        verify(&File::open(self.blob_path(digest))?, digest)
    }

    pub fn seal(&self, NewTree { inventory, contents }: NewTree) -> io::Result<Digest> {
        let listing = self.tree_file()?;
        let digest = inventory.write(BufWriter::new(listing.as_file()))?;
        for (file, extension) in [(contents, "bytes"), (listing, "json")] {
            file.as_file().sync_all()?;
            let _naming = self.naming();
            file.persist(self.tree_path(digest, extension))?;
        }
        File::open(&self.trees)?.sync_all()?;
        Ok(digest)
    }

    /// The supervisor checks it against its digest while staging.
    pub fn tree(&self, digest: Digest) -> io::Result<Tree> {
        let open =
            |part| File::open(self.tree_path(digest, part)).map_err(unreadable("tree", digest));
        let (listing, contents) = (BufReader::new(open("json")?), open("bytes")?);
        Ok(Tree { inventory: serde_json::from_reader(listing)?, contents })
    }

    pub fn tree_bytes(&self, digest: Digest) -> io::Result<u64> {
        Ok(self.tree_path(digest, "bytes").metadata().map_err(unreadable("tree", digest))?.len())
    }

    pub(crate) fn verify_tree(&self, digest: Digest) -> io::Result<()> {
        let Tree { inventory, contents } = self.tree(digest)?;
        verify_tree(digest, &inventory, &contents)
    }

    pub(crate) fn has(&self, digest: Digest) -> bool {
        self.blob_path(digest).exists() || self.tree_path(digest, "json").exists()
    }

    pub(crate) fn list_blobs(&self) -> io::Result<Vec<Digest>> {
        list(&self.blobs)
    }

    /// With those of which a crash left only the bytes.
    pub(crate) fn list_trees(&self) -> io::Result<Vec<Digest>> {
        list(&self.trees)
    }

    /// Removes a file that was last stored no later than `cutoff`, and returns its size.
    pub(crate) fn remove_if_old(&self, path: &Path, cutoff: SystemTime) -> io::Result<Option<u64>> {
        let _naming = self.naming();
        match path.metadata() {
            Ok(old) if old.modified()? <= cutoff => fs::remove_file(path).map(|()| Some(old.len())),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(None),
        }
    }

    pub(crate) fn tree_path(&self, digest: Digest, extension: &str) -> PathBuf {
        self.trees.join(format!("{digest}.{extension}"))
    }

    fn naming(&self) -> MutexGuard<'_, ()> {
        self.naming.lock().expect("a panic aborts")
    }
}

/// Also for a blob that has no name yet.
pub fn read_checked(path: &Path, digest: Digest) -> io::Result<Vec<u8>> {
    let bytes = fs::read(path).map_err(unreadable("blob", digest))?;
    if Digest::of(&bytes) == digest { Ok(bytes) } else { Err(mismatch(digest)) }
}

fn unreadable(kind: &str, digest: Digest) -> impl Fn(io::Error) -> io::Error {
    move |it| io::Error::new(it.kind(), format!("{kind} {digest}: {it}"))
}

fn list(folder: &Path) -> io::Result<Vec<Digest>> {
    let mut digests = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        digests.extend(path.file_stem().and_then(|name| name.to_str()?.parse::<Digest>().ok()));
    }
    digests.sort();
    digests.dedup();
    Ok(digests)
}

fn verify(file: &File, digest: Digest) -> io::Result<()> {
    // So that the disk answers, and not the page cache.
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

fn mismatch(digest: Digest) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the bytes stored as {digest} have changed"))
}
