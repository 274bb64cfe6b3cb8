//! `stillmadectl run`.

use std::path::Path;

use serde_json::Value;
use stillmade_package::{
    MANIFEST_FILE, MAX_MANIFEST_BYTES, MAX_VALUES_BYTES, Manifest, Operation, PortType, Ports,
};
use stillmade_protocol::{
    json,
    worker::{self as wire, Error, Object, Outcome, SealPackage, Submit},
};

use crate::{
    arguments::Run,
    input::read_text,
    job::{self, Style},
    output::{Output, pretty},
    stop::{Status, Stop},
    worker,
};

pub async fn run(arguments: Run, output: Output) -> Result<Status, Stop> {
    let Run { package: folder, operation, mut inputs, input_files, job } = arguments;
    let manifest_path = folder.join(MANIFEST_FILE);
    let text = read_text(&manifest_path, MAX_MANIFEST_BYTES)?;
    let manifest = Manifest::parse(text.as_bytes()).map_err(Stop::at(&manifest_path))?;
    for (port, file) in input_files {
        inputs.push((port, read_text(Path::new(&file), MAX_VALUES_BYTES)?));
    }
    let (_, Operation { inputs: ports, .. }) =
        manifest.operation(operation.as_ref()).map_err(Error::from)?;
    let inputs = values(ports, inputs).map_err(|error| Error::from(error.within("run.inputs")))?;
    job::check_destination(&job, &[])?;

    let mut worker = worker::connect().await?;
    let mut files = Vec::new();
    for path in &manifest.files {
        let local = folder.join(path);
        // A package from elsewhere must not be able to hand its job the caller's own files.
        let resolve = |path: &Path| path.canonicalize().map_err(Stop::at(path));
        if !resolve(&local)?.starts_with(resolve(&folder)?) {
            return Err(Stop::at(&local)("it is a link that leaves the package; copy the file in"));
        }
        files.push(worker::upload_file(&mut worker, &local, path.clone()).await?);
    }
    let manifest = json::decode(&text).map_err(Stop::at(&manifest_path))?;
    let package = worker.call(&SealPackage { manifest, files }).await?.package;

    let request = Submit {
        run: Some(wire::Run { package, operation, inputs: Some(inputs) }),
        ..Submit::default()
    };
    let end = job::run(worker, request, job, Style::Narrated, output).await?;
    if end.outcome == Outcome::Succeeded {
        output.text(&(pretty(&end.outputs) + "\n"));
    }
    Ok(end.outcome.into())
}

/// The port decides how a text is read, so `007` and `true` stay text where text is wanted.
fn values(ports: &Ports, texts: Vec<(String, String)>) -> Result<Object, json::Error> {
    let mut values = Object::new();
    for (name, text) in texts {
        let value = match ports.get(&name)?.kind {
            PortType::Text => Value::String(text),
            kind => json::parse(text.as_bytes())
                .map_err(|it| json::Error::new(&name, format!("expected {kind}: {it}")))?,
        };
        if values.insert(name.clone(), value).is_some() {
            return Err(json::Error::new(name, "it is given twice"));
        }
    }
    Ok(values)
}
