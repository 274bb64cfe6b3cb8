//! Names the files that an operation must leave, and turns them into its outputs and its new state.

use stillmade_domain::{Cause, JobError};
use stillmade_engine::{Captured, JobOutputs, NextStep, RunResult};
use stillmade_package::{ExportFile, MAX_SEQUENCE_ITEMS, Operation, PortType, STDOUT_FILE};
use stillmade_protocol::{
    Name, RelativePath, in_counting_order, json,
    media::MediaType,
    supervisor::Wanted,
    worker::{Failure, Origin},
};
use stillmade_store::{AppliedInputs, Store};

use super::report;
use crate::{
    decoder::{
        DecoderSystem,
        decode::{self, ClaimedFile},
    },
    files::path,
    state::StateSaver,
};

/// What the check of an operation's results needs to remember from the operation's plan.
pub struct OperationCheck {
    pub operation: Operation,
    pub decoder: DecoderSystem,
    pub saver: Option<StateSaver>,
    pub applied: Option<AppliedInputs>,
}

/// Lists the files that hold an operation's outputs.
pub fn wanted(operation: &Operation) -> Vec<Wanted> {
    let declared = operation.files.iter().map(|ExportFile { port, path, mime_type }| {
        let is_sequence = operation.output_type(port) == PortType::Sequence;
        Wanted {
            max_bytes: Some(mime_type.max_bytes()),
            optional: Some(is_optional(operation, port)),
            folder: is_sequence.then_some(true),
            max_files: is_sequence.then_some(MAX_SEQUENCE_ITEMS as u64),
            ..Wanted::file(path.clone())
        }
    });
    let max_bytes = Some(MediaType::Text.max_bytes());
    let printed =
        printed_port(operation).map(|_| Wanted { max_bytes, ..Wanted::file(path(STDOUT_FILE)) });
    declared.chain(printed).collect()
}

fn is_optional(operation: &Operation, port: &Name) -> bool {
    operation.outputs.get(port.as_str()).is_ok_and(|it| it.optional)
}

/// Returns the port whose value is what the command prints, unless that port is a file.
fn printed_port(operation: &Operation) -> Option<&Name> {
    operation.stdout.as_ref().filter(|port| operation.file_of(port).is_none())
}

impl OperationCheck {
    pub fn check(self, store: &Store, result: RunResult) -> Result<NextStep, JobError> {
        let Self { operation, decoder, saver, applied } = self;
        let RunResult { execution, report, failure, mut captured, .. } = result;
        let (mut values, removed) = report::read(report, failure, &operation.value_ports())?;
        if let Some(port) = printed_port(&operation) {
            let mut printed = captured.extract_if(.., |(it, _)| it.path.as_str() == STDOUT_FILE);
            let (_, blob) = printed.next().expect("the file is not optional");
            let value =
                decode::value_of(operation.output_type(port), store.content.read(blob.handle())?);
            let invalid = |it| format!("the standard output is refused at port {port}: {it}");
            let value = value.map_err(|it| Cause::OutputInvalid.failure(invalid(it)))?;
            values.insert(port.to_string(), value);
        }
        let (files, exports) = claim(&operation, &mut captured)?;

        let origin =
            if operation.migrates_from.is_empty() { Origin::Execution } else { Origin::Migration };
        let mut job_outputs = match saver {
            Some(saver) => saver.save(store, captured, &removed, origin)?,
            None if removed.is_empty() => JobOutputs::default(),
            None => {
                let error = json::Error::new("removeAssets", "the operation saves no state");
                return Err(report::invalid(error).into());
            }
        };
        (job_outputs.outputs, job_outputs.applied) = (values, applied);
        job_outputs.blobs.extend(exports.into_iter().map(|(_, blob)| blob));
        if files.iter().any(ClaimedFile::has_decoder) {
            return Ok(NextStep::Run(decode::plan(&decoder, files, job_outputs, Ok)?.into()));
        }
        Ok(decode::add_to_outputs(store, execution, files, Vec::new(), job_outputs)?.into())
    }
}

/// Takes the files of the output ports out of `captured`, which leaves the state.
fn claim(
    operation: &Operation,
    captured: &mut Captured,
) -> Result<(Vec<ClaimedFile>, Captured), Failure> {
    let (mut claimed, mut taken) = (Vec::new(), Vec::new());
    for ExportFile { port, path, mime_type } in &operation.files {
        let is_its = |it: &RelativePath| it == path || it.is_below(path);
        let mut own = Vec::from_iter(captured.extract_if(.., |(it, _)| is_its(&it.path)));
        if own.is_empty() && !is_optional(operation, port) {
            let message = format!("the folder {path:?} of the sequence {port} is empty");
            return Err(Failure {
                path: Some(path.clone()),
                ..Cause::OutputMissing.failure(message)
            });
        }
        own.sort_by_cached_key(|(it, _)| in_counting_order(it.path.as_str()));
        claimed.extend(own.iter().map(|(file, blob)| ClaimedFile {
            port: port.clone(),
            port_type: operation.output_type(port),
            mime_type: *mime_type,
            file: file.clone(),
            blob: blob.handle(),
        }));
        taken.append(&mut own);
    }
    Ok((claimed, taken))
}
