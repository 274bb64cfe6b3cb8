//! Seals the files that a request brings, inline or as blobs, into a tree.

use std::io::{self, BufWriter, Cursor, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use stillmade_protocol::{
    Digest,
    tree::{self, Kind},
    worker::{Error, File},
};
use stillmade_store::{NewTree, Store};

pub fn decode_base64(field: &str, text: &str) -> Result<Vec<u8>, Error> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|error| Error::invalid(field, format!("not Base64: {error}")))
}

pub(crate) fn seal(store: &Store, field: &str, files: Vec<File>) -> Result<Digest, Error> {
    let mut files: Vec<_> = files.into_iter().enumerate().collect();
    files.sort_by(|(_, a), (_, b)| a.path.cmp(&b.path));
    let contents = store.content.tree_file()?;
    let (mut builder, mut output) = (tree::Builder::default(), BufWriter::new(contents.as_file()));
    for (index, File { path, executable, text, base64, blob }) in files {
        let field = format!("{field}[{index}]");
        let inline =
            |bytes: Vec<u8>| (bytes.len() as u64, Box::new(Cursor::new(bytes)) as Box<dyn Read>);
        let (length, bytes) = match (text, base64, blob) {
            (Some(text), None, None) => inline(text.into()),
            (None, Some(base64), None) => inline(decode_base64(&field, &base64)?),
            (None, None, Some(blob)) => {
                let (file, length) =
                    store.content.blob(blob)?.ok_or_else(|| Error::not_found("blob", blob))?;
                (length, Box::new(file) as _)
            }
            _ => return Err(Error::invalid(field, "give exactly one of text, base64 and blob")),
        };
        match builder.add(path, Kind::File, executable == Some(true), length, bytes, &mut output) {
            Ok(sha256) if blob.is_some_and(|blob| blob != sha256) => {
                return Err(io::Error::other(format!(
                    "the blob of {field} is damaged; upload it again"
                ))
                .into());
            }
            Ok(_) => {}
            Err(tree::Error::Io(error)) => return Err(error.into()),
            Err(error) => return Err(Error::invalid(field, error)),
        }
    }
    output.flush()?;
    drop(output);
    Ok(store.content.seal(NewTree { inventory: builder.finish(), contents })?)
}
