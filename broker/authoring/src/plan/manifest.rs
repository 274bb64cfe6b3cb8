//! Writes the manifest of the package that a plan describes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use stillmade_package::launcher;
use stillmade_policy::{COMPUTE, INTERACTIVE};
use stillmade_protocol::{DebName, Digest, Name, worker::Object};

use super::types::{Plan, PlanKind, PlanOperation, PlanPort};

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
        let command = launcher(data.iter().chain(own), self.launch.command.clone());
        let inputs = ports(self.inputs.iter());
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
                manifest["profile"] = COMPUTE.name.into();
                manifest["operations"] = by_id(
                    &|it| json!({"command": command, "inputs": inputs, "outputs": self.outputs_of(it), "files": it.files}),
                );
            }
            PlanKind::Interactive => {
                manifest["profile"] = INTERACTIVE.name.into();
                manifest["session"] = json!({"command": command, "inputs": inputs, "acknowledgeSeconds": ACKNOWLEDGE_SECONDS});
                manifest["exports"] =
                    by_id(&|it| json!({"outputs": self.outputs_of(it), "files": it.files}));
            }
        }
        serde_json::from_value(manifest).expect("the manifest is an object")
    }

    pub fn has_file(&self, port: &Name) -> bool {
        self.operations.iter().flat_map(|it| &it.files).any(|it| it.port == *port)
    }

    /// An operation's outputs are the ports of its own files, and every port that is not a file of any
    /// operation.
    fn outputs_of(&self, operation: &PlanOperation) -> Value {
        let is_its = |port: &&PlanPort| {
            operation.files.iter().any(|it| it.port == port.id) || !self.has_file(&port.id)
        };
        ports(self.outputs.iter().filter(is_its))
    }
}

fn ports<'a>(ports: impl Iterator<Item = &'a PlanPort>) -> Value {
    let describe = |PlanPort { kind, optional, description, .. }: &PlanPort| json!({"type": kind, "optional": optional, "description": description});
    Value::from_iter(ports.map(|port| (port.id.as_str(), describe(port))))
}
