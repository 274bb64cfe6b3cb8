//! Connects an operation's ports to a command that knows nothing of the worker.
//!
//! The driver does so inside the job, from a file. The job's command, which its receipt keeps for good,
//! therefore holds none of the inputs' values.

use stillmade_engine::MountTree;
use stillmade_package::{Operation, PortType, STDOUT_FILE, argument};
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Name,
    binding::{BINDING_FILE, Binding},
    json::Error,
    supervisor::check_commands,
    worker::Object,
};

use crate::tools;

/// Below `/inputs`, this folder has the values that the command reads as files.
const VALUES_FOLDER: &str = "values";

/// Returns the files for `/inputs` that the driver needs. `inputs` are as the job sees them.
pub fn files(operation: &Operation, inputs: &Object) -> Result<MountTree, Error> {
    let Operation { command, arguments, stdin, stdout, input_files, inputs: ports, .. } = operation;
    let arguments = argument::expand(command, arguments, ports, inputs)?;
    check_commands(&[[command.clone(), arguments.clone()].concat()])
        .map_err(|it| Error::new("", it))?;
    let mut files = Vec::new();
    let mut path_of = |port: &Name| {
        let (value, kind) = (inputs.get(port.as_str())?, ports.get(port.as_str()).ok()?.kind);
        if kind.is_media() {
            return value["path"].as_str().map(String::from);
        }
        let name = format!("{VALUES_FOLDER}/{port}");
        files.push(tools::inline_file(&name, argument::text_of(kind, value)));
        Some(format!("{}/{name}", TreeMount::Inputs.path()))
    };
    let is_sequence = |port: &Name| operation.output_type(port) == PortType::Sequence;
    let folders = operation.files.iter().filter_map(|it| match is_sequence(&it.port) {
        true => Some(it.path.as_str()),
        false => it.path.folders().last(),
    });
    let binding = Binding {
        arguments,
        folders: folders.map(String::from).collect(),
        stdin: stdin.as_ref().and_then(&mut path_of),
        copies: input_files
            .iter()
            .filter_map(|(port, to)| Some((path_of(port)?, to.to_string())))
            .collect(),
        stdout: stdout.as_ref().map(|port| {
            operation.file_of(port).map_or(STDOUT_FILE.into(), |it| it.path.to_string())
        }),
        success_statuses: operation.success_statuses.clone(),
    };
    let binding = serde_json::to_string(&binding).expect("a binding has only strings");
    files.push(tools::inline_file(BINDING_FILE, binding));
    Ok(MountTree::Loose(files))
}
