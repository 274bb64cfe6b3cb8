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
    input::read_text,
    output::Output,
    source::{self, Kind},
    stop::Stop,
    worker::{self, Worker},
};

/// Reads a package from a local file, folder or archive, without contacting the worker.
pub fn read(path: &Path, subdir: Option<&RelativePath>) -> Result<Object, Stop> {
    let top = subdir.map_or(String::new(), |it| format!("{it}/"));
    match Kind::of(path)? {
        Kind::Folder => from_folder(&path.join(top)),
        Kind::Archive => from_archive(path, &top),
        _ => json::parse(read_text(path, MAX_PACKAGE_BYTES)?.as_bytes()).map_err(Stop::at(path)),
    }
}

pub async fn seal(
    worker: &mut Worker,
    PackageOrigin { package: path, commit, subdir, fetch_timeout }: &PackageOrigin,
    project: Option<&Label>,
    output: Output,
) -> Result<(Digest, DesktopPackage), Stop> {
    let (subdir, project) = (subdir.clone().and_then(|it| it.0), project.cloned());
    let request = if commit.is_some() || matches!(Kind::of(path)?, Kind::Url | Kind::Id(_)) {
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
    let copy = tempfile::NamedTempFile::new().map_err(Stop::at(&env::temp_dir()))?;
    worker::download(worker, digest, copy.as_file(), copy.path()).await?;
    Ok((digest, DesktopPackage::parse(&read(copy.path(), None)?)?))
}

fn from_folder(folder: &Path) -> Result<Object, Stop> {
    let sources = match fs::read_dir(folder.join("src")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => listing.and_then(|it| it.map(|entry| Ok(entry?.file_name())).collect()),
    };
    let sources =
        sources.map_err(Stop::at(folder))?.into_iter().map(|it| Path::new("src").join(it));
    let mut files = Vec::new();
    for path in sources.chain([PathBuf::from(MANIFEST_FILE)]) {
        let local = folder.join(&path);
        let metadata = local.symlink_metadata().map_err(Stop::at(&local))?;
        let name = path.to_str().ok_or("its name is not UTF-8").map_err(Stop::at(&local))?;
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

fn from_archive(path: &Path, top: &str) -> Result<Object, Stop> {
    let (file, scratch) = (fs::File::open(path).map_err(Stop::at(path))?, env::temp_dir());
    let contents = tempfile::tempfile().map_err(Stop::at(&scratch))?;
    let inventory = archive::seal(file, archive::Top::Unwrapped, &scratch, &contents);
    let files = Files::new(inventory?, contents);
    Ok(desktop::assemble(top, files.lengths(), |path| files.read_regular(path))?)
}
