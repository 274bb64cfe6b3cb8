//! A package in one of the caller's folders or on the worker, and inputs for it from the command line.

use std::path::{Path, PathBuf};

use serde_json::Value;
use stillmade_package::{
    MANIFEST_FILE, MAX_MANIFEST_BYTES, MAX_VALUES_BYTES, Manifest, PortType, Ports, State, desktop,
};
use stillmade_protocol::{
    Digest, Label, json,
    worker::{Error, File, GetPackage, Object, SealPackage, Standing},
};

use crate::{
    arguments::Inputs,
    desktop::forms,
    input::{inside, read_text},
    media,
    output::Output,
    stop::Stop,
    worker::{self, Worker},
};

pub struct Package {
    place: Place,
    pub manifest: Manifest,
    raw: Object,
}

enum Place {
    Folder(PathBuf),
    Worker(Digest),
}

impl Package {
    /// Finds a package by the path of its folder, or by its digest on the worker.
    pub async fn find(named: PathBuf) -> Result<Self, Stop> {
        let Some(package) =
            named.to_str().and_then(|it| it.parse().ok()).filter(|_| !named.exists())
        else {
            return Self::read(named);
        };
        let raw = worker::connect().await?.call(&GetPackage { package }).await?.manifest;
        let manifest = Manifest::of_sealed(raw.clone().into()).map_err(Error::from)?;
        Ok(Self { place: Place::Worker(package), manifest, raw })
    }

    /// Whether to run the package in development mode, without an admission. That is so if the
    /// caller asked for it, or if the package is a local folder that was never reviewed.
    pub async fn is_for_development(
        &self,
        worker: &mut Worker,
        package: Digest,
        was_said: bool,
        output: Output,
    ) -> Result<bool, Stop> {
        if was_said || matches!(self.place, Place::Worker(_)) {
            return Ok(was_said);
        }
        let is_unreviewed =
            worker.call(&GetPackage { package }).await?.standing == Standing::Unreviewed;
        if is_unreviewed {
            output.note("==> the package was never reviewed, so this is development, as its receipts will say");
        }
        Ok(is_unreviewed)
    }

    pub fn read(folder: PathBuf) -> Result<Self, Stop> {
        let path = folder.join(MANIFEST_FILE);
        let other = match path.exists() {
            true => forms::read(&path, None),
            false => forms::read(&folder, None),
        };
        if other.is_ok_and(|it| desktop::is_declared(&it)) {
            return Err(desktop::wrong_route().into());
        }
        if folder.is_file() {
            return Err(Stop::at(&folder)(format!(
                "a package is the folder that holds {MANIFEST_FILE}; name that"
            )));
        }
        let text = read_text(&path, MAX_MANIFEST_BYTES)?;
        let manifest = Manifest::parse(text.as_bytes()).map_err(Stop::at(&path))?;
        Ok(Self {
            place: Place::Folder(folder),
            manifest,
            raw: json::decode(&text).map_err(Stop::at(&path))?,
        })
    }

    pub async fn seal(&self, worker: &mut Worker) -> Result<Digest, Stop> {
        let folder = match &self.place {
            Place::Folder(folder) => folder,
            Place::Worker(digest) => return Ok(*digest),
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
    ) -> Result<Vec<File>, Stop> {
        let (state, mut files) = (self.manifest.state.as_ref(), Vec::new());
        for (path, local) in imports {
            let (local, refuse) =
                (Path::new(&local), |it| Stop::refused(format!("--import {path}: {it}")));
            let mut file =
                worker::upload_file(worker, local, path.parse().map_err(refuse)?).await?;
            let is_large =
                local.metadata().map_err(Stop::at(local))?.len() > State::MAX_DOCUMENT_BYTES;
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

/// Converts `--input` and `--input-file` to port values, importing each media file as an asset of
/// the project. `field` names the inputs' place in the request, for error messages.
pub async fn inputs(
    worker: &mut Worker,
    project: Option<&Label>,
    ports: &Ports,
    Inputs { inputs: mut texts, input_files }: Inputs,
    field: &str,
) -> Result<Object, Stop> {
    for (port, file) in input_files {
        let file = Path::new(&file);
        let text = match ports.get(&port).map(|port| port.kind) {
            Ok(kind) if kind.is_media() => {
                media::import(worker, project, kind, file).await?.value().to_string()
            }
            _ => read_text(file, MAX_VALUES_BYTES)?,
        };
        texts.push((port, text));
    }
    Ok(values(ports, texts).map_err(|error| Error::from(error.within(field)))?)
}

/// Parses each value by its port's type, so that `007` and `true` stay text on a text port.
fn values(ports: &Ports, texts: Vec<(String, String)>) -> Result<Object, json::Error> {
    let mut values = Object::new();
    for (name, text) in texts {
        let value = match ports.get(&name)?.kind {
            PortType::Text => Value::String(text),
            kind => json::parse(text.as_bytes()).map_err(|error| {
                let hint = if kind.is_media() { "; for a file, use --input-file" } else { "" };
                json::Error::new(&name, format!("expected {kind}, written as JSON ({error}){hint}"))
            })?,
        };
        if values.insert(name.clone(), value).is_some() {
            return Err(json::Error::new(name, "it is given twice"));
        }
    }
    Ok(values)
}
