//! Handles the calls on a placement that need the manifest of the placement's package.

use stillmade_engine::{
    JobPlan,
    transactions::{
        self,
        admissions::expect_admitted,
        lookup::{expect_placement, expect_project},
    },
};
use stillmade_package::{Kind, State, ensure};
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Digest, Label, Name,
    worker::{
        ApplyInputs, Error, Execute, ImportRevision, Open, Opened, OperationRequest, Origin,
        OutputFile, Placement, Revision, Terms,
    },
};
use stillmade_store::{AppliedInputs, Draft, Records, Store};

use crate::{
    context::{JobContext, SessionMode},
    files,
    inputs::{RequestedInputs, ResolvedInputs},
    kinds::operation,
    layers::chosen,
    packages::Package,
    runtime,
    state::{self, Compatibility, StateSaver},
};

/// Refuses a package that is not admitted, or that cannot open the placement's state. Returns the
/// migration that must run first, if the state needs one.
pub fn check_package(
    store: &Store,
    config: &Config,
    request: &Open,
) -> Result<Option<Name>, Error> {
    let Open { project, placement, package, development } = request;
    let (package, saved, runtime, migration) = store.read(|records| -> Result<_, Error> {
        let package = Package::load(records, *package)?;
        let saved = records.revisions().current(project, placement)?.map(|it| it.saved);
        let (runtime, migration) = match state::compatibility(records, &package, saved.as_ref())? {
            Compatibility::Opens(runtime) => (runtime, None),
            Compatibility::Migrates { operation, .. } => {
                let runtime = runtime::resolve(records, Some(&package.manifest.runtime))?;
                (runtime, Some(operation.clone()))
            }
        };
        Ok((package, saved, runtime, migration))
    })?;
    let layer = chosen::for_state(store, &config.packages, &package, runtime, saved.as_ref())?;
    let admitted_on = layer.map_or(runtime, |it| it.id);
    match store.read(|records| expect_admitted(records, package.digest, admitted_on)) {
        Err(Error::NotAdmitted { .. }) if *development == Some(true) => Ok(migration),
        admitted => admitted.map(|_| migration),
    }
}

pub fn open(store: &Store, config: &Config, request: &Open) -> Result<Opened, Error> {
    let migration = check_package(store, config, request)?;
    let Open { project, placement, package, .. } = request;
    let placement = transactions::placements::open(store, project, placement, *package)?;
    Ok(Opened { placement, migration })
}

/// Inputs that fit their ports, and have not been applied yet.
pub struct CheckedInputs {
    /// The package whose ports the inputs were checked against.
    pub package: Digest,
    /// The operation's name and input values, in the form in which they will be stored.
    pub applied: AppliedInputs,
    /// What the host must approve before the operation can run with these inputs.
    pub terms: Terms,
    /// Whether the inputs are for the package's session, and not for one of its other operations.
    pub is_for_session: bool,
}

pub fn check_inputs(
    store: &Store,
    config: &Config,
    request: ApplyInputs,
) -> Result<CheckedInputs, Error> {
    let ApplyInputs { project, placement, operation, inputs, connections } = request;
    let (package, ResolvedInputs { applied, .. }) = store.read(|records| -> Result<_, Error> {
        let package = open_package(records, &project, &placement)?;
        let given = RequestedInputs { values: inputs, connections, parent: "" };
        let ports = package.ports_of(operation.as_ref())?;
        let inputs = ResolvedInputs::resolve(records, Some(&project), ports, given)?;
        Ok((package, inputs))
    })?;
    let (_, found) = package.manifest.operation(Some(&applied.operation))?;
    let (package, is_for_session) = (package.digest, found.kind == Kind::Session);
    let context = JobContext {
        session_mode: is_for_session.then_some(SessionMode::WithExports),
        ..JobContext::at(&project, &placement)
    };
    let (operation, inputs) = (Some(applied.operation.clone()), Some(applied.inputs.clone()));
    let run = OperationRequest { package, operation, inputs, connections: None };
    let terms = operation::plan(store, config, context, run, "")?.terms();
    Ok(CheckedInputs { package, applied, terms, is_for_session })
}

/// Plans an operation with the inputs that were last applied, or else with its defaults.
pub(crate) fn plan(store: &Store, config: &Config, request: Execute) -> Result<JobPlan, Error> {
    let Execute { project, placement, operation, ceilings, .. } = request;
    let (package, applied) = store.read(|records| -> Result<_, Error> {
        let package = open_package(records, &project, &placement)?;
        let (name, _) = package.manifest.operation(operation.as_ref())?;
        Ok((package.digest, records.placements().inputs(&project, &placement, name)?))
    })?;
    let context = JobContext { ceilings, ..JobContext::at(&project, &placement) };
    let request = OperationRequest { package, operation, inputs: applied, connections: None };
    operation::plan(store, config, context, request, "")
}

pub fn import_revision(store: &Store, request: ImportRevision) -> Result<Revision, Error> {
    let ImportRevision { project, placement, revision, package, schema_version, files } = request;
    let Package { manifest, .. } = store
        .read(|records| expect_project(records, &project).and(Package::load(records, package)))?;
    let own =
        manifest.state.as_ref().ok_or_else(|| Error::invalid("package", "it keeps no state"))?;
    let schema_version = schema_version.unwrap_or(own.schema_version);
    let can_open =
        schema_version == own.schema_version || manifest.migration(schema_version).is_some();
    ensure(can_open, "schemaVersion", "the package has no migration from it")?;
    // An import writes an inventory and records, even if every file was uploaded before.
    store.content.check_room(0)?;
    let (uploads, mut described, mut drafts) = (files::uploads(&files), Vec::new(), Vec::new());
    for (index, file) in files.into_iter().enumerate() {
        let (file, draft) = files::receive(store, &format!("files[{index}]"), file)?;
        described.push(file);
        drafts.push(draft);
    }
    // The manifest does not say what an earlier version's documents were called.
    if schema_version == own.schema_version {
        check_documents(own, &described).map_err(|reason| Error::invalid("files", reason))?;
    }
    let saver = StateSaver {
        declared: State { schema_version, ..own.clone() },
        application: manifest.name.clone(),
        package,
        runtime: store.read(|records| runtime::resolve(records, Some(&manifest.runtime)))?,
        // No layer has opened the files yet, so they follow the package's.
        layer: None,
        project: project.clone(),
        placement: placement.clone(),
    };
    let inventory = saver.inventory_of(described).map_err(|it| Error::invalid("files", it))?;
    let (state, inventory) = saver.new_state(store, &inventory, Origin::Import)?;
    let mut blobs = Draft::confirm_all(drafts)?;
    blobs.push(inventory);
    let imported =
        transactions::revisions::import(store, &project, &placement, revision, state, blobs)?;
    store.content.mark_used(uploads);
    Ok(imported)
}

fn check_documents(state: &State, files: &[OutputFile]) -> Result<(), String> {
    let given = || files.iter().map(|file| &file.path).filter(|path| !state.is_asset(path));
    if let Some(path) = given().find(|path| !state.documents.contains(path)) {
        let known = &state.documents;
        return Err(format!("{path:?} is neither an asset nor one of the documents, {known:?}"));
    }
    match state.documents.iter().find(|document| given().all(|path| path != *document)) {
        Some(document) => Err(format!("the document {document:?} is missing")),
        None => Ok(()),
    }
}

pub(crate) fn open_package(
    records: &Records,
    project: &Label,
    name: &Label,
) -> Result<Package, Error> {
    match expect_placement(records, project, name)? {
        Placement { package: Some(package), open: true, .. } => Package::load(records, package),
        _ => Err(Error::PlacementChanged { reason: "the placement is not open; call Open".into() }),
    }
}
