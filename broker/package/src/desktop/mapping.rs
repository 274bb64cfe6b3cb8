//! The package's `desktop` object, which says which port feeds which argument of the action.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use stillmade_policy::desktop::{Tool, ValueType};
use stillmade_protocol::{Name, json::Error};

use super::manifest::{BlockManifest, BlockPort};
use crate::ensure::ensure;

const SCHEMA_VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Mapping {
    schema_version: u32,
    tool: String,
    action: String,
    arguments: BTreeMap<String, Value>,
    /// For each output port, the name of the action's result that the port receives.
    outputs: BTreeMap<Name, String>,
}

impl Mapping {
    pub fn check(&self, manifest: &BlockManifest) -> Result<&'static Tool, Error> {
        let is_known = self.schema_version == SCHEMA_VERSION;
        ensure(is_known, "schemaVersion", format!("this release reads {SCHEMA_VERSION}"))?;
        let tool = Tool::named(&self.tool).map_err(|reason| Error::new("tool", reason))?;
        ensure(self.action == tool.action, "action", format!("the tool has only {}", tool.action))?;
        self.check_arguments(tool, manifest).map_err(|it| it.within("arguments"))?;
        self.check_outputs(tool, manifest).map_err(|it| it.within("outputs"))?;
        Ok(tool)
    }

    /// Returns the input port of an argument that has exactly the form `{"input": PORT}`.
    pub fn port_of(&self, argument: &str) -> Option<Name> {
        let source = self.arguments.get(argument)?.as_object().filter(|it| it.len() == 1)?;
        source.get("input")?.as_str()?.parse().ok()
    }

    fn check_arguments(&self, tool: &Tool, manifest: &BlockManifest) -> Result<(), Error> {
        for name in self.arguments.keys() {
            let is_known = tool.arguments.iter().any(|(it, _)| it == name);
            ensure(is_known, name, format!("{} has no such argument", tool.action))?;
        }
        for (name, wanted) in tool.arguments {
            ensure(self.arguments.contains_key(*name), name, "it is missing")?;
            let reason = "expected {\"input\": PORT}, since an argument can only come from a port";
            let port = self.port_of(name).ok_or_else(|| Error::new(name, reason))?;
            expect_port(&manifest.inputs, &port, *wanted).map_err(|it| Error::new(name, it))?;
        }
        Ok(())
    }

    fn check_outputs(&self, tool: &Tool, manifest: &BlockManifest) -> Result<(), Error> {
        for (port, result) in &self.outputs {
            let Some((_, kind)) = tool.results.iter().find(|(name, _)| name == result) else {
                let names: Vec<_> = tool.results.iter().map(|(name, _)| name).collect();
                return Err(Error::new(port, format!("the action's results are {names:?}")));
            };
            expect_port(&manifest.outputs, port, *kind).map_err(|it| Error::new(port, it))?;
        }
        for port in manifest.outputs.keys() {
            ensure(self.outputs.contains_key(port), port, "every declared output must be mapped")?;
        }
        ensure(!self.outputs.is_empty(), "", "it needs at least one")
    }
}

fn expect_port(
    declared: &BTreeMap<Name, BlockPort>,
    name: &Name,
    wanted: ValueType,
) -> Result<(), String> {
    match declared.get(name) {
        None => Err(format!("the manifest declares no such port as {name}")),
        Some(port) if port.kind == wanted.to_string() => Ok(()),
        Some(port) => Err(format!("the port {name} is {:?}, and this needs {wanted}", port.kind)),
    }
}
