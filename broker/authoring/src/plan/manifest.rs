//! Writes the manifest of the package that a plan describes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use stillmade_package::launcher;
use stillmade_policy::{COMPUTE, INTERACTIVE, LARGE_COMPUTE};
use stillmade_protocol::{DebName, Digest, Name, worker::Object};

use super::{
    launch::in_app,
    types::{Plan, PlanKind, PlanOperation, PlanPort},
};

/// Nobody has measured the application, so it gets the longest time that the contract allows.
const ACKNOWLEDGE_SECONDS: u32 = 10;

impl Plan {
    /// The manifest's list of files is left empty for sealing to fill. `data` has the environment
    /// variables that locate the build's data, and `needed` the Debian packages that its artifacts need.
    pub fn manifest(
        &self,
        runtime: &Name,
        build: Option<Digest>,
        data: &BTreeMap<String, String>,
        needed: &[DebName],
    ) -> Object {
        let own = self.launch.environment.iter().map(|it| (&it.name, &it.value));
        let variables = Vec::from_iter(data.iter().chain(own));
        let launch = |command: &[String]| launcher(variables.iter().copied(), command.to_vec());
        let by_id = |describe: &dyn Fn(&PlanOperation) -> Value| {
            Value::from_iter(self.operations.iter().map(|it| (it.id.as_str(), describe(it))))
        };

        let mut manifest = json!({"formatVersion": 1, "name": self.name, "description": self.summary, "runtime": runtime, "build": build, "files": []});
        let packages = BTreeSet::from_iter(self.packages_for_running().chain(needed.to_vec()));
        if !packages.is_empty() {
            manifest["packages"] = json!(packages);
        }
        if !self.document_paths.is_empty() {
            manifest["state"] = json!({"schemaVersion": 1, "documents": self.document_paths, "assets": self.assets});
        }
        match self.kind {
            PlanKind::Compute => {
                manifest["profile"] =
                    if self.large { LARGE_COMPUTE.name } else { COMPUTE.name }.into();
                manifest["operations"] = by_id(&|operation| {
                    let mut declared = self.results_of(operation);
                    declared.insert("inputs".into(), self.inputs_of(operation));
                    declared
                        .insert("command".into(), launch(operation.command(&self.launch)).into());
                    declared.extend(operation.invocation.bindings());
                    declared.into()
                });
            }
            PlanKind::Interactive => {
                manifest["profile"] = INTERACTIVE.name.into();
                manifest["session"] = json!({
                    "command": launch(&self.launch.command),
                    "inputs": ports(self.inputs.iter()),
                    "acknowledgeSeconds": ACKNOWLEDGE_SECONDS,
                });
                if let Some(adapter) = &self.launch.generic {
                    manifest["session"]["adapter"] = json!(adapter);
                    drop_empty(&mut manifest["session"]["adapter"]);
                }
                manifest["exports"] = by_id(&|it| self.results_of(it).into());
            }
        }
        serde_json::from_value(manifest).expect("the manifest is an object")
    }

    pub fn has_file(&self, port: &Name) -> bool {
        self.operations.iter().flat_map(|it| &it.files).any(|it| it.port == *port)
    }

    /// Describes what the package offers, and nothing of how it does that. The conversation that writes a
    /// baseline sees only this.
    pub fn interface(&self) -> Value {
        let describe = |operation: &PlanOperation| {
            let mut described = self.results_of(operation);
            described.remove("steps");
            if self.kind == PlanKind::Compute {
                described.insert("inputs".into(), self.inputs_of(operation));
            }
            (operation.id.to_string(), Value::from(described))
        };
        let features = self
            .features
            .iter()
            .map(|it| json!({"description": it.description, "operations": it.operations}));
        let session = (self.kind == PlanKind::Interactive)
            .then(|| json!({"inputs": ports(self.inputs.iter())}));
        json!({
            "summary": self.summary,
            "features": Value::from_iter(features),
            "original": Value::from_iter(self.artifacts.iter().map(in_app)),
            "documents": self.document_paths,
            "session": session,
            "operations": Value::from_iter(self.operations.iter().map(describe)),
        })
    }

    fn inputs_of(&self, operation: &PlanOperation) -> Value {
        ports(self.inputs.iter().filter(|it| operation.reads(&it.id, &self.launch)))
    }

    /// An operation's outputs are the ports that it names, and every port that no operation names.
    fn results_of(&self, operation: &PlanOperation) -> Object {
        let is_its = |port: &&PlanPort| {
            operation.names_output(&port.id)
                || !self.operations.iter().any(|it| it.names_output(&port.id))
        };
        let files = Vec::from_iter(operation.files.iter().map(|it| it.resolved(None)));
        let mut declared = Object::new();
        // An output's file says its format, so a plan that repeats that is not worth a turn.
        let without_formats = |port: &PlanPort| PlanPort { formats: Vec::new(), ..port.clone() };
        let outputs = Vec::from_iter(self.outputs.iter().filter(is_its).map(without_formats));
        declared.insert("outputs".into(), ports(outputs.iter()));
        declared.insert("files".into(), json!(files));
        declared.extend(
            (!operation.steps.is_empty()).then(|| ("steps".into(), json!(operation.steps))),
        );
        declared
    }
}

fn ports<'a>(ports: impl Iterator<Item = &'a PlanPort>) -> Value {
    let describe = |PlanPort { kind, optional, description, choices, formats, .. }: &PlanPort| {
        let mut port =
            json!({"type": kind, "optional": optional, "choices": choices, "formats": formats});
        drop_empty(&mut port);
        port["description"] = json!(description);
        port
    };
    Value::from_iter(ports.map(|port| (port.id.as_str(), describe(port))))
}

/// A model must send every key, while a manifest leaves out those that say nothing.
fn drop_empty(object: &mut Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, it| !it.is_null() && *it != json!([]));
    }
}
