//! `stillmadectl desktop render` and `package preview`.

use stillmade_package::desktop::DesktopPackage;
use stillmade_protocol::{
    Digest, ExecutionId, Label,
    worker::{Desktop, Object, PlanKind, Submit},
};

use super::definition;
use crate::{
    arguments::{Inputs, JobOptions, PackageOrigin, Render},
    error::{ExitStatus, Result},
    job::{self, EndedJob},
    output::note,
    ports, project,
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
    /// The inputs on the command line, with each media file imported as an asset.
    given: Object,
}

pub async fn run(arguments: Render, purpose: Purpose) -> Result<ExitStatus> {
    let Render { origin, inputs, project, out, timeout } = arguments;
    job::check_destination(out.as_deref(), &[])?;
    let renderer = Renderer::new(origin, project, &inputs, timeout).await?;
    let options = JobOptions { out, timeout, request_id: None };
    let ended = renderer.render(Object::new(), purpose, options).await?;
    if purpose == Purpose::Result {
        return Ok(ended.present_with_outputs());
    }
    let status = ended.present();
    if status == ExitStatus::Success {
        note!("==> a preview has no outputs to connect");
    }
    Ok(status)
}

impl Renderer {
    /// Seals the package, and reads the inputs. `timeout` bounds a fetch of the package.
    pub async fn new(
        origin: PackageOrigin,
        project: Label,
        inputs: &Inputs,
        timeout: Option<u64>,
    ) -> Result<Self> {
        let (digest, package) = definition::seal(origin, Some(project.clone()), timeout).await?;
        project::ensure(&project, &project::default_actor()).await?;
        let given = ports::read(inputs, &package.inputs, Some(&project), "desktop.inputs").await?;
        Ok(Self { package, digest, project, given })
    }

    /// Renders once. The inputs on the command line override `defaults`.
    pub async fn render(
        &self,
        defaults: Object,
        purpose: Purpose,
        options: JobOptions,
    ) -> Result<EndedJob> {
        let desktop = Some(Desktop {
            package: self.digest,
            inputs: Some(defaults.into_iter().chain(self.given.clone()).collect()),
            connections: None,
            // The person who typed the command has thereby approved the render.
            plan: PlanKind::Interactive,
            preview: Some(purpose == Purpose::Preview),
        });
        let work = Submit { project: Some(self.project.clone()), desktop, ..Submit::default() };
        let request_id = ExecutionId::random().to_string().parse().ok();
        project::run_job(work, &JobOptions { request_id, ..options }).await
    }
}
