//! The package that a command names: one of the caller's folders, or a digest on the worker.

use std::path::{Path, PathBuf};

use stillmade_package::{MANIFEST_FILE, MAX_MANIFEST_BYTES, Manifest, State, desktop};
use stillmade_protocol::{
    Digest, json,
    worker::{Error, File, GetPackage, Object, SealPackage, Standing},
};

use crate::{
    desktop::definition,
    error::{AtPath, CommandError, Result},
    input::{inside, read_text},
    output::note,
    shell::this_command,
    transfer, worker,
};

pub struct PackageRef {
    location: Location,
    pub manifest: Manifest,
}

enum Location {
    /// A folder, and its manifest as it was written.
    Folder(PathBuf, Object),
    Worker(Digest),
}

impl PackageRef {
    /// Finds a package by the path of its folder, or by its digest on the worker.
    pub async fn find(named: &Path) -> Result<Self> {
        let digest = named.to_str().and_then(|it| it.parse().ok()).filter(|_| !named.exists());
        let Some(package) = digest else { return Self::read(named) };
        let sealed = worker::call(&GetPackage { package }).await?.manifest;
        let manifest = Manifest::of_sealed(sealed.into()).map_err(Error::from)?;
        Ok(Self { location: Location::Worker(package), manifest })
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST_FILE);
        let as_desktop = definition::read(if path.exists() { &path } else { folder }, None);
        if as_desktop.is_ok_and(|it| desktop::is_declared(&it)) {
            return Err(desktop::wrong_route().into());
        }
        if folder.is_file() {
            let problem = format!(
                "a package is the folder that holds {MANIFEST_FILE}; name that folder instead of a file"
            );
            return Err(CommandError::at(folder, problem));
        }
        let text = read_text(&path, MAX_MANIFEST_BYTES)?;
        let manifest = Manifest::parse(text.as_bytes()).at_path(&path)?;
        let written = json::decode(&text).at_path(&path)?;
        Ok(Self { location: Location::Folder(folder.into(), written), manifest })
    }

    /// Gives a folder's package to the worker, and returns the package's digest.
    pub async fn seal(&self) -> Result<Digest> {
        let (folder, manifest) = match &self.location {
            Location::Folder(folder, manifest) => (folder, manifest.clone()),
            Location::Worker(digest) => return Ok(*digest),
        };
        let mut files = Vec::new();
        for path in &self.manifest.files {
            files.push(transfer::upload_file(&inside(folder, path.as_ref())?, path.clone()).await?);
        }
        Ok(worker::call(&SealPackage { manifest, files }).await?.package)
    }

    /// Whether the package is a local folder that was never reviewed. Such a package runs as
    /// development without `--development`, and this function tells the user so.
    pub async fn is_draft(&self, package: Digest) -> Result<bool> {
        let is_draft = matches!(self.location, Location::Folder(..))
            && worker::call(&GetPackage { package }).await?.standing == Standing::Unreviewed;
        if is_draft {
            note!(
                "==> the package was never reviewed, so this is development, as its receipts will say"
            );
        }
        Ok(is_draft)
    }

    /// Uploads the files of `--import`. A document above the size limit is stored among the assets
    /// and replaced by its path there, as `native_adapter.py` does.
    pub async fn upload_state(&self, imports: &[(String, String)]) -> Result<Vec<File>> {
        let (state, mut files) = (self.manifest.state.as_ref(), Vec::new());
        for (path, local) in imports {
            let local = Path::new(local);
            let invalid = |error| CommandError::refused(format!("--import {path}: {error}"));
            let mut file = transfer::upload_file(local, path.parse().map_err(invalid)?).await?;
            let is_large = local.metadata().at_path(local)?.len() > State::MAX_DOCUMENT_BYTES;
            let state = state.filter(|it| is_large && it.documents.contains(&file.path));
            if let Some(assets) = state.and_then(|it| it.assets.as_ref()) {
                let spilled = format!("{assets}/{path}");
                files.push(File { path: spilled.parse().map_err(invalid)?, ..file.clone() });
                (file.text, file.blob) = (Some(spilled), None);
            }
            files.push(file);
        }
        Ok(files)
    }
}

/// Adds advice to an error that refuses the package for lack of an admission.
pub fn advise_on_admission(error: CommandError, package: Digest) -> CommandError {
    let (status, again) = (format!("stillmadectl package status {package}"), this_command());
    error.advise(
        "not-admitted",
        &format!("see {status}. To go on anyway, run: {again} --development"),
    )
}
