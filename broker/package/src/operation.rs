//! An operation is one thing that a package can do: a command, with typed inputs and outputs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stillmade_protocol::{
    Name, RelativePath, json::Error, media::MediaType, supervisor::check_commands,
};

use crate::{
    argument::{self, Argument},
    ensure::ensure,
    format::extension_of,
    port::Ports,
    port_type::PortType,
    state::State,
    work_folder::check_apart,
};

const MAX_FILES: usize = 64;
/// The file of an input port with this name could take the place of `/inputs/request.json`.
const RESERVED_FILE_PORT: &str = "request";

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
    /// These follow the command, once the inputs' values are filled in.
    #[serde(default)]
    pub arguments: Vec<Argument>,
    /// The input port that the command reads from standard input.
    pub stdin: Option<Name>,
    /// The output port that gets what the command writes to standard output.
    pub stdout: Option<Name>,
    /// The paths below `/work` to which inputs are copied before the command starts.
    #[serde(default)]
    pub input_files: BTreeMap<Name, RelativePath>,
    /// The exit statuses besides 0 with which the command gives an answer, as `grep` does with 1.
    #[serde(default)]
    pub success_statuses: Vec<u8>,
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

/// An output port whose value is a file below `/work`, or for a sequence a folder of files.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", from = "DeclaredFile")]
pub struct ExportFile {
    pub port: Name,
    pub path: RelativePath,
    pub mime_type: MediaType,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct DeclaredFile {
    port: Name,
    path: RelativePath,
    mime_type: Option<MediaType>,
}

impl From<DeclaredFile> for ExportFile {
    fn from(DeclaredFile { port, path, mime_type }: DeclaredFile) -> Self {
        Self { mime_type: mime_type.unwrap_or_else(|| type_by_name(&path)), port, path }
    }
}

/// Returns the type that a path's extension stands for.
pub fn type_by_name(path: &RelativePath) -> MediaType {
    let known = extension_of(path.as_str()).and_then(|it| MediaType::of_extension(&it));
    known.unwrap_or(MediaType::Other)
}

impl Operation {
    /// Whether the worker connects the ports to the command, which then needs no adapter.
    pub fn is_bound(&self) -> bool {
        !self.arguments.is_empty()
            || !self.input_files.is_empty()
            || self.stdin.is_some()
            || self.stdout.is_some()
            || !self.success_statuses.is_empty()
    }

    /// The port must be one that the operation's own files or streams name.
    pub fn output_type(&self, port: &Name) -> PortType {
        self.outputs.get(port.as_str()).expect("the manifest was validated").kind
    }

    pub fn file_of(&self, port: &Name) -> Option<&ExportFile> {
        self.files.iter().find(|file| file.port == *port)
    }

    /// Saving is the default, since forgetting to ask for it would lose work silently.
    pub fn saves<'a>(&self, state: Option<&'a State>) -> Option<&'a State> {
        state.filter(|_| self.saves_state != Some(false))
    }

    /// Returns the output ports whose values come from `result.json`. The worker gives the other ports
    /// their values, from files or from standard output.
    pub fn value_ports(&self) -> Ports {
        self.outputs.without(|it| self.file_of(it).is_some() || self.stdout.as_ref() == Some(it))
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
        self.validate_bindings()?;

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
            let reason = format!("the port takes {kind}, and the file would be {mime_type}");
            ensure(kind.takes(*mime_type), field("mimeType"), reason)?;
            let taken =
                state.into_iter().flat_map(State::paths).chain(earlier.iter().map(|it| &it.path));
            check_apart(path, taken).map_err(|reason| Error::new(field("path"), reason))?;
        }
        let needs_file = |kind: PortType| kind.is_media() || self.kind == Kind::Export;
        let reason = "a port of files, and every output of an export, needs an entry in files";
        for (name, _) in self.outputs.iter().filter(|(_, port)| needs_file(port.kind)) {
            ensure(self.file_of(name).is_some(), format!("outputs.{name}"), reason)?;
        }
        let is_taken =
            self.inputs.get(RESERVED_FILE_PORT).is_ok_and(|it| it.kind == PortType::File);
        ensure(!is_taken, format!("inputs.{RESERVED_FILE_PORT}"), "a file port needs another name")
    }

    fn validate_bindings(&self) -> Result<(), Error> {
        argument::validate(&self.command, &self.arguments, &self.inputs)?;
        let streams =
            [("stdin", &self.stdin, &self.inputs), ("stdout", &self.stdout, &self.outputs)];
        for (field, name, ports) in streams {
            let Some(name) = name else { continue };
            let port = ports.get(name.as_str()).map_err(|it| Error::new(field, it.reason))?;
            ensure(port.kind != PortType::Sequence, field, "a sequence is not one stream")?;
        }
        for (index, (name, path)) in self.input_files.iter().enumerate() {
            self.inputs.get(name.as_str()).map_err(|it| it.within("inputFiles"))?;
            let apart = check_apart(path, self.input_files.values().take(index));
            apart.map_err(|reason| Error::new(format!("inputFiles.{name}"), reason))?;
        }
        if self.is_bound() { self.validate_inputs_arrive() } else { Ok(()) }
    }

    /// A program that never gets an input would still succeed, with a wrong result.
    fn validate_inputs_arrive(&self) -> Result<(), Error> {
        let may_read_request = may_read_request(&self.command, &self.arguments);
        let in_arguments =
            Vec::from_iter(self.arguments.iter().flat_map(Argument::ports).flatten());
        for (name, _) in self.inputs.iter() {
            let placeholder = format!("{{{name}}}");
            let is_misplaced = |it: &String| it.contains(&placeholder) && !it.contains([' ', '\n']);
            let reason = format!("{placeholder} is not filled in here; move it to arguments");
            ensure(!self.command.iter().any(is_misplaced), "command", reason)?;
            let is_bound = in_arguments.contains(&name.as_str())
                || self.stdin.as_ref() == Some(name)
                || self.input_files.contains_key(name);
            let reason = "the command never gets it; name it in arguments, stdin or inputFiles";
            ensure(is_bound || may_read_request, format!("inputs.{name}"), reason)?;
        }
        Ok(())
    }
}

/// Whether a command can find inputs that are not bound: it runs a package's own code, or names /inputs.
pub fn may_read_request(command: &[String], arguments: &[Argument]) -> bool {
    let texts = arguments.iter().filter_map(Argument::text);
    let is_own_code = |it: &str| it.starts_with("/app/") && !it.starts_with("/app/bin/");
    command
        .iter()
        .map(String::as_str)
        .chain(texts)
        .any(|it| it.contains("/inputs") || is_own_code(it))
}
