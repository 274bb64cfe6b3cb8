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
struct OperationReport {
    outputs: Option<Object>,
    remove_assets: Option<Vec<RelativePath>>,
    error: Option<OperationError>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OperationError {
    code: Option<String>,
    message: String,
}

/// Returns the values of `ports`, and the assets to remove.
pub fn read(
    report: Option<Vec<u8>>,
    failure: Option<Failure>,
    ports: &Ports,
) -> Result<(Object, Vec<RelativePath>), Failure> {
    let report = match (report.as_deref().map(json::parse).transpose(), failure) {
        (Ok(Some(OperationReport { error: Some(error), .. })), failure) => {
            return Err(Failure {
                code: error.code.map(json::shorten),
                exit_code: failure.and_then(|failure| failure.exit_code),
                ..Cause::OperationError.failure(json::shorten(error.message))
            });
        }
        (_, Some(failure)) => return Err(failure),
        (report, None) => report.map_err(invalid)?,
    };
    let Some(OperationReport { outputs, remove_assets, .. }) = report else {
        // An operation that has no required output need not write the file.
        let message = format!(
            "the operation ended without writing /work/{RESULT_FILE}, and neither stdout nor files in its manifest gives each output"
        );
        let outputs =
            ports.check(Object::new()).map_err(|_| Cause::ResultMissing.failure(message))?;
        return Ok((outputs, Vec::new()));
    };
    let outputs = ports.check(outputs.unwrap_or_default());
    Ok((outputs.map_err(|it| invalid(it.within("outputs")))?, remove_assets.unwrap_or_default()))
}

pub fn invalid(error: json::Error) -> Failure {
    Cause::ResultInvalid.failure(format!("/work/{RESULT_FILE}: {error}"))
}
