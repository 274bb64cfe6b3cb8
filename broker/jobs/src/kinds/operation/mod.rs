//! Runs one operation of a package, and checks the results against the package's manifest.

mod binding;
mod report;
mod results;

use std::sync::Arc;

use stillmade_engine::{
    JobPlan, MountTree, Provenance, RunPlan, StateCheck, Step, transactions::results::attested,
};
use stillmade_package::{Kind, MAX_VALUES_BYTES, Manifest, Operation, ensure, program_behind};
use stillmade_policy::{config::Config, layout::TreeMount};
use stillmade_protocol::{
    json,
    supervisor::Wanted,
    worker::{Error, OperationRequest, Origin, Permission},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::{Records, Store};

use self::results::OperationCheck;
use crate::{
    context::{JobContext, SessionMode},
    decoder::{DecoderSystem, convert},
    generic_adapter,
    inputs::{RequestedInputs, ResolvedInputs},
    job_kind::JobKind,
    layers,
    packages::{Package, profile_of},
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

    let (steps, mut given) = launch(&package, operation, &inputs, context, parent)?;
    given.push(inputs.tree(saved.map(|it| it.schema_version)));
    let (conversions, mut prerequisites) = (inputs.conversions(), Vec::new());
    if !conversions.is_empty() {
        let (job, files) = convert::plan(store, config, context.project, runtime, conversions)?;
        prerequisites.push(job);
        given.push(files);
    }
    let given = MountTree::Joined(given.into_iter().map(|it| (None, it)).collect());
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
    // One grant covers a session and all of its exports.
    let with_exports = context.session_mode == Some(SessionMode::WithExports);
    let (contract, writes_assets) = if context.session_mode.is_some() {
        let has_exports = package.manifest.exports().count() > 0;
        (package.manifest.session_contract(with_exports), with_exports && has_exports)
    } else {
        (operation.export_contract(name, declared.as_ref()), !operation.files.is_empty())
    };
    let permissions = [
        (Permission::AssetRead, !inputs.files.is_empty()),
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
        assets: inputs.assets().map(|it| it.asset).collect(),
        permissions: permissions.iter().filter(|(_, needed)| *needed).map(|(it, _)| *it).collect(),
        ..Provenance::new(Claim::Run, inputs.applied.digest, digest(&contract))
    };
    let needs = inputs.assets().map(|it| it.sha256).chain([package.digest]).collect();
    // A session prepares the decoders of all its exports.
    let exports = package.manifest.exports().filter(|_| with_exports).map(|(_, it)| it);
    let written = exports.filter(|_| operation.kind == Kind::Session).chain([operation]);
    let decoder_for = |it: &Operation| {
        let packages = it.files.iter().flat_map(|file| file.mime_type.packages_to_read());
        DecoderSystem::with(store, config, packages, || Ok(runtime))
    };
    let decoders = written.map(decoder_for).collect::<Result<Vec<_>, _>>()?;
    let job = OperationCheck {
        operation: operation.clone(),
        decoder: decoders.last().expect("the last is the operation's own").clone(),
        saver: saver.clone(),
        applied: context.placement.map(|_| inputs.applied),
    };
    let profile = profile_of(&package.manifest, operation.kind);
    let reason = format!("its profile {} has no slot; see [slots] in worker.toml", profile.name);
    ensure(!is_compute || config.slots(&profile) > 0, "package", reason)?;
    // A session's state is captured only at a checkpoint, after the application has saved.
    let state = saver.iter().filter(|_| is_compute).flat_map(StateSaver::wanted);
    let check = Box::new(|store: &Store, result| job.check(store, result));
    let run = RunPlan {
        trees,
        outputs: results::wanted(operation).into_iter().chain(state).collect(),
        report: is_compute.then(|| tools::optional_report(MAX_VALUES_BYTES)),
        checkpoint: saver.filter(|_| operation.checkpoints).map(checkpoint),
        prerequisites,
        ..RunPlan::new(context.tighten(profile)?, runtime, steps, check)
    };
    let mut plan = JobPlan { restored, ..JobPlan::new(run, provenance, needs) };
    decoders.iter().for_each(|it| it.prepare_for(&mut plan));
    Ok(layers::add_to_job(plan, config, layer))
}

/// Returns the steps that start an operation, and the worker's own files that they need in `/inputs`.
fn launch(
    package: &Package,
    operation: &Operation,
    inputs: &ResolvedInputs,
    context: JobContext,
    parent: &str,
) -> Result<(Vec<Step>, Vec<MountTree>), Error> {
    let (mut command, mut steps, mut files) = (operation.command.clone(), Vec::new(), Vec::new());
    let driver = |step: &str| vec![tools::DRIVER.in_inputs(), step.into()];
    if operation.is_bound() {
        let bound = binding::files(operation, &inputs.as_seen_by_job());
        files.push(bound.map_err(|error| error.within("inputs").within(parent))?);
        command = [driver("bind"), command].concat();
    }
    if operation.kind != Kind::Compute && package.manifest.has_generic_adapter() {
        files.push(generic_adapter::files()?);
        command = generic_adapter::command(command);
    }
    if let Some(hidden) = context.hidden_paths {
        let find = Vec::from_iter(["find"].into_iter().chain(hidden.iter().map(String::as_str)));
        steps.push(tools::driver_step(FIND_HIDDEN_STAGE, &find));
        command = [&driver("without"), hidden, &["--".into()], &command].concat();
    }
    if operation.is_bound() || context.hidden_paths.is_some() {
        files.push(MountTree::Loose(vec![tools::DRIVER.file()?]));
    }
    steps.push(Step { stage: "run", command, program: program_behind(&operation.command).into() });
    Ok((steps, files))
}

fn checkpoint(saver: StateSaver) -> (Vec<Wanted>, StateCheck) {
    let wanted = saver.wanted();
    (wanted, Arc::new(move |store, captured| saver.save(store, captured, &[], Origin::Checkpoint)))
}
