//! Reads and uploads a baseline: a file in which a person records what the original software does,
//! so that a review can compare an adapter with it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use stillmade_package::{MAX_VALUES_BYTES, PortType};
use stillmade_protocol::{
    Name, RelativePath, json,
    varlink::MAX_REQUEST_BYTES,
    worker::{self as wire, Media, Object},
};

use crate::{
    error::{AtPath, CommandError, Result},
    input::{inside, read_text},
    media::guess_type,
    worker::{self, Worker},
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

pub async fn upload(worker: &mut Worker, file: &Path) -> Result<wire::Baseline> {
    let text = read_text(file, MAX_REQUEST_BYTES as u64)?;
    let Baseline { format_version, method, program, cases } =
        json::parse(text.as_bytes()).at_path(file)?;
    if format_version != FORMAT_VERSION {
        return Err(CommandError::at(
            file,
            format!("formatVersion: this release reads {FORMAT_VERSION}"),
        ));
    }
    let (folder, mut uploaded) = (file.with_file_name("."), Vec::new());
    for Case {
        operation,
        inputs,
        input_files,
        recording,
        outputs,
        output_files,
        documents,
        tolerance,
    } in cases
    {
        let (inputs, input_files) = ports(worker, &folder, inputs, input_files).await?;
        let (outputs, output_files) = ports(worker, &folder, outputs, output_files).await?;
        let mut case = wire::Case {
            operation,
            inputs,
            input_files,
            outputs,
            output_files,
            tolerance,
            ..wire::Case::default()
        };
        if let Some(recording) = recording {
            case.recording = Some(worker::upload(worker, &inside(&folder, &recording)?).await?);
        }
        for (path, local) in documents {
            case.documents
                .get_or_insert_default()
                .insert(path, worker::upload(worker, &inside(&folder, &local)?).await?);
        }
        uploaded.push(case);
    }
    Ok(wire::Baseline { method, program, cases: uploaded })
}

/// Uploads the image, audio and video files among `files`, and adds every other file to `values` as
/// text.
async fn ports(
    worker: &mut Worker,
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
            media.insert(port, Media { blob: worker::upload(worker, &local).await?, mime_type });
        } else {
            values.insert(port.to_string(), read_text(&local, MAX_VALUES_BYTES)?.into());
        }
    }
    Ok((Some(values).filter(|it| !it.is_empty()), Some(media).filter(|it| !it.is_empty())))
}
