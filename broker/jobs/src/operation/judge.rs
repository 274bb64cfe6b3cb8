//! Holds what an operation left against what its package declared.

use serde::Deserialize;
use stillmade_domain::JobError;
use stillmade_engine::{Captured, JobOutputs, NextStep, RunResult};
use stillmade_package::{Operation, Ports, RESULT_FILE};
use stillmade_protocol::{
    Digest, RelativePath, json,
    worker::{Failure, Object, Origin},
};
use stillmade_store::{Applied, Store};

use crate::{
    materialize::{self, Candidate},
    state::Keeper,
};

/// What an operation writes to `/work/result.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Report {
    outputs: Option<Object>,
    remove_assets: Option<Vec<RelativePath>>,
    error: Option<ReportedError>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReportedError {
    code: Option<String>,
    message: String,
}

pub(crate) struct Expectation {
    pub operation: Operation,
    pub decoder_runtime: Digest,
    pub keeper: Option<Keeper>,
    pub applied: Option<Applied>,
}

impl Expectation {
    pub fn judge(self, store: &Store, evidence: RunResult) -> Result<NextStep, JobError> {
        let Self { operation, decoder_runtime, keeper, applied } = self;
        let RunResult { failure, report, captured, .. } = evidence;
        let (outputs, removed) = read(report, failure, &operation.value_ports())?;

        let export = |path: &RelativePath| operation.files.iter().find(|file| file.path == *path);
        let (exports, state): (Captured, Captured) =
            captured.into_iter().partition(|(it, _)| export(&it.path).is_some());
        let origin =
            if operation.migrates_from.is_empty() { Origin::Execution } else { Origin::Migration };
        let mut products = match keeper {
            Some(keeper) => keeper.save(store, state, &removed, origin)?,
            None if removed.is_empty() => JobOutputs::default(),
            None => {
                return Err(invalid(json::Error::new(
                    "removeAssets",
                    "the operation saves no state",
                ))
                .into());
            }
        };
        (products.outputs, products.applied) = (outputs, applied);

        let mut candidates = Vec::new();
        for (file, blob) in exports {
            let declared = export(&file.path).expect("that is how it was picked");
            let (port, mime_type, at) = (declared.port.clone(), declared.mime_type, blob.handle());
            candidates.push(Candidate { port, mime_type, file, at });
            products.blobs.push(blob);
        }
        if candidates.is_empty() {
            materialize::check_size(&products.outputs)?;
            return Ok(products.into());
        }
        Ok(NextStep::Run(materialize::run(decoder_runtime, candidates, products, Ok)?.into()))
    }
}

/// Returns the values of `ports`, and the assets to remove.
fn read(
    report: Option<Vec<u8>>,
    failure: Option<Failure>,
    ports: &Ports,
) -> Result<(Object, Vec<RelativePath>), Failure> {
    match (report.as_deref().map(json::parse::<Report>), failure) {
        (Some(Ok(Report { error: Some(ReportedError { code, message }), .. })), failure) => {
            Err(Failure {
                code: code.map(json::shorten),
                exit_code: failure.and_then(|failure| failure.exit_code),
                ..Failure::new("operation-error", json::shorten(message))
            })
        }
        (_, Some(failure)) => Err(failure),
        (Some(Err(error)), None) => Err(invalid(error)),
        (Some(Ok(Report { outputs, remove_assets, .. })), None) => {
            match ports.check(outputs.unwrap_or_default()) {
                Ok(outputs) => Ok((outputs, remove_assets.unwrap_or_default())),
                Err(error) => Err(invalid(error.within("outputs"))),
            }
        }
        // An operation that has nothing to return need not say so.
        (None, None) => {
            ports.check(Object::new()).map(|outputs| (outputs, Vec::new())).map_err(|_| {
                Failure::new(
                    "result-missing",
                    format!("the operation ended without writing /work/{RESULT_FILE}"),
                )
            })
        }
    }
}

fn invalid(error: json::Error) -> Failure {
    Failure::new("result-invalid", format!("/work/{RESULT_FILE}: {error}"))
}
