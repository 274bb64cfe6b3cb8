//! Reads and uploads a baseline: a file in which a person records what the original software does,
//! so that a review can compare an adapter with it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use stillmade_package::{MAX_VALUES_BYTES, PortType};
use stillmade_protocol::{
    Name, RelativePath,
    worker::{self as wire, Media, Object},
};

use crate::{
    error::{CommandError, Result, refuse},
    input::{MAX_FILE_BYTES, inside, read_json, read_text},
    media::guess_type,
    transfer,
};

const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Baseline {
    format_version: u32,
    method: String,
    program: Option<Vec<String>>,
    cases: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Case {
    operation: Option<Name>,
    inputs: Object,
    input_files: BTreeMap<Name, PathBuf>,
    recording: Option<PathBuf>,
    outputs: Object,
    output_files: BTreeMap<Name, PathBuf>,
    documents: BTreeMap<RelativePath, PathBuf>,
    tolerance: Option<f64>,
}

/// Uploads the baseline in `file`, if a file was given.
pub async fn upload(file: Option<&Path>) -> Result<Option<wire::Baseline>> {
    let Some(file) = file else { return Ok(None) };
    let Baseline { format_version, method, program, cases } = read_json(file, MAX_FILE_BYTES)?;
    if format_version != FORMAT_VERSION {
        refuse!("{}: formatVersion: this release reads {FORMAT_VERSION}", file.display());
    }
    let mut uploaded = Vec::new();
    for case in cases {
        uploaded.push(upload_case(case, &file.with_file_name(".")).await?);
    }
    Ok(Some(wire::Baseline { method, program, cases: uploaded }))
}

async fn upload_case(case: Case, folder: &Path) -> Result<wire::Case> {
    let (operation, tolerance) = (case.operation, case.tolerance);
    let mut sent = wire::Case { operation, tolerance, ..wire::Case::default() };
    (sent.inputs, sent.input_files) = ports(folder, case.inputs, case.input_files).await?;
    (sent.outputs, sent.output_files) = ports(folder, case.outputs, case.output_files).await?;
    if let Some(recording) = case.recording {
        sent.recording = Some(transfer::upload(&inside(folder, &recording)?).await?);
    }
    for (path, local) in case.documents {
        let blob = transfer::upload(&inside(folder, &local)?).await?;
        sent.documents.get_or_insert_default().insert(path, blob);
    }
    Ok(sent)
}

/// Uploads the image, audio and video files among `files`, and adds every other file to `values` as
/// text.
async fn ports(
    folder: &Path,
    mut values: Object,
    files: BTreeMap<Name, PathBuf>,
) -> Result<(Option<Object>, Option<BTreeMap<Name, Media>>)> {
    let mut media = BTreeMap::new();
    for (port, file) in files {
        let local = inside(folder, &file)?;
        if values.contains_key(port.as_str()) {
            return Err(CommandError::at(&local, format!("the port {port} has a value too")));
        }
        let mime_type = guess_type(&local)?;
        if PortType::of_file(mime_type).is_media() {
            media.insert(port, Media { blob: transfer::upload(&local).await?, mime_type });
        } else {
            values.insert(port.to_string(), read_text(&local, MAX_VALUES_BYTES)?.into());
        }
    }
    Ok((Some(values).filter(|it| !it.is_empty()), Some(media).filter(|it| !it.is_empty())))
}
