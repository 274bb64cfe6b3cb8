//! The job that runs a desktop package's `project.render` action.

use serde_json::json;
use stillmade_domain::Cause;
use stillmade_engine::{FileSource, JobOutputs, JobPlan, MountTree, Provenance};
use stillmade_policy::{RENDER, config::Config, layout::TreeMount};
use stillmade_protocol::{
    json,
    worker::{Desktop, DesktopReceipt, Error, Permission, PlanKind},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use super::{adapter::Render, document, packages, tools::runtimes_of};
use crate::{
    context::JobContext,
    files::path,
    inputs::{RequestedInputs, ResolvedInputs},
    job_kind::JobKind,
    tools,
};

const RECEIPT_SCHEMA_VERSION: u32 = 1;

impl JobKind for Desktop {
    fn plan(self, store: &Store, config: &Config, context: JobContext) -> Result<JobPlan, Error> {
        let Self { package: package_digest, inputs, connections, plan, preview } = self;
        let no_id = || Error::invalid("requestId", "a desktop action needs one for its receipt");
        let request_id = context.request_id.ok_or_else(no_id)?.clone();
        let project =
            context.project.ok_or_else(|| Error::invalid("project", "desktop needs one"))?;
        if plan != PlanKind::Interactive {
            let reason =
                "a native step waits for a person's approval, so only an interactive plan runs it";
            return Err(Cause::ApprovalRequired.refuse_grant(reason));
        }
        let package = store.read(|records| packages::load(records, package_digest))?;
        let (tool, is_preview) = (package.tool, preview == Some(true));
        let runtimes = runtimes_of(store, config, tool)?;

        let action = tool.action.parse().expect("the constant is valid");
        let given = RequestedInputs { values: inputs, connections, parent: "desktop" };
        let ports = (&action, &package.inputs);
        let inputs = store.read(|it| ResolvedInputs::resolve(it, Some(project), ports, given))?;
        let refuse = |error: json::Error| error.within("desktop.inputs");
        let invocation = package.invocation(&inputs.validated).map_err(refuse)?;
        let document =
            store.read(|it| document::find(it, tool, project, &invocation.project_id))?;
        let files = MountTree::of_state(store, document.state)?;

        let video = inputs.files.iter().find(|it| it.port == invocation.input);
        let video = &video.expect("it is set").asset;
        let file = video.file(path(format!("input.{}", video.mime_type.extension())));
        let mut instructions = json!(invocation);
        instructions["input"] = format!("{}/{}", TreeMount::Inputs.path(), file.path).into();
        let staged = vec![
            (file, FileSource::Blob(video.sha256.into())),
            tools::instructions_file(&instructions)?,
        ];
        let input_files: Vec<_> =
            files.loose_files().map(|(it, _)| it.sha256).chain([video.sha256]).collect();

        let ports: Vec<_> = package.outputs.iter().map(|(name, _)| name.clone()).collect();
        let contract =
            json!({"tool": tool.id, "action": action, "outputs": ports, "preview": is_preview});
        let needs = [&input_files[..], &[package_digest, document.state]].concat();
        let (stages, frames, port) = (&["check", "render"], invocation.frames(), ports[0].clone());
        let render = Render { tool, runtimes, stages, frames, input_files, port };

        let input_digest = digest(&inputs.validated);
        let finish = move |mut job_outputs: JobOutputs| {
            // A preview returns the video as a plain file, and has no desktop receipt.
            if is_preview {
                let JobOutputs { files, blobs, .. } = job_outputs;
                return JobOutputs { files, blobs, ..JobOutputs::default() };
            }
            // The action has one result, so every output port gets the same video.
            let video = &job_outputs.assets[0];
            job_outputs.outputs = ports.iter().map(|it| (it.to_string(), video.value())).collect();
            job_outputs.findings.desktop_receipt = Some(DesktopReceipt {
                schema_version: RECEIPT_SCHEMA_VERSION,
                request_id,
                package_digest,
                input_digest,
                output_digest: digest(&job_outputs.outputs),
                tool: tool.id.into(),
                adapter_version: tool.adapter_version,
                action: tool.action.into(),
                execution_id: video.execution,
            });
            job_outputs
        };
        let mut run = render.plan(context.tighten(RENDER)?, Box::new(finish))?;
        run.trees
            .extend([(TreeMount::Inputs, MountTree::Loose(staged)), (TreeMount::Restore, files)]);

        let claim = if is_preview { Claim::Preview } else { Claim::Run };
        let mut permissions = vec![Permission::NativeTools, Permission::AssetRead];
        permissions.extend((!is_preview).then_some(Permission::AssetWrite));
        let provenance = Provenance {
            package: Some(package_digest),
            operation: Some(action),
            document: Some(document),
            assets: vec![video.asset],
            permissions,
            ..Provenance::new(claim, inputs.applied.digest, digest(&contract))
        };
        Ok(JobPlan::new(run, provenance, needs))
    }
}
