//! Reads the file in which an operation reports its values or its error.

use serde::Deserialize;
use stillmade_domain::Cause;
use stillmade_package::{Ports, RESULT_FILE};
use stillmade_protocol::{
    RelativePath, json,
    worker::{Failure, Object},
};

/// The content of `/work/result.json`.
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

/// Returns the values of `ports`, and the assets to remove.
pub fn read(
    report: Option<Vec<u8>>,
    failure: Option<Failure>,
    ports: &Ports,
) -> Result<(Object, Vec<RelativePath>), Failure> {
    match (report.as_deref().map(json::parse::<Report>), failure) {
        (Some(Ok(Report { error: Some(ReportedError { code, message }), .. })), failure) => {
            Err(Failure {
                code: code.map(json::shorten),
                exit_code: failure.and_then(|failure| failure.exit_code),
                ..Cause::OperationError.failure(json::shorten(message))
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
        // An operation that has no required output need not write the file.
        (None, None) => {
            ports.check(Object::new()).map(|outputs| (outputs, Vec::new())).map_err(|_| {
                Cause::ResultMissing
                    .failure(format!("the operation ended without writing /work/{RESULT_FILE}"))
            })
        }
    }
}

pub fn invalid(error: json::Error) -> Failure {
    Cause::ResultInvalid.failure(format!("/work/{RESULT_FILE}: {error}"))
}
