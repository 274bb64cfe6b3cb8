//! Writes output files atomically, so that a failed command leaves no partial file. An archive may
//! also go to standard output.

use std::{
    fs::{self, File, Permissions},
    io::{self, IsTerminal, Write},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::{
    error::{AtPath, CommandError, Result, refuse},
    output,
    shell::quoted,
};

pub const STANDARD_STREAM: &str = "-";

pub enum Destination {
    Stream(File),
    Draft(NamedTempFile, PathBuf),
}

impl Destination {
    pub fn open(path: &Path) -> Result<Self> {
        if path == STANDARD_STREAM {
            if output::is_json() || io::stdout().is_terminal() {
                refuse!(
                    "the archive cannot go to a terminal or share standard output with --json; name a file"
                );
            }
            let stream = io::stdout().as_fd().try_clone_to_owned().at_path(path)?;
            return Ok(Self::Stream(stream.into()));
        }
        if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
            let reason = "it is not a regular file; for a device or a pipe, use - and redirect";
            return Err(CommandError::at(path, reason));
        }
        let path = std::path::absolute(path).at_path(path)?;
        let folder = path.with_file_name("");
        if !folder.is_dir() {
            refuse!(
                "{}: there is no such folder; run: mkdir -p {}",
                folder.display(),
                quoted(&folder)
            );
        }
        Ok(Self::Draft(NamedTempFile::new_in(&folder).at_path(&folder)?, path))
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Stream(file) => file,
            Self::Draft(draft, _) => draft.as_file(),
        }
    }

    /// Syncs the new file, and only then replaces any earlier file of the same name.
    pub fn keep(self) -> Result<()> {
        let Self::Draft(draft, path) = self else { return Ok(()) };
        let keep = || {
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            File::open(path.with_file_name(""))?.sync_all()
        };
        keep().map_err(|error| CommandError::fault(format!("{}: {error}", path.display())))
    }
}

pub fn save(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let mut file = new_file(path, false)?;
    file.write_all(content.as_ref()).at_path(path)?;
    file.persist(path).map(drop).at_path(path)
}

/// Creates a temporary file beside `path`, which replaces `path` atomically when persisted.
pub fn new_file(path: &Path, executable: bool) -> Result<NamedTempFile> {
    let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(".".as_ref());
    let permissions = Permissions::from_mode(if executable { 0o777 } else { 0o666 });
    fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().permissions(permissions).tempfile_in(folder))
        .at_path(folder)
}
