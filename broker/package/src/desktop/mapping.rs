//! The package's `desktop` object, which says which port feeds which argument of the action.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use stillmade_policy::desktop::{Tool, ValueType};
use stillmade_protocol::{Name, json::Error};

use super::manifest::{BlockPort, Manifest};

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
    pub fn check(&self, manifest: &Manifest) -> Result<&'static Tool, Error> {
        if self.schema_version != SCHEMA_VERSION {
            let reason = format!("this release reads {SCHEMA_VERSION}");
            return Err(Error::new("schemaVersion", reason));
        }
        let tool = Tool::named(&self.tool).map_err(|reason| Error::new("tool", reason))?;
        if self.action != tool.action {
            return Err(Error::new("action", format!("the tool has only {}", tool.action)));
        }
        self.check_arguments(tool, manifest).map_err(|it| it.within("arguments"))?;
        self.check_outputs(tool, manifest).map_err(|it| it.within("outputs"))?;
        Ok(tool)
    }

    /// Returns the input port of an argument that has exactly the form `{"input": PORT}`.
    pub fn port_of(&self, argument: &str) -> Option<Name> {
        let source = self.arguments.get(argument)?.as_object().filter(|it| it.len() == 1)?;
        source.get("input")?.as_str()?.parse().ok()
    }

    fn check_arguments(&self, tool: &Tool, manifest: &Manifest) -> Result<(), Error> {
        let is_known = |name: &String| tool.arguments.iter().any(|(it, _)| it == name);
        if let Some(extra) = self.arguments.keys().find(|name| !is_known(name)) {
            return Err(Error::new(extra, format!("{} has no such argument", tool.action)));
        }
        for (name, wanted) in tool.arguments {
            let port = self.port_of(name).ok_or(match self.arguments.contains_key(*name) {
                true => "expected {\"input\": PORT}, since an argument can only come from a port",
                false => "it is missing",
            });
            let port = port.map_err(|reason| Error::new(name, reason))?;
            expect_port(&manifest.inputs, &port, *wanted).map_err(|it| Error::new(name, it))?;
        }
        Ok(())
    }

    fn check_outputs(&self, tool: &Tool, manifest: &Manifest) -> Result<(), Error> {
        for (port, result) in &self.outputs {
            let names: Vec<_> = tool.results.iter().map(|(name, _)| name).collect();
            let found = tool.results.iter().find(|(name, _)| name == result);
            found
                .ok_or_else(|| format!("the action's results are {names:?}"))
                .and_then(|(_, kind)| expect_port(&manifest.outputs, port, *kind))
                .map_err(|reason| Error::new(port, reason))?;
        }
        match manifest.outputs.keys().find(|port| !self.outputs.contains_key(port)) {
            Some(port) => Err(Error::new(port, "every declared output must be mapped")),
            None if self.outputs.is_empty() => Err(Error::new("", "it needs at least one")),
            None => Ok(()),
        }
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
