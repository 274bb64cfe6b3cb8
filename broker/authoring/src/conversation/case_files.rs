//! Stores the input files that a model names: a file of the repository, or a text that it has written.

use std::io::Read;

use stillmade_package::{Port, extension_of};
use stillmade_protocol::{
    Digest,
    media::MediaType,
    tree::Kind,
    worker::{Error, Media},
};
use stillmade_source::{Files, data::is_sensitive};
use stillmade_store::Store;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// The inner error says why the file cannot be used.
pub fn repository_file(
    store: &Store,
    files: &Files,
    port: &Port,
    path: &str,
) -> Result<Result<Media, String>, Error> {
    let found =
        files.inventory.find(path).filter(|it| it.kind == Kind::File && !is_sensitive(&it.path));
    Ok(match found {
        None => Err(format!("the repository has no file {path:?} that can be used")),
        Some(it) if it.length > MAX_FILE_BYTES => {
            Err(format!("it has more than {MAX_FILE_BYTES} bytes"))
        }
        Some(entry) => Ok(store_file(store, port, path, &files.read(entry)?)?),
    })
}

pub fn store_file(store: &Store, port: &Port, name: &str, content: &[u8]) -> Result<Media, Error> {
    claim(port, name, store.content.put(content)?, content)
}

/// Describes a stored file as the type that `port` would take it for.
pub fn claim(port: &Port, name: &str, blob: Digest, content: impl Read) -> Result<Media, Error> {
    let mime_type = port.type_to_claim(name, MediaType::of_file(content)?);
    let extension = extension_of(name).filter(|_| mime_type == MediaType::Other);
    Ok(Media { blob, mime_type, extension })
}
