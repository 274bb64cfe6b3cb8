//! Says whether a desktop tool can run on this worker, and whether the tool has passed its
//! acceptance test here.

use serde_json::json;
use stillmade_engine::{JobPlan, Provenance};
use stillmade_policy::{
    RENDER,
    config::Config,
    desktop::{TOOLS, Tool, ValueType},
};
use stillmade_protocol::{
    Digest,
    worker::{DesktopTool, Error},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use super::adapter::{self, ExpectedVideo};
use crate::{decode::VIDEO_RUNTIME, runtime::usable};

/// `acceptance.py` renders frames 5 to 14.
const ACCEPTANCE_FRAMES: u64 = 10;

pub(super) struct Runtimes {
    pub tool: Digest,
    pub decoder: Digest,
}

impl Runtimes {
    /// Fails with `ToolUnavailable` if the configuration or a missing runtime keeps the tool from
    /// running.
    pub fn of(store: &Store, config: &Config, tool: &Tool) -> Result<Self, Error> {
        let unavailable = |reason| Error::ToolUnavailable { tool: tool.id.into(), reason };
        if !config.desktop.allows(tool) {
            return Err(unavailable("it is not among [desktop] extensions in worker.toml".into()));
        }
        if config.slots(&RENDER) == 0 {
            return Err(unavailable(
                "renders have no slot; see [slots] and [budget] in worker.toml".into(),
            ));
        }
        let find = |name| {
            usable(store, name).map_err(|error| match error {
                Error::NotFound { .. } | Error::RuntimeRefused { .. } => {
                    unavailable(error.to_string())
                }
                other => other,
            })
        };
        Ok(Self { tool: find(tool.runtime)?, decoder: find(VIDEO_RUNTIME)? })
    }
}

pub fn list_tools(store: &Store, config: &Config) -> Result<Vec<DesktopTool>, Error> {
    let typed = |values: &[(&str, ValueType)]| {
        values.iter().map(|(name, kind)| (name.to_string(), kind.to_string())).collect()
    };
    let describe = |tool: &Tool| {
        let (obstacle, execution) = match Runtimes::of(store, config, tool) {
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

/// Plans the job that makes a document with an effect, renders the document, and checks the pixels.
pub fn acceptance(store: &Store, config: &Config, tool: &str) -> Result<JobPlan, Error> {
    let tool = Tool::named(tool).map_err(|reason| Error::invalid("tool", reason))?;
    let runtimes = Runtimes::of(store, config, tool)?;
    let expected = ExpectedVideo {
        frames: ACCEPTANCE_FRAMES,
        input_files: Default::default(),
        decoder_runtime: runtimes.decoder,
        port: "video".parse().expect("the constant is valid"),
        stages: &["compose", "check", "render", "compare"],
    };
    let video = expected.clone();
    let check = Box::new(move |_: &Store, result| video.check(result, |job_outputs| job_outputs));
    let run = adapter::plan(tool, RENDER, runtimes.tool, &expected, check)?;
    let provenance =
        Provenance::new(Claim::Acceptance, subject(tool, runtimes.tool)?, digest(&expected.stages));
    Ok(JobPlan::new(run, provenance, Vec::new()))
}

/// Identifies what an acceptance test has tested, so that a new runtime or adapter needs a new
/// test.
fn subject(tool: &Tool, runtime: Digest) -> Result<Digest, Error> {
    let files: Vec<_> = adapter::files()?.into_iter().map(|(file, _)| file.sha256).collect();
    Ok(digest(&json!({"tool": tool.id, "runtime": runtime, "adapter": files})))
}
