//! Writes a model's baseline into a folder, in the form that `--baseline` reads.

use std::path::Path;

use serde_json::{Value, json};
use stillmade_protocol::{
    Digest,
    worker::{Baseline, Case, Media, Object},
};

use super::plan::replace;
use crate::{
    baseline::FORMAT_VERSION,
    destination,
    error::{AtPath, Result},
    output::pretty,
    transfer,
};

const BASELINE_FILE: &str = "baseline.json";
/// The files in this folder are named by their content, so none replaces a different one.
const CASES_FOLDER: &str = "cases";

pub async fn write(baseline: &Baseline, folder: &Path) -> Result<()> {
    let mut cases = Vec::new();
    for case in &baseline.cases {
        cases.push(write_case(case, folder).await?);
    }
    let Baseline { method, program, original, .. } = baseline;
    let document = without_nulls(json!({
        "formatVersion": FORMAT_VERSION, "method": method, "program": program,
        "original": original, "cases": cases,
    }));
    replace(&folder.join(BASELINE_FILE), Some(&pretty(&document)))
}

/// A model's case states no results, because the worker finds those.
async fn write_case(case: &Case, folder: &Path) -> Result<Value> {
    let mut files = Object::new();
    for (port, file) in case.input_files.iter().flatten() {
        let path = format!("{CASES_FOLDER}/{}.{}", file.blob, extension(file));
        download(file.blob, &folder.join(&path)).await?;
        files.insert(port.to_string(), path.into());
    }
    for (port, sequence) in case.input_sequences.iter().flatten() {
        let path = format!("{CASES_FOLDER}/{}", Digest::of(pretty(sequence).as_bytes()));
        for (index, file) in sequence.files.iter().enumerate() {
            let name = format!("{index:05}.{}", extension(file));
            download(file.blob, &folder.join(&path).join(name)).await?;
        }
        files.insert(port.to_string(), path.into());
    }
    let recording = case.recording.map(|blob| (blob, format!("{CASES_FOLDER}/{blob}.json")));
    if let Some((blob, path)) = &recording {
        download(*blob, &folder.join(path)).await?;
    }
    Ok(without_nulls(json!({
        "operation": case.operation, "inputs": case.inputs, "inputFiles": files,
        "inputsFrom": case.inputs_from,
        "recording": recording.map(|(_, path)| path), "tolerance": case.tolerance,
    })))
}

fn extension(file: &Media) -> &str {
    file.extension.as_deref().unwrap_or(file.mime_type.extension())
}

async fn download(blob: Digest, path: &Path) -> Result<()> {
    let file = destination::new_file(path, false)?;
    transfer::download(blob, file.as_file(), path).await?;
    file.persist(path).map(drop).at_path(path)
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    object
}
