//! Turns files into typed outputs. A decoder reads each in full, in a sandbox of its own, and the
//! supervisor hashes what that decoder gets. So the accepted bytes are the stored and decoded ones.

use std::io;

use serde_json::{Value, json};
use stillmade_domain::JobError;
use stillmade_engine::{
    FileSource, JobOutputs, JobPlan, MountTree, Provenance, ResultCheck, RunPlan, RunResult, Step,
};
use stillmade_package::{MAX_VALUES_BYTES, PortType, RESULT_FILE};
use stillmade_policy::{DECODE, layout::TreeMount};
use stillmade_protocol::{
    AssetId, Digest, Name, json,
    media::{Finding, MediaType},
    supervisor::Wanted,
    worker::{Asset, Error, Failure, ImportMedia, Object, OutputFile},
};
use stillmade_receipt::{Claim, canonical, digest};
use stillmade_store::{BlobHandle, Store};

use crate::{Scope, path, runtimes, tools};

const MEDIA_PORT: &str = "media";
/// Video is decoded by this runtime's FFmpeg. Any runtime will do for the other formats.
pub const VIDEO_RUNTIME: &str = "media";

/// A stored file that claims a format.
pub(crate) struct Candidate {
    pub port: Name,
    pub mime_type: MediaType,
    pub file: OutputFile,
    pub at: BlobHandle,
}

/// A job that only decodes a blob.
pub(crate) fn plan(
    store: &Store,
    scope: Scope,
    ImportMedia { blob, mime_type: claimed }: ImportMedia,
) -> Result<JobPlan, Error> {
    let (file, length) = store.content.blob(blob)?.ok_or_else(|| Error::not_found("blob", blob))?;
    let mime_type = type_to_decode(claimed, MediaType::of_file(file)?)?;
    if length > mime_type.max_bytes() {
        let reason = format!(
            "it has {length} bytes; the limit for {mime_type} is {}",
            mime_type.max_bytes()
        );
        return Err(Error::invalid("media.blob", reason));
    }
    let candidate = Candidate {
        port: MEDIA_PORT.parse().expect("it is a constant"),
        mime_type,
        file: OutputFile { path: path(MEDIA_PORT), sha256: blob, length, executable: false },
        at: blob.into(),
    };
    let runtime =
        video_runtime(store, [mime_type])?.map_or_else(|| scope.runtime(store, None), Ok)?;
    let run = run(runtime, vec![candidate], JobOutputs::default(), Ok)?;
    let (inputs, contract) = (json!({"blob": blob}), json!({"mimeType": mime_type}));
    let provenance = Provenance::new(Claim::Decode, digest(&inputs), digest(&contract));
    Ok(JobPlan::new(RunPlan { profile: scope.tighten(DECODE)?, ..run }, provenance, vec![blob]))
}

/// A caller usually has the type from a file's name, so the content overrules it. An image never
/// becomes a sound or a video, though: the caller has a port in mind, and the decoder refuses that.
fn type_to_decode(
    claimed: Option<MediaType>,
    found: Option<MediaType>,
) -> Result<MediaType, Error> {
    let fits = |found: &MediaType| {
        claimed.is_none_or(|claimed| PortType::of_file(claimed) == PortType::of_file(*found))
    };
    found.filter(fits).or(claimed).ok_or_else(|| {
        let reason = "it is not PNG, JPEG, WAV, MP4, MOV, WebM or Matroska; \
                      for text or JSON, give mimeType";
        Error::invalid("media.blob", reason)
    })
}

/// The runtime that a decoder needs for these, if any is a video.
pub(crate) fn video_runtime(
    store: &Store,
    types: impl IntoIterator<Item = MediaType>,
) -> Result<Option<Digest>, Error> {
    let has_video = types.into_iter().any(MediaType::is_video);
    has_video.then(|| runtimes::usable(store, VIDEO_RUNTIME)).transpose()
}

/// The run that adds the candidates to `products` and hands those to `finish`, or fails them all.
pub(crate) fn run(
    runtime: Digest,
    candidates: Vec<Candidate>,
    products: JobOutputs,
    finish: impl FnOnce(JobOutputs) -> Result<JobOutputs, Failure> + Send + Sync + 'static,
) -> io::Result<RunPlan> {
    let files =
        candidates.iter().map(|it| (it.file.sha256, it.file.length, it.at.clone())).collect();
    let types = candidates.iter().map(|it| it.mime_type.to_string()).collect();
    let reads_video = candidates.iter().any(|it| it.mime_type.is_video());
    let judge =
        |store: &Store, evidence| Ok(finish(judge(store, candidates, products, evidence)?)?.into());
    Ok(RunPlan { reads_video, ..decoder_run(runtime, types, files, Box::new(judge))? })
}

/// Each file is its digest, its length and its place. The decoder finds them by their numbers.
pub(crate) fn decoder_run(
    runtime: Digest,
    arguments: Vec<String>,
    files: Vec<(Digest, u64, BlobHandle)>,
    judge: ResultCheck,
) -> io::Result<RunPlan> {
    let inputs = files.into_iter().enumerate().map(|(index, (sha256, length, at))| {
        (OutputFile { path: path(index), sha256, length, executable: false }, FileSource::Blob(at))
    });
    let program = format!("{}/{}", TreeMount::App.path(), tools::DECODER.name);
    let command = [program].into_iter().chain(arguments).collect();
    Ok(RunPlan {
        trees: vec![
            (TreeMount::App, MountTree::Loose(vec![tools::DECODER.file()?])),
            (TreeMount::Inputs, MountTree::Loose(inputs.collect())),
        ],
        report: Some(Wanted::file(path(RESULT_FILE))),
        ..RunPlan::new(DECODE, runtime, vec![Step { stage: "decode", command }], judge)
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
    Err(Failure::new("output-too-large", format!("the outputs, as one JSON document: {reason}")))
}

fn judge(
    store: &Store,
    candidates: Vec<Candidate>,
    mut products: JobOutputs,
    evidence: RunResult,
) -> Result<JobOutputs, JobError> {
    let RunResult { execution, failure, report, .. } = evidence;
    let findings =
        report.filter(|_| failure.is_none()).and_then(|it| json::parse::<Vec<Finding>>(&it).ok());
    let findings = findings.filter(|it| it.len() == candidates.len()).ok_or_else(|| {
        let reason = failure.map_or("it gave no verdict".into(), |it| it.message);
        Failure::new("output-invalid", format!("the decoder failed on the files: {reason}"))
    })?;
    for (Candidate { port, mime_type, file, at }, finding) in candidates.into_iter().zip(findings) {
        // A file that was sent alone got both names from the worker.
        let is_alone = [port.as_str(), file.path.as_str()] == [MEDIA_PORT; 2];
        let place = if is_alone { String::new() } else { format!(" at port {port}") };
        let invalid = |reason: String| Failure {
            path: Some(file.path.clone()),
            ..Failure::new(
                "output-invalid",
                format!("the file{place} is refused as {mime_type}: {}", json::shorten(reason)),
            )
        };
        let (facts, sha256, bytes) = (finding.map_err(invalid)?, file.sha256, file.length);
        // A job may declare one video container and write another.
        let container = facts.container.as_deref().and_then(MediaType::of_extension);
        let mime_type =
            container.filter(|it| it.is_video() && mime_type.is_video()).unwrap_or(mime_type);
        let (asset, owner, port) = (AssetId::random(), None, port.clone());
        let asset = Asset { asset, owner, mime_type, sha256, bytes, facts, execution, port };
        let value = match mime_type {
            MediaType::Json => {
                json::parse(&store.content.read(at)?).map_err(|it| invalid(it.to_string()))?
            }
            MediaType::Text => {
                let text = String::from_utf8(store.content.read(at)?)
                    .map_err(|it| invalid(it.to_string()))?;
                Value::from(text.strip_prefix('\u{feff}').unwrap_or(&text))
            }
            _ => asset.value(),
        };
        PortType::of_file(mime_type).check(&value).map_err(invalid)?;
        products.outputs.insert(asset.port.to_string(), value);
        check_size(&products.outputs)?;
        products.assets.push(asset);
        products.files.push(file);
    }
    Ok(products)
}
