//! `stillmadectl package`, and its `create`.

use std::{fs, io::Seek, os::unix::fs::PermissionsExt, path::Path};

use serde_json::{Value, json};
use stillmade_package::{MANIFEST_FILE, Manifest, PortType};
use stillmade_policy::{COMPUTE, layout::TreeMount};
use stillmade_protocol::{
    Digest, Name,
    media::MediaType,
    worker::{GLUE_FILE, GetRuntime, Glue, INSTALL_FILE, Object, Submit},
};

use crate::{
    arguments::{CreatePackage, JobOptions, PackageCommand},
    build,
    desktop::{
        checks,
        render::{self, Purpose},
    },
    output::{Output, pretty},
    project, receipt,
    stop::{Status, Stop, lost},
    worker::{self, Worker},
};

pub async fn run(command: PackageCommand, output: Output) -> Result<Status, Stop> {
    use PackageCommand::*;
    match command {
        Create(arguments) => create(arguments, output).await,
        Test { project: None, inputs, .. }
            if !inputs.inputs.is_empty() || !inputs.input_files.is_empty() =>
        {
            Err(Stop::refused("inputs are for running the fixtures; give --project"))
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
    }
}

async fn create(arguments: CreatePackage, output: Output) -> Result<Status, Stop> {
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
    let out = std::path::absolute(&out).map_err(Stop::at(&out))?;
    if out.exists() && fs::read_dir(&out).map_err(Stop::at(&out))?.next().is_some() {
        return Err(Stop::at(&out)("it is not empty"));
    }
    let parent = out.parent().unwrap_or(&out);
    let permissions = fs::Permissions::from_mode(0o777);
    let draft = fs::create_dir_all(parent)
        .and_then(|()| tempfile::Builder::new().permissions(permissions).tempdir_in(parent));
    let draft = draft.map_err(Stop::at(parent))?;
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
        &project::own_actor(),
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
        .ok_or_else(|| lost(std::io::Error::other("it sent no install tree")))?;
    build::summarize(report, output);

    let app = TreeMount::App.path();
    let environment = report.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let launcher =
        ["env".into(), format!("LD_LIBRARY_PATH={app}/lib")].into_iter().chain(environment);
    declared["command"] = launcher.chain([format!("{app}/{GLUE_FILE}")]).collect();
    let manifest = json!({
        "formatVersion": 1,
        "name": name,
        "runtime": worker.call(&GetRuntime { runtime: report.target_runtime.to_string() }).await?.runtime.name,
        "profile": COMPUTE.name,
        "build": ended.receipt_digest,
        "files": unpack(&mut worker, tree.sha256, draft.path()).await?,
        "operations": {operation.as_str(): declared},
    });
    let (text, path) = (pretty(&manifest) + "\n", out.join(MANIFEST_FILE));
    Manifest::parse(text.as_bytes()).map_err(Stop::at(&path))?;
    fs::write(draft.path().join(MANIFEST_FILE), text)
        .and_then(|()| fs::rename(draft.path(), &out))
        .map_err(Stop::at(&out))?;
    output
        .document(&json!({"package": out.to_string_lossy(), "manifest": manifest, "glue": ended}));
    output.text(&format!("{}\n", out.display()));
    Ok(Status::Success)
}

fn ports(declared: &[(Name, PortType)]) -> Result<Object, Stop> {
    let mut ports = Object::new();
    match declared
        .iter()
        .find(|(name, kind)| ports.insert(name.to_string(), json!({"type": kind})).is_some())
    {
        Some((name, _)) => Err(Stop::refused(format!("the port {name} is given twice"))),
        None => Ok(ports),
    }
}

/// Returns the paths that lead to regular files, since a package holds nothing else.
async fn unpack(worker: &mut Worker, archive: Digest, folder: &Path) -> Result<Vec<String>, Stop> {
    let mut file = tempfile::tempfile_in(folder).map_err(Stop::at(folder))?;
    worker::download(worker, archive, &file, folder).await?;
    let mut unpack = || {
        file.rewind()?;
        let mut paths = Vec::new();
        for entry in tar::Archive::new(&file).entries()? {
            let mut entry = entry?;
            entry.unpack_in(folder)?;
            paths.push(entry.path()?.to_string_lossy().into_owned());
        }
        paths.retain(|path| folder.join(path).is_file());
        std::io::Result::Ok(paths)
    };
    unpack().map_err(Stop::at(folder))
}
