//! Connects a result to a small package of the worker's own, as the next Block of a workflow would be
//! connected.

use serde_json::{Value, json};
use stillmade_jobs::{packages, runtime};
use stillmade_policy::COMPUTE;
use stillmade_protocol::{
    Name,
    worker::{Connection, Error, Object, Run, SealPackage, Submit},
};
use stillmade_receipt::digest;

use super::comparison::file_at;
use crate::{
    client::{EndedJob, JobHandle},
    test_project::{TestError, TestProject, ensure},
};

/// The consumer returns the request that it received, and prints the hash of each input file.
const SCRIPT: &str = "sha256sum /inputs/*; printf '{\"outputs\": {\"request\": %s}}' \"$(cat /inputs/request.json)\" >result.json";

pub async fn start(
    project: &TestProject,
    operation: &Name,
    result: &EndedJob,
) -> Result<JobHandle, Error> {
    let declared = &project.manifest.operation(Some(operation))?.1.outputs;
    let ports = || {
        declared.iter().filter(|(port, _)| result.conclusion.outputs.contains_key(port.as_str()))
    };
    let inputs = Object::from_iter(
        ports().map(|(name, port)| (name.to_string(), json!({"type": port.kind}))),
    );
    let Value::Object(manifest) = json!({
        "formatVersion": 1, "name": "consumer", "runtime": runtime::DEFAULT, "profile": COMPUTE.name, "files": [],
        "operations": {"read": {"command": ["sh", "-ec", SCRIPT], "inputs": inputs, "outputs": {"request": {"type": "json"}}}},
    }) else {
        unreachable!("the manifest is an object")
    };
    let request = SealPackage { manifest, files: Vec::new() };
    let package = project.client.store(|store| packages::seal(store, request)).await?;
    let connect = |(port, _): (&Name, _)| {
        (port.to_string(), Connection { execution: result.execution, port: port.clone() })
    };
    let connections = Some(ports().map(connect).collect());
    let run = Some(Run { package, operation: None, inputs: None, connections });
    let request = Submit { project: Some(project.id.clone()), run, ..Submit::default() };
    project.client.submit(request, None).await
}

pub async fn expect_reads(
    project: &mut TestProject,
    operation: &Name,
    result: &EndedJob,
) -> Result<(), TestError> {
    let ended = match start(project, operation, result).await {
        Err(error @ Error::InvalidRequest { .. }) => {
            let detail = format!("no job can take the outputs of {operation}");
            return Err(TestError::with_evidence(detail, error.to_string()));
        }
        running => running?.finish().await?,
    };
    let read = project.expect_success("the consumer", ended)?.conclusion;
    for (port, value) in &result.conclusion.outputs {
        let has_arrived = match file_at(&result.conclusion, port) {
            Some(file) => read.stdout.text.contains(&format!("{}  /inputs/{port}.", file.blob)),
            None => digest(&read.outputs["request"]["inputs"][port]) == digest(value),
        };
        let detail = format!("a consumer did not get the output {port} of {operation} as it was");
        ensure(has_arrived, detail)?;
    }
    Ok(())
}

pub async fn expect_refused(
    project: &TestProject,
    operation: &Name,
    result: &EndedJob,
) -> Result<(), TestError> {
    match start(project, operation, result).await {
        Err(Error::ResultSuperseded { .. }) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => Err(TestError::package(format!(
            "an outdated result of {operation} could still be connected"
        ))),
    }
}
