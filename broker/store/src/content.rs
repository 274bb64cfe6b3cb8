//! Bytes, named by their digest. A name appears only once its bytes are on disk.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read},
    path::{Path, PathBuf},
};

use stillmade_protocol::{Digest, HashingWriter, tree::Inventory};
use tempfile::NamedTempFile;

const UNFINISHED: &str = ".unfinished-";

pub struct Content {
    /// Uploads and outputs.
    blobs: PathBuf,
    /// Sealed sources and packages: `DIGEST.json` is the inventory, `DIGEST.bytes` the content.
    trees: PathBuf,
    incoming: PathBuf,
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
        if incoming.exists() {
            fs::remove_dir_all(&incoming)?;
        }
        for folder in [&blobs, &trees, &incoming] {
            fs::create_dir_all(folder)?;
            File::open(folder.join(".."))?.sync_all()?;
        }
        for entry in fs::read_dir(&trees)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(UNFINISHED.as_bytes()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(Self { blobs, trees, incoming })
    }

    /// For temporary files. It is emptied at each start.
    pub fn incoming(&self) -> &Path {
        &self.incoming
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.incoming)?;
        Ok(disk.f_bavail * disk.f_frsize)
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

    /// Replacing an existing blob also mends it, should it have been damaged.
    pub fn publish(&self, blobs: Vec<NewBlob>) -> io::Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        for NewBlob { file, digest } in blobs {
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

    pub fn seal(&self, NewTree { inventory, contents }: NewTree) -> io::Result<Digest> {
        let listing = self.tree_file()?;
        let digest = inventory.write(BufWriter::new(listing.as_file()))?;
        for (file, extension) in [(contents, "bytes"), (listing, "json")] {
            file.as_file().sync_all()?;
            file.persist(self.tree_path(digest, extension))?;
        }
        File::open(&self.trees)?.sync_all()?;
        Ok(digest)
    }

    /// The supervisor checks it against its digest while staging.
    pub fn tree(&self, digest: Digest) -> io::Result<Tree> {
        let listing = BufReader::new(File::open(self.tree_path(digest, "json"))?);
        let contents = File::open(self.tree_path(digest, "bytes"))?;
        Ok(Tree { inventory: serde_json::from_reader(listing)?, contents })
    }

    fn tree_path(&self, digest: Digest, extension: &str) -> PathBuf {
        self.trees.join(format!("{digest}.{extension}"))
    }
}
