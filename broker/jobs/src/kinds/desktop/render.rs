//! The job that runs a desktop package's `project.render` action.

use serde_json::json;
use stillmade_domain::{Cause, JobError};
use stillmade_engine::{
    FileSource, JobOutputs, JobPlan, MountTree, NextStep, Provenance, RunResult,
};
use stillmade_package::desktop::DesktopPackage;
use stillmade_policy::{RENDER, config::Config, layout::TreeMount};
use stillmade_protocol::{
    Digest, RequestId, json,
    worker::{Desktop, DesktopReceipt, Error, Permission, PlanKind},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use super::{
    adapter::{self, ExpectedVideo},
    document, packages,
    tools::Runtimes,
};
use crate::{
    context::JobContext,
    files::path,
    inputs::{Inputs, RequestedInputs},
    job_kind::JobKind,
    tools,
};

const RECEIPT_SCHEMA_VERSION: u32 = 1;

pub struct DesktopJob {
    expected: ExpectedVideo,
    package: DesktopPackage,
    package_digest: Digest,
    input_digest: Digest,
    /// Absent for a preview, which returns the video as a plain file and has no desktop receipt.
    request_id: Option<RequestId>,
}

impl JobKind for DesktopJob {
    type Request = Desktop;

    fn plan(
        store: &Store,
        config: &Config,
        context: JobContext,
        request: Desktop,
    ) -> Result<JobPlan, Error> {
        let Desktop { package: package_digest, inputs, connections, plan, preview } = request;
        let project =
            context.project.ok_or_else(|| Error::invalid("project", "desktop needs one"))?;
        if plan != PlanKind::Interactive {
            let reason =
                "a native step waits for a person's approval, so only an interactive plan runs it";
            return Err(Cause::ApprovalRequired.refuse_grant(reason));
        }
        let package = store.read(|records| packages::load(records, package_digest))?;
        let (tool, is_preview) = (package.tool, preview == Some(true));
        let runtimes = Runtimes::of(store, config, tool)?;

        let action = tool.action.parse().expect("the constant is valid");
        let given = RequestedInputs { values: inputs, connections, parent: "desktop" };
        let inputs = store
            .read(|it| Inputs::resolve(it, Some(project), (&action, &package.inputs), given))?;
        let refuse = |error: json::Error| error.within("desktop.inputs");
        let invocation = package.invocation(&inputs.validated).map_err(refuse)?;
        let document =
            store.read(|it| document::find(it, tool, project, &invocation.project_id))?;
        let files = MountTree::of_state(store, document.state)?;

        let (_, video) =
            inputs.media.iter().find(|(port, _)| *port == invocation.input).expect("it is set");
        let file = video.file(path(format!("input.{}", video.mime_type.extension())));
        let mut instructions = json!(invocation);
        instructions["input"] = format!("{}/{}", TreeMount::Inputs.path(), file.path).into();
        let staged = vec![
            (file, FileSource::Blob(video.sha256.into())),
            tools::instructions_file(&instructions)?,
        ];
        let given: Vec<_> =
            files.loose_files().map(|(it, _)| it.sha256).chain([video.sha256]).collect();

        let ports: Vec<_> = package.outputs.iter().map(|(name, _)| name.clone()).collect();
        let contract =
            json!({"tool": tool.id, "action": action, "outputs": ports, "preview": is_preview});
        let input_digest = digest(&inputs.validated);
        let expected = ExpectedVideo {
            frames: invocation.frames(),
            input_files: given.iter().copied().collect(),
            decoder_runtime: runtimes.decoder,
            port: ports[0].clone(),
            stages: &["check", "render"],
        };
        let request_id = context.request_id.filter(|_| !is_preview).cloned();
        let job =
            Self { expected: expected.clone(), package, package_digest, input_digest, request_id };
        let profile = context.tighten(RENDER)?;
        let mut run = adapter::plan(tool, profile, runtimes.tool, &expected, job.into_check())?;
        run.trees
            .extend([(TreeMount::Inputs, MountTree::Loose(staged)), (TreeMount::Restore, files)]);

        let needs = given.into_iter().chain([package_digest, document.state]).collect();
        let (claim, writes) = match is_preview {
            true => (Claim::Preview, None),
            false => (Claim::Run, Some(Permission::AssetWrite)),
        };
        let provenance = Provenance {
            package: Some(package_digest),
            operation: Some(action),
            document: Some(document),
            assets: vec![video.asset],
            permissions: [Permission::NativeTools, Permission::AssetRead]
                .into_iter()
                .chain(writes)
                .collect(),
            ..Provenance::new(claim, inputs.applied.digest, digest(&contract))
        };
        Ok(JobPlan::new(run, provenance, needs))
    }

    fn check(self, _: &Store, result: RunResult) -> Result<NextStep, JobError> {
        let Self { expected, package, package_digest, input_digest, request_id } = self;
        let execution_id = result.execution;
        expected.check(result, move |mut job_outputs| {
            let Some(request_id) = request_id else {
                let JobOutputs { files, blobs, .. } = job_outputs;
                return JobOutputs { files, blobs, ..JobOutputs::default() };
            };
            // The action has one result, so every output port gets the same video.
            let video = job_outputs.assets[0].value();
            job_outputs.outputs =
                package.outputs.iter().map(|(it, _)| (it.to_string(), video.clone())).collect();
            job_outputs.findings.desktop_receipt = Some(DesktopReceipt {
                schema_version: RECEIPT_SCHEMA_VERSION,
                request_id,
                package_digest,
                input_digest,
                output_digest: digest(&job_outputs.outputs),
                tool: package.tool.id.into(),
                adapter_version: package.tool.adapter_version,
                action: package.tool.action.into(),
                execution_id,
            });
            job_outputs
        })
    }
}
