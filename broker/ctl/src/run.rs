//! `stillmadectl run`.

use stillmade_package::Kind;
use stillmade_protocol::worker::{self as wire, Error, Outcome, Submit};

use crate::{
    arguments::RunOperation,
    error::{CommandError, ExitStatus, Result},
    job::{self, LogStyle},
    output::{Output, pretty},
    package_ref::PackageRef,
    ports, project, worker,
};

pub async fn run(arguments: RunOperation, output: Output) -> Result<ExitStatus> {
    let RunOperation { package, development, operation, inputs, project, placement, actor, job } =
        arguments;
    let package = PackageRef::find(package).await?;
    let (name, declared) = package.manifest.operation(operation.as_ref()).map_err(Error::from)?;
    if declared.kind != Kind::Compute {
        return Err(CommandError::refused(format!(
            "{name} needs the application's interface; see stillmadectl session open PACKAGE"
        )));
    }
    if declared.saves(package.manifest.state.as_ref()).is_some() && placement.is_none() {
        return Err(CommandError::refused(
            "the operation saves state; give --project and --placement",
        ));
    }
    job::check_destination(&job, &Vec::from_iter(declared.files.iter().map(|it| it.path.clone())))?;

    let mut worker = worker::connect().await?;
    if let Some(project) = &project {
        project::ensure(&mut worker, project, &actor).await?;
    }
    let inputs =
        ports::read_inputs(&mut worker, project.as_ref(), &declared.inputs, inputs, "run.inputs")
            .await?;
    let sealed = package.seal(&mut worker).await?;
    let development =
        Some(package.is_for_development(&mut worker, sealed, development, output).await?);

    let run = wire::Run { package: sealed, operation, inputs: Some(inputs), connections: None };
    let work = Submit { placement, development, run: Some(run), ..Submit::default() };
    let ended = project::perform(project.as_ref(), &actor, work, &job, output).await?;
    job::present(&ended, &job, LogStyle::Narrated, output);
    let end = ended.result.conclusion;
    if end.outcome == Outcome::Succeeded {
        output.text(&(pretty(&end.outputs) + "\n"));
    }
    Ok(end.outcome.into())
}
