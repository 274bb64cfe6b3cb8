//! `stillmadectl run`.

use stillmade_package::Kind;
use stillmade_protocol::worker::{Error, Run, Submit};

use crate::{
    arguments::RunOperation,
    error::{ExitStatus, Result, refuse},
    job,
    package_ref::PackageRef,
    ports, project,
};

pub async fn run(arguments: RunOperation) -> Result<ExitStatus> {
    let RunOperation { package, development, operation, inputs, project, placement, actor, job } =
        arguments;
    let package = PackageRef::find(&package).await?;
    let (name, declared) = package.manifest.operation(operation.as_ref()).map_err(Error::from)?;
    if declared.kind != Kind::Compute {
        refuse!("{name} needs the application's interface; see stillmadectl session open PACKAGE");
    }
    if declared.saves(package.manifest.state.as_ref()).is_some() && placement.is_none() {
        refuse!("the operation saves state; give --project and --placement");
    }
    let outputs = Vec::from_iter(declared.files.iter().map(|it| it.path.clone()));
    job::check_destination(job.out.as_deref(), &outputs)?;

    if let Some(project) = &project {
        project::ensure(project, &actor).await?;
    }
    let inputs = ports::read(&inputs, &declared.inputs, project.as_ref(), "run.inputs").await?;
    let digest = package.seal().await?;
    let development = Some(development || package.is_draft(digest).await?);

    let run = Some(Run { package: digest, operation, inputs: Some(inputs), connections: None });
    let actor = project.is_some().then_some(actor);
    let work = Submit { project, placement, actor, development, run, ..Submit::default() };
    Ok(project::run_job(work, &job).await?.present_with_outputs())
}
