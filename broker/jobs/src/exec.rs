//! A one-off program, with the files that it is given and the files that it returns.

use serde_json::json;
use stillmade_engine::{JobOutputs, JobPlan, Provenance, ResultCheck, RunPlan, Step};
use stillmade_policy::{COMPUTE, layout::TreeMount};
use stillmade_protocol::{
    supervisor::Wanted,
    worker::{Error, Exec},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use crate::{
    Scope, check,
    files::{self, Given},
};

pub(crate) fn plan(store: &Store, scope: Scope, request: Exec) -> Result<JobPlan, Error> {
    let Exec { command, files, outputs, runtime, fresh } = request;
    let outputs = outputs.unwrap_or_default();
    let (inputs, contract) = (json!({"command": command}), json!({"files": outputs}));
    let mut provenance = Provenance::new(Claim::Run, digest(&inputs), digest(&contract));
    let files = files.unwrap_or_default();
    let uploads = files::uploads(&files);
    let judge: ResultCheck = Box::new(|store, evidence| {
        // Not when the job is planned, since a host may plan it once for its terms and again to run.
        store.content.mark_used(uploads);
        match evidence.failure {
            None => Ok(JobOutputs::of_files(evidence.captured).into()),
            Some(failure) => Err(failure.into()),
        }
    });
    let (profile, runtime) = (scope.tighten(COMPUTE)?, scope.runtime(store, runtime.as_deref())?);
    let mut run = RunPlan::new(profile, runtime, vec![Step { stage: "run", command }], judge);
    run.is_fresh = fresh == Some(true);
    run.outputs = outputs.into_iter().map(Wanted::file).collect();
    check(&run, "exec.command", "exec.outputs")?;
    if files.is_empty() {
        return Ok(JobPlan::new(run, provenance, Vec::new()));
    }
    let Given { tree, digest, needs } = files::give(store, "exec.files", files)?;
    run.trees.push((TreeMount::App, tree));
    provenance.package = Some(digest);
    Ok(JobPlan::new(run, provenance, needs))
}
