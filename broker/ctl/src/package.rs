//! Dispatches the `stillmadectl package` commands, and implements `package create`.

use std::{collections::BTreeSet, fs};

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
    error::{AtPath, ExitStatus, Result, broker_lost, refuse},
    folder::NewFolder,
    output::{self, pretty, say},
    package_init, project, receipt,
    shell::this_command,
    transfer, worker,
};

pub async fn run(command: PackageCommand) -> Result<ExitStatus> {
    use PackageCommand::*;
    match command {
        Init(arguments) => package_init::run(arguments).await,
        Create(arguments) => create(arguments).await,
        Test { project: None, inputs, .. }
            if !inputs.inputs.is_empty() || !inputs.input_files.is_empty() =>
        {
            refuse!(
                "inputs are used only when the fixtures run, which needs a project; run: {} --project NAME",
                this_command()
            )
        }
        Validate { package } | Test { package, project: None, .. } => checks::validate(&package),
        Test { package, project: Some(project), inputs } => {
            checks::test(package, project, &inputs).await
        }
        Pack { package, out } => checks::pack(&package, &out),
        Seal { origin, project } => checks::seal(origin, project).await,
        Preview(arguments) => render::run(arguments, Purpose::Preview).await,
        Review { package, baseline, out } => {
            admission::review(&package, baseline.as_deref(), out.as_deref()).await
        }
        Status { package } => admission::status(&package).await,
        Install { package, project, placement, development } => {
            admission::install(&package, project, placement, development).await
        }
        Export { package, out } => admission::export(package, &out).await,
        Withdraw { package, reason, .. } => admission::withdraw(&package, reason).await,
    }
}

async fn create(arguments: CreatePackage) -> Result<ExitStatus> {
    let (inputs, outputs, out) = (&arguments.inputs, &arguments.outputs, &arguments.out);
    let draft = NewFolder::at(out)?;
    let images = outputs.iter().filter(|(_, kind)| *kind == PortType::Image);
    let images = images.map(|(port, _)| json!({"port": port, "path": format!("{port}.png"), "mimeType": MediaType::Png}));
    let mut declared = json!({"inputs": ports(inputs)?, "outputs": ports(outputs)?, "files": Value::from_iter(images)});

    let glue = Glue {
        build: receipt::digest_of(&arguments.build)?,
        files: transfer::upload_by_name(&arguments.glue).await?,
        libraries: Some(arguments.libraries).filter(|it| !it.is_empty()),
        target_runtime: arguments.runtime,
    };
    let work = Submit { project: arguments.project, glue: Some(glue), ..Submit::default() };
    let ended = project::run_job(work, &JobOptions::default()).await?.expect_success()?;
    let end = &ended.result.conclusion;
    let tree = end.files.iter().find(|it| it.path.as_str() == INSTALL_FILE);
    let (Some(tree), Some(report)) = (tree, &end.findings.report) else {
        return Err(broker_lost("it sent no install tree"));
    };
    build::summarize(report);

    let program = format!("{}/{GLUE_FILE}", TreeMount::App.path());
    declared["command"] = launcher(&report.environment, [program]).into();
    let mut manifest = json!({
        "formatVersion": 1,
        "name": arguments.name,
        "runtime": worker::call(&GetRuntime { runtime: report.target_runtime.to_string() }).await?.runtime.name,
        "profile": COMPUTE.name,
        "build": ended.receipt_digest,
        "files": draft.unpack(tree.sha256).await?,
        "operations": {arguments.operation.as_str(): declared},
    });
    let packages = BTreeSet::from_iter(report.packages.iter().flatten().chain(&arguments.packages));
    if !packages.is_empty() {
        manifest["packages"] = json!(packages);
    }
    let (text, path) = (pretty(&manifest), out.join(MANIFEST_FILE));
    Manifest::parse(text.as_bytes()).at_path(&path)?;
    fs::write(draft.path().join(MANIFEST_FILE), text).at_path(out)?;
    let out = draft.finish()?;
    output::document(
        &json!({"package": out.to_string_lossy(), "manifest": manifest, "glue": ended}),
    );
    say!("{}", out.display());
    Ok(ExitStatus::Success)
}

fn ports(declared: &[(Name, PortType)]) -> Result<Object> {
    let mut ports = Object::new();
    for (name, kind) in declared {
        if ports.insert(name.to_string(), json!({"type": kind})).is_some() {
            refuse!("the port {name} is given twice; give each port its own name");
        }
    }
    Ok(ports)
}
