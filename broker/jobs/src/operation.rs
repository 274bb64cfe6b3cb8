//! Plans one operation of a compute package.

use std::sync::Arc;

use stillmade_lifecycle::{Plan, Provenance, Run, Saver, Step, Tree, ledger::attested};
use stillmade_package::{ExportFile, MAX_VALUES_BYTES, Manifest, RESULT_FILE};
use stillmade_policy::{COMPUTE, layout::TreeMount};
use stillmade_protocol::{
    Name,
    supervisor::Wanted,
    worker::{self, Error, Origin, Permission},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use crate::{
    Scope,
    inputs::{Given, Inputs},
    packages::Package,
    path,
    report::Expectation,
    state::{self, Keeper},
};

/// `parent` is the request's field that holds the operation and its inputs.
pub(crate) fn plan(
    store: &Store,
    scope: Scope,
    request: worker::Run,
    parent: &'static str,
) -> Result<Plan, Error> {
    let package = store.read(|records| Package::load(records, request.package))?;
    let Manifest { name: application, state: declared, build, .. } = &package.manifest;
    let (name, operation) =
        package.manifest.operation(request.operation.as_ref()).map_err(|it| it.within(parent))?;
    let saves = operation.saves(declared.as_ref());
    if saves.is_some() && scope.placement.is_none() {
        return Err(Error::invalid(
            "placement",
            format!("{name} saves state, so it needs a project and a placement"),
        ));
    }
    let given = Given { values: request.inputs, connections: request.connections, parent };
    let (inputs, restored, runtime, source) = store.read(|records| -> Result<_, Error> {
        let inputs = Inputs::resolve(records, scope.project, (name, &operation.inputs), given)?;
        let place = scope.project.zip(scope.placement);
        let restored =
            place.map(|(project, it)| records.current_revision(project, it)).transpose()?.flatten();
        let saved = restored.as_ref().map(|it| &it.saved);
        let runtime = scope
            .runtime
            .map_or_else(|| state::runtime_for(records, &package, operation, saved), Ok)?;
        let source = build
            .map(|it| attested(records, "manifest.build", it))
            .transpose()?
            .and_then(|it| it.bindings.source);
        Ok((inputs, restored, runtime, source))
    })?;
    let saved = restored.as_ref().map(|it| &it.saved);

    let mut trees = vec![
        (TreeMount::App, Tree::Stored(package.digest)),
        (TreeMount::Inputs, inputs.tree(store, saved.map(|it| it.schema_version))),
    ];
    trees.extend(
        saved
            .map(|it| Tree::of_state(store, it.state))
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
    let permissions = [
        (Permission::AssetRead, !inputs.images.is_empty()),
        (Permission::AssetWrite, !operation.files.is_empty()),
        (Permission::StateWrite, saves.is_some()),
    ];
    let contract = digest(&operation.export_contract(name, declared.as_ref()));
    let provenance = Provenance {
        package: Some(package.digest),
        operation: Some(name.clone()),
        source,
        build: *build,
        assets: inputs.images.iter().map(|(_, it)| it.asset).collect(),
        permissions: permissions
            .into_iter()
            .filter_map(|(it, needed)| needed.then_some(it))
            .collect(),
        ..Provenance::new(Claim::Run, inputs.applied.digest, contract)
    };
    let needs =
        inputs.images.iter().map(|(_, asset)| asset.sha256).chain([package.digest]).collect();
    let expectation = Expectation {
        operation: operation.clone(),
        runtime,
        keeper: keeper.clone(),
        applied: scope.placement.map(|_| inputs.applied),
    };
    let steps = vec![Step { stage: "run", command: operation.command.clone() }];
    let run = Run {
        trees,
        outputs: exports.chain(keeper.iter().flat_map(Keeper::wanted)).collect(),
        report: Some(Wanted {
            max_bytes: Some(MAX_VALUES_BYTES),
            optional: Some(true),
            ..Wanted::file(path(RESULT_FILE))
        }),
        checkpoint: keeper.filter(|_| operation.checkpoints).map(checkpoint),
        ..Run::new(
            scope.tighten(COMPUTE)?,
            runtime,
            steps,
            Box::new(|store, evidence| expectation.judge(store, evidence)),
        )
    };
    Ok(Plan { restored, ..Plan::new(run, provenance, needs) })
}

fn checkpoint(keeper: Keeper) -> (Vec<Wanted>, Saver) {
    (
        keeper.wanted(),
        Arc::new(move |store, captured| keeper.save(store, captured, &[], Origin::Checkpoint)),
    )
}
