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
    output::Output,
    worker::{self, Worker},
};

pub struct PackageRef {
    location: Location,
    pub manifest: Manifest,
    raw: Object,
}

enum Location {
    Folder(PathBuf),
    Worker(Digest),
}

impl PackageRef {
    /// Finds a package by the path of its folder, or by its digest on the worker.
    pub async fn find(named: PathBuf) -> Result<Self> {
        let Some(package) =
            named.to_str().and_then(|it| it.parse().ok()).filter(|_| !named.exists())
        else {
            return Self::read(named);
        };
        let raw = worker::connect().await?.call(&GetPackage { package }).await?.manifest;
        let manifest = Manifest::of_sealed(raw.clone().into()).map_err(Error::from)?;
        Ok(Self { location: Location::Worker(package), manifest, raw })
    }

    /// Whether to run the package in development mode, without an admission. That is so if the
    /// caller asked for it, or if the package is a local folder that was never reviewed.
    pub async fn is_for_development(
        &self,
        worker: &mut Worker,
        package: Digest,
        was_requested: bool,
        output: Output,
    ) -> Result<bool> {
        if was_requested || matches!(self.location, Location::Worker(_)) {
            return Ok(was_requested);
        }
        let is_unreviewed =
            worker.call(&GetPackage { package }).await?.standing == Standing::Unreviewed;
        if is_unreviewed {
            output.note("==> the package was never reviewed, so this is development, as its receipts will say");
        }
        Ok(is_unreviewed)
    }

    pub fn read(folder: PathBuf) -> Result<Self> {
        let path = folder.join(MANIFEST_FILE);
        let other = match path.exists() {
            true => definition::read(&path, None),
            false => definition::read(&folder, None),
        };
        if other.is_ok_and(|it| desktop::is_declared(&it)) {
            return Err(desktop::wrong_route().into());
        }
        if folder.is_file() {
            return Err(CommandError::at(
                &folder,
                format!(
                    "a package is the folder that holds {MANIFEST_FILE}; name that folder instead of a file"
                ),
            ));
        }
        let text = read_text(&path, MAX_MANIFEST_BYTES)?;
        let manifest = Manifest::parse(text.as_bytes()).at_path(&path)?;
        Ok(Self {
            location: Location::Folder(folder),
            manifest,
            raw: json::decode(&text).at_path(&path)?,
        })
    }

    pub async fn seal(&self, worker: &mut Worker) -> Result<Digest> {
        let folder = match &self.location {
            Location::Folder(folder) => folder,
            Location::Worker(digest) => return Ok(*digest),
        };
        let mut files = Vec::new();
        for path in &self.manifest.files {
            files.push(
                worker::upload_file(worker, &inside(folder, path.as_ref())?, path.clone()).await?,
            );
        }
        Ok(worker.call(&SealPackage { manifest: self.raw.clone(), files }).await?.package)
    }

    /// Uploads the files of `--import`. A document above the size limit is stored among the assets
    /// and replaced by its path there, as `native_adapter.py` does.
    pub async fn upload_state(
        &self,
        worker: &mut Worker,
        imports: Vec<(String, String)>,
    ) -> Result<Vec<File>> {
        let (state, mut files) = (self.manifest.state.as_ref(), Vec::new());
        for (path, local) in imports {
            let (local, refuse) =
                (Path::new(&local), |it| CommandError::refused(format!("--import {path}: {it}")));
            let mut file =
                worker::upload_file(worker, local, path.parse().map_err(refuse)?).await?;
            let is_large = local.metadata().at_path(local)?.len() > State::MAX_DOCUMENT_BYTES;
            let state = state.filter(|it| is_large && it.documents.contains(&file.path));
            if let Some(assets) = state.and_then(|it| it.assets.as_ref()) {
                let spilled = format!("{assets}/{path}");
                files.push(File { path: spilled.parse().map_err(refuse)?, ..file.clone() });
                (file.text, file.blob) = (Some(spilled), None);
            }
            files.push(file);
        }
        Ok(files)
    }
}
