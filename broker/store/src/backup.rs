//! A backup is a tar archive: `backup.json`, `records.db`, `blobs/DIGEST`, and for each sealed tree
//! `trees/DIGEST.json` and then `trees/DIGEST.bytes`. Every file is checked against a digest.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    Digest, HashingWriter, Label,
    admin::{BackedUp, Restored},
    tree::Inventory,
    worker::Event,
};
use tempfile::NamedTempFile;

use crate::{NewBlob, NewTree, Records, Store, content, records};

const FORMAT_VERSION: u32 = 1;
const HEADER: &str = "backup.json";
const RECORDS: &str = "records.db";
/// Above the inventory of the largest tree.
const MAX_JSON_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    format_version: u32,
    records: Digest,
    /// How many follow this one, which is how a cut archive shows.
    files: u64,
}

/// A backup's records, whose blobs and trees are in the store already.
pub struct Unpacked(NamedTempFile);

impl Store {
    /// No collection may run meanwhile.
    pub fn backup(&self, output: impl Write) -> io::Result<BackedUp> {
        let copy = self.content.blob_file()?;
        Records::new(&records::open(&self.database_path)?, &self.content).copy_to(copy.path())?;
        let (held, runtimes) = {
            let database = records::open(copy.path())?;
            let records = Records::new(&database, &self.content);
            (records.held()?, records.bound_runtimes()?)
        };

        let (mut files, mut damaged) = (vec![(RECORDS.into(), copy.path().into())], Vec::new());
        for digest in held {
            let sound = self.sound_files(digest);
            damaged.extend(sound.is_empty().then_some(digest));
            files.extend(sound);
        }
        let length = copy.as_file().metadata()?.len();
        let records = HashingWriter::new(io::sink()).copy(copy.reopen()?, length)?;
        let header = Header { format_version: FORMAT_VERSION, records, files: files.len() as u64 };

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

    /// Each with its name in the archive. One digest can name both a blob and a tree.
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
    /// No collection may run from here until the merge.
    pub fn unpack(&self, input: impl Read) -> io::Result<Unpacked> {
        let mut archive = tar::Archive::new(BufReader::new(input));
        let mut entries = archive.entries()?.raw(true);
        let header: Header = match entries.next() {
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
        for _ in 0..header.files {
            let mut entry = match entries.next().ok_or_else(|| invalid("it is cut short"))? {
                Err(error) if error.raw_os_error().is_none() => {
                    return Err(invalid(format!("it is cut short or damaged: {error}")));
                }
                entry => entry?,
            };
            let (name, length) = (entry.path()?.to_string_lossy().into_owned(), entry.size());
            self.content.check_room(length)?;
            let mut receive = |file: NamedTempFile| match HashingWriter::new(file.as_file())
                .copy(&mut entry, length)
            {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    Err(invalid("it is cut short"))
                }
                digest => Ok((file, digest?)),
            };
            let damaged = || invalid(format!("its file {name:?} is damaged"));
            let parts: Vec<_> = name.split(['/', '.']).collect();
            match parts[..] {
                ["records", "db"] => match receive(self.content.blob_file()?)? {
                    (file, digest) if digest == header.records => database = Some(file),
                    _ => return Err(damaged()),
                },
                ["blobs", named] => match receive(self.content.blob_file()?)? {
                    (file, digest) if digest.to_string() == named => {
                        self.content.publish(vec![NewBlob::finish(file, digest)?])?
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
                    self.content.seal(NewTree { inventory, contents })?;
                }
                _ => return Err(damaged()),
            }
        }
        let database = database.ok_or_else(|| invalid(format!("it has no {RECORDS}")))?;
        // This migrates an earlier release's records, and refuses a later one's.
        records::open(database.path()).map_err(invalid)?;
        Ok(Unpacked(database))
    }

    /// One transaction.
    pub fn merge(
        &self,
        backup: Unpacked,
        keep_newer: bool,
    ) -> io::Result<(Restored, Vec<(Label, Event)>)> {
        self.read(|records| {
            records.with_backup(backup.0.path(), || records.transaction(|it| it.merge(keep_newer)))
        })
    }
}

fn read_json<T: serde::de::DeserializeOwned>(entry: impl Read) -> io::Result<T> {
    serde_json::from_reader(BufReader::new(entry.take(MAX_JSON_BYTES))).map_err(invalid)
}

/// This kind of error is the backup's fault. Any other is the worker's.
fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}
