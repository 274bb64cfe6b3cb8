//! Compute packages: sealing one, and running one of its operations.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;
use stillmade_lifecycle::{Evidence, Plan, Provenance, Step, Tree};
use stillmade_package::{MANIFEST_FILE, MAX_VALUES_BYTES, Manifest, Ports};
use stillmade_policy::{COMPUTE, layout::TreeMount};
use stillmade_protocol::{
    Digest, RelativePath, json,
    supervisor::Wanted,
    worker::{Error, Failure, File, Object, Run, SealPackage},
};
use stillmade_receipt::canonical;
use stillmade_store::{Document, Store};

use crate::{document, files, runtimes};

const REQUEST_FILE: &str = "request.json";
const RESULT_FILE: &str = "result.json";
const REQUEST_FORMAT_VERSION: u32 = 1;

/// What an operation writes to `/work/result.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Report {
    outputs: Option<Object>,
    error: Option<ReportedError>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReportedError {
    code: Option<String>,
    message: String,
}

fn path(name: &'static str) -> RelativePath {
    name.parse().expect("it is a constant")
}

/// The manifest is sealed in canonical form, so how it was saved does not change the digest.
pub fn seal_package(
    store: &Store,
    SealPackage { manifest: raw, mut files }: SealPackage,
) -> Result<Digest, Error> {
    let text = String::from_utf8(canonical(&raw)).expect("JSON is UTF-8");
    let manifest = Manifest::parse(text.as_bytes()).map_err(|error| error.within("manifest"))?;
    if manifest.profile != COMPUTE.name {
        return Err(Error::invalid(
            "manifest.profile",
            format!("a compute package uses {:?}", COMPUTE.name),
        ));
    }
    let listed: BTreeSet<_> = manifest.files.iter().collect();
    let given: BTreeSet<_> = files.iter().map(|file| &file.path).collect();
    if let Some(path) = listed.symmetric_difference(&given).next() {
        let fault = if listed.contains(path) {
            "in the manifest, but not given"
        } else {
            "not in the manifest"
        };
        return Err(Error::invalid("files", format!("{path:?} is {fault}")));
    }
    files.push(File {
        path: path(MANIFEST_FILE),
        executable: None,
        text: Some(text),
        base64: None,
        blob: None,
    });
    let package = files::seal(store, "files", files)?;
    store.records.add_document(Document::Package, package, &raw)?;
    Ok(package)
}

pub(crate) fn plan(store: &Store, Run { package, operation, inputs }: Run) -> Result<Plan, Error> {
    let manifest: Manifest = document(store, Document::Package, package)?;
    let (name, operation) =
        manifest.operation(operation.as_ref()).map_err(|error| error.within("run"))?;
    let inputs = operation
        .inputs
        .check(inputs.unwrap_or_default())
        .map_err(|error| error.within("run.inputs"))?;
    let canonical_inputs = canonical(&inputs);
    if canonical_inputs.len() as u64 > MAX_VALUES_BYTES {
        return Err(Error::invalid(
            "run.inputs",
            format!("they are larger than {MAX_VALUES_BYTES} bytes as JSON"),
        ));
    }
    let request =
        json!({"formatVersion": REQUEST_FORMAT_VERSION, "operation": name, "inputs": inputs});
    let ports = operation.outputs.clone();
    Ok(Plan {
        profile: &COMPUTE,
        runtime: runtimes::resolve(Some(&manifest.runtime))?,
        trees: vec![
            (TreeMount::App, Tree::Stored(package)),
            (TreeMount::Inputs, Tree::File(path(REQUEST_FILE), canonical(&request))),
        ],
        steps: vec![Step { stage: "run", command: operation.command.clone() }],
        outputs: Vec::new(),
        output_folder: None,
        report: Some(Wanted {
            path: path(RESULT_FILE),
            max_bytes: Some(MAX_VALUES_BYTES),
            optional: Some(true),
        }),
        judge: Box::new(move |evidence| judge(&ports, evidence)),
        provenance: Provenance {
            package: Some(package),
            operation: Some(name.clone()),
            inputs: Some(Digest::of(canonical_inputs)),
            ..Provenance::default()
        },
    })
}

fn judge(ports: &Ports, Evidence { failure, report, .. }: Evidence) -> Result<Object, Failure> {
    let invalid = |error: json::Error| {
        Failure::new("result-invalid", format!("/work/{RESULT_FILE}: {error}"))
    };
    match (report.map(json::parse::<Report>), failure) {
        (Some(Ok(Report { error: Some(ReportedError { code, message }), .. })), failure) => {
            Err(Failure {
                code: code.map(json::shorten),
                exit_code: failure.and_then(|failure| failure.exit_code),
                ..Failure::new("operation-error", json::shorten(message.replace('\0', "\u{fffd}")))
            })
        }
        (_, Some(failure)) => Err(failure),
        (Some(Err(error)), None) => Err(invalid(error)),
        (Some(Ok(report)), None) => ports
            .check(report.outputs.unwrap_or_default())
            .map_err(|error| invalid(error.within("outputs"))),
        // An operation that has nothing to return need not say so.
        (None, None) => ports.check(Object::new()).map_err(|_| {
            Failure::new(
                "result-missing",
                format!("the operation ended without writing /work/{RESULT_FILE}"),
            )
        }),
    }
}
