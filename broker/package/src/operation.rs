//! An operation is one thing that a package can do: a command, with typed inputs and outputs.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stillmade_protocol::{
    Name, RelativePath, json::Error, media::MediaType, supervisor::check_commands,
};

use crate::{
    ensure::ensure,
    port::{PortType, Ports},
    state::State,
    work_folder::check_apart,
};

const MAX_FILES: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A command that runs to its end, without a display.
    #[default]
    Compute,
    /// An application with its interface.
    Session,
    /// Files that a session's application writes when the worker asks its adapter for them.
    Export,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Operation {
    #[serde(skip)]
    pub kind: Kind,
    pub description: Option<String>,
    pub command: Vec<String>,
    #[serde(default)]
    pub inputs: Ports,
    #[serde(default)]
    pub outputs: Ports,
    #[serde(default)]
    pub files: Vec<ExportFile>,
    pub(crate) saves_state: Option<bool>,
    #[serde(default)]
    pub checkpoints: bool,
    #[serde(default)]
    pub checks_state: bool,
    #[serde(default)]
    pub migrates_from: Vec<u32>,
}

/// An output port whose value is a file below `/work`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExportFile {
    pub port: Name,
    pub path: RelativePath,
    pub mime_type: MediaType,
}

impl Operation {
    /// Saving is the default, since forgetting to ask for it would lose work silently.
    pub fn saves<'a>(&self, state: Option<&'a State>) -> Option<&'a State> {
        state.filter(|_| self.saves_state != Some(false))
    }

    /// Returns the output ports whose values come from `result.json`. The other ports are files,
    /// and only the worker gives them a value.
    pub fn value_ports(&self) -> Ports {
        self.outputs.without(|name| self.has_file(name))
    }

    fn has_file(&self, port: &Name) -> bool {
        self.files.iter().any(|file| file.port == *port)
    }

    /// Describes everything that can leave a run. A grant approves the digest of this description.
    pub fn export_contract(&self, name: &Name, state: Option<&State>) -> Value {
        let ports = self.outputs.iter().map(|(name, port)| (name.to_string(), json!(port.kind)));
        let saved: Vec<_> = self.saves(state).into_iter().flat_map(State::paths).collect();
        json!({"operation": name, "outputs": Value::from_iter(ports), "files": self.files, "state": saved})
    }

    pub(crate) fn validate(&self, state: Option<&State>) -> Result<(), Error> {
        check_commands(std::slice::from_ref(&self.command))
            .map_err(|it| Error::new("command", it))?;
        self.inputs.validate(true).map_err(|error| error.within("inputs"))?;
        self.outputs.validate(false).map_err(|error| error.within("outputs"))?;
        self.validate_files(state)?;

        let (saved, migrates) = (self.saves(state), !self.migrates_from.is_empty());
        let needs_saving = "it needs the package's state, and savesState";
        ensure(self.saves_state != Some(true) || saved.is_some(), "savesState", needs_saving)?;
        ensure(!self.checkpoints || saved.is_some(), "checkpoints", needs_saving)?;
        ensure(!migrates || saved.is_some(), "migratesFrom", needs_saving)?;
        let is_later = |from: &u32| saved.is_some_and(|it| *from > it.schema_version);
        let has_later = self.migrates_from.iter().any(is_later);
        ensure(!has_later, "migratesFrom", "a version is later than the package's own")?;
        ensure(
            !self.checks_state || state.is_some(),
            "checksState",
            "it needs the package's state",
        )?;
        ensure(!(self.checkpoints && migrates), "checkpoints", "half of a migration is not a state")
    }

    fn validate_files(&self, state: Option<&State>) -> Result<(), Error> {
        ensure(self.files.len() <= MAX_FILES, "files", format!("there are more than {MAX_FILES}"))?;
        for (index, ExportFile { port, path, mime_type }) in self.files.iter().enumerate() {
            let (field, earlier) = (|key| format!("files[{index}].{key}"), &self.files[..index]);
            let declared = self.outputs.get(port.as_str());
            let kind = declared.map_err(|it| Error::new(field("port"), it.reason))?.kind;
            let is_first = earlier.iter().all(|file| file.port != *port);
            ensure(is_first, field("port"), "the port has a file already")?;
            let fits = PortType::of_file(*mime_type) == kind;
            ensure(fits, field("mimeType"), format!("the port takes {kind}"))?;
            let taken =
                state.into_iter().flat_map(State::paths).chain(earlier.iter().map(|it| &it.path));
            check_apart(path, taken).map_err(|reason| Error::new(field("path"), reason))?;
        }
        let needs_file = |kind: PortType| kind.is_media() || self.kind == Kind::Export;
        let reason =
            "an image, audio or video, and every output of an export, needs an entry in files";
        for (name, _) in self.outputs.iter().filter(|(_, port)| needs_file(port.kind)) {
            ensure(self.has_file(name), format!("outputs.{name}"), reason)?;
        }
        Ok(())
    }
}
