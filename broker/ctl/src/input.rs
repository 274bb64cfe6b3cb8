//! Opens and reads the caller's files.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use stillmade_package::MAX_SEQUENCE_ITEMS;
use stillmade_protocol::{in_counting_order, json, varlink::MAX_REQUEST_BYTES};

use crate::error::{AtPath, CommandError, Result};

/// The size limit of a file whose content goes into a request.
pub const MAX_FILE_BYTES: u64 = MAX_REQUEST_BYTES as u64;

/// Checks the file's type first, because opening a pipe would block until something writes to it.
pub fn open_regular(path: &Path) -> Result<File> {
    if !path.metadata().at_path(path)?.is_file() {
        return Err(CommandError::at(path, "it is not a regular file"));
    }
    File::open(path).at_path(path)
}

/// Reads UTF-8 text from a file or a pipe, and drops any byte order mark.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let file = File::open(path).at_path(path)?;
    file.take(max_bytes + 1).read_to_end(&mut bytes).at_path(path)?;
    if bytes.len() as u64 > max_bytes {
        return Err(CommandError::at(path, format!("it is larger than {max_bytes} bytes")));
    }
    let not_text = |error| format!("it is not UTF-8 ({error}); save it as UTF-8");
    let text = str::from_utf8(&bytes).map_err(not_text).at_path(path)?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text).into())
}

pub fn read_json<T: DeserializeOwned>(path: &Path, max_bytes: u64) -> Result<T> {
    json::parse(read_text(path, max_bytes)?.as_bytes()).at_path(path)
}

/// Joins `named` to `folder`, and refuses a result outside the folder. A manifest or plan from
/// someone else must not be able to hand the caller's other files to a job.
pub fn inside(folder: &Path, named: &Path) -> Result<PathBuf> {
    let (local, resolve) = (folder.join(named), |path: &Path| path.canonicalize().at_path(path));
    if !resolve(&local)?.starts_with(resolve(folder)?) {
        let problem = "it is a link or a path that leaves its folder; copy the file in";
        return Err(CommandError::at(&local, problem));
    }
    Ok(local)
}

/// Lists a folder's files in the order of their numbers, without the hidden ones that file managers
/// leave there. A path that is no folder stands for itself.
pub fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut names = Vec::new();
    for entry in std::fs::read_dir(path).at_path(path)? {
        let name = entry.at_path(path)?.file_name();
        if !name.as_encoded_bytes().starts_with(b".") && name != "Thumbs.db" {
            names.push(name);
        }
    }
    if !(1..=MAX_SEQUENCE_ITEMS).contains(&names.len()) {
        return Err(CommandError::at(
            path,
            format!("a sequence has 1 to {MAX_SEQUENCE_ITEMS} files"),
        ));
    }
    names.sort_by_cached_key(|it| in_counting_order(&it.to_string_lossy()));
    Ok(names.iter().map(|name| path.join(name)).collect())
}
