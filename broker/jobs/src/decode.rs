//! Turns files into typed outputs. The decoder reads each file in full, in a sandbox of its own,
//! and the supervisor hashes the bytes that the decoder is given. The bytes that are accepted are
//! therefore the bytes that were stored and decoded.

use std::io;

use serde_json::Value;
use stillmade_domain::{Cause, JobError};
use stillmade_engine::{FileSource, JobOutputs, MountTree, ResultCheck, RunPlan, RunResult, Step};
use stillmade_package::{MAX_VALUES_BYTES, PortType, RESULT_FILE};
use stillmade_policy::{DECODE, layout::TreeMount};
use stillmade_protocol::{
    AssetId, Digest, Name, json,
    media::{Finding, MediaType},
    supervisor::Wanted,
    worker::{Asset, Error, Failure, Object, OutputFile},
};
use stillmade_receipt::canonical;
use stillmade_store::{BlobHandle, Store};

use crate::{files::path, runtime, tools};

/// The port and the file name that the worker gives to a file that was uploaded by itself.
pub const MEDIA_PORT: &str = "media";
/// Video is decoded by this runtime's FFmpeg. Any runtime will do for the other formats.
pub const VIDEO_RUNTIME: &str = "media";

/// A stored file with the type that is claimed for it, before a decoder has confirmed the type.
pub(crate) struct ClaimedFile {
    pub port: Name,
    pub mime_type: MediaType,
    pub file: OutputFile,
    pub blob: BlobHandle,
}

/// Returns the video runtime if any of the types needs it.
pub(crate) fn video_runtime(
    store: &Store,
    types: impl IntoIterator<Item = MediaType>,
) -> Result<Option<Digest>, Error> {
    let has_video = types.into_iter().any(MediaType::is_video);
    has_video.then(|| runtime::usable(store, VIDEO_RUNTIME)).transpose()
}

/// Plans a run that decodes `files` and adds them to `job_outputs`. `finish` may then change
/// or refuse the outputs.
pub(crate) fn plan(
    runtime: Digest,
    files: Vec<ClaimedFile>,
    job_outputs: JobOutputs,
    finish: impl FnOnce(JobOutputs) -> Result<JobOutputs, JobError> + Send + Sync + 'static,
) -> io::Result<RunPlan> {
    let blobs = files.iter().map(|it| (it.file.sha256, it.file.length, it.blob.clone())).collect();
    let types = files.iter().map(|it| it.mime_type.to_string()).collect();
    let reads_video = files.iter().any(|it| it.mime_type.is_video());
    let check = |store: &Store, result| {
        Ok(finish(add_to_outputs(store, files, job_outputs, result)?)?.into())
    };
    Ok(RunPlan { reads_video, ..decoder_run(runtime, types, blobs, Box::new(check))? })
}

/// Each file is given as its digest, length and blob. The decoder finds file N at `/inputs/N`.
pub(crate) fn decoder_run(
    runtime: Digest,
    arguments: Vec<String>,
    files: Vec<(Digest, u64, BlobHandle)>,
    check: ResultCheck,
) -> io::Result<RunPlan> {
    let inputs = files.into_iter().enumerate().map(|(index, (sha256, length, blob))| {
        let file = OutputFile { path: path(index), sha256, length, executable: false };
        (file, FileSource::Blob(blob))
    });
    let program = format!("{}/{}", TreeMount::App.path(), tools::DECODER.name);
    let command = [program].into_iter().chain(arguments).collect();
    Ok(RunPlan {
        trees: vec![
            (TreeMount::App, MountTree::Loose(vec![tools::DECODER.file()?])),
            (TreeMount::Inputs, MountTree::Loose(inputs.collect())),
        ],
        report: Some(Wanted::file(path(RESULT_FILE))),
        ..RunPlan::new(DECODE, runtime, vec![Step { stage: "decode", command }], check)
    })
}

pub(crate) fn check_size(outputs: &Object) -> Result<(), Failure> {
    let text = canonical(outputs);
    let reason = match json::check_parts(&text) {
        _ if text.len() as u64 > MAX_VALUES_BYTES => {
            format!("it is larger than {MAX_VALUES_BYTES} bytes")
        }
        Err(error) => error.reason,
        Ok(()) => return Ok(()),
    };
    Err(Cause::OutputTooLarge.failure(format!("the outputs, as one JSON document: {reason}")))
}

/// Makes an asset and an output value of each decoded file. One refused file fails the whole job.
fn add_to_outputs(
    store: &Store,
    files: Vec<ClaimedFile>,
    mut job_outputs: JobOutputs,
    result: RunResult,
) -> Result<JobOutputs, JobError> {
    let execution = result.execution;
    let failed = |reason: &str| {
        Cause::OutputInvalid.failure(format!("the decoder failed on the files: {reason}"))
    };
    let findings: Vec<Finding> = tools::read_verdict(result).map_err(|it| failed(&it))?;
    if findings.len() != files.len() {
        return Err(failed(tools::NO_VERDICT).into());
    }
    for (ClaimedFile { port, mime_type, file, blob }, finding) in files.into_iter().zip(findings) {
        // The user never chose the port of a file that was uploaded by itself, so a message omits
        // it.
        let is_alone = [port.as_str(), file.path.as_str()] == [MEDIA_PORT; 2];
        let place = if is_alone { String::new() } else { format!(" at port {port}") };
        let invalid = |reason: String| {
            let message =
                format!("the file{place} is refused as {mime_type}: {}", json::shorten(reason));
            Failure { path: Some(file.path.clone()), ..Cause::OutputInvalid.failure(message) }
        };
        let (facts, sha256, bytes) = (finding.map_err(invalid)?, file.sha256, file.length);
        // A job may declare one video container and write another.
        let container = facts.container.as_deref().and_then(MediaType::of_extension);
        let mime_type =
            container.filter(|it| it.is_video() && mime_type.is_video()).unwrap_or(mime_type);
        let (asset, owner) = (AssetId::random(), None);
        let asset = Asset { asset, owner, mime_type, sha256, bytes, facts, execution, port };
        let value = match mime_type {
            MediaType::Json => {
                json::parse(&store.content.read(blob)?).map_err(|it| invalid(it.to_string()))?
            }
            MediaType::Text => {
                let text = String::from_utf8(store.content.read(blob)?)
                    .map_err(|it| invalid(it.to_string()))?;
                Value::from(text.strip_prefix('\u{feff}').unwrap_or(&text))
            }
            _ => asset.value(),
        };
        PortType::of_file(mime_type).check(&value).map_err(invalid)?;
        job_outputs.outputs.insert(asset.port.to_string(), value);
        check_size(&job_outputs.outputs)?;
        job_outputs.assets.push(asset);
        job_outputs.files.push(file);
    }
    Ok(job_outputs)
}
