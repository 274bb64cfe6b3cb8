//! Reads a desktop package from a JSON file, a folder, an archive or a Git repository.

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
    arguments::{PackageOrigin, SourceOptions},
    error::{AtPath, Result},
    input::read_text,
    output::Output,
    source::{self, SourceKind},
    worker::{self, Worker},
};

/// Reads a package from a local file, folder or archive, without contacting the worker.
pub fn read(path: &Path, subdir: Option<&RelativePath>) -> Result<Object> {
    let top = subdir.map_or(String::new(), |it| format!("{it}/"));
    match SourceKind::of(path)? {
        SourceKind::Folder => from_folder(&path.join(top)),
        SourceKind::Archive => from_archive(path, &top),
        _ => json::parse(read_text(path, MAX_PACKAGE_BYTES)?.as_bytes()).at_path(path),
    }
}

pub async fn seal(
    worker: &mut Worker,
    PackageOrigin { package: path, commit, subdir, fetch_timeout }: &PackageOrigin,
    project: Option<&Label>,
    output: Output,
) -> Result<(Digest, DesktopPackage)> {
    let (subdir, project) = (subdir.clone().and_then(|it| it.0), project.cloned());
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
    let copy = tempfile::NamedTempFile::new().at_path(&env::temp_dir())?;
    worker::download(worker, digest, copy.as_file(), copy.path()).await?;
    Ok((digest, DesktopPackage::parse(&read(copy.path(), None)?)?))
}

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
    let read =
        |path: &str| match files.iter().any(|(it, metadata)| it == path && metadata.is_file()) {
            true => fs::read(folder.join(path))
                .map_err(|it| Error::invalid("", format!("{path}: {it}"))),
            false => Err(Error::invalid("", format!("{path}: it is a link"))),
        };
    Ok(desktop::assemble("", files.iter().map(|(path, it)| (path.as_str(), it.len())), read)?)
}

fn from_archive(path: &Path, top: &str) -> Result<Object> {
    let (file, scratch) = (fs::File::open(path).at_path(path)?, env::temp_dir());
    let contents = tempfile::tempfile().at_path(&scratch)?;
    let inventory = archive::seal(file, archive::Top::Unwrapped, &scratch, &contents);
    let files = Files::new(inventory?, contents);
    Ok(desktop::assemble(top, files.lengths(), |path| files.read_regular(path))?)
}
