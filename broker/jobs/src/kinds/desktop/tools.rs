//! Says whether a desktop tool can run on this worker, and whether the tool has passed its
//! acceptance test here.

use std::sync::Arc;

use serde_json::json;
use stillmade_engine::{Engine, JobPlan, Provenance, Submission};
use stillmade_policy::{
    RENDER,
    config::Config,
    desktop::{TOOLS, Tool, ValueType},
};
use stillmade_protocol::{
    Digest,
    admin::AcceptTool,
    worker::{DesktopTool, Error, Identities, Submitted},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use super::adapter::{self, Render, ToolRuntimes};
use crate::{decoder::VIDEO_RUNTIME, runtime::usable};

/// The stages of the acceptance test.
const STAGES: &[&str] = &["compose", "check", "render", "compare"];
/// `acceptance.py` renders frames 5 to 14.
const FRAMES: u64 = 10;

/// Fails with `ToolUnavailable` if the configuration or a missing runtime keeps the tool from
/// running.
pub(super) fn runtimes_of(
    store: &Store,
    config: &Config,
    tool: &Tool,
) -> Result<ToolRuntimes, Error> {
    let unavailable =
        |reason: &str| Error::ToolUnavailable { tool: tool.id.into(), reason: reason.into() };
    if !config.desktop.allows(tool) {
        return Err(unavailable("it is not among [desktop] extensions in worker.toml"));
    }
    if config.slots(&RENDER) == 0 {
        return Err(unavailable("renders have no slot; see [slots] and [budget] in worker.toml"));
    }
    let find = |name| {
        usable(store, name).map_err(|error| match error {
            Error::NotFound { .. } | Error::RuntimeRefused { .. } => {
                unavailable(&error.to_string())
            }
            other => other,
        })
    };
    Ok(ToolRuntimes { tool: find(tool.runtime)?, decoder: find(VIDEO_RUNTIME)? })
}

pub fn list_tools(store: &Store, config: &Config) -> Result<Vec<DesktopTool>, Error> {
    let typed = |values: &[(&str, ValueType)]| {
        values.iter().map(|(name, kind)| (name.to_string(), kind.to_string())).collect()
    };
    let describe = |tool: &Tool| {
        let (obstacle, execution) = match runtimes_of(store, config, tool) {
            Ok(runtimes) => {
                let subject = subject(tool, runtimes.tool)?;
                (None, store.read(|records| records.results().tool_acceptance(subject))?)
            }
            Err(Error::ToolUnavailable { reason, .. }) => (Some(reason), None),
            Err(error) => return Err(error),
        };
        Ok(DesktopTool {
            tool: tool.id.into(),
            adapter_version: tool.adapter_version,
            action: tool.action.into(),
            arguments: typed(tool.arguments),
            results: typed(tool.results),
            runtime: tool.runtime.into(),
            extension: tool.is_extension,
            obstacle,
            live_verified: execution.is_some(),
            execution,
        })
    };
    TOOLS.iter().map(describe).collect()
}

/// Submits the job that makes a document with an effect, renders the document, and checks the pixels.
pub async fn accept_tool(
    engine: &Arc<Engine>,
    config: Arc<Config>,
    request: AcceptTool,
) -> Result<Submitted, Error> {
    let submission = Submission::internal(&json!({"accept": request}));
    let plan = engine.store.with(move |store| acceptance(store, &config, &request.tool)).await?;
    Ok(Submitted { execution: engine.submit(submission, Identities::default(), plan).await? })
}

fn acceptance(store: &Store, config: &Config, tool: &str) -> Result<JobPlan, Error> {
    let tool = Tool::named(tool).map_err(|reason| Error::invalid("tool", reason))?;
    let runtimes = runtimes_of(store, config, tool)?;
    let provenance =
        Provenance::new(Claim::Acceptance, subject(tool, runtimes.tool)?, digest(&STAGES));
    let port = "video".parse().expect("the constant is valid");
    let render =
        Render { tool, runtimes, stages: STAGES, frames: FRAMES, input_files: Vec::new(), port };
    Ok(JobPlan::new(render.plan(RENDER, Box::new(|outputs| outputs))?, provenance, Vec::new()))
}

/// Identifies what an acceptance test has tested, so that a new runtime or adapter needs a new
/// test.
fn subject(tool: &Tool, runtime: Digest) -> Result<Digest, Error> {
    let files: Vec<_> = adapter::files()?.into_iter().map(|(file, _)| file.sha256).collect();
    Ok(digest(&json!({"tool": tool.id, "runtime": runtime, "adapter": files})))
}
