//! The parts of StillMade's manifest that the worker reads. Any other key is kept, and not checked.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use stillmade_policy::desktop::Tool;
use stillmade_protocol::{Name, json};

use crate::port::{PortType, Ports};

pub const PERMISSION: &str = "native.tools";
const PLATFORMS: [&str; 4] = ["desktop", "linux", "macos", "windows"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    runtime: String,
    platforms: Vec<String>,
    permissions: Permissions,
    desktop_tools: Vec<Declaration>,
    pub inputs: BTreeMap<Name, BlockPort>,
    pub outputs: BTreeMap<Name, BlockPort>,
    #[serde(default)]
    state: Value,
}

#[derive(Deserialize)]
struct Permissions {
    desktop: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declaration {
    id: String,
    adapter_version: u32,
    actions: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct BlockPort {
    #[serde(rename = "type")]
    pub kind: String,
    default: Option<Value>,
    required: Option<bool>,
}

impl Manifest {
    pub fn check(&self, tool: &Tool) -> Result<(), json::Error> {
        let is_desktop = |platform: &String| PLATFORMS.contains(&platform.as_str());
        let declares_tool = |it: &Declaration| {
            (it.id.as_str(), it.adapter_version) == (tool.id, tool.adapter_version)
                && it.actions.iter().all(|actions| actions.iter().any(|it| it == tool.action))
        };
        let Tool { id, adapter_version, action, .. } = tool;
        let rules = [
            (
                "runtime",
                matches!(&*self.runtime, "javascript" | "recipe"),
                "expected \"javascript\" or \"recipe\"".into(),
            ),
            (
                "state",
                matches!(self.state, Value::Null | Value::Bool(false)),
                "a desktop package is stateless".into(),
            ),
            (
                "platforms",
                !self.platforms.is_empty() && self.platforms.iter().all(is_desktop),
                format!("expected only some of {PLATFORMS:?}"),
            ),
            (
                "permissions.desktop",
                self.permissions.desktop.iter().any(|it| it == PERMISSION),
                format!("it lacks {PERMISSION:?}"),
            ),
            (
                "desktopTools",
                self.desktop_tools.iter().any(declares_tool),
                format!("it lacks {id} with adapterVersion {adapter_version} and {action}"),
            ),
        ];
        let broken = rules.into_iter().find(|(_, holds, _)| !holds);
        broken.map_or(Ok(()), |(field, _, reason)| Err(json::Error::new(field, reason)))
    }
}

/// Converts StillMade's ports to the worker's. A type that only StillMade knows accepts any JSON,
/// because such a port cannot be mapped to an argument.
pub fn ports(declared: &BTreeMap<Name, BlockPort>, is_input: bool) -> Result<Ports, json::Error> {
    let port = |(name, BlockPort { kind, default, required }): (&Name, &BlockPort)| {
        let kind = serde_json::from_value(json!(kind)).unwrap_or(PortType::Json);
        let mut port = json!({"type": kind, "optional": *required == Some(false)});
        default.iter().for_each(|it| port["default"] = it.clone());
        (name.to_string(), port)
    };
    let ports = Value::Object(declared.iter().map(port).collect());
    let ports: Ports = serde_json::from_value(ports).expect("each was just made as a port");
    ports.validate(is_input).map(|()| ports)
}
