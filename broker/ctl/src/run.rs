//! `stillmadectl run`.

use std::path::Path;

use serde_json::{Value, json};
use stillmade_package::{
    MANIFEST_FILE, MAX_MANIFEST_BYTES, MAX_VALUES_BYTES, Manifest, PortType, Ports,
};
use stillmade_protocol::{
    Digest, json,
    worker::{self as wire, Error, Object, Outcome, SealPackage, Submit},
};

use crate::{
    arguments::Run,
    input::read_text,
    job::{self, Style},
    media,
    output::{Output, pretty},
    project,
    stop::{Status, Stop},
    worker::{self, Worker},
};

pub async fn run(arguments: Run, output: Output) -> Result<Status, Stop> {
    let Run {
        package: folder,
        operation,
        inputs: mut texts,
        input_files,
        project,
        placement,
        actor,
        job,
    } = arguments;
    let manifest_path = folder.join(MANIFEST_FILE);
    let text = read_text(&manifest_path, MAX_MANIFEST_BYTES)?;
    let manifest = Manifest::parse(text.as_bytes()).map_err(Stop::at(&manifest_path))?;
    let (_, declared) = manifest.operation(operation.as_ref()).map_err(Error::from)?;
    if declared.saves(manifest.state.as_ref()).is_some() && placement.is_none() {
        return Err(Stop::refused("the operation saves state; give --project and --placement"));
    }
    job::check_destination(&job, &Vec::from_iter(declared.files.iter().map(|it| it.path.clone())))?;

    let mut worker = worker::connect().await?;
    if let Some(project) = &project {
        project::ensure(&mut worker, project, &actor).await?;
    }
    for (port, file) in input_files {
        let file = Path::new(&file);
        let text = match declared.inputs.get(&port).map(|port| port.kind) {
            Ok(PortType::Image) => {
                let asset = media::import_image(&mut worker, project.as_ref(), file).await?;
                json!({"asset": asset.asset}).to_string()
            }
            _ => read_text(file, MAX_VALUES_BYTES)?,
        };
        texts.push((port, text));
    }
    let inputs =
        values(&declared.inputs, texts).map_err(|error| Error::from(error.within("run.inputs")))?;
    let raw = json::decode(&text).map_err(Stop::at(&manifest_path))?;
    let package = seal(&mut worker, &folder, &manifest, raw).await?;

    let run = wire::Run { package, operation, inputs: Some(inputs), connections: None };
    let work = Submit { placement, run: Some(run), ..Submit::default() };
    let ended = project::perform(project.as_ref(), &actor, work, &job, output).await?;
    job::present(&ended, &job, Style::Narrated, output);
    let end = ended.result.conclusion;
    if end.outcome == Outcome::Succeeded {
        output.text(&(pretty(&end.outputs) + "\n"));
    }
    Ok(end.outcome.into())
}

async fn seal(
    worker: &mut Worker,
    folder: &Path,
    manifest: &Manifest,
    raw: Object,
) -> Result<Digest, Stop> {
    let mut files = Vec::new();
    for path in &manifest.files {
        let local = folder.join(path);
        // A package from elsewhere must not be able to hand its job the caller's own files.
        let resolve = |path: &Path| path.canonicalize().map_err(Stop::at(path));
        if !resolve(&local)?.starts_with(resolve(folder)?) {
            return Err(Stop::at(&local)("it is a link that leaves the package; copy the file in"));
        }
        files.push(worker::upload_file(worker, &local, path.clone()).await?);
    }
    Ok(worker.call(&SealPackage { manifest: raw, files }).await?.package)
}

/// The port decides how a text is read, so `007` and `true` stay text where text is wanted.
fn values(ports: &Ports, texts: Vec<(String, String)>) -> Result<Object, json::Error> {
    let mut values = Object::new();
    for (name, text) in texts {
        let value = match ports.get(&name)?.kind {
            PortType::Text => Value::String(text),
            kind => json::parse(text.as_bytes()).map_err(|error| {
                let hint =
                    if kind == PortType::Image { "; for a file, use --input-file" } else { "" };
                json::Error::new(&name, format!("expected {kind}: {error}{hint}"))
            })?,
        };
        if values.insert(name.clone(), value).is_some() {
            return Err(json::Error::new(name, "it is given twice"));
        }
    }
    Ok(values)
}
