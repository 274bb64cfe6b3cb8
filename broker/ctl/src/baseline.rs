//! Reads and uploads a baseline: a file in which a person records what the original software does,
//! or how to run it, so that a review can compare an adapter with it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use stillmade_protocol::{
    Name, RelativePath,
    media::MediaType,
    worker::{self as wire, CaseOutput, Media, Object, Sequence},
};

use crate::{
    error::{CommandError, Result, refuse},
    input::{MAX_FILE_BYTES, files_in, inside, read_json},
    media, transfer,
};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Baseline {
    format_version: u32,
    method: String,
    program: Option<Vec<String>>,
    original: Option<Object>,
    cases: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Case {
    operation: Option<Name>,
    inputs: Object,
    input_files: BTreeMap<Name, PathBuf>,
    inputs_from: Option<BTreeMap<Name, CaseOutput>>,
    recording: Option<PathBuf>,
    outputs: Object,
    output_files: BTreeMap<Name, PathBuf>,
    documents: BTreeMap<RelativePath, PathBuf>,
    tolerance: Option<f64>,
}

/// Uploads the baseline in `file`, if a file was given.
pub async fn upload(file: Option<&Path>) -> Result<Option<wire::Baseline>> {
    let Some(file) = file else { return Ok(None) };
    let Baseline { format_version, method, program, original, cases } =
        read_json(file, MAX_FILE_BYTES)?;
    if format_version != FORMAT_VERSION {
        refuse!("{}: formatVersion: this release reads {FORMAT_VERSION}", file.display());
    }
    let mut uploaded = Vec::new();
    for case in cases {
        uploaded.push(upload_case(case, &file.with_file_name(".")).await?);
    }
    Ok(Some(wire::Baseline { method, program, original, cases: uploaded }))
}

async fn upload_case(case: Case, folder: &Path) -> Result<wire::Case> {
    let (operation, inputs_from, tolerance) = (case.operation, case.inputs_from, case.tolerance);
    let mut sent = wire::Case { operation, inputs_from, tolerance, ..wire::Case::default() };
    (sent.inputs, sent.input_files, sent.input_sequences) =
        ports(folder, case.inputs, case.input_files).await?;
    (sent.outputs, sent.output_files, sent.output_sequences) =
        ports(folder, case.outputs, case.output_files).await?;
    if let Some(recording) = case.recording {
        sent.recording = Some(transfer::upload(&inside(folder, &recording)?).await?);
    }
    for (path, local) in case.documents {
        let blob = transfer::upload(&inside(folder, &local)?).await?;
        sent.documents.get_or_insert_default().insert(path, blob);
    }
    Ok(sent)
}

type UploadedPorts =
    (Option<Object>, Option<BTreeMap<Name, Media>>, Option<BTreeMap<Name, Sequence>>);

/// Uploads files, and folders as sequences. A `.txt` or `.json` file is sent as a file too, and the worker
/// reads it for a port that takes a value.
async fn ports(
    folder: &Path,
    values: Object,
    paths: BTreeMap<Name, PathBuf>,
) -> Result<UploadedPorts> {
    let (mut files, mut sequences) = (BTreeMap::new(), BTreeMap::new());
    for (port, path) in paths {
        let local = inside(folder, &path)?;
        if values.contains_key(port.as_str()) {
            return Err(CommandError::at(&local, format!("the port {port} has a value too")));
        }
        let mut uploaded = Vec::new();
        for file in files_in(&local)? {
            let mime_type = media::known_type(&file)?.unwrap_or(MediaType::Other);
            uploaded.push(media::upload(&file, mime_type).await?);
        }
        match local.is_dir() {
            true => drop(sequences.insert(port, Sequence { files: uploaded })),
            false => files.extend(uploaded.pop().map(|it| (port, it))),
        }
    }
    Ok((
        Some(values).filter(|it| !it.is_empty()),
        Some(files).filter(|it| !it.is_empty()),
        Some(sequences).filter(|it| !it.is_empty()),
    ))
}
