//! Connects a result to a small package of the worker's own, as the next Block of a workflow would be
//! connected.

use std::collections::BTreeMap;

use serde_json::json;
use stillmade_jobs::{packages, runtime};
use stillmade_policy::COMPUTE;
use stillmade_protocol::{
    Digest, Name,
    worker::{Connection, Error, Object, OperationRequest, SealPackage, Submit},
};
use stillmade_receipt::digest;

use crate::{
    client::{FinishedJob, JobGuard},
    port_values::{PortValue, outputs_of},
    test_project::{TestError, TestProject, ensure, ensure_refused},
};

/// The consumer returns the values that it received, and one hash in place of each port's files.
const SCRIPT: &str = r#"
import hashlib, json
values = json.load(open("/inputs/request.json"))["inputs"]
ports = json.load(open("/app/stillmade.json"))["operations"]["read"]["inputs"]
for port in (it for it in ports if ports[it]["description"] == "files"):
    files = values[port].get("items", [values[port]])
    hashes = (hashlib.file_digest(open(it["path"], "rb"), "sha256").hexdigest() for it in files)
    values[port] = hashlib.sha256("".join(hashes).encode()).hexdigest()
json.dump({"outputs": {"received": values}}, open("result.json", "w"))
"#;

async fn start(
    project: &TestProject,
    name: &Name,
    result: &FinishedJob,
) -> Result<JobGuard, Error> {
    let (mut inputs, mut connections) = (Object::new(), BTreeMap::new());
    for (port, declared) in project.manifest.operation(Some(name))?.1.outputs.iter() {
        if result.conclusion.outputs.contains_key(port.as_str()) {
            let connection = Connection { execution: result.execution, port: port.clone() };
            inputs.insert(port.to_string(), json!({"type": declared.kind, "description": if declared.kind.is_media() { "files" } else { "value" }}));
            connections.insert(port.to_string(), connection);
        }
    }
    let manifest = json!({
        "formatVersion": 1, "name": "consumer", "runtime": runtime::DEFAULT, "profile": COMPUTE.name, "files": [],
        "operations": {"read": {"command": ["python3", "-Ic", SCRIPT], "inputs": inputs, "outputs": {"received": {"type": "json"}}}},
    });
    let manifest = serde_json::from_value(manifest).expect("the manifest is an object");
    let request = SealPackage { manifest, files: Vec::new() };
    let package = project.client.store.with(|store| packages::seal(store, request)).await?;
    let connections = Some(connections);
    let run = Some(OperationRequest { connections, ..OperationRequest::of(package) });
    let request = Submit { project: Some(project.id.clone()), run, ..Submit::default() };
    project.client.submit(request, None).await
}

pub async fn expect_reads(
    project: &mut TestProject,
    operation: &Name,
    result: &FinishedJob,
) -> Result<(), TestError> {
    let ended = match start(project, operation, result).await {
        Err(error @ Error::InvalidRequest { .. }) => {
            let detail = format!("no job can take the outputs of {operation}");
            return Err(TestError::with_evidence(detail, error.to_string()));
        }
        running => running?.finish().await?,
    };
    let read = project.expect_success("the consumer", ended)?.conclusion;
    for (port, value) in outputs_of(&result.conclusion) {
        let sent = match value {
            PortValue::Plain(value) => value,
            PortValue::Files(files) => {
                json!(Digest::of(String::from_iter(files.iter().map(|it| it.blob.to_string()))))
            }
        };
        let has_arrived = digest(&read.outputs["received"][port.as_str()]) == digest(&sent);
        let detail = format!("a consumer did not get the output {port} of {operation} as it was");
        ensure(has_arrived, detail)?;
    }
    Ok(())
}

pub async fn expect_refused(
    project: &TestProject,
    operation: &Name,
    result: &FinishedJob,
) -> Result<(), TestError> {
    let started = start(project, operation, result).await;
    let detail = format!("an outdated result of {operation} could still be connected");
    ensure_refused(started, |it| matches!(it, Error::ResultSuperseded { .. }), &detail)
}
