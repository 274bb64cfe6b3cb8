//! The types of a plan. The schema that a model gets and the validation both come from these types.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use stillmade_package::{
    AdapterStep, ExportFile, GenericAdapter, PortType, argument::Argument, may_read_request,
    type_by_name,
};
use stillmade_protocol::{
    DebName, Digest, Name, RelativePath,
    json::Error as Fault,
    media::MediaType,
    worker::{self, Generator, Object, System},
};

use super::{
    schema::{Variants, format},
    validate::{self, VALUES_BY_PORT},
};

pub const FORMAT_VERSION: u32 = 1;
pub const MAX_PLAN_BYTES: usize = 1 << 20;
const MAX_CODE_BYTES: usize = 256 << 10;
const MAX_DEBIAN_PACKAGES: usize = 128;
pub const MAX_CITATIONS: usize = 32;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    #[schemars(with = "format::Name")]
    pub name: Name,
    pub summary: String,
    pub kind: PlanKind,
    #[serde(default)]
    #[schemars(length(max = MAX_CITATIONS))]
    pub citations: Vec<Citation>,
    #[serde(default)]
    pub features: Vec<PlanFeature>,
    #[schemars(with = "format::Name")]
    pub runtime: Name,
    #[serde(default)]
    #[schemars(length(max = MAX_DEBIAN_PACKAGES))]
    pub packages: Vec<String>,
    /// Whether the operations need the large compute profile.
    #[serde(default)]
    pub large: bool,
    pub build: BuildRequest,
    #[serde(default)]
    #[schemars(with = "Vec<format::LiteralPath>")]
    pub artifacts: Vec<RelativePath>,
    #[serde(default)]
    pub inputs: Vec<PlanPort>,
    #[serde(default)]
    pub outputs: Vec<PlanPort>,
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub operations: Vec<PlanOperation>,
    #[serde(default)]
    #[schemars(with = "Vec<format::LiteralPath>", length(max = 8))]
    pub document_paths: Vec<RelativePath>,
    #[schemars(with = "Option<format::LiteralPath>")]
    pub assets: Option<RelativePath>,
    pub state_guidance: Option<String>,
    pub launch: PlanLaunch,
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub files: Vec<AdapterFile>,
    #[serde(default)]
    #[schemars(with = "Vec<PortValue>", length(max = 256), extend("format" = VALUES_BY_PORT))]
    pub test_input: Object,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PlanKind {
    Compute,
    Interactive,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Citation {
    #[schemars(with = "format::Path")]
    pub path: RelativePath,
    pub quote: String,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct PlanFeature {
    #[schemars(with = "format::Name")]
    pub id: Name,
    pub description: String,
    #[serde(default)]
    #[schemars(with = "Vec<format::Name>")]
    pub operations: Vec<Name>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BuildRequest {
    #[schemars(with = "Option<format::Path>")]
    pub subdir: Option<RelativePath>,
    #[schemars(with = "Option<Variants<System>>")]
    pub system: Option<System>,
    #[schemars(with = "Option<Variants<Generator>>")]
    pub generator: Option<Generator>,
    pub definitions: Vec<Variable>,
    #[schemars(length(max = MAX_DEBIAN_PACKAGES))]
    pub packages: Vec<String>,
    pub without: Vec<String>,
    #[schemars(with = "Vec<format::Name>")]
    pub dependencies: Vec<Name>,
    #[schemars(with = "Vec<format::Name>")]
    pub data: Vec<Name>,
    #[schemars(with = "Vec<EditSchema>")]
    pub edits: Vec<worker::Edit>,
}

/// Gives the protocol's `Edit` a schema. The compiler checks that the two have the same fields.
#[derive(Deserialize, JsonSchema)]
#[serde(remote = "worker::Edit")]
#[allow(dead_code)]
struct EditSchema {
    #[schemars(with = "format::Path")]
    path: RelativePath,
    #[schemars(with = "format::Sha256")]
    sha256: Digest,
    #[schemars(length(max = MAX_CODE_BYTES))]
    find: String,
    #[schemars(length(max = MAX_CODE_BYTES))]
    replace: String,
}

/// A build option, or an environment variable.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct PlanPort {
    #[schemars(with = "format::Name")]
    pub id: Name,
    #[serde(rename = "type")]
    #[schemars(with = "Variants<PortType>")]
    pub kind: PortType,
    #[serde(default)]
    pub optional: bool,
    pub description: Option<String>,
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub choices: Vec<String>,
    #[serde(default)]
    pub formats: Vec<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct PlanOperation {
    #[schemars(with = "format::Name")]
    pub id: Name,
    /// The input ports that the operation reads. Without any, those are the ports that its invocation
    /// binds, or else all.
    #[serde(default)]
    #[schemars(with = "Vec<format::Name>")]
    pub inputs: Vec<Name>,
    #[serde(flatten)]
    pub invocation: Invocation,
    #[serde(default)]
    pub files: Vec<OperationFile>,
    /// For an export through the generic adapter.
    #[serde(default)]
    pub steps: Vec<AdapterStep>,
}

/// A command, and how ports are bound to it. The keys mean what they do in a manifest.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Invocation {
    #[schemars(inner(length(max = MAX_CODE_BYTES)))]
    pub command: Vec<String>,
    #[schemars(length(max = 256))]
    pub arguments: Vec<Argument>,
    #[schemars(with = "Option<format::Name>")]
    pub stdin: Option<Name>,
    #[schemars(with = "Option<format::Name>")]
    pub stdout: Option<Name>,
    pub input_files: Vec<InputCopy>,
    pub success_statuses: Vec<u8>,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct InputCopy {
    #[schemars(with = "format::Name")]
    pub port: Name,
    #[schemars(with = "format::LiteralPath")]
    pub path: RelativePath,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperationFile {
    #[schemars(with = "format::Name")]
    pub port: Name,
    #[schemars(with = "format::LiteralPath")]
    pub path: RelativePath,
    #[schemars(with = "Option<Variants<MediaType>>")]
    pub mime_type: Option<MediaType>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanLaunch {
    pub command: Vec<String>,
    pub environment: Vec<Variable>,
    pub generic: Option<GenericAdapter>,
    #[schemars(with = "Option<format::LiteralPath>")]
    pub adapter: Option<RelativePath>,
    pub loading: Option<LoadingMethod>,
    pub hook: Option<Citation>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum LoadingMethod {
    Entrypoint,
    Hook,
    StartupFile,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct AdapterFile {
    #[schemars(with = "format::LiteralPath")]
    pub path: RelativePath,
    #[schemars(length(max = MAX_CODE_BYTES))]
    pub text: String,
}

/// One entry of `testInput`, as a model sends it.
#[derive(JsonSchema)]
pub struct PortValue {
    #[schemars(length(max = MAX_PLAN_BYTES))]
    pub port: String,
    #[schemars(length(max = MAX_PLAN_BYTES))]
    pub json: String,
}

impl Invocation {
    /// Returns the manifest's keys for the bindings that there are.
    pub fn bindings(&self) -> Object {
        let Self { arguments, stdin, stdout, input_files, success_statuses, .. } = self;
        let copies =
            Value::from_iter(input_files.iter().map(|it| (it.port.as_str(), json!(it.path))));
        let keys = [
            (!arguments.is_empty()).then(|| ("arguments", json!(arguments))),
            stdin.as_ref().map(|it| ("stdin", json!(it))),
            stdout.as_ref().map(|it| ("stdout", json!(it))),
            (!input_files.is_empty()).then_some(("inputFiles", copies)),
            (!success_statuses.is_empty()).then(|| ("successStatuses", json!(success_statuses))),
        ];
        keys.into_iter().flatten().map(|(key, value)| (key.into(), value)).collect()
    }

    pub fn bound_inputs(&self) -> Vec<&str> {
        let files = self.stdin.iter().chain(self.input_files.iter().map(|it| &it.port));
        let in_arguments = self.arguments.iter().flat_map(Argument::ports).flatten();
        in_arguments.chain(files.map(Name::as_str)).collect()
    }
}

impl PlanOperation {
    pub fn command<'a>(&'a self, launch: &'a PlanLaunch) -> &'a [String] {
        let own = &self.invocation.command;
        if own.is_empty() { &launch.command } else { own }
    }

    pub fn reads(&self, port: &Name, launch: &PlanLaunch) -> bool {
        if !self.inputs.is_empty() {
            return self.inputs.contains(port);
        }
        let bound = self.invocation.bound_inputs();
        if !bound.is_empty() {
            return bound.contains(&port.as_str());
        }
        // An adapter finds every input in its request, but a command such as `tool --list` takes none.
        self.invocation.bindings().is_empty()
            || may_read_request(self.command(launch), &self.invocation.arguments)
    }

    /// Whether the operation says where the value of this output comes from.
    pub fn names_output(&self, port: &Name) -> bool {
        self.files.iter().any(|it| it.port == *port)
            || self.invocation.stdout.as_ref() == Some(port)
    }
}

impl OperationFile {
    /// Without a type of its own, the file has that of the file that it `replaces`, or of its name.
    pub fn resolved(&self, replaces: Option<&ExportFile>) -> ExportFile {
        let mime_type = self.mime_type.or(replaces.map(|it| it.mime_type));
        let mime_type = mime_type.unwrap_or_else(|| type_by_name(&self.path));
        ExportFile { port: self.port.clone(), path: self.path.clone(), mime_type }
    }
}

impl Plan {
    /// Also rewrites `given` into the form that a person can edit and submit.
    pub fn read(given: &mut Object) -> Result<Self, Vec<Fault>> {
        let version = given.remove("formatVersion").unwrap_or(FORMAT_VERSION.into());
        let mut value = Value::Object(std::mem::take(given));
        let plan = if version == FORMAT_VERSION {
            validate::read(&mut value, "")
        } else {
            Err(vec![Fault::new("formatVersion", format!("this release reads {FORMAT_VERSION}"))])
        };
        *given = value.as_object_mut().map(std::mem::take).unwrap_or_default();
        given.insert("formatVersion".into(), version);
        plan
    }

    /// Returns the Debian packages that the build gets, besides those that the worker finds.
    pub fn packages_for_build(&self) -> Vec<DebName> {
        let names = BTreeSet::from_iter(self.packages.iter().chain(&self.build.packages));
        names.into_iter().filter_map(|it| it.parse().ok()).collect()
    }

    /// Returns the Debian packages that the plan declares for running. A `-dev` package serves only
    /// the build, wherever the plan lists it.
    pub fn packages_for_running(&self) -> impl Iterator<Item = DebName> {
        self.packages.iter().filter(|it| !it.ends_with("-dev")).filter_map(|it| it.parse().ok())
    }

    /// Returns each citation with its JSON path.
    pub fn all_citations(&self) -> impl Iterator<Item = (String, &Citation)> {
        let listed = (0..).map(|index| format!("citations[{index}]")).zip(&self.citations);
        listed.chain(self.launch.hook.iter().map(|it| ("launch.hook".into(), it)))
    }

    /// Returns the C and C++ files that are compiled into the glue program, and their headers.
    pub fn glue_files(&self) -> Vec<&AdapterFile> {
        let with = |endings: &'static [&str]| {
            let matches = |path: &str| endings.iter().any(|it| path.ends_with(it));
            self.files.iter().filter(move |file| matches(file.path.as_str()))
        };
        let mut files = Vec::from_iter(with(&stillmade_jobs::SOURCE_ENDINGS));
        if !files.is_empty() {
            files.extend(with(&[".h", ".hpp"]));
        }
        files
    }
}
