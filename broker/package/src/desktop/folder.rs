//! Reads a package from a folder. `manifest.json` becomes the key `manifest`, and each file
//! `src/KEY.*` becomes the key `KEY`.

use serde_json::Value;
use stillmade_protocol::{
    json,
    worker::{Error, Object},
};

use crate::ensure::ensure;

pub const MAX_PACKAGE_BYTES: u64 = 4 << 20;
pub const MANIFEST_FILE: &str = "manifest.json";

/// `files` gives each file's path and length. `top` is the package's folder, and is empty or ends
/// with a slash.
pub fn assemble<'a>(
    top: &str,
    files: impl Iterator<Item = (&'a str, u64)>,
    read: impl Fn(&str) -> Result<Vec<u8>, Error>,
) -> Result<Object, Error> {
    let (mut package, mut total) = (Object::new(), 0);
    for (path, length) in files {
        let refuse = |reason: String| Error::invalid("", format!("{path}: {reason}"));
        let Some(key) = path.strip_prefix(top).and_then(key_of) else { continue };
        let key = key.map_err(|reason| refuse(reason.into()))?;
        total += length;
        if total > MAX_PACKAGE_BYTES {
            return Err(refuse(format!("the package is larger than {MAX_PACKAGE_BYTES} bytes")));
        }
        let value = match (path.ends_with(".json"), read(path)?) {
            (true, bytes) => json::parse(&bytes).map_err(|error| error.to_string()),
            (false, bytes) => (String::from_utf8(bytes).map(Value::String))
                .map_err(|error| format!("not UTF-8: {error}")),
        };
        if package.insert(key.into(), value.map_err(refuse)?).is_some() {
            return Err(refuse(format!("another file is already the package's {key:?}")));
        }
    }
    ensure(package.contains_key("manifest"), "", format!("there is no {top}{MANIFEST_FILE}"))?;
    Ok(package)
}

/// Returns `None` for a file that is not part of the package, such as an editor's backup.
fn key_of(path: &str) -> Option<Result<&str, &'static str>> {
    match path.strip_prefix("src/") {
        None => (path == MANIFEST_FILE).then_some(Ok("manifest")),
        Some(name) if name.starts_with('.') || name.ends_with('~') || name == "Thumbs.db" => None,
        Some(name) if name.contains('/') => Some(Err("src may hold files, but no folder")),
        Some(name) => name.split('.').next().map(Ok),
    }
}
