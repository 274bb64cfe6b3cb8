//! Stores the files that a request brings, inline or as blobs.

use std::io::{self, BufWriter, Cursor, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use stillmade_protocol::{
    Digest,
    tree::{self, Kind},
    worker::{Error, File, OutputFile},
};
use stillmade_store::{NewBlob, NewTree, Store};

pub fn decode_base64(field: &str, text: &str) -> Result<Vec<u8>, Error> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|error| Error::invalid(field, format!("not Base64: {error}")))
}

/// As one tree.
pub(crate) fn seal(store: &Store, field: &str, files: Vec<File>) -> Result<Digest, Error> {
    let mut files: Vec<_> = files.into_iter().enumerate().collect();
    files.sort_by(|(_, a), (_, b)| a.path.cmp(&b.path));
    let contents = store.content.tree_file()?;
    let (mut builder, mut output) = (tree::Builder::default(), BufWriter::new(contents.as_file()));
    for (index, file) in files {
        let field = format!("{field}[{index}]");
        let (bytes, length) = open(store, &field, &file)?;
        store.content.check_room(length)?;
        let executable = file.executable == Some(true);
        match builder.add(file.path, Kind::File, executable, length, bytes, &mut output) {
            Ok(sha256) if file.blob.is_some_and(|blob| blob != sha256) => {
                return Err(damaged(&field));
            }
            Ok(_) => {}
            Err(error) => return Err(refusal(&field, error)),
        }
    }
    output.flush()?;
    drop(output);
    Ok(store.content.seal(NewTree { inventory: builder.finish(), contents })?)
}

pub(crate) fn refusal(field: &str, error: tree::Error) -> Error {
    match error {
        tree::Error::Io(error) => error.into(),
        error => Error::invalid(field, error),
    }
}

/// As a blob of its own, which is new unless the request named one.
pub(crate) fn receive(
    store: &Store,
    field: &str,
    file: File,
) -> Result<(OutputFile, Option<NewBlob>), Error> {
    let (bytes, length) = open(store, field, &file)?;
    let (sha256, new) = match file.blob {
        Some(blob) => (
            store.content.verify_blob(blob).map(|()| blob).map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => damaged(field),
                _ => error.into(),
            })?,
            None,
        ),
        None => {
            store.content.check_room(length)?;
            store.content.receive(bytes, length).map(|new| (new.digest(), Some(new)))?
        }
    };
    Ok((
        OutputFile { path: file.path, sha256, length, executable: file.executable == Some(true) },
        new,
    ))
}

fn open(store: &Store, field: &str, file: &File) -> Result<(Box<dyn Read>, u64), Error> {
    let bytes = match (&file.text, &file.base64, file.blob) {
        (Some(text), None, None) => text.clone().into_bytes(),
        (None, Some(base64), None) => decode_base64(field, base64)?,
        (None, None, Some(blob)) => {
            let (file, length) =
                store.content.blob(blob)?.ok_or_else(|| Error::not_found("blob", blob))?;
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
