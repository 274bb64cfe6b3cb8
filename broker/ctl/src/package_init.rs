//! `stillmadectl package init`.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};
use stillmade_package::{
    Format, MANIFEST_FILE, Manifest, PortType, argument::Argument, launcher, type_by_name,
};
use stillmade_policy::{COMPUTE, INTERACTIVE, LARGE_COMPUTE};
use stillmade_protocol::{
    Name, RelativePath,
    media::MediaType,
    worker::{GetRuntime, INSTALL_FILE, Object},
};

use crate::{
    arguments::InitPackage,
    error::{AtPath, CommandError, ExitStatus, Result, refuse},
    folder::NewFolder,
    output::{self, note, pretty, say},
    receipt,
    shell::quoted,
    worker,
};

pub async fn run(mut arguments: InitPackage) -> Result<ExitStatus> {
    let draft = NewFolder::at(&arguments.folder)?;
    let mut command = vec![arguments.command.remove(0)];
    let program = command[0].rsplit('/').next().unwrap_or_default().to_owned();
    let Some(name) = arguments.name.clone().or(program.parse().ok()) else {
        refuse!("{program:?} cannot be the package's name; give --name");
    };
    let (runtime, profile) = match (&arguments.document, arguments.large) {
        (Some(_), _) => ("desktop", INTERACTIVE),
        (None, is_large) => ("base", if is_large { LARGE_COMPUTE } else { COMPUTE }),
    };
    let mut manifest =
        json!({"formatVersion": 1, "name": name, "runtime": runtime, "profile": profile.name});
    let mut packages = BTreeSet::from_iter(arguments.packages.clone());
    if let Some(build) = &arguments.build {
        let receipt = receipt::read_saved(build)?;
        let (digest, built) = (receipt.digest, receipt.statement.predicate);
        let tree = built.files.iter().find(|it| it.path.as_str() == INSTALL_FILE);
        let (Some(tree), Some(report)) = (tree, &built.findings.report) else {
            return Err(CommandError::at(build, "it is not the receipt of a build with --install"));
        };
        (manifest["build"], manifest["files"]) =
            (json!(digest), json!(draft.unpack(tree.sha256).await?));
        if arguments.document.is_none() {
            let runtime = report.target_runtime.to_string();
            manifest["runtime"] = json!(worker::call(&GetRuntime { runtime }).await?.runtime.name);
        }
        packages.extend(report.packages.iter().flatten().cloned());
        command = launcher(&report.environment, command);
    }
    if !packages.is_empty() {
        manifest["packages"] = json!(packages);
    }
    let next = match &arguments.document {
        Some(document) => {
            add_session(&mut manifest, &arguments, command, document)?;
            "session open"
        }
        None => {
            manifest["operations"] = json!({"main": operation(&arguments, command)?});
            "run"
        }
    };
    let text = pretty(&manifest);
    // The manifest's file does not exist yet, so a line number in it would not help.
    Manifest::parse(text.as_bytes())
        .map_err(|it| CommandError::refused(format!("{}: {}", it.field, it.reason)))?;
    fs::write(draft.path().join(MANIFEST_FILE), text).at_path(&arguments.folder)?;
    let folder = draft.finish()?;
    output::document(&json!({"package": folder.to_string_lossy(), "manifest": manifest}));
    say!("{}", folder.join(MANIFEST_FILE).display());
    note!("Try it with: stillmadectl {next} {}", quoted(&arguments.folder));
    Ok(ExitStatus::Success)
}

fn operation(given: &InitPackage, command: Vec<String>) -> Result<Value> {
    let mut inputs = typed_inputs(given)?;
    let arguments = Vec::from_iter(given.command.iter().cloned().map(Argument::Text));
    let placeholders = arguments.iter().flat_map(Argument::ports).flatten();
    for port in placeholders.chain(given.stdin.as_ref().map(|it| it.as_str())) {
        if port.parse::<Name>().is_err() {
            refuse!("{{{port}}} names no port; write {{{{ and }}}} for the braces themselves");
        }
        inputs.entry(port).or_insert(json!({"type": PortType::Text}));
    }
    let (mut outputs, files) = output_files(&given.outputs)?;
    let by_default = || outputs.is_empty().then(|| "text".into());
    let stdout = given.stdout.as_ref().map(ToString::to_string).or_else(by_default);
    if let Some(port) = &stdout {
        outputs.entry(port).or_insert(json!({"type": PortType::Text}));
    }
    let mut operation = json!({
        "command": command, "arguments": arguments, "stdin": given.stdin, "stdout": stdout,
        "inputs": inputs, "outputs": outputs, "files": files,
    });
    operation
        .as_object_mut()
        .into_iter()
        .for_each(|it| it.retain(|_, it| !it.is_null() && *it != json!([])));
    Ok(operation)
}

/// Without an `--output`, the one export returns the document itself.
fn add_session(
    manifest: &mut Value,
    given: &InitPackage,
    command: Vec<String>,
    document: &RelativePath,
) -> Result<()> {
    let mut inputs = typed_inputs(given)?;
    inputs.values_mut().for_each(|port| port["optional"] = true.into());
    let adapter = Value::from_iter(inputs.keys().take(1).map(|port| ("initial", port.as_str())));
    let command = [command, given.command.clone()].concat();
    manifest["state"] = json!({"schemaVersion": 1, "documents": [document], "assets": "assets"});
    manifest["session"] = json!({"command": command, "inputs": inputs, "adapter": adapter});
    let own = [("result".parse().expect("the constant is valid"), format!("export/{document}"))];
    for output in if given.outputs.is_empty() { &own } else { &given.outputs[..] } {
        let (outputs, files) = output_files(std::slice::from_ref(output))?;
        let port = output.0.as_str();
        manifest["exports"][port] = json!({"outputs": outputs, "files": files});
        if !given.outputs.is_empty() {
            manifest["exports"][port]["steps"] =
                json!([{"action": "File > Export"}, {"file": port}]);
        }
    }
    Ok(())
}

fn typed_inputs(given: &InitPackage) -> Result<Object> {
    let describe = |text: &String| {
        if let Ok(kind) = serde_json::from_value::<PortType>(json!(text)) {
            return Ok(json!({"type": kind}));
        }
        let media_type = text.parse::<Format>()?.media_type();
        if media_type == MediaType::Other {
            note!(
                "The worker does not decode {text:?}, so its port takes any file of that extension."
            );
        }
        let kind = Some(PortType::of_file(media_type)).filter(|it| it.is_media());
        Ok::<_, String>(json!({"type": kind.unwrap_or(PortType::File), "formats": [text]}))
    };
    let ports = given.inputs.iter().map(|(port, text)| Ok((port.to_string(), describe(text)?)));
    ports
        .collect::<Result<_, String>>()
        .map_err(|reason| CommandError::refused(format!("--input: {reason}")))
}

/// Returns a manifest's `outputs` and `files`.
fn output_files(given: &[(Name, String)]) -> Result<(Object, Vec<Value>)> {
    let (mut outputs, mut files) = (Object::new(), Vec::new());
    for (port, path) in given {
        let invalid = |reason| CommandError::refused(format!("--output {port}: {reason}"));
        let mime_type = type_by_name(&path.parse().map_err(invalid)?);
        let (kind, file) = match path.rsplit_once("/*") {
            Some((folder, _)) => {
                (PortType::Sequence, json!({"port": port, "path": folder, "mimeType": mime_type}))
            }
            None => (PortType::of_file(mime_type), json!({"port": port, "path": path})),
        };
        outputs.insert(port.to_string(), json!({"type": kind}));
        files.push(file);
    }
    Ok((outputs, files))
}
