//! Plans a package's `project.render`.

use serde_json::json;
use stillmade_engine::{FileSource, JobOutputs, JobPlan, MountTree, Provenance};
use stillmade_package::desktop::DesktopPackage;
use stillmade_policy::{RENDER, config::Config, layout::TreeMount};
use stillmade_protocol::{
    Digest, ExecutionId, RequestId, json,
    worker::{Desktop, DesktopReceipt, Error, Permission, PlanKind},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use super::{
    adapter::{self, Expectation},
    document, packages,
    tools::Runtimes,
};
use crate::{
    Scope,
    inputs::{Given, Inputs},
    path, tools,
};

const RECEIPT_SCHEMA_VERSION: u32 = 1;

/// Without a request ID the plan serves only for its terms.
pub(crate) fn plan(
    store: &Store,
    config: &Config,
    scope: Scope,
    request_id: Option<RequestId>,
    request: Desktop,
) -> Result<JobPlan, Error> {
    let Desktop { package: package_digest, inputs, connections, plan, preview } = request;
    let project = scope.project.ok_or_else(|| Error::invalid("project", "desktop needs one"))?;
    if plan != PlanKind::Interactive {
        let reason =
            "a native step waits for a person's approval, so only an interactive plan runs it";
        return Err(Error::GrantRefused {
            cause: "approval-required".into(),
            reason: reason.into(),
        });
    }
    let package = store.read(|records| packages::load(records, package_digest))?;
    let (tool, is_preview) = (package.tool, preview == Some(true));
    let runtimes = Runtimes::of(store, config, tool)?;

    let action = tool.action.parse().expect("it is a constant");
    let given = Given { values: inputs, connections, parent: "desktop" };
    let inputs =
        store.read(|it| Inputs::resolve(it, Some(project), (&action, &package.inputs), given))?;
    let refuse = |error: json::Error| error.within("desktop.inputs");
    let invocation = package.invocation(&inputs.validated).map_err(refuse)?;
    let document = store.read(|it| document::find(it, tool, project, &invocation.project_id))?;
    let files = MountTree::of_state(store, document.state)?;

    let (_, video) =
        inputs.media.iter().find(|(port, _)| *port == invocation.input).expect("it is set");
    let file = video.file(path(format!("input.{}", video.mime_type.extension())));
    let mut order = json!(invocation);
    order["input"] = format!("{}/{}", TreeMount::Inputs.path(), file.path).into();
    let staged = vec![(file, FileSource::Blob(video.sha256.into())), tools::order(&order)?];
    let given: Vec<_> =
        files.loose_files().map(|(it, _)| it.sha256).chain([video.sha256]).collect();

    let ports: Vec<_> = package.outputs.iter().map(|(name, _)| name.clone()).collect();
    let contract =
        json!({"tool": tool.id, "action": action, "outputs": ports, "preview": is_preview});
    let input_digest = digest(&inputs.validated);
    let finish = move |execution, products: JobOutputs| match request_id.filter(|_| !is_preview) {
        Some(id) => complete(&package, [package_digest, input_digest], (id, execution), products),
        None => {
            JobOutputs { files: products.files, blobs: products.blobs, ..JobOutputs::default() }
        }
    };
    let expectation = Expectation {
        frames: invocation.frames(),
        given: given.iter().copied().collect(),
        decoder_runtime: runtimes.decoder,
        port: ports[0].clone(),
        finish: Box::new(finish),
    };
    let sandbox = (tool, scope.tighten(RENDER)?, runtimes.tool);
    let mut run = adapter::run(sandbox, &["check", "render"], expectation)?;
    run.trees.extend([(TreeMount::Inputs, MountTree::Loose(staged)), (TreeMount::Restore, files)]);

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

/// The action has one result, so every output gets it.
fn complete(
    package: &DesktopPackage,
    [package_digest, input_digest]: [Digest; 2],
    (request_id, execution_id): (RequestId, ExecutionId),
    mut products: JobOutputs,
) -> JobOutputs {
    let video = products.assets[0].value();
    products.outputs =
        package.outputs.iter().map(|(it, _)| (it.to_string(), video.clone())).collect();
    products.findings.desktop_receipt = Some(DesktopReceipt {
        schema_version: RECEIPT_SCHEMA_VERSION,
        request_id,
        package_digest,
        input_digest,
        output_digest: digest(&products.outputs),
        tool: package.tool.id.into(),
        adapter_version: package.tool.adapter_version,
        action: package.tool.action.into(),
        execution_id,
    });
    products
}
