//! Turns files into typed outputs. The decoder reads each file in full, in a sandbox of its own,
//! and the supervisor hashes the bytes that the decoder is given. The bytes that are accepted are
//! therefore the bytes that were stored and decoded.

use std::io;

use serde_json::{Value, json};
use stillmade_domain::{Cause, JobError};
use stillmade_engine::{JobOutputs, RunPlan, RunResult};
use stillmade_package::{MAX_VALUES_BYTES, PortType, extension_of};
use stillmade_protocol::{
    AssetId, ExecutionId, Name, json,
    media::{DecoderOrder, Facts, Finding, MediaType},
    worker::{Asset, Failure, Object, OutputFile},
};
use stillmade_receipt::canonical;
use stillmade_store::{BlobHandle, Store};

use super::{DecoderSystem, answers};

/// The port and the file name that the worker gives to a file that was uploaded by itself.
pub const MEDIA_PORT: &str = "media";

/// A stored file with the type that is claimed for it, before a decoder has confirmed the type.
pub(crate) struct ClaimedFile {
    pub port: Name,
    pub port_type: PortType,
    pub mime_type: MediaType,
    pub file: OutputFile,
    pub blob: BlobHandle,
}

impl ClaimedFile {
    pub fn has_decoder(&self) -> bool {
        self.mime_type != MediaType::Other
    }

    fn refusal(&self, reason: impl ToString) -> Failure {
        let Self { port, port_type, mime_type, file, .. } = self;
        // The user never chose the port of a file that was uploaded by itself, so a message omits it.
        let place = match port_type {
            _ if [port.as_str(), file.path.as_str()] == [MEDIA_PORT; 2] => String::new(),
            PortType::Sequence => format!(" {:?} at port {port}", file.path),
            _ => format!(" at port {port}"),
        };
        let reason = json::shorten(reason.to_string());
        let message = format!("the file{place} is refused as {mime_type}: {reason}");
        Failure { path: Some(file.path.clone()), ..Cause::OutputInvalid.failure(message) }
    }
}

/// Plans a run that decodes `files` and adds them to `job_outputs`. `finish` may then change
/// or refuse the outputs.
pub(crate) fn plan(
    system: &DecoderSystem,
    files: Vec<ClaimedFile>,
    job_outputs: JobOutputs,
    finish: impl FnOnce(JobOutputs) -> Result<JobOutputs, JobError> + Send + Sync + 'static,
) -> io::Result<RunPlan> {
    let known = || files.iter().filter(|it| it.has_decoder());
    let inputs =
        Vec::from_iter(known().map(|it| (it.file.sha256, it.file.length, it.blob.clone())));
    let order = DecoderOrder::Decode(known().map(|it| it.mime_type).collect());
    let (reads_video, count) = (known().any(|it| it.mime_type.is_video()), inputs.len());
    let check = move |store: &Store, result: RunResult| {
        let (execution, findings) = (result.execution, answers(result, count)?);
        Ok(finish(add_to_outputs(store, execution, files, findings, job_outputs)?)?.into())
    };
    Ok(RunPlan { reads_video, ..system.run(&order, inputs, Box::new(check))? })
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

/// Makes an asset and an output value of each file. `findings` has an item for each file that has a
/// decoder. One refused file fails the whole job.
pub(crate) fn add_to_outputs(
    store: &Store,
    execution: ExecutionId,
    files: Vec<ClaimedFile>,
    findings: Vec<Finding>,
    mut job_outputs: JobOutputs,
) -> Result<JobOutputs, JobError> {
    let mut findings = findings.into_iter();
    for claimed in files {
        let facts = match claimed.has_decoder() {
            true => {
                findings.next().expect("the caller counted").map_err(|it| claimed.refusal(it))?
            }
            false => facts_of_undecoded(&claimed.file),
        };
        // A file may be another variant of its type, such as an animated PNG or another video container.
        let found = facts.container.as_deref().and_then(MediaType::of_extension);
        let mime_type =
            found.filter(|it| it.stands_in_for(claimed.mime_type)).unwrap_or(claimed.mime_type);
        let (asset, owner, port) = (AssetId::random(), None, claimed.port.clone());
        let OutputFile { sha256, length: bytes, .. } = claimed.file;
        let asset = Asset { asset, owner, mime_type, sha256, bytes, facts, execution, port };
        let value = job_outputs.outputs.entry(asset.port.as_str()).or_insert(Value::Null);
        match claimed.port_type {
            PortType::Sequence => match value["items"].as_array_mut() {
                Some(items) => items.push(asset.value()),
                None => *value = json!({"kind": PortType::Sequence, "items": [asset.value()]}),
            },
            kind if kind.is_media() => *value = asset.value(),
            kind => {
                let content = store.content.read(claimed.blob.clone())?;
                *value = value_of(kind, content).map_err(|it| claimed.refusal(it))?;
                check_size(&job_outputs.outputs)?;
            }
        }
        job_outputs.assets.push(asset);
        job_outputs.files.push(claimed.file);
    }
    check_size(&job_outputs.outputs)?;
    Ok(job_outputs)
}

/// Reads the value of a port that holds no file: a text as it is, and anything else as JSON.
pub fn value_of(kind: PortType, content: Vec<u8>) -> Result<Value, String> {
    let value = match kind {
        PortType::Text => {
            let text = String::from_utf8(content).map_err(|it| it.to_string())?;
            Value::from(text.strip_prefix('\u{feff}').unwrap_or(&text))
        }
        _ => json::parse(&content).map_err(|it| it.to_string())?,
    };
    kind.check(&value).map(|()| value)
}

/// Many programs go by a file's extension, so that is kept in place of a type.
fn facts_of_undecoded(file: &OutputFile) -> Facts {
    let extension = extension_of(file.path.as_str()).unwrap_or(MediaType::Other.extension().into());
    Facts { decoded: Some(false), extension: Some(extension), ..Facts::default() }
}
