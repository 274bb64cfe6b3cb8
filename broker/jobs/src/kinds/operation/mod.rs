//! Runs one operation of a package, and checks the results against the package's manifest.

mod report;

use std::sync::Arc;

use stillmade_domain::JobError;
use stillmade_engine::{
    Captured, JobOutputs, JobPlan, MountTree, NextStep, Provenance, RunPlan, RunResult, StateCheck,
    Step, transactions::results::attested,
};
use stillmade_package::{ExportFile, Kind, MAX_VALUES_BYTES, Manifest, Operation, ensure};
use stillmade_policy::{COMPUTE, INTERACTIVE, config::Config, layout::TreeMount};
use stillmade_protocol::{
    Digest, Name, RelativePath, json,
    supervisor::Wanted,
    worker::{Error, OperationRequest, Origin, Permission},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::{AppliedInputs, Records, Store};

use crate::{
    context::{JobContext, SessionMode},
    decode::{self, ClaimedFile, video_runtime},
    inputs::{RequestedInputs, ResolvedInputs},
    job_kind::JobKind,
    layers,
    packages::Package,
    state::{self, StateSaver},
    tools,
};

/// Finding the hidden paths is a step of its own. The gate reports which step failed, so a job
/// cannot pretend that a path was absent.
pub const FIND_HIDDEN_STAGE: &str = "find-hidden";

impl JobKind for OperationRequest {
    fn plan(self, store: &Store, config: &Config, context: JobContext) -> Result<JobPlan, Error> {
        plan(store, config, context, self, "run")
    }
}

/// What the check of an operation's results needs to remember from the operation's plan.
struct OperationCheck {
    operation: Operation,
    decoder_runtime: Digest,
    saver: Option<StateSaver>,
    applied: Option<AppliedInputs>,
}

impl OperationCheck {
    fn check(self, store: &Store, result: RunResult) -> Result<NextStep, JobError> {
        let Self { operation, decoder_runtime, saver, applied } = self;
        let (values, removed) =
            report::read(result.report, result.failure, &operation.value_ports())?;

        let export = |path: &RelativePath| operation.files.iter().find(|file| file.path == *path);
        let (exports, state): (Captured, Captured) =
            result.captured.into_iter().partition(|(it, _)| export(&it.path).is_some());
        let origin =
            if operation.migrates_from.is_empty() { Origin::Execution } else { Origin::Migration };
        let mut job_outputs = match saver {
            Some(saver) => saver.save(store, state, &removed, origin)?,
            None if removed.is_empty() => JobOutputs::default(),
            None => {
                let error = json::Error::new("removeAssets", "the operation saves no state");
                return Err(report::invalid(error).into());
            }
        };
        (job_outputs.outputs, job_outputs.applied) = (values, applied);
        if exports.is_empty() {
            decode::check_size(&job_outputs.outputs)?;
            return Ok(job_outputs.into());
        }

        let mut files = Vec::new();
        for (file, blob) in exports {
            let declared = export(&file.path).expect("only declared files are exports");
            let (port, mime_type) = (declared.port.clone(), declared.mime_type);
            files.push(ClaimedFile { port, mime_type, file, blob: blob.handle() });
            job_outputs.blobs.push(blob);
        }
        Ok(NextStep::Run(decode::plan(decoder_runtime, files, job_outputs, Ok)?.into()))
    }
}

/// `parent` is the request's field that holds the operation and its inputs.
pub(crate) fn plan(
    store: &Store,
    config: &Config,
    context: JobContext,
    request: OperationRequest,
    parent: &'static str,
) -> Result<JobPlan, Error> {
    let package = store.read(|records| Package::load(records, request.package))?;
    let Manifest { name: application, state: declared, build, .. } = &package.manifest;
    let (name, operation) =
        package.manifest.operation(request.operation.as_ref()).map_err(|it| it.within(parent))?;
    let is_compute = operation.kind == Kind::Compute;
    if !is_compute && context.session_mode.is_none() {
        let reason = format!("{name} needs the application's interface; open a session");
        return Err(json::Error::new("operation", reason).within(parent).into());
    }
    let saves = operation.saves(declared.as_ref());
    let reason = format!("{name} saves state, so it needs a project and a placement");
    ensure(saves.is_none() || context.placement.is_some(), "placement", reason)?;
    let place = context.project.zip(context.placement);
    let given =
        RequestedInputs { values: request.inputs, connections: request.connections, parent };
    let resolve = |records: &Records| -> Result<_, Error> {
        let ports = package.ports_of(Some(name))?;
        let inputs = ResolvedInputs::resolve(records, context.project, ports, given)?;
        let restored = place.map(|(project, it)| records.revisions().current(project, it));
        let restored = restored.transpose()?.flatten();
        let saved = restored.as_ref().map(|it| &it.saved);
        let runtime = match context.pinned_runtime {
            Some(pinned) => pinned,
            None => state::runtime_for(records, &package, operation, saved)?,
        };
        let build = build.map(|it| attested(records, "manifest.build", it)).transpose()?;
        Ok((inputs, restored, runtime, build.and_then(|it| it.bindings.source)))
    };
    let (inputs, restored, runtime, source) = store.read(resolve)?;
    let saved = restored.as_ref().map(|it| &it.saved);
    let layer = match context.pinned_layer {
        Some(id) => Some(stillmade_engine::load_layer(store, id)?),
        None => layers::chosen::for_state(store, &config.packages, &package, runtime, saved)?,
    };
    let layer_id = layer.as_ref().map(|it| it.id);
    let admission = store.read(|records| {
        records.admissions().receipt(package.digest, layer_id.unwrap_or(runtime))
    })?;

    let (mut given, mut command) =
        (inputs.tree(saved.map(|it| it.schema_version)), operation.command.clone());
    let mut steps = Vec::new();
    if let Some(hidden) = context.hidden_paths {
        let find = Vec::from_iter(["find"].into_iter().chain(hidden.iter().map(String::as_str)));
        steps.push(tools::driver_step(FIND_HIDDEN_STAGE, &find));
        let driver = MountTree::Loose(vec![tools::DRIVER.file()?]);
        given = MountTree::Joined(vec![(None, given), (None, driver)]);
        let driver = [tools::DRIVER.in_inputs(), "without".into()];
        command = [&driver, hidden, &["--".into()], &command].concat();
    }
    let mut trees =
        vec![(TreeMount::App, MountTree::Stored(package.digest)), (TreeMount::Inputs, given)];
    if let Some(saved) = saved {
        trees.push((TreeMount::Restore, MountTree::of_state(store, saved.state)?));
    }
    let saver = saves.zip(place).map(|(declared, (project, placement))| StateSaver {
        declared: declared.clone(),
        application: application.clone(),
        package: package.digest,
        runtime,
        layer: layer_id,
        project: project.clone(),
        placement: placement.clone(),
    });
    if let (Some(saver), Some(saved)) = (&saver, saved)
        && operation.migrates_from.is_empty()
    {
        saver.check_loses_nothing(store, saved)?;
    }
    let is_optional =
        |port: &Name| operation.outputs.get(port.as_str()).is_ok_and(|it| it.optional);
    let exports = operation.files.iter().map(|ExportFile { port, path, mime_type }| Wanted {
        max_bytes: Some(mime_type.max_bytes()),
        optional: Some(is_optional(port)),
        ..Wanted::file(path.clone())
    });
    // One grant covers a session and all of its exports.
    let with_exports = context.session_mode == Some(SessionMode::WithExports);
    let (contract, writes_assets) = if context.session_mode.is_some() {
        let has_exports = package.manifest.exports().count() > 0;
        (package.manifest.session_contract(with_exports), with_exports && has_exports)
    } else {
        (operation.export_contract(name, declared.as_ref()), !operation.files.is_empty())
    };
    let permissions = [
        (Permission::AssetRead, !inputs.media.is_empty()),
        (Permission::AssetWrite, writes_assets),
        (Permission::StateWrite, saves.is_some()),
        (Permission::Development, admission.is_none()),
    ];
    let provenance = Provenance {
        package: Some(package.digest),
        operation: Some(name.clone()),
        source,
        build: *build,
        admission,
        assets: inputs.media.iter().map(|(_, it)| it.asset).collect(),
        permissions: permissions.iter().filter(|(_, needed)| *needed).map(|(it, _)| *it).collect(),
        ..Provenance::new(Claim::Run, inputs.applied.digest, digest(&contract))
    };
    let needs =
        inputs.media.iter().map(|(_, asset)| asset.sha256).chain([package.digest]).collect();
    let job = OperationCheck {
        operation: operation.clone(),
        decoder_runtime: video_runtime(store, operation.files.iter().map(|it| it.mime_type))?
            .unwrap_or(runtime),
        saver: saver.clone(),
        applied: context.placement.map(|_| inputs.applied),
    };
    steps.push(Step { stage: "run", command });
    let profile = context.tighten(if is_compute { COMPUTE } else { INTERACTIVE })?;
    // A session's state is captured only at a checkpoint, after the application has saved.
    let state = saver.iter().filter(|_| is_compute).flat_map(StateSaver::wanted);
    let run = RunPlan {
        trees,
        outputs: exports.chain(state).collect(),
        report: is_compute.then(|| tools::optional_report(MAX_VALUES_BYTES)),
        checkpoint: saver.filter(|_| operation.checkpoints).map(checkpoint),
        ..RunPlan::new(profile, runtime, steps, Box::new(|store, result| job.check(store, result)))
    };
    let plan = JobPlan { restored, ..JobPlan::new(run, provenance, needs) };
    Ok(layers::add_to_job(plan, config, layer))
}

fn checkpoint(saver: StateSaver) -> (Vec<Wanted>, StateCheck) {
    let wanted = saver.wanted();
    (wanted, Arc::new(move |store, captured| saver.save(store, captured, &[], Origin::Checkpoint)))
}
