//! `stillmadectl desktop render` and `package preview`.

use stillmade_package::desktop::DesktopPackage;
use stillmade_protocol::{
    Digest, ExecutionId, Label,
    worker::{Desktop, Object, Outcome, PlanKind, Submit},
};

use super::definition;
use crate::{
    arguments::{Inputs, JobOptions, PackageOrigin, Render},
    error::{ExitStatus, Result},
    job::{self, EndedJob, LogStyle},
    output::{Output, pretty},
    ports, project, worker,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Result,
    Preview,
}

pub(super) struct Renderer {
    pub package: DesktopPackage,
    digest: Digest,
    project: Label,
    output: Output,
}

pub async fn run(arguments: Render, purpose: Purpose, output: Output) -> Result<ExitStatus> {
    let (options, Render { origin, inputs, project, .. }) = (arguments.job(), arguments);
    job::check_destination(&options, &[])?;
    let origin = PackageOrigin { fetch_timeout: options.timeout, ..origin };
    let (renderer, inputs) = Renderer::new(&origin, project, inputs, output).await?;
    let ended = renderer.render(inputs, purpose, &options).await?;
    job::present(&ended, &options, LogStyle::Narrated, output);
    let end = ended.result.conclusion;
    match (end.outcome, purpose) {
        (Outcome::Succeeded, Purpose::Result) => output.text(&(pretty(&end.outputs) + "\n")),
        (Outcome::Succeeded, Purpose::Preview) => {
            output.note("==> a preview has no outputs to connect")
        }
        _ => {}
    }
    Ok(end.outcome.into())
}

impl Renderer {
    /// Seals the package. Also returns the inputs, with each media file imported as an asset.
    pub async fn new(
        origin: &PackageOrigin,
        project: Label,
        inputs: Inputs,
        output: Output,
    ) -> Result<(Self, Object)> {
        let mut worker = worker::connect().await?;
        let (digest, package) =
            definition::seal(&mut worker, origin, Some(&project), output).await?;
        project::ensure(&mut worker, &project, &project::default_actor()).await?;
        let inputs = ports::read_inputs(
            &mut worker,
            Some(&project),
            &package.inputs,
            inputs,
            "desktop.inputs",
        )
        .await?;
        Ok((Self { package, digest, project, output }, inputs))
    }

    pub async fn render(
        &self,
        inputs: Object,
        purpose: Purpose,
        options: &JobOptions,
    ) -> Result<EndedJob> {
        let desktop = Desktop {
            package: self.digest,
            inputs: Some(inputs),
            connections: None,
            // The person who typed the command has thereby approved the render.
            plan: PlanKind::Interactive,
            preview: Some(purpose == Purpose::Preview),
        };
        let request_id = ExecutionId::random().to_string().parse().ok();
        let options = JobOptions { request_id, ..options.clone() };
        let work = Submit { desktop: Some(desktop), ..Submit::default() };
        project::perform(
            Some(&self.project),
            &project::default_actor(),
            work,
            &options,
            self.output,
        )
        .await
    }
}
