//! Feeds a result to a package of the worker's own, as the next Block of a workflow would get it.

use serde_json::{Value, json};
use stillmade_jobs::{packages, runtimes};
use stillmade_policy::COMPUTE;
use stillmade_protocol::{
    Name,
    worker::{Connection, Error, Object, Run, SealPackage, Submit},
};
use stillmade_receipt::digest;

use super::comparison::file_at;
use crate::{
    bench::{Bench, Stop},
    desk::{Ended, Running},
};

/// It returns its request, and prints the hash of each file that it was given.
const SCRIPT: &str = "sha256sum /inputs/*; printf '{\"outputs\": {\"request\": %s}}' \"$(cat /inputs/request.json)\" >result.json";

pub async fn start(bench: &Bench, operation: &Name, result: &Ended) -> Result<Running, Error> {
    let declared = &bench.manifest.operation(Some(operation))?.1.outputs;
    let ports = || {
        declared.iter().filter(|(port, _)| result.conclusion.outputs.contains_key(port.as_str()))
    };
    let inputs = Object::from_iter(
        ports().map(|(name, port)| (name.to_string(), json!({"type": port.kind}))),
    );
    let Value::Object(manifest) = json!({
        "formatVersion": 1, "name": "consumer", "runtime": runtimes::DEFAULT, "profile": COMPUTE.name, "files": [],
        "operations": {"read": {"command": ["sh", "-ec", SCRIPT], "inputs": inputs, "outputs": {"request": {"type": "json"}}}},
    }) else {
        unreachable!("it is an object")
    };
    let package = bench
        .desk
        .store(|store| packages::seal(store, SealPackage { manifest, files: Vec::new() }))
        .await?;
    let connect = |(port, _): (&Name, _)| {
        (port.to_string(), Connection { execution: result.execution, port: port.clone() })
    };
    let run = Run {
        package,
        operation: None,
        inputs: None,
        connections: Some(ports().map(connect).collect()),
    };
    bench
        .desk
        .submit(
            Submit { project: Some(bench.project.clone()), run: Some(run), ..Submit::default() },
            None,
        )
        .await
}

pub async fn expect_reads(bench: &mut Bench, operation: &Name, result: &Ended) -> Result<(), Stop> {
    let ended = match start(bench, operation, result).await {
        Err(error @ Error::InvalidRequest { .. }) => {
            return Err(Stop::with_evidence(
                format!("no job can take the outputs of {operation}"),
                error.to_string(),
            ));
        }
        running => running?.finish().await?,
    };
    let read = bench.expect_success("the consumer", ended)?.conclusion;
    for (port, value) in &result.conclusion.outputs {
        let has_arrived = match file_at(&result.conclusion, port) {
            Some(file) => read.stdout.text.contains(&format!("{}  /inputs/{port}.", file.blob)),
            None => digest(&read.outputs["request"]["inputs"][port]) == digest(value),
        };
        if !has_arrived {
            return Err(Stop::found(format!(
                "a consumer did not get the output {port} of {operation} as it was"
            )));
        }
    }
    Ok(())
}

pub async fn expect_refused(bench: &Bench, operation: &Name, result: &Ended) -> Result<(), Stop> {
    match start(bench, operation, result).await {
        Err(Error::ResultSuperseded { .. }) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => {
            Err(Stop::found(format!("an outdated result of {operation} could still be connected")))
        }
    }
}
