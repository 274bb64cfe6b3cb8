//! Plans one operation of a package.

mod judge;

use std::sync::Arc;

use stillmade_engine::{
    JobPlan, MountTree, Provenance, RunPlan, StateCheck, Step, ledger::attested,
};
use stillmade_package::{ExportFile, Kind, MAX_VALUES_BYTES, Manifest, RESULT_FILE};
use stillmade_policy::{COMPUTE, INTERACTIVE, layout::TreeMount};
use stillmade_protocol::{
    Name, json,
    supervisor::Wanted,
    worker::{self, Error, Origin, Permission},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use self::judge::Expectation;
use crate::{
    Scope, Sitting,
    inputs::{Given, Inputs},
    materialize::video_runtime,
    packages::Package,
    path,
    state::{self, Keeper},
    tools,
};

/// A step of its own, so that the gate and not the job's log says that a path to hide is absent.
pub const FIND_HIDDEN_STAGE: &str = "find-hidden";

/// `parent` is the request's field that holds the operation and its inputs.
pub(crate) fn plan(
    store: &Store,
    scope: Scope,
    request: worker::Run,
    parent: &'static str,
) -> Result<JobPlan, Error> {
    let package = store.read(|records| Package::load(records, request.package))?;
    let Manifest { name: application, state: declared, build, .. } = &package.manifest;
    let (name, operation) =
        package.manifest.operation(request.operation.as_ref()).map_err(|it| it.within(parent))?;
    let is_compute = operation.kind == Kind::Compute;
    if !is_compute && scope.sitting.is_none() {
        let reason = format!("{name} needs the application's interface; open a session");
        return Err(json::Error::new("operation", reason).within(parent).into());
    }
    let saves = operation.saves(declared.as_ref());
    if saves.is_some() && scope.placement.is_none() {
        return Err(Error::invalid(
            "placement",
            format!("{name} saves state, so it needs a project and a placement"),
        ));
    }
    let given = Given { values: request.inputs, connections: request.connections, parent };
    let (inputs, restored, runtime, source, admission) =
        store.read(|records| -> Result<_, Error> {
            let inputs =
                Inputs::resolve(records, scope.project, package.ports_of(Some(name))?, given)?;
            let place = scope.project.zip(scope.placement);
            let restored = place
                .map(|(project, it)| records.current_revision(project, it))
                .transpose()?
                .flatten();
            let saved = restored.as_ref().map(|it| &it.saved);
            let runtime = scope
                .runtime
                .map_or_else(|| state::runtime_for(records, &package, operation, saved), Ok)?;
            let source = build
                .map(|it| attested(records, "manifest.build", it))
                .transpose()?
                .and_then(|it| it.bindings.source);
            Ok((inputs, restored, runtime, source, records.admission(package.digest, runtime)?))
        })?;
    let saved = restored.as_ref().map(|it| &it.saved);

    let (mut given, mut command) =
        (inputs.tree(saved.map(|it| it.schema_version)), operation.command.clone());
    let mut steps = Vec::new();
    if let Some(hidden) = scope.hidden {
        let find = Vec::from_iter(["find"].into_iter().chain(hidden.iter().map(String::as_str)));
        steps.push(tools::driver_step(FIND_HIDDEN_STAGE, &find));
        given = MountTree::Joined(vec![
            (None, given),
            (None, MountTree::Loose(vec![tools::DRIVER.file()?])),
        ]);
        let driver = [tools::DRIVER.in_inputs(), "without".into()];
        command = [&driver, hidden, &["--".into()], &command].concat();
    }
    let mut trees =
        vec![(TreeMount::App, MountTree::Stored(package.digest)), (TreeMount::Inputs, given)];
    trees.extend(
        saved
            .map(|it| MountTree::of_state(store, it.state))
            .transpose()?
            .map(|it| (TreeMount::Restore, it)),
    );
    let keeper =
        saves.zip(scope.project.zip(scope.placement)).map(|(declared, (project, placement))| {
            Keeper {
                declared: declared.clone(),
                application: application.clone(),
                package: package.digest,
                runtime,
                place: (project.clone(), placement.clone()),
            }
        });
    if let Some((keeper, saved)) =
        keeper.as_ref().zip(saved).filter(|_| operation.migrates_from.is_empty())
    {
        keeper.check_loses_nothing(store, saved)?;
    }
    let is_optional =
        |port: &Name| operation.outputs.get(port.as_str()).is_ok_and(|it| it.optional);
    let exports = operation.files.iter().map(|ExportFile { port, path, mime_type }| Wanted {
        max_bytes: Some(mime_type.max_bytes()),
        optional: Some(is_optional(port)),
        ..Wanted::file(path.clone())
    });
    // One grant covers a session and all of its exports.
    let (contract, writes_assets) = match scope.sitting.map(|it| it == Sitting::Full) {
        None => (operation.export_contract(name, declared.as_ref()), !operation.files.is_empty()),
        Some(is_full) => (
            package.manifest.session_contract(is_full),
            is_full && package.manifest.exports().count() > 0,
        ),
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
        permissions: permissions
            .into_iter()
            .filter_map(|(it, needed)| needed.then_some(it))
            .collect(),
        ..Provenance::new(Claim::Run, inputs.applied.digest, digest(&contract))
    };
    let needs =
        inputs.media.iter().map(|(_, asset)| asset.sha256).chain([package.digest]).collect();
    let expectation = Expectation {
        operation: operation.clone(),
        decoder_runtime: video_runtime(store, operation.files.iter().map(|it| it.mime_type))?
            .unwrap_or(runtime),
        keeper: keeper.clone(),
        applied: scope.placement.map(|_| inputs.applied),
    };
    steps.push(Step { stage: "run", command });
    let run = RunPlan {
        trees,
        // A session's state leaves it only when its adapter has saved.
        outputs: exports
            .chain(keeper.iter().filter(|_| is_compute).flat_map(Keeper::wanted))
            .collect(),
        report: is_compute.then(|| Wanted {
            max_bytes: Some(MAX_VALUES_BYTES),
            optional: Some(true),
            ..Wanted::file(path(RESULT_FILE))
        }),
        checkpoint: keeper.filter(|_| operation.checkpoints).map(checkpoint),
        ..RunPlan::new(
            scope.tighten(if is_compute { COMPUTE } else { INTERACTIVE })?,
            runtime,
            steps,
            Box::new(|store, evidence| expectation.judge(store, evidence)),
        )
    };
    Ok(JobPlan { restored, ..JobPlan::new(run, provenance, needs) })
}

fn checkpoint(keeper: Keeper) -> (Vec<Wanted>, StateCheck) {
    (
        keeper.wanted(),
        Arc::new(move |store, captured| keeper.save(store, captured, &[], Origin::Checkpoint)),
    )
}
