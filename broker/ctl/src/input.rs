//! Reads the caller's small files.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use crate::error::{AtPath, CommandError, Result};

/// Reads UTF-8 text from a file or a pipe, and drops any byte order mark.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let file = File::open(path).at_path(path)?;
    file.take(max_bytes + 1).read_to_end(&mut bytes).at_path(path)?;
    if bytes.len() as u64 > max_bytes {
        return Err(CommandError::at(path, format!("it is larger than {max_bytes} bytes")));
    }
    match str::from_utf8(&bytes) {
        Ok(text) => Ok(text.strip_prefix('\u{feff}').unwrap_or(text).into()),
        Err(error) => {
            Err(CommandError::at(path, format!("it is not UTF-8 ({error}); save it as UTF-8")))
        }
    }
}

/// Joins `named` to `folder`, and refuses a result outside the folder. A manifest or plan from
/// someone else must not be able to hand the caller's other files to a job.
pub fn inside(folder: &Path, named: &Path) -> Result<PathBuf> {
    let (local, resolve) = (folder.join(named), |path: &Path| path.canonicalize().at_path(path));
    match resolve(&local)?.starts_with(resolve(folder)?) {
        true => Ok(local),
        false => Err(CommandError::at(
            &local,
            "it is a link or a path that leaves its folder; copy the file in",
        )),
    }
}
