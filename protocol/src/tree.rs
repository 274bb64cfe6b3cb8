//! A sealed tree is an immutable set of files. It is stored as an inventory, which lists the files
//! in path order, and as the files' contents joined in the same order.
//!
//! Sources, packages and inputs all reach a job in this form. A tree's digest is the SHA-256 of
//! its inventory as RFC 8785 JSON.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use crate::{Digest, HashingWriter, RelativePath, worker::OutputFile};

/// The most files, links and folders that a tree may have together.
pub const MAX_NODES: u64 = 250_000;
pub const MAX_TOTAL_BYTES: u64 = 4 << 30;
pub const MAX_FILE_BYTES: u64 = 1 << 30;
pub const MAX_LINK_BYTES: u64 = 4095;
/// The most bytes that all of a tree's paths may have together, which bounds the memory that an
/// inventory takes.
pub const MAX_PATH_TOTAL_BYTES: u64 = 32 << 20;

/// A tree that is staged for a job may exceed [`MAX_TOTAL_BYTES`] by this much, to leave room for
/// the job's request and tools.
const STAGED_EXTRA_BYTES: u64 = 64 << 20;

const BLOCK_BYTES: u64 = 4096;
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    File,
    /// A symbolic link, whose content is its target.
    Link,
}

/// One file or link of a tree. The fields are in the order that RFC 8785 requires, so plain
/// serialization gives canonical JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub executable: bool,
    pub kind: Kind,
    pub length: u64,
    pub path: RelativePath,
    pub sha256: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Inventory {
    entries: Vec<Entry>,
    format_version: u32,
}

impl Inventory {
    /// Makes an inventory of files whose digests are already known. The files may come in any
    /// order.
    pub fn of(files: impl IntoIterator<Item = OutputFile>) -> Result<Self, Error> {
        let (mut files, mut builder) = (Vec::from_iter(files), Builder::default());
        files.sort_by(|a, b| a.path.cmp(&b.path));
        for OutputFile { path, sha256, length, executable } in files {
            builder.add_with(path, Kind::File, executable, length, |_| Ok(sha256))?;
        }
        Ok(builder.finish())
    }

    pub fn files(&self) -> impl Iterator<Item = OutputFile> {
        self.entries.iter().cloned().map(|Entry { path, sha256, length, executable, .. }| {
            OutputFile { path, sha256, length, executable }
        })
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Returns each entry with the offset at which its content starts.
    pub fn located(&self) -> impl Iterator<Item = (&Entry, u64)> {
        self.entries.iter().scan(0, |end, entry| {
            *end += entry.length;
            Some((entry, *end - entry.length))
        })
    }

    /// Estimates the tree's size on disk, where each file and each folder costs at least one block.
    pub fn disk_bytes(&self) -> u64 {
        let (mut bytes, mut previous) = (0, "");
        for Entry { path, length, .. } in &self.entries {
            let new_folders = path.folders().filter(|folder| !is_below(previous, folder)).count();
            bytes += length + (1 + new_folders as u64) * BLOCK_BYTES;
            previous = path.as_str();
        }
        bytes
    }

    pub fn find(&self, path: &str) -> Option<&Entry> {
        let index = self.entries.binary_search_by(|entry| entry.path.as_str().cmp(path)).ok()?;
        Some(&self.entries[index])
    }

    /// Writes the inventory as canonical JSON, and returns the tree's digest.
    pub fn write(&self, output: impl Write) -> io::Result<Digest> {
        let mut output = HashingWriter::new(output);
        serde_json::to_writer(&mut output, self)?;
        output.flush()?;
        Ok(output.digest())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is given twice, or out of order")]
    Order(RelativePath),
    #[error("{0:?} is both a file and a folder")]
    FileAndFolder(String),
    #[error("{path:?} is larger than the limit of {limit} bytes")]
    EntryTooLarge { path: RelativePath, limit: u64 },
    #[error("the tree has more than {limit} {unit}")]
    TreeTooLarge { limit: u64, unit: &'static str },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Builds a tree entry by entry. Every rule and limit is checked before an entry's bytes are
/// copied.
#[derive(Default)]
pub struct Builder {
    is_staged: bool,
    entries: Vec<Entry>,
    nodes: u64,
    total_bytes: u64,
    path_bytes: u64,
}

impl Builder {
    /// Starts a tree that is only staged for a job and never stored. One file of such a tree may be
    /// as large as a whole sealed tree.
    pub fn for_staging() -> Self {
        Self { is_staged: true, ..Self::default() }
    }

    /// Checks an entry, and then calls `copy` to copy the entry's `length` bytes and return their
    /// digest. Entries must arrive in bytewise order of their paths, which is also Git's order.
    pub fn add_with(
        &mut self,
        path: RelativePath,
        kind: Kind,
        executable: bool,
        length: u64,
        copy: impl FnOnce(&RelativePath) -> io::Result<Digest>,
    ) -> Result<Digest, Error> {
        let previous = self.entries.last().map_or("", |entry| entry.path.as_str());
        if path.as_str() <= previous {
            return Err(Error::Order(path));
        }
        let (max_file_bytes, max_total_bytes) = match self.is_staged {
            true => (MAX_TOTAL_BYTES, MAX_TOTAL_BYTES + STAGED_EXTRA_BYTES),
            false => (MAX_FILE_BYTES, MAX_TOTAL_BYTES),
        };
        let limit = if kind == Kind::Link { MAX_LINK_BYTES } else { max_file_bytes };
        if length > limit {
            return Err(Error::EntryTooLarge { path, limit });
        }
        for folder in path.folders().filter(|folder| !is_below(previous, folder)) {
            if self.entries.binary_search_by(|entry| entry.path.as_str().cmp(folder)).is_ok() {
                return Err(Error::FileAndFolder(folder.into()));
            }
            self.nodes += 1;
        }
        self.nodes += 1;
        self.total_bytes += length;
        self.path_bytes += path.as_str().len() as u64;
        for (used, limit, unit) in [
            (self.nodes, MAX_NODES, "files and folders"),
            (self.total_bytes, max_total_bytes, "bytes"),
            (self.path_bytes, MAX_PATH_TOTAL_BYTES, "bytes of paths"),
        ] {
            if used > limit {
                return Err(Error::TreeTooLarge { limit, unit });
            }
        }
        let sha256 = copy(&path)?;
        let executable = executable && kind == Kind::File;
        self.entries.push(Entry { executable, kind, length, path, sha256 });
        Ok(sha256)
    }

    /// Checks an entry, appends its `length` bytes to `contents`, and returns their digest.
    pub fn add(
        &mut self,
        path: RelativePath,
        kind: Kind,
        executable: bool,
        length: u64,
        bytes: impl Read,
        contents: impl Write,
    ) -> Result<Digest, Error> {
        let copy = |_: &_| HashingWriter::new(contents).copy(bytes, length);
        self.add_with(path, kind, executable, length, copy)
    }

    pub fn finish(self) -> Inventory {
        Inventory { entries: self.entries, format_version: FORMAT_VERSION }
    }
}

fn is_below(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(paths: &[&str]) -> Result<Inventory, Error> {
        let mut tree = Builder::default();
        for path in paths {
            tree.add(path.parse().unwrap(), Kind::File, false, 0, io::empty(), io::sink())?;
        }
        Ok(tree.finish())
    }

    #[test]
    fn the_inventory_is_canonical_json() {
        let mut json = Vec::new();
        let digest = build(&["é\n"]).unwrap().write(&mut json).unwrap();
        let expected = format!(
            r#"{{"entries":[{{"executable":false,"kind":"file","length":0,"path":"é\n","sha256":"{}"}}],"formatVersion":1}}"#,
            Digest::of("")
        );
        assert_eq!(String::from_utf8(json).unwrap(), expected);
        assert_eq!(digest, Digest::of(expected));
    }

    #[test]
    fn one_path_names_one_thing() {
        assert!(matches!(build(&["a", "a"]), Err(Error::Order(_))));
        assert!(matches!(build(&["b", "a"]), Err(Error::Order(_))));
        // "x.c" sorts between "x" and "x/config", so comparing neighbours would miss the conflict.
        assert!(matches!(build(&["x", "x.c", "x/config"]), Err(Error::FileAndFolder(_))));
        assert!(build(&["x.c", "x/a", "x/b/c", "xy/d"]).is_ok());
    }

    #[test]
    fn limits_apply_before_any_byte_is_read() {
        let mut tree = Builder::default();
        let mut add = |path: &str, length| {
            tree.add_with(path.parse().unwrap(), Kind::File, false, length, |path| {
                assert!(path.as_str() < "e", "{path} was copied");
                Ok(Digest::of(""))
            })
        };
        assert!(matches!(add("z", MAX_FILE_BYTES + 1), Err(Error::EntryTooLarge { .. })));
        for path in ["a", "b", "c", "d"] {
            add(path, MAX_FILE_BYTES).unwrap();
        }
        assert!(matches!(add("e", 1), Err(Error::TreeTooLarge { .. })));
    }

    #[test]
    fn implied_folders_count_as_nodes() {
        let paths: Vec<_> = (0..4000).map(|n| format!("{n:04}/{}f", "d/".repeat(62))).collect();
        let result = build(&paths.iter().map(String::as_str).collect::<Vec<_>>());
        assert!(matches!(result, Err(Error::TreeTooLarge { limit: MAX_NODES, .. })));
    }
}
