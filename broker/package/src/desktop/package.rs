//! Reads a whole desktop package, and checks its parts against each other.

use serde::Deserialize;
use serde_json::Value;
use stillmade_policy::desktop::Tool;
use stillmade_protocol::{
    Name, json,
    worker::{Error, Object},
};

use super::{
    folder::MAX_PACKAGE_BYTES,
    invocation::Invocation,
    manifest::{BlockManifest, PERMISSION, ports},
    mapping::Mapping,
};
use crate::{ensure::ensure, port::Ports};

pub struct DesktopPackage {
    pub tool: &'static Tool,
    pub inputs: Ports,
    pub outputs: Ports,
    mapping: Mapping,
    fixtures: Vec<Fixture>,
}

#[derive(Deserialize)]
struct Definition {
    manifest: BlockManifest,
    desktop: Mapping,
    #[serde(default)]
    tests: Vec<Fixture>,
}

#[derive(Deserialize)]
struct Fixture {
    input: Object,
    expected: Option<Object>,
}

/// Whether a package or a manifest has a `desktop` object, `desktopTools` or the `native.tools`
/// permission. Each of these makes it a desktop package.
pub fn is_declared(package: &Object) -> bool {
    let manifest = package.get("manifest").and_then(Value::as_object).unwrap_or(package);
    let permitted = manifest.get("permissions").and_then(|it| it["desktop"].as_array());
    package.get("desktop").is_some_and(|it| !it.is_null())
        || manifest.get("desktopTools").is_some_and(|it| !it.is_null())
        || permitted.is_some_and(|it| it.contains(&PERMISSION.into()))
}

/// Returns the error for a desktop package that is used as an ordinary package.
pub fn wrong_route() -> Error {
    Error::desktop_required(
        "a desktop package runs only as a desktop action; see stillmadectl desktop render",
    )
}

impl DesktopPackage {
    pub fn parse(package: &Object) -> Result<Self, Error> {
        ensure(is_declared(package), "manifest.desktopTools", "the package declares none")?;
        if package.get("desktop").is_none_or(Value::is_null) {
            return Err(Error::desktop_required(
                "the package has no desktop mapping, so it needs a new, mapped release; \
                 this one is left as it is",
            ));
        }
        let text = serde_json::to_string(package).expect("it is JSON");
        let fits = text.len() as u64 <= MAX_PACKAGE_BYTES;
        ensure(fits, "", format!("it is larger than {MAX_PACKAGE_BYTES} bytes"))?;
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

    /// The input port that feeds one of the action's arguments.
    pub fn port_of(&self, argument: &str) -> Name {
        self.mapping.port_of(argument).expect("the mapping was checked")
    }

    /// Takes the action's arguments from `inputs`, which must have passed [`Ports::check`].
    pub fn invocation(&self, inputs: &Object) -> Result<Invocation, json::Error> {
        Invocation::new(inputs, |argument| self.port_of(argument))
    }

    pub fn fixture_inputs(&self) -> impl Iterator<Item = &Object> {
        self.fixtures.iter().map(|fixture| &fixture.input)
    }

    /// Checks each fixture against the ports and the action without running it, and returns their
    /// number.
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
