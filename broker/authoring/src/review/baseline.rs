//! A baseline lists cases: inputs, and what the original program returns for them. This module checks
//! that a baseline fits a package, and has enough cases for every gate.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use stillmade_package::{Kind, Manifest, Operation, PortType, Ports};
use stillmade_protocol::{
    Digest, Name,
    json::Error as Fault,
    worker::{Baseline, Case, Error, Media, Object, Recording},
};
use stillmade_receipt::digest;
use stillmade_store::Store;

use super::gates::GateId;

const MAX_CASES: usize = 64;
const MAX_PROGRAM_PATHS: usize = 64;
const MAX_METHOD_BYTES: usize = 4096;
const MAX_TOLERANCE: f64 = 0.1;
const FIRST_INPUTS: &str = "a session takes those of its first case";

/// A case of the baseline whose operation and ports match the package.
pub struct CheckedCase {
    /// The case's position in the baseline, counted from 1.
    pub number: usize,
    pub case: Case,
    /// This is `None` for a session that has no export.
    pub operation: Option<Name>,
    pub is_for_session: bool,
    pub recording: Option<Recording>,
}

impl CheckedCase {
    pub fn gives(&self, port: &Name) -> bool {
        digest_at(port, &self.case.inputs, &self.case.input_files).is_some()
    }

    pub fn expectation(&self, port: &Name) -> Option<Digest> {
        digest_at(port, &self.case.outputs, &self.case.output_files)
    }
}

type FilesByPort = Option<BTreeMap<Name, Media>>;

fn digest_at(port: &Name, values: &Option<Object>, files: &FilesByPort) -> Option<Digest> {
    let value = values.as_ref().and_then(|it| it.get(port.as_str())).map(digest);
    value.or_else(|| Some(files.as_ref()?.get(port)?.blob))
}

/// Checks whatever can be checked without a package, and returns each case's recording.
pub fn load_recordings(store: &Store, given: &Baseline) -> Result<Vec<Option<Recording>>, Error> {
    let Baseline { method, program, cases } = given;
    let invalid = |field: &str, reason: String| Error::invalid(format!("baseline.{field}"), reason);
    if method.trim().is_empty() || method.len() > MAX_METHOD_BYTES || method.contains('\0') {
        let reason = format!("say how it was made, in up to {MAX_METHOD_BYTES} bytes");
        return Err(invalid("method", reason));
    }
    if cases.len() > MAX_CASES {
        return Err(invalid("cases", format!("there are more than {MAX_CASES}")));
    }
    if program.iter().flatten().count() > MAX_PROGRAM_PATHS {
        return Err(invalid("program", format!("there are more than {MAX_PROGRAM_PATHS}")));
    }
    for blob in given.blobs() {
        store.content.blob(blob)?.ok_or_else(|| Error::not_found("blob", blob))?;
    }
    let mut recordings: Vec<Option<Recording>> = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let at = |key| format!("cases[{index}].{key}");
        if !(0.0..=MAX_TOLERANCE).contains(&case.tolerance.unwrap_or(0.0)) {
            return Err(invalid(&at("tolerance"), format!("it is from 0 to {MAX_TOLERANCE}")));
        }
        let has_inputs = case.inputs.is_some() || case.input_files.is_some();
        if has_inputs && case.recording.is_some() && recordings.iter().any(Option::is_some) {
            return Err(invalid(&at("inputs"), FIRST_INPUTS.into()));
        }
        let field = at("recording");
        let load = |blob| match store.content.blob(blob)? {
            Some((_, ..=Recording::MAX_BYTES)) => Recording::parse(&store.content.read(blob)?)
                .map_err(|it| invalid(&field, it.to_string())),
            _ => Err(invalid(&field, format!("it has more than {} bytes", Recording::MAX_BYTES))),
        };
        recordings.push(case.recording.map(load).transpose()?);
    }
    Ok(recordings)
}

/// Matches each case to the package. A fault never quotes an expected result, so the model may be shown
/// the fault.
pub fn check_cases(manifest: &Manifest, baseline: &Baseline) -> Result<Vec<CheckedCase>, Fault> {
    let mut cases: Vec<CheckedCase> = Vec::new();
    for (index, case) in baseline.cases.iter().enumerate() {
        let is_first_of_session = cases.iter().all(|it| !it.is_for_session);
        let checked = check_case(manifest, case, index + 1, is_first_of_session);
        cases.push(checked.map_err(|it| it.within(&format!("cases[{index}]")))?);
    }
    Ok(cases)
}

fn check_case(
    manifest: &Manifest,
    case: &Case,
    number: usize,
    is_first_of_session: bool,
) -> Result<CheckedCase, Fault> {
    let only_export = manifest.exports().next().filter(|_| manifest.exports().count() == 1);
    let (name, operation) = match (&case.operation, only_export) {
        (None, Some(export)) => export,
        (name, _) => manifest.operation(name.as_ref())?,
    };
    let is_for_session = operation.kind != Kind::Compute;
    if operation.kind == Kind::Session && manifest.exports().next().is_some() {
        return Err(Fault::new("operation", "name one of the package's exports"));
    }
    if !is_for_session && case.recording.is_some() {
        return Err(Fault::new("recording", "a compute operation has no display"));
    }
    if !is_for_session || is_first_of_session {
        let given = with_files(&operation.inputs, &case.inputs, &case.input_files, "inputFiles")?;
        operation.inputs.check(given).map_err(|it| it.within("inputs"))?;
    } else if case.inputs.is_some() || case.input_files.is_some() {
        return Err(Fault::new("inputs", FIRST_INPUTS));
    }
    let outputs = with_files(&operation.outputs, &case.outputs, &case.output_files, "outputFiles")?;
    for (port, value) in outputs {
        let kind = operation.outputs.get(&port).map_err(|it| it.within("outputs"))?.kind;
        kind.check(&value).map_err(|reason| Fault::new(format!("outputs.{port}"), reason))?;
    }
    let saved = operation.saves(manifest.state.as_ref());
    let is_saved = |path| saved.is_some_and(|it| it.documents.contains(path) || it.is_asset(path));
    if let Some(path) = case.documents.iter().flat_map(BTreeMap::keys).find(|it| !is_saved(it)) {
        return Err(Fault::new("documents", format!("the package does not save {path:?}")));
    }
    let operation = Some(name.clone()).filter(|_| operation.kind != Kind::Session);
    Ok(CheckedCase { number, case: case.clone(), operation, is_for_session, recording: None })
}

/// Returns `values` with a placeholder asset for each file, so that the ports can check both together.
fn with_files(
    ports: &Ports,
    values: &Option<Object>,
    files: &FilesByPort,
    field: &str,
) -> Result<Object, Fault> {
    let mut values = values.clone().unwrap_or_default();
    let takes_file = |port: &&String| ports.get(port).is_ok_and(|it| it.kind.is_media());
    if let Some(port) = values.keys().find(takes_file) {
        return Err(Fault::new(field, format!("give {port} here, as a file")));
    }
    for (port, Media { mime_type, .. }) in files.iter().flatten() {
        let kind = ports.get(port.as_str()).map_err(|it| it.within(field))?.kind;
        if !kind.is_media() || PortType::of_file(*mime_type) != kind {
            let reason = format!("the port has {kind}, and this is {mime_type}");
            return Err(Fault::new(format!("{field}.{port}"), reason));
        }
        values.insert(port.to_string(), json!({"asset": ""}));
    }
    Ok(values)
}

/// An operation that only checks or migrates saved state has no result to compare.
fn only_maintains_state(operation: &Operation) -> bool {
    operation.outputs.iter().next().is_none()
        && (operation.checks_state || !operation.migrates_from.is_empty())
}

pub fn gaps(manifest: &Manifest, cases: &[CheckedCase]) -> Vec<(GateId, String)> {
    let mut gaps = Vec::new();
    let mut add_gap = |gate, text: String| gaps.push((gate, text));
    if manifest.session.is_some() {
        let session = Vec::from_iter(cases.iter().filter(|it| it.is_for_session));
        if session.first().is_none_or(|it| it.case.recording.is_none()) {
            let text = "nobody has supplied the recording of an edit, in the session's first case";
            add_gap(GateId::Edit, text.into());
        }
        if !session.iter().skip(1).any(|it| it.case.recording.is_some()) {
            let text = "nobody has supplied the recording of a second edit, in a later case";
            add_gap(GateId::Restore, text.into());
        }
    }
    if cases.is_empty() {
        add_gap(GateId::Baseline, "nobody has supplied a baseline".into());
        return gaps;
    }
    for checked in cases {
        let Case { outputs, output_files, documents, .. } = &checked.case;
        let expected = outputs.iter().flatten().count()
            + output_files.iter().flatten().count()
            + documents.iter().flatten().count();
        if expected == 0 && (checked.is_for_session || cases.len() == checked.number) {
            let text = format!("case {} expects no output or document", checked.number);
            add_gap(GateId::Baseline, text);
        }
    }
    for (name, operation) in manifest.operations() {
        if operation.kind != Kind::Session && !only_maintains_state(operation) {
            gaps.extend(gap_in(name, operation, cases));
        }
    }
    if gaps.is_empty() && cases.len() == 1 {
        gaps.push((GateId::Stale, "a second case must outdate the state of the first".into()));
    }
    gaps
}

/// Returns the first thing that the cases of one operation lack.
fn gap_in(name: &Name, operation: &Operation, cases: &[CheckedCase]) -> Option<(GateId, String)> {
    let own = Vec::from_iter(cases.iter().filter(|it| it.operation.as_ref() == Some(name)));
    let Some(first) = own.first() else {
        return Some((GateId::Baseline, format!("no case runs {name}")));
    };
    let (outputs, is_compute) = (|| operation.outputs.iter(), operation.kind == Kind::Compute);
    let expected = |it: &Case| json!([it.outputs, it.output_files, it.documents]);
    let are_alike = own.iter().all(|it| expected(&it.case) == expected(&first.case));
    if is_compute && outputs().next().is_some() && are_alike {
        let text = format!("{name} needs two cases that expect different outputs");
        return Some((GateId::Outputs, text));
    }
    let is_expected = |port| own.iter().any(|it| it.expectation(port).is_some());
    if let Some((port, _)) = outputs().find(|(port, it)| !it.optional && !is_expected(port)) {
        return Some((GateId::Baseline, format!("no case expects the output {port} of {name}")));
    }
    let has_one_file = |port: &Name| {
        let files = own.iter().filter_map(|it| it.case.output_files.as_ref()?.get(port));
        BTreeSet::from_iter(files.map(|it| it.blob)).len() == 1
    };
    let (port, _) = outputs().find(|(port, _)| is_compute && has_one_file(port))?;
    Some((GateId::Outputs, format!("{name} needs two cases that expect different files at {port}")))
}
