//! Plans a session of an interactive package, and each export from it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use stillmade_domain::Cause;
use stillmade_engine::JobPlan;
use stillmade_package::ExportFile;
use stillmade_policy::{Ceilings, config::Config};
use stillmade_protocol::{
    AssetId, Digest, Label, Name, RelativePath,
    worker::{Error, Object, OperationRequest},
};
use stillmade_store::Store;

use crate::{
    context::{JobContext, SessionMode},
    inputs::{RequestedInputs, ResolvedInputs},
    kinds::operation,
    placements::open_package,
};

/// Holds everything that stays the same throughout a session.
pub struct SessionPlanner {
    pub project: Label,
    pub placement: Label,
    pub package: Digest,
    pub application: Name,
    pub documents: Vec<RelativePath>,
    /// Empty if the session is draft-only.
    pub exports: BTreeMap<Name, Vec<ExportFile>>,
    pub acknowledge: Duration,
    pub inputs_digest: Digest,
    /// The inputs as the application sees them.
    pub inputs: Object,
    pub assets: Vec<AssetId>,
    applied: Object,
    session_mode: SessionMode,
    ceilings: Option<Ceilings>,
    hidden_paths: Option<Vec<String>>,
    config: Arc<Config>,
    /// The first plan pins the runtime and the layer, because root can upgrade either meanwhile.
    runtime: Option<Digest>,
    layer: Option<Digest>,
}

impl SessionPlanner {
    /// Plans a session of the placement's package, with the inputs that were last applied or else
    /// with the defaults.
    pub fn new(
        store: &Store,
        config: Arc<Config>,
        (project, placement): (Label, Label),
        draft_only: Option<bool>,
        ceilings: Option<Ceilings>,
        hidden_paths: Option<Vec<String>>,
    ) -> Result<(Self, JobPlan), Error> {
        let session_mode = match draft_only {
            Some(true) => SessionMode::DraftOnly,
            _ => SessionMode::WithExports,
        };
        let mut planner = store.read(|records| -> Result<_, Error> {
            let package = open_package(records, &project, &placement)?;
            let manifest = &package.manifest;
            let (launch, state) = (manifest.session.as_ref().zip(manifest.state.as_ref()))
                .ok_or_else(|| Error::invalid("placement", "its package is not interactive"))?;
            let (name, ports) = package.ports_of(None)?;
            let values = records.placements().inputs(&project, &placement, name)?;
            let given = RequestedInputs { values, connections: None, parent: "" };
            let inputs = ResolvedInputs::resolve(records, Some(&project), (name, ports), given)?;
            let exports = manifest.exports().filter(|_| session_mode == SessionMode::WithExports);
            Ok(Self {
                package: package.digest,
                application: manifest.name.clone(),
                documents: state.documents.clone(),
                exports: exports.map(|(name, it)| (name.clone(), it.files.clone())).collect(),
                acknowledge: Duration::from_secs(launch.acknowledge_seconds()),
                inputs_digest: inputs.applied.digest,
                inputs: inputs.as_seen_by_job(),
                assets: inputs.assets().map(|it| it.asset).collect(),
                applied: inputs.applied.inputs,
                config,
                runtime: None,
                layer: None,
                project,
                placement,
                session_mode,
                ceilings,
                hidden_paths,
            })
        })?;
        let plan = planner.plan(store, None)?;
        (planner.runtime, planner.layer) = (Some(plan.run.runtime), plan.terms().layer);
        Ok((planner, plan))
    }

    /// Plans the named export, or else the session itself, on the placement's current revision.
    pub fn plan(&self, store: &Store, export: Option<Name>) -> Result<JobPlan, Error> {
        let context = JobContext {
            ceilings: self.ceilings,
            pinned_runtime: self.runtime,
            pinned_layer: self.layer,
            session_mode: Some(self.session_mode),
            hidden_paths: self.hidden_paths.as_deref(),
            ..JobContext::at(&self.project, &self.placement)
        };
        let (package, inputs) = (self.package, Some(self.applied.clone()));
        let request = OperationRequest { package, operation: export, inputs, connections: None };
        operation::plan(store, &self.config, context, request, "")
    }

    /// Finds the named export, or else the package's only export.
    pub fn export(&self, name: Option<&Name>) -> Result<(&Name, &[ExportFile]), Error> {
        if self.session_mode == SessionMode::DraftOnly {
            return Err(Cause::DraftOnly.refuse_session("the session was opened without exports"));
        }
        let found = match name {
            Some(name) => self.exports.get_key_value(name),
            None => self.exports.first_key_value().filter(|_| self.exports.len() == 1),
        };
        found.map(|(name, files)| (name, &files[..])).ok_or_else(|| {
            let names: Vec<_> = self.exports.keys().map(Name::as_str).collect();
            Error::invalid("operation", format!("the package's exports are {names:?}"))
        })
    }
}
