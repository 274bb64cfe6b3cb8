//! Reads a desktop package's definition, which is one JSON object, from a JSON file, a folder, an
//! archive or a Git repository.
//!
//! A JSON file holds the whole object. The other forms have `manifest.json` and an optional folder
//! `src` with no subfolders. Each file in `src` supplies one more key, which is the file's name up
//! to its first dot.

use std::{
    env,
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
};

use stillmade_package::desktop::{self, DesktopPackage, MANIFEST_FILE, MAX_PACKAGE_BYTES};
use stillmade_protocol::{
    Digest, Label, RelativePath,
    worker::{Error, Object, SealDesktopPackage},
};
use stillmade_source::{Files, archive};

use crate::{
    arguments::{PackageOrigin, SourceOptions},
    error::{AtPath, Result},
    input::read_json,
    source::{self, SourceKind},
    transfer, worker,
};

/// Reads a package from a local file, folder or archive, without contacting the worker.
pub fn read(path: &Path, subdir: Option<&RelativePath>) -> Result<Object> {
    let prefix = subdir.map_or(String::new(), |it| format!("{it}/"));
    match SourceKind::of(path)? {
        SourceKind::Folder => from_folder(&path.join(prefix)),
        SourceKind::Archive => from_archive(path, &prefix),
        // `SourceKind` has no case for a JSON file, so try any other path as one.
        _ => read_json(path, MAX_PACKAGE_BYTES),
    }
}

/// Has the worker check and store a package, and returns the package's digest and definition.
/// `timeout` bounds a fetch of the package.
pub async fn seal(
    PackageOrigin { package: path, commit, subdir }: PackageOrigin,
    project: Option<Label>,
    timeout: Option<u64>,
) -> Result<(Digest, DesktopPackage)> {
    let subdir = subdir.and_then(|it| it.0);
    let request = if commit.is_some() || !SourceKind::of(&path)?.is_local() {
        let options =
            SourceOptions { commit, project: project.clone(), timeout, ..Default::default() };
        let source = Some(source::find(&path, &options).await?.id());
        SealDesktopPackage { source, subdir, project, ..Default::default() }
    } else {
        let definition = Some(read(&path, subdir.as_ref())?);
        SealDesktopPackage { definition, ..Default::default() }
    };
    let digest = worker::call(&request).await?.package;
    // If the package came from a repository, only the worker has read the definition. Downloading
    // the stored definition works for every origin.
    let copy = tempfile::NamedTempFile::new().at_path(&env::temp_dir())?;
    transfer::download(digest, copy.as_file(), copy.path()).await?;
    Ok((digest, DesktopPackage::parse(&read(copy.path(), None)?)?))
}

/// Lists the package's files for `desktop::assemble`. A subfolder of `src` is listed with a final
/// slash, so that `assemble` refuses it.
fn from_folder(folder: &Path) -> Result<Object> {
    let sources = match fs::read_dir(folder.join("src")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => listing.and_then(|it| it.map(|entry| Ok(entry?.file_name())).collect()),
    };
    let sources = sources.at_path(folder)?.into_iter().map(|it| Path::new("src").join(it));
    let mut files = Vec::new();
    for path in sources.chain([PathBuf::from(MANIFEST_FILE)]) {
        let local = folder.join(&path);
        let metadata = local.symlink_metadata().at_path(&local)?;
        let name = path.to_str().ok_or("its name is not UTF-8").at_path(&local)?;
        files.push((format!("{name}{}", if metadata.is_dir() { "/" } else { "" }), metadata));
    }
    let read = |path: &str| {
        // These errors concern a whole file, so they name no field of the definition.
        let invalid = |problem: &dyn Display| Error::invalid("", format!("{path}: {problem}"));
        if !files.iter().any(|(it, metadata)| it == path && metadata.is_file()) {
            return Err(invalid(&"it is a link"));
        }
        fs::read(folder.join(path)).map_err(|error| invalid(&error))
    };
    let lengths = files.iter().map(|(path, metadata)| (path.as_str(), metadata.len()));
    Ok(desktop::assemble("", lengths, read)?)
}

/// `prefix` is the package's folder inside the archive. It is empty, or ends with a slash.
fn from_archive(path: &Path, prefix: &str) -> Result<Object> {
    let (file, scratch) = (fs::File::open(path).at_path(path)?, env::temp_dir());
    let contents = tempfile::tempfile().at_path(&scratch)?;
    // `archive::seal` only checks and unpacks the files, here on the client. `Unwrapped` drops the
    // single outer folder that a download of a repository has.
    let inventory = archive::seal(file, archive::Top::Unwrapped, &scratch, &contents);
    let files = Files::new(inventory?, contents);
    Ok(desktop::assemble(prefix, files.lengths(), |path| files.read_regular(path))?)
}
