//! The parts of StillMade's manifest that the worker reads. Any other key is kept, and not checked.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use stillmade_policy::desktop::Tool;
use stillmade_protocol::{Name, json};

use crate::{ensure::ensure, port::Ports, port_type::PortType};

pub const PERMISSION: &str = "native.tools";
const PLATFORMS: [&str; 4] = ["desktop", "linux", "macos", "windows"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlockManifest {
    runtime: String,
    platforms: Vec<String>,
    permissions: Permissions,
    desktop_tools: Vec<ToolDeclaration>,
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
struct ToolDeclaration {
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

impl BlockManifest {
    pub fn check(&self, tool: &Tool) -> Result<(), json::Error> {
        let is_scripted = matches!(&*self.runtime, "javascript" | "recipe");
        ensure(is_scripted, "runtime", "expected \"javascript\" or \"recipe\"")?;
        let is_stateless = matches!(self.state, Value::Null | Value::Bool(false));
        ensure(is_stateless, "state", "a desktop package is stateless")?;
        let is_desktop = |platform: &String| PLATFORMS.contains(&platform.as_str());
        let is_for_desktops = !self.platforms.is_empty() && self.platforms.iter().all(is_desktop);
        ensure(is_for_desktops, "platforms", format!("expected only some of {PLATFORMS:?}"))?;
        let is_permitted = self.permissions.desktop.iter().any(|it| it == PERMISSION);
        ensure(is_permitted, "permissions.desktop", format!("it lacks {PERMISSION:?}"))?;

        let Tool { id, adapter_version, action, .. } = *tool;
        let declares_tool = |it: &ToolDeclaration| {
            (it.id.as_str(), it.adapter_version) == (id, adapter_version)
                && it.actions.iter().all(|actions| actions.iter().any(|it| it == action))
        };
        let reason = format!("it lacks {id} with adapterVersion {adapter_version} and {action}");
        ensure(self.desktop_tools.iter().any(declares_tool), "desktopTools", reason)
    }
}

/// Converts StillMade's ports to the worker's. A type that only StillMade knows accepts any JSON,
/// because such a port cannot be mapped to an argument.
pub fn ports(declared: &BTreeMap<Name, BlockPort>, is_input: bool) -> Result<Ports, json::Error> {
    let port = |(name, BlockPort { kind, default, required }): (&Name, &BlockPort)| {
        let kind = match serde_json::from_value(json!(kind)) {
            Ok(kind @ (PortType::Image | PortType::Audio | PortType::Video)) => kind,
            known => known.ok().filter(|it| !it.is_media()).unwrap_or(PortType::Json),
        };
        let mut port = json!({"type": kind, "optional": *required == Some(false)});
        default.iter().for_each(|it| port["default"] = it.clone());
        (name.to_string(), port)
    };
    let ports = Value::Object(declared.iter().map(port).collect());
    let ports: Ports = serde_json::from_value(ports).expect("each was just made as a port");
    ports.validate(is_input).map(|()| ports)
}
