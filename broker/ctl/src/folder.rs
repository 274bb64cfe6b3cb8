//! Builds a package's folder under a temporary name, so that a failed command leaves no partial
//! folder.

use std::{
    fs,
    io::{self, Seek},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use stillmade_protocol::Digest;
use tempfile::TempDir;

use crate::{
    error::{AtPath, CommandError, Result},
    transfer,
};

pub struct NewFolder {
    draft: TempDir,
    out: PathBuf,
}

impl NewFolder {
    /// `out` must be new or empty.
    pub fn at(out: &Path) -> Result<Self> {
        let out = std::path::absolute(out).at_path(out)?;
        if out.exists() && fs::read_dir(&out).at_path(&out)?.next().is_some() {
            return Err(CommandError::at(&out, "it is not empty; name a new or empty folder"));
        }
        let parent = out.parent().unwrap_or(&out);
        let permissions = fs::Permissions::from_mode(0o777);
        let draft = fs::create_dir_all(parent)
            .and_then(|()| tempfile::Builder::new().permissions(permissions).tempdir_in(parent));
        Ok(Self { draft: draft.at_path(parent)?, out })
    }

    pub fn path(&self) -> &Path {
        self.draft.path()
    }

    /// Downloads and unpacks a tar archive, and returns the paths of its regular files.
    pub async fn unpack(&self, archive: Digest) -> Result<Vec<String>> {
        let folder = self.path();
        let file = tempfile::tempfile_in(folder).at_path(folder)?;
        transfer::download(archive, &file, folder).await?;
        unpack(file, folder).at_path(folder)
    }

    pub fn finish(self) -> Result<PathBuf> {
        fs::rename(self.path(), &self.out).at_path(&self.out)?;
        Ok(self.out)
    }
}

/// Returns only the paths that lead to regular files, because a package holds nothing else. A file
/// in a linked folder is also listed by its path through the link.
fn unpack(mut archive: fs::File, folder: &Path) -> io::Result<Vec<String>> {
    archive.rewind()?;
    let mut paths = Vec::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        entry.unpack_in(folder)?;
        paths.push(entry.path()?.to_string_lossy().into_owned());
    }
    let (top, mut through_links) = (folder.canonicalize()?, Vec::new());
    for link in paths.iter().filter(|it| top.join(it).is_symlink() && top.join(it).is_dir()) {
        let target = top.join(link).canonicalize()?;
        let below =
            paths.iter().filter_map(|it| Some(top.join(it).strip_prefix(&target).ok()?.to_owned()));
        through_links.extend(below.map(|it| format!("{link}/{}", it.display())));
    }
    paths.append(&mut through_links);
    paths.retain(|path| folder.join(path).is_file());
    Ok(paths)
}
