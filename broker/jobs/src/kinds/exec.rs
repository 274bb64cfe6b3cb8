//! Runs one program with the files that the request brings, and returns the files that it names.

use serde_json::json;
use stillmade_engine::{JobOutputs, JobPlan, Provenance, RunPlan, RunResult, Step};
use stillmade_policy::{COMPUTE, ISOLATION_PROBE, config::Config, layout::TreeMount};
use stillmade_protocol::{
    supervisor::Wanted,
    worker::{Error, Exec},
};
use stillmade_receipt::{Claim, digest};
use stillmade_release::Manifest;
use stillmade_store::Store;

use crate::{
    context::JobContext,
    files,
    job_kind::{JobKind, check_run},
    layers,
};

impl JobKind for Exec {
    fn plan(self, store: &Store, config: &Config, context: JobContext) -> Result<JobPlan, Error> {
        let Self { command, files, outputs, runtime, fresh, packages } = self;
        let (files, outputs) = (files.unwrap_or_default(), outputs.unwrap_or_default());
        let (inputs, contract) = (json!({"command": command}), json!({"files": outputs}));
        let mut provenance = Provenance::new(Claim::Run, digest(&inputs), digest(&contract));
        let uploads = files::uploads(&files);
        let check = Box::new(|store: &Store, result: RunResult| {
            // Planning is too early for this, because a host may plan a job once for the terms of a
            // grant and again to run the job.
            store.content.mark_used(uploads);
            result.failure.map_or(Ok(()), Err)?;
            Ok(JobOutputs::of_files(result.captured).into())
        });
        let profile = context.tighten(COMPUTE)?;
        let runtime = context.runtime(store, runtime.as_deref())?;
        let mut run = RunPlan::new(profile, runtime, vec![Step { stage: "run", command }], check);
        run.is_fresh = fresh == Some(true);
        run.outputs = outputs.into_iter().map(Wanted::file).collect();
        check_run(&run, "exec.command", "exec.outputs")?;
        let layer =
            layers::resolve(store, &config.packages, runtime, &packages.unwrap_or_default())?;
        let mut needs = Vec::new();
        if !files.is_empty() {
            let staged = files::stage(store, "exec.files", files)?;
            run.trees.push((TreeMount::App, staged.tree));
            (provenance.package, needs) = (Some(staged.digest), staged.needs);
        }
        Ok(layers::add_to_job(JobPlan::new(run, provenance, needs), config, layer))
    }
}

/// Plans the job that tests a newly installed runtime.
pub fn plan_probe(store: &Store, config: &Config, manifest: &Manifest) -> Result<JobPlan, Error> {
    let command = vec!["sh".into(), "-ec".into(), format!("{ISOLATION_PROBE}\n{}", manifest.probe)];
    let context = JobContext { pinned_runtime: Some(manifest.digest), ..JobContext::default() };
    let (files, outputs, runtime, packages) = Default::default();
    let request = Exec { command, files, outputs, runtime, fresh: Some(true), packages };
    request.plan(store, config, context)
}
