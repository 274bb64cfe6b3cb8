//! An adapter's plan. It is a request: nothing in it is believed before the application has shown it.
//!
//! `form` holds it to its shape, `rules` and `launch` to itself, and `promises` to the plan before it.

pub mod form;
pub mod launch;
mod manifest;
pub mod promises;
pub mod rules;
pub mod shape;

use serde::Deserialize;
use serde_json::Value;
use stillmade_package::{ExportFile, PortType};
use stillmade_protocol::{
    Name, RelativePath,
    json::Error as Fault,
    worker::{Edit, Generator, Object, System},
};

pub const FORMAT_VERSION: u32 = 1;
pub const MAX_PLAN_BYTES: usize = 1 << 20;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub name: Name,
    pub summary: String,
    pub kind: Kind,
    #[serde(default)]
    pub citations: Vec<Citation>,
    #[serde(default)]
    pub features: Vec<Feature>,
    pub runtime: Name,
    #[serde(default)]
    pub packages: Vec<String>,
    pub build: BuildRequest,
    #[serde(default)]
    pub artifacts: Vec<RelativePath>,
    #[serde(default)]
    pub inputs: Vec<Port>,
    #[serde(default)]
    pub outputs: Vec<Port>,
    #[serde(default)]
    pub operations: Vec<Operation>,
    #[serde(default)]
    pub document_paths: Vec<RelativePath>,
    pub assets: Option<RelativePath>,
    pub state_guidance: Option<String>,
    pub launch: Launch,
    #[serde(default)]
    pub files: Vec<AdapterFile>,
    #[serde(default)]
    pub test_input: Object,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Compute,
    Interactive,
}

#[derive(Clone, Deserialize)]
pub struct Citation {
    pub path: RelativePath,
    pub quote: String,
}

#[derive(Clone, Deserialize)]
pub struct Feature {
    pub id: Name,
    #[serde(default)]
    pub operations: Vec<Name>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct BuildRequest {
    pub subdir: Option<RelativePath>,
    pub system: Option<System>,
    pub generator: Option<Generator>,
    pub definitions: Vec<Pair>,
    pub without: Vec<String>,
    pub dependencies: Vec<Name>,
    pub data: Vec<Name>,
    pub edits: Vec<Edit>,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
pub struct Pair {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Deserialize)]
pub struct Port {
    pub id: Name,
    #[serde(rename = "type")]
    pub kind: PortType,
    #[serde(default)]
    pub optional: bool,
    pub description: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Operation {
    pub id: Name,
    #[serde(default)]
    pub files: Vec<ExportFile>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub command: Vec<String>,
    pub environment: Vec<Pair>,
    pub adapter: Option<RelativePath>,
    pub loading: Option<Loading>,
    pub hook: Option<Citation>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Loading {
    Entrypoint,
    Hook,
    StartupFile,
}

#[derive(Clone, Deserialize)]
pub struct AdapterFile {
    pub path: RelativePath,
    pub text: String,
}

impl Plan {
    /// Leaves `given` in the form that a person can edit and submit.
    pub fn read(given: &mut Object) -> Result<Self, Vec<Fault>> {
        let (version, mut faults) =
            (given.remove("formatVersion").unwrap_or(FORMAT_VERSION.into()), Vec::new());
        let mut value = Value::Object(std::mem::take(given));
        if version == FORMAT_VERSION {
            form::PLAN.check(&mut value, "", &mut faults);
        } else {
            faults
                .push(Fault::new("formatVersion", format!("this release reads {FORMAT_VERSION}")));
        }
        let plan = Self::deserialize(&value).map_err(|error| vec![Fault::new("", error)]);
        *given = value.as_object_mut().map(std::mem::take).unwrap_or_default();
        given.insert("formatVersion".into(), version);
        if faults.is_empty() { plan } else { Err(faults) }
    }

    /// With the place of each.
    pub fn all_citations(&self) -> impl Iterator<Item = (String, &Citation)> {
        let listed = self
            .citations
            .iter()
            .enumerate()
            .map(|(index, it)| (format!("citations[{index}]"), it));
        listed.chain(self.launch.hook.iter().map(|it| ("launch.hook".into(), it)))
    }

    /// Those that are compiled into one program, with their headers.
    pub fn glue_files(&self) -> Vec<&AdapterFile> {
        let with = |endings: &'static [&str]| {
            self.files
                .iter()
                .filter(move |file| endings.iter().any(|it| file.path.as_str().ends_with(it)))
        };
        let sources = Vec::from_iter(with(&stillmade_jobs::SOURCE_ENDINGS));
        if sources.is_empty() {
            sources
        } else {
            sources.into_iter().chain(with(&[".h", ".hpp"])).collect()
        }
    }
}

#[cfg(test)]
mod tests;
