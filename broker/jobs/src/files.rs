//! Stores the files that a request brings, inline or as blobs.

use std::{
    fs,
    io::{self, BufWriter, Cursor, Read, Write},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use stillmade_engine::{FileSource, MountTree};
use stillmade_protocol::{
    Digest, RelativePath,
    tree::{self, Kind},
    worker::{Error, File, OutputFile},
};
use stillmade_store::{Draft, NewTree, Store};

pub fn decode_base64(field: &str, text: &str) -> Result<Vec<u8>, Error> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|error| Error::invalid(field, format!("not Base64: {error}")))
}

/// Opens a blob that a request names, and returns the blob's length too.
pub fn open_blob(store: &Store, blob: Digest) -> Result<(fs::File, u64), Error> {
    store.content.blob(blob)?.ok_or_else(|| Error::not_found("blob", blob))
}

/// Makes a path of a name that the worker itself has chosen, and which is therefore valid.
pub(crate) fn path(name: impl ToString) -> RelativePath {
    name.to_string().parse().expect("the worker's own names are valid paths")
}

/// A request's files, ready to be mounted in a job.
pub(crate) struct StagedFiles {
    pub tree: MountTree,
    /// The digest that the files would have as one sealed tree.
    pub digest: Digest,
    /// The blobs and the tree that hold the files' content.
    pub needs: Vec<Digest>,
}

/// Seals all of the files as one tree.
pub(crate) fn seal(store: &Store, field: &str, files: Vec<File>) -> Result<Digest, Error> {
    seal_in_order(store, in_path_order(field, files))
}

/// Seals only the inline files. Uploaded files are mounted from their blobs, so they are not stored
/// twice.
pub(crate) fn stage(store: &Store, field: &str, files: Vec<File>) -> Result<StagedFiles, Error> {
    let (mut all, mut inline, mut loose) = (tree::Builder::default(), Vec::new(), Vec::new());
    for (field, file) in in_path_order(field, files) {
        let added = add(store, &mut all, &field, &file, io::sink())?;
        match file.blob {
            Some(blob) => loose.push((added, FileSource::Blob(blob.into()))),
            None => inline.push((field, file)),
        }
    }
    let mut needs: Vec<_> = loose.iter().map(|(file, _)| file.sha256).collect();
    let mut parts = vec![(None, MountTree::Loose(loose))];
    if !inline.is_empty() {
        let sealed = seal_in_order(store, inline)?;
        needs.push(sealed);
        parts.push((None, MountTree::Stored(sealed)));
    }
    let digest = all.finish().write(io::sink())?;
    Ok(StagedFiles { tree: MountTree::Joined(parts), digest, needs })
}

/// Returns the blobs that the files refer to.
pub(crate) fn uploads(files: &[File]) -> Vec<Digest> {
    files.iter().filter_map(|file| file.blob).collect()
}

/// Sorts the files, and pairs each with the field that an error about the file should name.
fn in_path_order(field: &str, files: Vec<File>) -> Vec<(String, File)> {
    let name = |(index, file)| (format!("{field}[{index}]"), file);
    let mut files: Vec<(_, File)> = files.into_iter().enumerate().map(name).collect();
    files.sort_by(|(_, a), (_, b)| a.path.cmp(&b.path));
    files
}

fn seal_in_order(store: &Store, files: Vec<(String, File)>) -> Result<Digest, Error> {
    let mut builder = tree::Builder::default();
    let mut output = BufWriter::new(store.content.tree_file()?);
    for (field, file) in files {
        add(store, &mut builder, &field, &file, &mut output)?;
    }
    let contents = output.into_inner().map_err(io::Error::from)?;
    Ok(store.content.seal(NewTree { inventory: builder.finish(), contents })?)
}

/// Adds a file to a tree's inventory, and copies the file's bytes to `contents`.
fn add(
    store: &Store,
    builder: &mut tree::Builder,
    field: &str,
    file: &File,
    contents: impl Write,
) -> Result<OutputFile, Error> {
    let (bytes, length) = open(store, field, file)?;
    let (path, executable) = (file.path.clone(), file.executable == Some(true));
    match builder.add(path.clone(), Kind::File, executable, length, bytes, contents) {
        Ok(sha256) if file.blob.is_some_and(|blob| blob != sha256) => Err(damaged(field)),
        Ok(sha256) => Ok(OutputFile { path, sha256, length, executable }),
        Err(error) => Err(refusal(field, error)),
    }
}

pub(crate) fn refusal(field: &str, error: tree::Error) -> Error {
    match error {
        tree::Error::Io(error) => error.into(),
        error => Error::invalid(field, error),
    }
}

/// Stores an inline file as a new blob, or reuses the blob that the request names.
pub(crate) fn receive(
    store: &Store,
    field: &str,
    file: File,
) -> Result<(OutputFile, Draft), Error> {
    let (bytes, length) = open(store, field, &file)?;
    let (sha256, draft) = match file.blob {
        Some(blob) => (blob, store.content.reuse(blob).ok_or_else(|| damaged(field))?),
        None => {
            let (copy, digest) = store.content.copy_to_file(bytes, length)?;
            (digest, Draft::of(copy, digest))
        }
    };
    let executable = file.executable == Some(true);
    Ok((OutputFile { path: file.path, sha256, length, executable }, draft))
}

fn open(store: &Store, field: &str, file: &File) -> Result<(Box<dyn Read>, u64), Error> {
    let bytes = match (&file.text, &file.base64, file.blob) {
        (Some(text), None, None) => text.clone().into_bytes(),
        (None, Some(base64), None) => decode_base64(field, base64)?,
        (None, None, Some(blob)) => {
            let (file, length) = open_blob(store, blob)?;
            return Ok((Box::new(file), length));
        }
        _ => return Err(Error::invalid(field, "give exactly one of text, base64 and blob")),
    };
    let length = bytes.len() as u64;
    Ok((Box::new(Cursor::new(bytes)), length))
}

fn damaged(field: &str) -> Error {
    io::Error::other(format!("the blob of {field} is damaged; upload it again")).into()
}
