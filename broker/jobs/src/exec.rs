//! A one-off program, with the files that it is given and the files that it returns.

use serde_json::json;
use stillmade_lifecycle::{Judge, Plan, Products, Provenance, Run, Step, Tree};
use stillmade_policy::{COMPUTE, layout::TreeMount};
use stillmade_protocol::{
    supervisor::Wanted,
    worker::{Error, Exec},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use crate::{Scope, check, files};

pub(crate) fn plan(store: &Store, scope: Scope, request: Exec) -> Result<Plan, Error> {
    let Exec { command, files, outputs, runtime, fresh } = request;
    let outputs = outputs.unwrap_or_default();
    let (inputs, contract) = (json!({"command": command}), json!({"files": outputs}));
    let mut provenance = Provenance::new(Claim::Run, digest(&inputs), digest(&contract));
    let judge: Judge = Box::new(|_, evidence| match evidence.failure {
        None => Ok(Products::of_files(evidence.captured).into()),
        Some(failure) => Err(failure.into()),
    });
    let (profile, runtime) = (scope.tighten(COMPUTE)?, scope.runtime(store, runtime.as_deref())?);
    let mut run = Run::new(profile, runtime, vec![Step { stage: "run", command }], judge);
    run.is_fresh = fresh == Some(true);
    run.outputs = outputs.into_iter().map(Wanted::file).collect();
    check(&run, "exec.command", "exec.outputs")?;
    if let Some(files) = files.filter(|files| !files.is_empty()) {
        let tree = files::seal(store, "exec.files", files)?;
        run.trees.push((TreeMount::App, Tree::Stored(tree)));
        provenance.package = Some(tree);
    }
    let needs = Vec::from_iter(provenance.package);
    Ok(Plan::new(run, provenance, needs))
}
