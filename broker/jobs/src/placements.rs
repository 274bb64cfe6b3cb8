//! The calls on a placement that need its package's manifest.

use stillmade_lifecycle::{
    Plan,
    ledger::{Ledger, expect_placement, expect_project},
};
use stillmade_package::State;
use stillmade_protocol::{
    Label,
    worker::{
        ApplyInputs, Error, Execute, ImportRevision, Open, Opened, Origin, OutputFile, Placement,
        Revision, Run, Terms,
    },
};
use stillmade_store::{Records, Store};

use crate::{
    Scope, files,
    inputs::{Given, Inputs},
    operation,
    packages::Package,
    runtimes,
    state::{self, Fit, Keeper},
};

pub fn open(ledger: &Ledger, Open { project, placement, package }: &Open) -> Result<Opened, Error> {
    let migration = ledger.store.read(|records| -> Result<_, Error> {
        let (package, current) =
            (Package::load(records, *package)?, records.current_revision(project, placement)?);
        Ok(match state::fit(records, &package, current.as_ref().map(|it| &it.saved))? {
            Fit::Opens(_) => None,
            Fit::Migrates { operation, .. } => Some(operation.clone()),
        })
    })?;
    Ok(Opened { placement: ledger.open(project, placement, *package)?, migration })
}

pub fn apply_inputs(ledger: &Ledger, request: ApplyInputs) -> Result<Terms, Error> {
    let ApplyInputs { project, placement, operation, inputs, connections } = request;
    let (package, Inputs { applied, .. }) = ledger.store.read(|records| -> Result<_, Error> {
        let package = open_package(records, &project, &placement)?;
        let (name, operation) = package.manifest.operation(operation.as_ref())?;
        let given = Given { values: inputs, connections, parent: "" };
        Ok((
            package.digest,
            Inputs::resolve(records, Some(&project), (name, &operation.inputs), given)?,
        ))
    })?;
    let scope = Scope { project: Some(&project), placement: Some(&placement), ..Scope::default() };
    let run = Run { package, operation, inputs: Some(applied.inputs.clone()), connections: None };
    let terms = operation::plan(&ledger.store, scope, run, "")?.terms();
    ledger.apply(&project, &placement, package, &applied)?;
    Ok(terms)
}

/// With the inputs that were applied, or else with the defaults.
pub fn plan(
    store: &Store,
    Execute { project, placement, operation, ceilings, .. }: Execute,
) -> Result<Plan, Error> {
    let (package, applied) = store.read(|records| -> Result<_, Error> {
        let package = open_package(records, &project, &placement)?;
        let (name, _) = package.manifest.operation(operation.as_ref())?;
        Ok((package.digest, records.applied(&project, &placement, name)?))
    })?;
    let scope =
        Scope { project: Some(&project), placement: Some(&placement), ceilings, runtime: None };
    operation::plan(
        store,
        scope,
        Run { package, operation, inputs: applied.map(|it| it.inputs), connections: None },
        "",
    )
}

pub fn import_revision(ledger: &Ledger, request: ImportRevision) -> Result<Revision, Error> {
    let ImportRevision { project, placement, revision, package, schema_version, files } = request;
    let store = &ledger.store;
    let Package { manifest, .. } = store
        .read(|records| expect_project(records, &project).and(Package::load(records, package)))?;
    let own =
        manifest.state.as_ref().ok_or_else(|| Error::invalid("package", "it keeps no state"))?;
    let schema_version = schema_version.unwrap_or(own.schema_version);
    if schema_version != own.schema_version && manifest.migration(schema_version).is_none() {
        return Err(Error::invalid("schemaVersion", "the package has no migration from it"));
    }
    let (mut described, mut blobs) = (Vec::new(), Vec::new());
    for (index, file) in files.into_iter().enumerate() {
        let (file, blob) = files::receive(store, &format!("files[{index}]"), file)?;
        described.push(file);
        blobs.extend(blob);
    }
    // The manifest does not say what an earlier version's documents were called.
    if schema_version == own.schema_version {
        check_documents(own, &described).map_err(|reason| Error::invalid("files", reason))?;
    }
    let keeper = Keeper {
        declared: State { schema_version, ..own.clone() },
        application: manifest.name.clone(),
        package,
        runtime: store.read(|records| runtimes::resolve(records, Some(&manifest.runtime)))?,
        place: (project.clone(), placement.clone()),
    };
    let (state, inventory) = keeper
        .describe(store, described, Origin::Import)?
        .map_err(|it| Error::invalid("files", it))?;
    blobs.push(inventory);
    ledger.import(&project, &placement, revision, state, blobs)
}

fn check_documents(state: &State, files: &[OutputFile]) -> Result<(), String> {
    let given = || files.iter().map(|file| &file.path).filter(|path| !state.is_asset(path));
    if let Some(path) = given().find(|path| !state.documents.contains(path)) {
        return Err(format!(
            "{path:?} is neither an asset nor one of the documents, {:?}",
            state.documents
        ));
    }
    match state.documents.iter().find(|document| given().all(|path| path != *document)) {
        Some(document) => Err(format!("the document {document:?} is missing")),
        None => Ok(()),
    }
}

fn open_package(records: &Records, project: &Label, name: &Label) -> Result<Package, Error> {
    match expect_placement(records, project, name)? {
        Placement { package: Some(package), open: true, .. } => Package::load(records, package),
        _ => Err(Error::PlacementChanged { reason: "the placement is not open; call Open".into() }),
    }
}
