//! Plans a session of an interactive package, and each export from it.

use std::{collections::BTreeMap, time::Duration};

use stillmade_engine::JobPlan;
use stillmade_package::ExportFile;
use stillmade_policy::Ceilings;
use stillmade_protocol::{
    AssetId, Digest, Label, Name, RelativePath,
    worker::{Error, Object, Run},
};
use stillmade_store::Store;

use crate::{
    Scope, Sitting,
    inputs::{Given, Inputs},
    operation,
    placements::open_package,
};

/// What is fixed for the whole of a session.
pub struct Blueprint {
    pub project: Label,
    pub placement: Label,
    pub package: Digest,
    pub application: Name,
    pub documents: Vec<RelativePath>,
    /// None, if the session is draft-only.
    pub exports: BTreeMap<Name, Vec<ExportFile>>,
    pub acknowledge: Duration,
    pub inputs_digest: Digest,
    /// As the application sees them.
    pub inputs: Object,
    pub assets: Vec<AssetId>,
    applied: Object,
    sitting: Sitting,
    ceilings: Option<Ceilings>,
    hidden: Option<Vec<String>>,
    /// Pinned by the first plan, since its name can come to mean another image.
    runtime: Option<Digest>,
}

impl Blueprint {
    /// For the placement's package, with the inputs that were applied or else the defaults.
    pub fn draw(
        store: &Store,
        (project, placement): (Label, Label),
        draft_only: Option<bool>,
        ceilings: Option<Ceilings>,
        hidden: Option<Vec<String>>,
    ) -> Result<(Self, JobPlan), Error> {
        let sitting = if draft_only == Some(true) { Sitting::DraftOnly } else { Sitting::Full };
        let mut blueprint = store.read(|records| -> Result<_, Error> {
            let package = open_package(records, &project, &placement)?;
            let manifest = &package.manifest;
            let (launch, state) = (manifest.session.as_ref().zip(manifest.state.as_ref()))
                .ok_or_else(|| Error::invalid("placement", "its package is not interactive"))?;
            let (name, ports) = package.ports_of(None)?;
            let values = records.applied(&project, &placement, name)?.map(|it| it.inputs);
            let given = Given { values, connections: None, parent: "" };
            let inputs = Inputs::resolve(records, Some(&project), (name, ports), given)?;
            let exports = manifest.exports().filter(|_| sitting == Sitting::Full);
            Ok(Self {
                package: package.digest,
                application: manifest.name.clone(),
                documents: state.documents.clone(),
                exports: exports.map(|(name, it)| (name.clone(), it.files.clone())).collect(),
                acknowledge: Duration::from_secs(launch.acknowledge_seconds()),
                inputs_digest: inputs.applied.digest,
                inputs: inputs.as_seen(),
                assets: inputs.media.iter().map(|(_, it)| it.asset).collect(),
                applied: inputs.applied.inputs,
                runtime: None,
                project,
                placement,
                sitting,
                ceilings,
                hidden,
            })
        })?;
        let plan = blueprint.plan(store, None)?;
        blueprint.runtime = Some(plan.run.runtime);
        Ok((blueprint, plan))
    }

    /// The session itself or one of its exports, on the placement's current revision.
    pub fn plan(&self, store: &Store, export: Option<Name>) -> Result<JobPlan, Error> {
        let scope = Scope {
            project: Some(&self.project),
            placement: Some(&self.placement),
            ceilings: self.ceilings,
            runtime: self.runtime,
            sitting: Some(self.sitting),
            hidden: self.hidden.as_deref(),
        };
        let (package, inputs) = (self.package, Some(self.applied.clone()));
        operation::plan(
            store,
            scope,
            Run { package, operation: export, inputs, connections: None },
            "",
        )
    }

    /// The named export, or the only one.
    pub fn export(&self, name: Option<&Name>) -> Result<(&Name, &[ExportFile]), Error> {
        if self.sitting == Sitting::DraftOnly {
            return Err(Error::session("draft-only", "the session was opened without exports"));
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
