//! An operation is one thing that a package can do: a command, with typed inputs and outputs.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stillmade_protocol::{
    Name, RelativePath, json::Error, media::MediaType, supervisor::check_commands,
};

use crate::{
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

        let saved = self.saves(state);
        for (field, is_set) in [
            ("savesState", self.saves_state == Some(true)),
            ("checkpoints", self.checkpoints),
            ("migratesFrom", !self.migrates_from.is_empty()),
        ] {
            if is_set && saved.is_none() {
                return Err(Error::new(field, "it needs the package's state, and savesState"));
            }
        }
        if saved.is_some_and(|it| self.migrates_from.iter().any(|from| *from > it.schema_version)) {
            return Err(Error::new("migratesFrom", "a version is later than the package's own"));
        }
        if self.checks_state && state.is_none() {
            return Err(Error::new("checksState", "it needs the package's state"));
        }
        if self.checkpoints && !self.migrates_from.is_empty() {
            return Err(Error::new("checkpoints", "half of a migration is not a state"));
        }
        Ok(())
    }

    fn validate_files(&self, state: Option<&State>) -> Result<(), Error> {
        if self.files.len() > MAX_FILES {
            return Err(Error::new("files", format!("there are more than {MAX_FILES}")));
        }
        for (index, ExportFile { port, path, mime_type }) in self.files.iter().enumerate() {
            let fault = |key, reason| Error::new(format!("files[{index}].{key}"), reason);
            let earlier = &self.files[..index];
            let kind = self.outputs.get(port.as_str()).map_err(|it| fault("port", it.reason))?.kind;
            if earlier.iter().any(|file| file.port == *port) {
                return Err(fault("port", "the port has a file already".into()));
            }
            if PortType::of_file(*mime_type) != kind {
                return Err(fault("mimeType", format!("the port takes {kind}")));
            }
            let taken =
                state.into_iter().flat_map(State::paths).chain(earlier.iter().map(|it| &it.path));
            check_apart(path, taken).map_err(|reason| fault("path", reason))?;
        }
        let needs_file = |kind: PortType| kind.is_media() || self.kind == Kind::Export;
        match self.outputs.iter().find(|(name, it)| needs_file(it.kind) && !self.has_file(name)) {
            Some((name, _)) => Err(Error::new(
                format!("outputs.{name}"),
                "an image, audio or video, and every output of an export, needs an entry in files",
            )),
            None => Ok(()),
        }
    }
}
