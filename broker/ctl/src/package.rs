//! Dispatches the `stillmadectl package` commands, and implements `package create`.

use std::fs;

use serde_json::{Value, json};
use stillmade_package::{MANIFEST_FILE, Manifest, PortType, launcher};
use stillmade_policy::{COMPUTE, layout::TreeMount};
use stillmade_protocol::{
    Name,
    media::MediaType,
    worker::{GLUE_FILE, GetRuntime, Glue, INSTALL_FILE, Object, Submit},
};

use crate::{
    admission,
    arguments::{CreatePackage, JobOptions, PackageCommand},
    build,
    desktop::{
        checks,
        render::{self, Purpose},
    },
    error::{AtPath, CommandError, ExitStatus, Result, broker_lost},
    folder::NewFolder,
    output::{Output, pretty},
    project, receipt, worker,
};

pub async fn run(command: PackageCommand, output: Output) -> Result<ExitStatus> {
    use PackageCommand::*;
    match command {
        Create(arguments) => create(arguments, output).await,
        Test { project: None, inputs, .. }
            if !inputs.inputs.is_empty() || !inputs.input_files.is_empty() =>
        {
            Err(CommandError::refused(
                "inputs are used only when the fixtures run, which needs a project; give --project NAME",
            ))
        }
        Validate { package } | Test { package, project: None, .. } => {
            checks::validate(&package, output)
        }
        Test { package, project: Some(project), inputs } => {
            checks::test(&package, project, inputs, output).await
        }
        Pack { package, out } => checks::pack(&package, &out, output),
        Seal { origin, project } => checks::seal(origin, project, output).await,
        Preview(arguments) => render::run(arguments, Purpose::Preview, output).await,
        Review { package, baseline, out } => {
            admission::review(package, baseline, out, output).await
        }
        PackageCommand::Status { package } => admission::status(package, output).await,
        Install { package, project, placement, development } => {
            admission::install(package, project, placement, development, output).await
        }
        Export { package, out } => admission::export(package, &out, output).await,
        Withdraw { package, reason, .. } => admission::withdraw(package, reason, output).await,
    }
}

async fn create(arguments: CreatePackage, output: Output) -> Result<ExitStatus> {
    let CreatePackage {
        build,
        glue,
        name,
        operation,
        inputs,
        outputs,
        libraries,
        runtime,
        project,
        out,
    } = arguments;
    let draft = NewFolder::at(&out)?;
    let images = outputs.iter().filter(|(_, kind)| *kind == PortType::Image);
    let images = images.map(|(port, _)| json!({"port": port, "path": format!("{port}.png"), "mimeType": MediaType::Png}));
    let mut declared = json!({"inputs": ports(&inputs)?, "outputs": ports(&outputs)?, "files": Value::from_iter(images)});

    let (build, mut worker) = (receipt::digest_of(&build)?, worker::connect().await?);
    let files = worker::upload_by_name(&mut worker, &glue).await?;
    let glue = Glue {
        build,
        files,
        libraries: Some(libraries).filter(|it| !it.is_empty()),
        target_runtime: runtime,
    };
    let work = Submit { glue: Some(glue), ..Submit::default() };
    let ended = project::perform(
        project.as_ref(),
        &project::default_actor(),
        work,
        &JobOptions::default(),
        output,
    )
    .await?
    .expect_success()?;
    let end = &ended.result.conclusion;
    let tree = end.files.iter().find(|it| it.path.as_str() == INSTALL_FILE);
    let (tree, report) = tree
        .zip(end.findings.report.as_ref())
        .ok_or_else(|| broker_lost(std::io::Error::other("it sent no install tree")))?;
    build::summarize(report, output);

    let program = format!("{}/{GLUE_FILE}", TreeMount::App.path());
    declared["command"] = launcher(&report.environment, [program]).into();
    let manifest = json!({
        "formatVersion": 1,
        "name": name,
        "runtime": worker.call(&GetRuntime { runtime: report.target_runtime.to_string() }).await?.runtime.name,
        "profile": COMPUTE.name,
        "build": ended.receipt_digest,
        "files": draft.unpack(&mut worker, tree.sha256).await?,
        "operations": {operation.as_str(): declared},
    });
    let (text, path) = (pretty(&manifest) + "\n", out.join(MANIFEST_FILE));
    Manifest::parse(text.as_bytes()).at_path(&path)?;
    fs::write(draft.path().join(MANIFEST_FILE), text).at_path(&out)?;
    let out = draft.finish()?;
    output
        .document(&json!({"package": out.to_string_lossy(), "manifest": manifest, "glue": ended}));
    output.text(&format!("{}\n", out.display()));
    Ok(ExitStatus::Success)
}

fn ports(declared: &[(Name, PortType)]) -> Result<Object> {
    let mut ports = Object::new();
    match declared
        .iter()
        .find(|(name, kind)| ports.insert(name.to_string(), json!({"type": kind})).is_some())
    {
        Some((name, _)) => Err(CommandError::refused(format!("the port {name} is given twice"))),
        None => Ok(ports),
    }
}
