//! StillMade's own packages, where they declare a desktop action. `docs/desktop.md` describes them.
//!
//! The manifest is StillMade's, so keys that the worker has no use for are kept and not judged.

mod folder;
mod invocation;
mod mapping;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use stillmade_policy::desktop::Tool;
use stillmade_protocol::{
    Name, json,
    worker::{Error, Object},
};

use self::mapping::Mapping;
pub use self::{
    folder::{MANIFEST_FILE, assemble},
    invocation::Invocation,
};
use crate::{PortType, Ports};

pub const MAX_PACKAGE_BYTES: u64 = 4 << 20;
const PERMISSION: &str = "native.tools";
const PLATFORMS: [&str; 4] = ["desktop", "linux", "macos", "windows"];

pub struct DesktopPackage {
    pub tool: &'static Tool,
    pub inputs: Ports,
    pub outputs: Ports,
    mapping: Mapping,
    fixtures: Vec<Fixture>,
}

#[derive(Deserialize)]
struct Definition {
    manifest: Manifest,
    desktop: Mapping,
    #[serde(default)]
    tests: Vec<Fixture>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    runtime: String,
    platforms: Vec<String>,
    permissions: Permissions,
    desktop_tools: Vec<Declaration>,
    inputs: BTreeMap<Name, BlockPort>,
    outputs: BTreeMap<Name, BlockPort>,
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
struct BlockPort {
    #[serde(rename = "type")]
    kind: String,
    default: Option<Value>,
    required: Option<bool>,
}

#[derive(Deserialize)]
struct Fixture {
    input: Object,
    expected: Option<Object>,
}

/// Whether a package, or a manifest alone, has any of the three marks of a desktop package.
pub fn is_declared(package: &Object) -> bool {
    let manifest = package.get("manifest").and_then(Value::as_object).unwrap_or(package);
    let permitted = manifest.get("permissions").and_then(|it| it["desktop"].as_array());
    package.get("desktop").is_some_and(|it| !it.is_null())
        || manifest.get("desktopTools").is_some_and(|it| !it.is_null())
        || permitted.is_some_and(|it| it.contains(&PERMISSION.into()))
}

/// What every other route says to such a package.
pub fn wrong_route() -> Error {
    Error::desktop_required(
        "a desktop package runs only as a desktop action; see stillmadectl desktop render",
    )
}

impl DesktopPackage {
    pub fn parse(package: &Object) -> Result<Self, Error> {
        if !is_declared(package) {
            return Err(Error::invalid("manifest.desktopTools", "the package declares none"));
        }
        if package.get("desktop").is_none_or(Value::is_null) {
            return Err(Error::desktop_required(
                "the package has no desktop mapping, so it needs a new, mapped release; \
                 this one is left as it is",
            ));
        }
        let text = serde_json::to_string(package).expect("it is JSON");
        if text.len() as u64 > MAX_PACKAGE_BYTES {
            return Err(Error::invalid("", format!("it is larger than {MAX_PACKAGE_BYTES} bytes")));
        }
        let Definition { manifest, desktop: mapping, tests } = json::decode(&text)?;
        let tool = mapping.check(&manifest).map_err(|it| it.within("desktop"))?;
        manifest.check(tool).map_err(|it| it.within("manifest"))?;
        let read = |field: &str, declared, is_input| {
            ports(declared, is_input).map_err(|it| it.within(field).within("manifest"))
        };
        let inputs = read("inputs", &manifest.inputs, true)?;
        let outputs = read("outputs", &manifest.outputs, false)?;
        Ok(Self { tool, inputs, outputs, mapping, fixtures: tests })
    }

    pub fn fixture_inputs(&self) -> impl Iterator<Item = &Object> {
        self.fixtures.iter().map(|fixture| &fixture.input)
    }

    /// Holds each fixture to the ports and the action, and returns how many there are. Nothing runs.
    pub fn check_fixtures(&self) -> Result<usize, json::Error> {
        for (index, Fixture { input, expected }) in self.fixtures.iter().enumerate() {
            let at = |part| move |it: json::Error| it.within(&format!("tests[{index}].{part}"));
            let inputs = self.inputs.check(input.clone());
            inputs.and_then(|it| self.invocation(&it)).map_err(at("input"))?;
            let outputs = expected.clone().map(|it| self.outputs.check(it));
            outputs.transpose().map_err(at("expected"))?;
        }
        Ok(self.fixtures.len())
    }
}

impl Manifest {
    fn check(&self, tool: &Tool) -> Result<(), json::Error> {
        let is_desktop = |platform: &String| PLATFORMS.contains(&platform.as_str());
        let declares_it = |it: &Declaration| {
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
                self.desktop_tools.iter().any(declares_it),
                format!("it lacks {id} with adapterVersion {adapter_version} and {action}"),
            ),
        ];
        let broken = rules.into_iter().find(|(_, holds, _)| !holds);
        broken.map_or(Ok(()), |(field, _, reason)| Err(json::Error::new(field, reason)))
    }
}

/// A type that only StillMade knows cannot be mapped, so any value will do for it.
fn ports(declared: &BTreeMap<Name, BlockPort>, is_input: bool) -> Result<Ports, json::Error> {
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
