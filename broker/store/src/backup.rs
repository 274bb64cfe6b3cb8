//! A backup is a tar archive: `backup.json`, `records.db`, `blobs/DIGEST`, and for each sealed tree
//! `trees/DIGEST.json` and then `trees/DIGEST.bytes`. Every file is checked against a digest.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    Digest, HashingWriter,
    admin::{BackedUp, Restored},
    tree::Inventory,
};

use crate::{
    blobs::Draft,
    content::{self, NewTree},
    database,
    pins::Pin,
    records::{connection::Records, merge::Merge},
    space::Priority,
    store::Store,
    temp_file::TempFile,
};

const FORMAT_VERSION: u32 = 1;
const HEADER: &str = "backup.json";
const RECORDS: &str = "records.db";
/// The inventory of the largest tree is smaller than this.
const MAX_JSON_BYTES: u64 = 256 << 20;
/// A restore syncs and names its blobs in batches. A batch ends when it reaches either limit.
const BATCH_BLOBS: usize = 1024;
const BATCH_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct BackupHeader {
    format_version: u32,
    records: Digest,
    /// How many files follow the header, so that an archive which was cut short is noticed.
    files: u64,
}

/// A backup's records, whose blobs and trees are in the store already.
pub struct UnpackedBackup {
    records: TempFile,
    /// Nothing holds the blobs and trees until the merge.
    _content: Pin,
    /// What the records hold and the archive lacks, because it was damaged when the backup was made.
    missing: HashSet<Digest>,
}

impl Store {
    /// Holds no lock while it writes, so a slow reader delays nothing else.
    pub fn backup(&self, output: impl Write) -> io::Result<BackedUp> {
        let reservation = self.content.space.reserve(self.database.bytes(), Priority::Running)?;
        let mut copy = self.content.temp_file(reservation)?;
        let pause = self.pause_removals();
        Records::new(&self.database.connect()?).copy_to(copy.path())?;
        copy.reservation().spend(u64::MAX);
        let (held, runtimes) = {
            let database = database::open_copy(copy.path())?;
            let records = Records::new(&database);
            (pause.pin_held(&records)?, records.revisions().bound_runtimes()?)
        };

        let (mut files, mut damaged) = (vec![(RECORDS.into(), copy.path().into())], Vec::new());
        for &digest in held.digests() {
            let sound = self.sound_files(digest);
            damaged.extend(sound.is_empty().then_some(digest));
            files.extend(sound);
        }
        let length = copy.path().metadata()?.len();
        let records = HashingWriter::new(io::sink()).copy(copy.reopen()?, length)?;
        let header =
            BackupHeader { format_version: FORMAT_VERSION, records, files: files.len() as u64 };

        let (mut archive, mut bytes) = (tar::Builder::new(BufWriter::new(output)), 0);
        let mut append = |name: &str, length, content: &mut dyn Read| {
            let mut entry = tar::Header::new_gnu();
            entry.set_size(length);
            entry.set_mode(0o600);
            entry.set_mtime(jiff::Timestamp::now().as_second() as u64);
            bytes += length;
            archive.append_data(&mut entry, name, content)
        };
        let text = serde_json::to_vec(&header)?;
        append(HEADER, text.len() as u64, &mut &text[..])?;
        for (name, path) in files {
            let mut file = File::open(path)?;
            append(&name, file.metadata()?.len(), &mut file)?;
        }
        archive.into_inner()?.flush()?;
        Ok(BackedUp { files: header.files + 1, bytes, runtimes, damaged })
    }

    /// Returns the undamaged files of a digest, each with its name in the archive. One digest can name
    /// both a blob and a tree.
    fn sound_files(&self, digest: Digest) -> Vec<(String, PathBuf)> {
        let mut files = Vec::new();
        if self.content.verify_blob(digest).is_ok() {
            files.push((format!("blobs/{digest}"), self.content.blob_path(digest)));
        }
        if self.content.verify_tree(digest).is_ok() {
            files.extend(["json", "bytes"].map(|extension| {
                (format!("trees/{digest}.{extension}"), self.content.tree_path(digest, extension))
            }));
        }
        files
    }

    /// Stores a backup's blobs and trees, which also mends damaged ones. No record changes.
    pub fn unpack(&self, input: impl Read) -> io::Result<UnpackedBackup> {
        let mut archive = tar::Archive::new(BufReader::new(input));
        let mut entries = archive.entries()?.raw(true);
        let header: BackupHeader = match entries.next() {
            Some(Ok(entry)) if *entry.path_bytes() == *HEADER.as_bytes() => read_json(entry)?,
            _ => return Err(invalid(format!("it is not a tar archive that starts with {HEADER}"))),
        };
        if header.format_version != FORMAT_VERSION {
            let version = header.format_version;
            return Err(invalid(format!(
                "it has format {version}; this release reads {FORMAT_VERSION}"
            )));
        }

        let (mut database, mut inventory) = (None, None::<Inventory>);
        let (mut pin, mut drafts, mut draft_bytes) = (self.content.pins.pin([]), Vec::new(), 0);
        for _ in 0..header.files {
            let mut entry = match entries.next().ok_or_else(|| invalid("it is cut short"))? {
                Err(error) if error.raw_os_error().is_none() => {
                    return Err(invalid(format!("it is cut short or damaged: {error}")));
                }
                entry => entry?,
            };
            let (name, length) = (entry.path()?.to_string_lossy().into_owned(), entry.size());
            let reserve = || self.content.space.reserve(length, Priority::New);
            let mut receive =
                |mut file: TempFile| match HashingWriter::new(&mut file).copy(&mut entry, length) {
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                        Err(invalid("it is cut short"))
                    }
                    digest => Ok((file, digest?)),
                };
            let damaged = || invalid(format!("its file {name:?} is damaged"));
            let parts: Vec<_> = name.split(['/', '.']).collect();
            match parts[..] {
                ["records", "db"] => match receive(self.content.temp_file(reserve()?)?)? {
                    (file, digest) if digest == header.records => database = Some(file),
                    _ => return Err(damaged()),
                },
                ["blobs", named] => match receive(self.content.temp_file(reserve()?)?)? {
                    (file, digest) if digest.to_string() == named => {
                        pin.add(digest);
                        drafts.push(Draft::of(file, digest));
                        draft_bytes += length;
                    }
                    _ => return Err(damaged()),
                },
                ["trees", _, "json"] => inventory = Some(read_json(entry).map_err(|_| damaged())?),
                ["trees", named, "bytes"] => {
                    let (contents, _) = receive(self.content.tree_file()?)?;
                    let (inventory, digest) =
                        inventory.take().zip(named.parse().ok()).ok_or_else(damaged)?;
                    content::verify_tree(digest, &inventory, &contents.reopen()?)
                        .map_err(|_| damaged())?;
                    pin.add(digest);
                    self.content.seal(NewTree { inventory, contents })?;
                }
                _ => return Err(damaged()),
            }
            if drafts.len() >= BATCH_BLOBS || draft_bytes >= BATCH_BYTES {
                drop(self.content.publish(Draft::confirm_all(std::mem::take(&mut drafts))?)?);
                draft_bytes = 0;
            }
        }
        drop(self.content.publish(Draft::confirm_all(drafts)?)?);
        let mut database = database.ok_or_else(|| invalid(format!("it has no {RECORDS}")))?;
        let database_bytes = database.path().metadata()?.len();
        // The merge may write all of these records to the log, and then again to the database.
        database.reservation().grow_to(2 * database_bytes)?;
        let held =
            Records::new(&database::open_copy(database.path()).map_err(invalid)?).holds().all()?;
        held.iter().for_each(|digest| pin.add(*digest));
        let missing = held.into_iter().filter(|digest| !self.content.contains(*digest)).collect();
        Ok(UnpackedBackup { records: database, _content: pin, missing })
    }

    pub fn is_merging(&self) -> bool {
        self.merges.is_locked_exclusive()
    }

    /// Adds a backup's records to the store, in many short transactions.
    pub fn merge(&self, backup: UnpackedBackup, keep_newer: bool) -> io::Result<Restored> {
        let merging = self.merges.write();
        let (path, connection) = (backup.records.path(), self.database.connect()?);
        let records = Records::new(&connection);
        records.attach_backup(path)?;
        let mut merge = Merge::new(&records, &backup.missing, keep_newer)?;

        Records::new(&self.writer.lock()).attach_backup(path)?;
        let merged = (self.write(|records| records.merge_worker_records()))
            .and_then(|()| self.write_in_batches(|records| merge.advance(records)));
        let detached = Records::new(&self.writer.lock()).detach_backup();
        drop(merging);
        // An error is ignored, because the collector releases whatever is left.
        let _ = self.release_unused_parts(None);
        merged.and(detached).map(|()| merge.restored)
    }
}

fn read_json<T: serde::de::DeserializeOwned>(entry: impl Read) -> io::Result<T> {
    serde_json::from_reader(BufReader::new(entry.take(MAX_JSON_BYTES))).map_err(invalid)
}

/// This kind of error is the backup's fault. Any other is the worker's.
fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}
