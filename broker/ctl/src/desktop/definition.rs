//! Reads a desktop package's definition, which is one JSON object, from a JSON file, a folder, an
//! archive or a Git repository.
//!
//! A JSON file holds the whole object. The other forms have `manifest.json` and an optional folder
//! `src` with no subfolders. Each file in `src` supplies one more key, which is the file's name up
//! to its first dot.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use stillmade_package::desktop::{self, DesktopPackage, MANIFEST_FILE, MAX_PACKAGE_BYTES};
use stillmade_protocol::{
    Digest, Label, RelativePath, json,
    worker::{Error, Object, SealDesktopPackage},
};
use stillmade_source::{Files, archive};

use crate::{
    arguments::{PackageOrigin, SourceOptions, Subdir},
    error::{AtPath, Result},
    input::read_text,
    output::Output,
    source::{self, SourceKind},
    worker::{self, Worker},
};

/// Reads a package from a local file, folder or archive, without contacting the worker.
pub fn read(path: &Path, subdir: Option<&RelativePath>) -> Result<Object> {
    let prefix = subdir.map_or(String::new(), |it| format!("{it}/"));
    match SourceKind::of(path)? {
        SourceKind::Folder => from_folder(&path.join(prefix)),
        SourceKind::Archive => from_archive(path, &prefix),
        // `SourceKind` has no case for a JSON file, so try any other path as one.
        _ => json::parse(read_text(path, MAX_PACKAGE_BYTES)?.as_bytes()).at_path(path),
    }
}

/// Has the worker check and store a package, and returns the package's digest and definition.
pub async fn seal(
    worker: &mut Worker,
    PackageOrigin { package: path, commit, subdir, fetch_timeout }: &PackageOrigin,
    project: Option<&Label>,
    output: Output,
) -> Result<(Digest, DesktopPackage)> {
    let (subdir, project) = (subdir.clone().and_then(|Subdir(path)| path), project.cloned());
    let request = if commit.is_some()
        || matches!(SourceKind::of(path)?, SourceKind::Url | SourceKind::Id(_))
    {
        let options = SourceOptions {
            commit: commit.clone(),
            project: project.clone(),
            timeout: *fetch_timeout,
            ..Default::default()
        };
        let source = Some(source::find(path, options, None, output).await?.id());
        SealDesktopPackage { source, subdir, project, ..Default::default() }
    } else {
        SealDesktopPackage { definition: Some(read(path, subdir.as_ref())?), ..Default::default() }
    };
    let digest = worker.call(&request).await?.package;
    // If the package came from a repository, only the worker has read the definition. Downloading
    // the stored definition works for every origin.
    let copy = tempfile::NamedTempFile::new().at_path(&env::temp_dir())?;
    worker::download(worker, digest, copy.as_file(), copy.path()).await?;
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
    // These errors concern a whole file, so they name no field of the definition.
    let (no_field, no_prefix) = ("", "");
    let read =
        |path: &str| match files.iter().any(|(it, metadata)| it == path && metadata.is_file()) {
            true => fs::read(folder.join(path))
                .map_err(|it| Error::invalid(no_field, format!("{path}: {it}"))),
            false => Err(Error::invalid(no_field, format!("{path}: it is a link"))),
        };
    Ok(desktop::assemble(
        no_prefix,
        files.iter().map(|(path, it)| (path.as_str(), it.len())),
        read,
    )?)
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
