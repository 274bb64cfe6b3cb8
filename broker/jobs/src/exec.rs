//! A one-off program, with the files that it is given and the files that it returns.

use serde_json::json;
use stillmade_lifecycle::{Plan, Products, Provenance, Run, Step, Tree};
use stillmade_policy::{COMPUTE, layout::TreeMount};
use stillmade_protocol::{
    supervisor::Wanted,
    worker::{Error, Exec},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use crate::{Scope, check, files};

pub(crate) fn plan(store: &Store, scope: Scope, request: Exec) -> Result<Plan, Error> {
    let Exec { command, files, outputs, runtime } = request;
    let outputs = outputs.unwrap_or_default();
    let (inputs, contract) = (json!({"command": command}), json!({"files": outputs}));
    let mut provenance = Provenance::new(Claim::Run, digest(&inputs), digest(&contract));
    let mut run = Run {
        profile: scope.tighten(COMPUTE)?,
        runtime: scope.runtime(store, runtime.as_deref())?,
        trees: Vec::new(),
        steps: vec![Step { stage: "run", command }],
        outputs: outputs.into_iter().map(Wanted::file).collect(),
        output_folder: None,
        report: None,
        judge: Box::new(|_, evidence| match evidence.failure {
            None => Ok(Products::of_files(evidence.captured).into()),
            Some(failure) => Err(failure.into()),
        }),
        checkpoint: None,
    };
    check(&run, "exec.command", "exec.outputs")?;
    if let Some(files) = files.filter(|files| !files.is_empty()) {
        let tree = files::seal(store, "exec.files", files)?;
        run.trees.push((TreeMount::App, Tree::Stored(tree)));
        provenance.package = Some(tree);
    }
    Ok(Plan { needs: provenance.package.into_iter().collect(), run, provenance, restored: None })
}
