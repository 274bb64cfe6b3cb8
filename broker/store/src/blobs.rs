//! How bytes become a blob: they are written, then synced and read back, and only then named.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Advice, fadvise, syncfs};
use serde::{Deserialize, Serialize};
use stillmade_protocol::{Digest, HashingWriter};
use tempfile::TempPath;

use crate::{
    content::{self, Content},
    pins::Pin,
    space::{Priority, file_cost},
    temp_file::TempFile,
};

/// For more files than this, one sync of the whole file system is cheaper than a sync of each.
const MAX_SEPARATE_SYNCS: usize = 16;
/// Another client's sync waits behind every write that the disk has been given, so the disk is
/// given only this many files at a time.
const WRITEBACK_BATCH_FILES: usize = 128;
/// This covers a few states of the largest size.
const MAX_REMEMBERED_BLOBS: usize = 65_536;

/// Names a blob for [`Content::open`] and [`Content::read`]. It does not keep the blob in existence.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct BlobHandle {
    digest: Digest,
    /// Where the bytes of a [`NewBlob`] are until it is published.
    #[serde(skip)]
    temporary: Option<PathBuf>,
}

impl From<Digest> for BlobHandle {
    fn from(digest: Digest) -> Self {
        Self { digest, temporary: None }
    }
}

/// Bytes that are safely on disk, and stay there until they are published or this value is dropped.
/// A `NewBlob` keeps no file open, so any number can exist at once.
pub struct NewBlob {
    digest: Digest,
    place: BlobLocation,
}

enum BlobLocation {
    Unnamed(TempPath),
    /// The store had these bytes already.
    Stored(PathBuf, #[expect(dead_code, reason = "dropping it unpins the blob")] Pin),
}

impl NewBlob {
    /// `digest` must be the digest of the bytes that were written to `file`.
    pub fn finish(file: TempFile, digest: Digest) -> io::Result<Self> {
        let (file, path) = file.into_parts();
        file.sync_all()?;
        Ok(Self { digest, place: BlobLocation::Unnamed(path) })
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn handle(&self) -> BlobHandle {
        BlobHandle { digest: self.digest, temporary: Some(self.path().into()) }
    }

    fn path(&self) -> &Path {
        match &self.place {
            BlobLocation::Unnamed(path) => path,
            BlobLocation::Stored(path, _) => path,
        }
    }
}

/// A blob that may not have been synced or checked yet.
pub struct Draft(NewBlob);

impl Draft {
    pub fn of(file: TempFile, digest: Digest) -> Self {
        Self(NewBlob { digest, place: BlobLocation::Unnamed(file.into_parts().1) })
    }

    pub fn handle(&self) -> BlobHandle {
        self.0.handle()
    }

    pub fn confirm(self) -> io::Result<NewBlob> {
        Ok(Self::confirm_all(vec![self])?.pop().expect("each draft gives one blob"))
    }

    /// Syncs the drafts, and reads them back from the disk to see that they have their digests.
    pub fn confirm_all(drafts: Vec<Self>) -> io::Result<Vec<NewBlob>> {
        let blobs: Vec<_> = drafts.into_iter().map(|draft| draft.0).collect();
        let new: Vec<_> =
            blobs.iter().filter(|it| matches!(it.place, BlobLocation::Unnamed(_))).collect();
        sync_files(&Vec::from_iter(new.iter().map(|blob| blob.path())))?;
        new.iter().try_for_each(|blob| content::verify(&File::open(blob.path())?, blob.digest))?;
        Ok(blobs)
    }
}

fn sync_files(paths: &[&Path]) -> io::Result<()> {
    let are_many = paths.len() > MAX_SEPARATE_SYNCS;
    for batch in paths.chunks(WRITEBACK_BATCH_FILES) {
        let files = batch.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
        // This starts the writing of them all, so that their syncs share one journal commit.
        files.iter().try_for_each(|file| fadvise(file, 0, None, Advice::DontNeed))?;
        // Of many files, it is enough to wait for each batch's last, since `syncfs` covers the rest.
        let awaited = if are_many { &files[files.len() - 1..] } else { &files };
        awaited.iter().try_for_each(File::sync_all)?;
    }
    if are_many { Ok(syncfs(File::open(paths[0])?)?) } else { Ok(()) }
}

impl Content {
    pub fn open(&self, blob: impl Into<BlobHandle>) -> io::Result<File> {
        let BlobHandle { digest, temporary } = blob.into();
        let path = temporary.unwrap_or_else(|| self.blob_path(digest));
        File::open(path).map_err(content::unreadable("blob", digest))
    }

    /// Returns the whole of a blob that is known to be small, after checking its digest.
    pub fn read(&self, blob: impl Into<BlobHandle>) -> io::Result<Vec<u8>> {
        let (blob, mut bytes) = (blob.into(), Vec::new());
        let digest = blob.digest;
        self.open(blob)?.read_to_end(&mut bytes).map_err(content::unreadable("blob", digest))?;
        if Digest::of(&bytes) == digest { Ok(bytes) } else { Err(content::mismatch(digest)) }
    }

    /// The stored blob, if there is a sound one. Its bytes are hashed only the first time, since a
    /// session offers the same files every few seconds. A damaged blob is to be written again.
    pub fn reuse(&self, digest: Digest) -> Option<Draft> {
        let (pin, path) = (self.pins.pin([digest]), self.blob_path(digest));
        let metadata = path.metadata().ok()?;
        let changed_at = (metadata.ctime(), metadata.ctime_nsec());
        if self.verified.lock().get(&digest) != Some(&changed_at) {
            self.verify_blob(digest).ok()?;
            let mut verified = self.verified.lock();
            if verified.len() >= MAX_REMEMBERED_BLOBS {
                verified.clear();
            }
            verified.insert(digest, changed_at);
        }
        Some(Draft(NewBlob { digest, place: BlobLocation::Stored(path, pin) }))
    }

    /// Writes bytes that a client has sent.
    pub fn receive(&self, bytes: impl Read, length: u64) -> io::Result<NewBlob> {
        let (file, digest) = self.copy_to_file(bytes, length)?;
        NewBlob::finish(file, digest)
    }

    /// Also returns the digest of the copy.
    pub fn copy_to_file(&self, bytes: impl Read, length: u64) -> io::Result<(TempFile, Digest)> {
        let mut file = self.temp_file(self.space.reserve(file_cost(length), Priority::New)?)?;
        let digest = HashingWriter::new(&mut file).copy(bytes, length)?;
        Ok((file, digest))
    }

    /// Writes a state's inventory, with the highest priority: the state's files have been given room
    /// already, and are of no use without their inventory.
    pub fn draft(&self, digest: Digest, bytes: &[u8]) -> io::Result<Draft> {
        if let Some(stored) = self.reuse(digest) {
            return Ok(stored);
        }
        let reservation = self.space.reserve(file_cost(bytes.len() as u64), Priority::Save)?;
        let mut file = self.temp_file(reservation)?;
        file.write_all(bytes).map(|()| Draft::of(file, digest))
    }

    /// Stores bytes as an upload.
    pub fn put(&self, bytes: &[u8]) -> io::Result<Digest> {
        self.publish_upload(self.receive(bytes, bytes.len() as u64)?)
    }

    /// Publishes an upload, which is a blob whose digest a client is given to use later. No record
    /// holds it yet, so an empty file of the same name marks it as unused.
    pub fn publish_upload(&self, blob: NewBlob) -> io::Result<Digest> {
        let digest = blob.digest;
        // A broker that starts on a full disk could not make this folder.
        fs::create_dir_all(&self.unused_uploads.path)?;
        File::create(self.upload_mark(digest))?;
        self.publish(vec![blob]).map(|_pin| digest)
    }

    /// Lets uploads give way under pressure, now that their content is held or has been copied.
    pub fn mark_used(&self, uploads: impl IntoIterator<Item = Digest>) {
        for digest in uploads {
            // A mark that stays only keeps its blob until the mark expires.
            let _ = fs::remove_file(self.upload_mark(digest));
        }
    }

    /// Gives the blobs their names, which also mends damaged blobs of those names. The caller keeps
    /// the returned pin until a record holds the blobs, since collection could otherwise take them.
    pub(crate) fn publish(&self, blobs: Vec<NewBlob>) -> io::Result<Pin> {
        let pin = self.pins.pin(blobs.iter().map(NewBlob::digest));
        if !blobs.is_empty() {
            for NewBlob { digest, place } in blobs {
                if let BlobLocation::Unnamed(file) = place {
                    self.blobs.insert(file, &self.blob_path(digest))?;
                }
            }
            self.blobs.sync()?;
        }
        Ok(pin)
    }

    pub(crate) fn upload_mark(&self, digest: Digest) -> PathBuf {
        self.unused_uploads.path.join(digest.to_string())
    }
}
