//! A baseline lists cases: inputs, and what the original program returns for them. This module checks
//! that a baseline fits a package.

use std::collections::BTreeMap;

use stillmade_jobs::decoder::value_of;
use stillmade_package::{Format, Kind, MAX_VALUES_BYTES, Manifest, Port, PortType, Ports};
use stillmade_protocol::{
    Digest, Name, RelativePath,
    json::Error as Fault,
    worker::{Baseline, Case, CaseOutput, Error, Media, Object, Recording, Sequence},
};
use stillmade_store::Store;

use super::chain;
use crate::{
    original::Procedure,
    port_values::{PortValue, PortValues},
};

const MAX_CASES: usize = 64;
const MAX_PROGRAM_PATHS: usize = 64;
const MAX_METHOD_BYTES: usize = 4096;
const MAX_TOLERANCE: f64 = 0.1;
const FIRST_INPUTS: &str = "a session takes those of its first case";

/// A case of the baseline whose operation and ports match the package.
pub struct CheckedCase {
    /// The case's position in the baseline, counted from 1.
    pub number: usize,
    /// The operation or export that gives the results, or the session itself if that has no export.
    pub operation: Name,
    pub kind: Kind,
    pub inputs: PortValues,
    /// The inputs that are known only once the original has run an earlier case.
    pub inputs_from: BTreeMap<Name, CaseOutput>,
    pub recording: Option<Recording>,
    pub expected: PortValues,
    pub documents: BTreeMap<RelativePath, Digest>,
    pub tolerance: Option<f64>,
}

impl CheckedCase {
    pub fn is_for_session(&self) -> bool {
        self.kind != Kind::Compute
    }

    pub fn states_results(&self) -> bool {
        !self.expected.is_empty() || !self.documents.is_empty()
    }
}

/// The three ways in which a case gives the inputs or the outputs.
type GivenPorts<'a> =
    (&'a Option<Object>, &'a Option<BTreeMap<Name, Media>>, &'a Option<BTreeMap<Name, Sequence>>);

/// Checks whatever can be checked without a package, and returns each case's recording.
pub fn load_recordings(store: &Store, given: &Baseline) -> Result<Vec<Option<Recording>>, Error> {
    let Baseline { method, program, cases, original } = given;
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
    if let Some(Err(mut faults)) = original.as_ref().map(Procedure::read) {
        return Err(faults.remove(0).within("baseline").into());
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
        if has_inputs(case) && case.recording.is_some() && recordings.iter().any(Option::is_some) {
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

fn has_inputs(case: &Case) -> bool {
    case.inputs.is_some()
        || case.input_files.is_some()
        || case.input_sequences.is_some()
        || case.inputs_from.is_some()
}

/// Matches each case to the package. A fault never quotes an expected result, so the model may be shown
/// the fault.
pub fn check_cases(
    store: &Store,
    manifest: &Manifest,
    baseline: &Baseline,
) -> Result<Vec<CheckedCase>, Fault> {
    let mut cases: Vec<CheckedCase> = Vec::new();
    for (index, case) in baseline.cases.iter().enumerate() {
        let checked = check_case(store, manifest, case, &cases, baseline.original.is_some());
        cases.push(checked.map_err(|it| it.within(&format!("cases[{index}]")))?);
    }
    Ok(cases)
}

/// If the worker `runs_original`, it will make up the input files that the case leaves out.
fn check_case(
    store: &Store,
    manifest: &Manifest,
    case: &Case,
    earlier: &[CheckedCase],
    runs_original: bool,
) -> Result<CheckedCase, Fault> {
    let only_export = manifest.exports().next().filter(|_| manifest.exports().count() == 1);
    let (name, operation) = match (&case.operation, only_export) {
        (None, Some(export)) => export,
        (name, _) => manifest.operation(name.as_ref())?,
    };
    if operation.kind == Kind::Session && manifest.exports().next().is_some() {
        return Err(Fault::new("operation", "name one of the package's exports"));
    }
    let is_compute = operation.kind == Kind::Compute;
    if is_compute && case.recording.is_some() {
        return Err(Fault::new("recording", "a compute operation has no display"));
    }
    let given = (&case.inputs, &case.input_files, &case.input_sequences);
    let inputs = read_ports(store, &operation.inputs, given, "input")?;
    let inputs_from = case.inputs_from.clone().unwrap_or_default();
    for (name, origin) in &inputs_from {
        operation.inputs.get(name.as_str()).map_err(|it| it.within("inputsFrom"))?;
        let checked = match (runs_original, inputs.contains_key(name)) {
            (false, _) => Err("only a baseline with `original` can use this; give the file".into()),
            (true, true) => Err("the case gives this input twice".into()),
            (true, false) => chain::check(manifest, earlier, origin),
        };
        checked.map_err(|reason| Fault::new(name, reason).within("inputsFrom"))?;
    }
    if is_compute || !earlier.iter().any(CheckedCase::is_for_session) {
        let is_missing = |(name, port): &(&Name, &Port)| {
            let can_lack =
                port.optional || port.default.is_some() || runs_original && port.kind.is_media();
            !can_lack && !inputs.contains_key(*name) && !inputs_from.contains_key(*name)
        };
        if let Some((name, port)) = operation.inputs.iter().find(is_missing) {
            return Err(Fault::new(
                format!("inputs.{name}"),
                format!("missing; expected {}", port.kind),
            ));
        }
    } else if has_inputs(case) {
        return Err(Fault::new("inputs", FIRST_INPUTS));
    }
    let given = (&case.outputs, &case.output_files, &case.output_sequences);
    let expected = read_ports(store, &operation.outputs, given, "output")?;
    let (documents, saved) =
        (case.documents.clone().unwrap_or_default(), operation.saves(manifest.state.as_ref()));
    let is_saved = |path| saved.is_some_and(|it| it.documents.contains(path) || it.is_asset(path));
    if let Some(path) = documents.keys().find(|it| !is_saved(it)) {
        return Err(Fault::new("documents", format!("the package does not save {path:?}")));
    }
    Ok(CheckedCase {
        number: earlier.len() + 1,
        operation: name.clone(),
        kind: operation.kind,
        recording: None,
        tolerance: case.tolerance,
        inputs,
        inputs_from,
        expected,
        documents,
    })
}

/// `side` is "input" or "output".
fn read_ports(
    store: &Store,
    ports: &Ports,
    (values, files, sequences): GivenPorts,
    side: &str,
) -> Result<PortValues, Fault> {
    let mut read = PortValues::new();
    for (name, value) in values.iter().flatten() {
        let port = ports.get(name).map_err(|it| it.within(&format!("{side}s")))?;
        if port.kind.is_media() {
            return Err(Fault::new(format!("{side}Files"), format!("give {name} here, as a file")));
        }
        port.check(value).map_err(|reason| Fault::new(format!("{side}s.{name}"), reason))?;
        read.insert(name.parse().expect("a port has this name"), PortValue::Plain(value.clone()));
    }
    let single = files.iter().flatten().map(|(name, it)| (name, std::slice::from_ref(it)));
    let several = sequences.iter().flatten().map(|(name, it)| (name, &it.files[..]));
    for (name, files) in single.chain(several) {
        let field = format!("{side}Files");
        let value =
            read_files(store, ports.get(name.as_str()).map_err(|it| it.within(&field))?, files);
        read.insert(name.clone(), value.map_err(|reason| Fault::new(name, reason).within(&field))?);
    }
    Ok(read)
}

pub fn read_files(store: &Store, port: &Port, files: &[Media]) -> Result<PortValue, String> {
    let kind = port.kind;
    match files {
        [Media { blob, .. }] if !kind.is_media() => {
            let Ok(Some((_, ..=MAX_VALUES_BYTES))) = store.content.blob(*blob) else {
                return Err(format!("the port has {kind}, of at most {MAX_VALUES_BYTES} bytes"));
            };
            let value = value_of(kind, store.content.read(*blob).map_err(|it| it.to_string())?);
            return value
                .map(PortValue::Plain)
                .map_err(|_| format!("the file does not hold {kind}"));
        }
        [_] => {}
        [_, ..] if kind == PortType::Sequence => {}
        _ => return Err(format!("the port has {kind}, and these are {} files", files.len())),
    }
    for Media { mime_type, extension, .. } in files {
        if !kind.takes(*mime_type) {
            return Err(format!("the port has {kind}, and this is {mime_type}"));
        }
        let format = extension.clone().map_or(Format::Decoded(*mime_type), Format::Undecoded);
        format.conversion_for(&Default::default(), &port.formats)?;
    }
    Ok(PortValue::Files(files.into()))
}
