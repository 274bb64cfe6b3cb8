//! `stillmadectl run`.

use stillmade_package::Kind;
use stillmade_protocol::worker::{Error, OperationRequest, Submit};

use crate::{
    arguments::RunOperation,
    error::{ExitStatus, Result, refuse},
    job,
    package_ref::{PackageRef, advise_on_admission},
    ports, project,
    shell::{quoted, this_command},
};

pub async fn run(arguments: RunOperation) -> Result<ExitStatus> {
    let RunOperation {
        package: named,
        development,
        operation,
        inputs,
        project,
        placement,
        actor,
        job,
    } = arguments;
    let package = PackageRef::find(&named).await?;
    let (name, declared) = package.manifest.operation(operation.as_ref()).map_err(Error::from)?;
    if declared.kind != Kind::Compute {
        refuse!(
            "{name} needs the application's interface; run: stillmadectl session open {}",
            quoted(named)
        );
    }
    if declared.saves(package.manifest.state.as_ref()).is_some() && placement.is_none() {
        let project = if project.is_none() { " --project NAME" } else { "" };
        refuse!(
            "the operation saves state, which needs a placement; run: {}{project} --placement NAME",
            this_command()
        );
    }
    let outputs = Vec::from_iter(declared.files.iter().map(|it| it.path.clone()));
    job::check_destination(job.out.as_deref(), &outputs)?;

    if let Some(project) = &project {
        project::ensure(project, &actor).await?;
    }
    let inputs = ports::read(&inputs, &declared.inputs, project.as_ref(), "run.inputs").await?;
    let digest = package.seal().await?;
    let development = Some(development || package.is_draft(digest).await?);

    let run = Some(OperationRequest {
        package: digest,
        operation,
        inputs: Some(inputs),
        connections: None,
    });
    let actor = project.is_some().then_some(actor);
    let work = Submit { project, placement, actor, development, run, ..Submit::default() };
    let ended = project::run_job(work, &job).await.map_err(|it| advise_on_admission(it, digest))?;
    Ok(ended.present_with_outputs())
}
