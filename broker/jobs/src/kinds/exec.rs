//! Runs one program with the files that the request brings, and returns the files that it names.

use serde_json::json;
use stillmade_engine::{JobOutputs, JobPlan, MountTree, Provenance, RunPlan, RunResult, Step};
use stillmade_package::{ensure, launcher};
use stillmade_policy::{COMPUTE, ISOLATION_PROBE, config::Config, layout::TreeMount};
use stillmade_protocol::{
    supervisor::Wanted,
    worker::{Error, Exec},
};
use stillmade_receipt::{Claim, digest};
use stillmade_release::Manifest;
use stillmade_store::Store;

use crate::{
    build::prefix::InstalledBuild,
    context::JobContext,
    files,
    job_kind::{JobKind, check_run},
    layers,
};

impl JobKind for Exec {
    fn plan(self, store: &Store, config: &Config, context: JobContext) -> Result<JobPlan, Error> {
        let Self { mut command, files, outputs, mut runtime, fresh, packages, build } = self;
        let (files, outputs) = (files.unwrap_or_default(), outputs.unwrap_or_default());
        let (inputs, contract) = (json!({"command": command}), json!({"files": outputs}));
        let mut provenance = Provenance::new(Claim::Run, digest(&inputs), digest(&contract));
        let (mut packages, mut trees, mut needs) = (packages.unwrap_or_default(), vec![], vec![]);
        let program = command.first().cloned().unwrap_or_default();
        if let Some(build) = build {
            ensure(!command.is_empty(), "exec.command", "it is empty")?;
            let InstalledBuild { source, report, tree, .. } =
                InstalledBuild::load(store, "exec.build", build, context.project)?;
            command = launcher(&report.environment, command);
            runtime.get_or_insert_with(|| report.target_runtime.to_string());
            packages.extend(report.packages.into_iter().flatten());
            trees.push((None, MountTree::Stored(tree)));
            needs.push(tree);
            (provenance.source, provenance.build) = (Some(source), Some(build));
        }
        let uploads = files::uploads(&files);
        let check = Box::new(move |store: &Store, result: RunResult| {
            // Planning is too early for this, because a host may plan a job once for the terms of a
            // grant and again to run the job.
            store.content.mark_used(uploads);
            result.failure.map_or(Ok(()), Err)?;
            Ok(JobOutputs::of_files(result.captured).into())
        });
        let profile = context.tighten(COMPUTE)?;
        let runtime = context.runtime(store, runtime.as_deref())?;
        let mut run =
            RunPlan::new(profile, runtime, vec![Step { stage: "run", command, program }], check);
        run.is_fresh = fresh == Some(true);
        run.outputs = outputs.into_iter().map(Wanted::file).collect();
        check_run(&run, "exec.command", "exec.outputs")?;
        let layer = layers::resolve(store, &config.packages, runtime, &packages)?;
        if !files.is_empty() {
            let staged = files::stage(store, "exec.files", files)?;
            trees.push((None, staged.tree));
            needs.extend(staged.needs);
            provenance.package = Some(staged.digest);
        }
        if trees.len() > 1 {
            MountTree::Joined(trees.clone())
                .gather(store)
                .map_err(|it| it.blaming("exec.files"))?;
        }
        run.trees.extend((!trees.is_empty()).then_some((TreeMount::App, MountTree::Joined(trees))));
        Ok(layers::add_to_job(JobPlan::new(run, provenance, needs), config, layer))
    }
}

/// Plans the job that tests a newly installed runtime.
pub fn plan_probe(store: &Store, config: &Config, manifest: &Manifest) -> Result<JobPlan, Error> {
    let command = vec!["sh".into(), "-ec".into(), format!("{ISOLATION_PROBE}\n{}", manifest.probe)];
    let context = JobContext { pinned_runtime: Some(manifest.digest), ..JobContext::default() };
    let (files, outputs, runtime, packages, build) = Default::default();
    let request = Exec { command, files, outputs, runtime, fresh: Some(true), packages, build };
    request.plan(store, config, context)
}
