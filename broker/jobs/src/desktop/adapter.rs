//! One run of a tool's adapter, and the judgement of what it rendered.
//!
//! A renderer can exit 0 after failing. So a first step checks the document before any of it runs,
//! and a decoder reads the result afterwards.

use std::{collections::HashSet, io};

use serde::Deserialize;
use stillmade_domain::JobError;
use stillmade_engine::{JobOutputs, MountTree, NextStep, RunPlan, RunResult, Step};
use stillmade_package::RESULT_FILE;
use stillmade_policy::{Profile, desktop::Tool, layout::TreeMount};
use stillmade_protocol::{
    Digest, ExecutionId, Name, json, media::MediaType, supervisor::Wanted, worker::Failure,
};

use crate::{
    materialize::{self, Candidate},
    path,
    tools::{DESKTOP_ADAPTERS, LooseFile},
};

const CHECK_STAGE: &str = "check";
/// What the check may refuse a document for.
const CAUSES: [&str; 8] = [
    "document-invalid",
    "unknown-reader",
    "unknown-writer",
    "clip-missing",
    "clip-ambiguous",
    "clip-damaged",
    "font-missing",
    "wrong-frame-count",
];
const MAX_REPORT_BYTES: u64 = 64 << 10;

/// What a render must turn out to be.
pub(super) struct Expectation {
    pub frames: u64,
    /// The files that it was given, none of which can be its result.
    pub given: HashSet<Digest>,
    pub decoder_runtime: Digest,
    pub port: Name,
    pub finish: Box<dyn FnOnce(ExecutionId, JobOutputs) -> JobOutputs + Send + Sync>,
}

#[derive(Deserialize)]
struct Report {
    error: Refusal,
}

#[derive(Deserialize)]
struct Refusal {
    code: String,
    message: String,
}

pub(super) fn files() -> io::Result<Vec<LooseFile>> {
    DESKTOP_ADAPTERS.iter().map(|tool| tool.file()).collect()
}

pub(super) fn command(tool: &Tool, action: &str) -> Vec<String> {
    let script = format!("{}/adapter.py", TreeMount::App.path());
    ["python3", "-B", &script, tool.adapter, action].map(String::from).into()
}

/// Each stage is one of the adapter's actions.
pub(super) fn run(
    (tool, profile, runtime): (&Tool, Profile, Digest),
    stages: &[&'static str],
    expectation: Expectation,
) -> io::Result<RunPlan> {
    let steps = stages.iter().map(|stage| Step { stage, command: command(tool, stage) }).collect();
    let optional = |name| Wanted { optional: Some(true), ..Wanted::file(path(name)) };
    let (frames, stages) = (Some(expectation.frames), stages.to_vec());
    let judge = move |_: &_, it: RunResult| expectation.judge(stages[it.step], it);
    Ok(RunPlan {
        trees: vec![(TreeMount::App, MountTree::Loose(files()?))],
        outputs: MediaType::VIDEO.map(|it| optional(format!("render.{}", it.extension()))).into(),
        report: Some(Wanted { max_bytes: Some(MAX_REPORT_BYTES), ..optional(RESULT_FILE.into()) }),
        frames,
        ..RunPlan::new(profile, runtime, steps, Box::new(judge))
    })
}

impl Expectation {
    fn judge(self, stage: &str, evidence: RunResult) -> Result<NextStep, JobError> {
        let RunResult { execution, failure, report, mut captured, .. } = evidence;
        let Self { frames, given, decoder_runtime, port, finish } = self;
        if let Some(failure) = failure {
            return Err(explain(failure, stage, report).into());
        }
        let refuse =
            |cause, what| Failure::new(cause, format!("the renderer exited 0, but {what}"));
        let (file, blob) = match (captured.pop(), captured.is_empty()) {
            (None, _) => Err(refuse("output-missing", "wrote no video")),
            (Some(_), false) => Err(refuse("output-invalid", "wrote more than one video")),
            (Some((file, _)), _) if file.length == 0 => {
                Err(refuse("output-empty", "its video is an empty file"))
            }
            (Some((file, _)), _) if given.contains(&file.sha256) => {
                Err(refuse("output-passthrough", "its video is a copy of one that it was given"))
            }
            (Some(video), true) => Ok(video),
        }?;
        let extension = file.path.as_str().rsplit('.').next().unwrap_or_default();
        let mime_type = MediaType::of_extension(extension).expect("only these were asked for");
        let candidate = Candidate { port, mime_type, file, at: blob.handle() };
        let products = JobOutputs { blobs: vec![blob], ..JobOutputs::default() };
        let count = move |products: JobOutputs| match products.assets[0].facts.frames {
            Some(found) if found == frames => Ok(finish(execution, products)),
            found => Err(Failure::new(
                "wrong-frame-count",
                format!("the video has {} frames, and {frames} were asked for", found.unwrap_or(0)),
            )),
        };
        Ok(NextStep::Run(
            materialize::run(decoder_runtime, vec![candidate], products, count)?.into(),
        ))
    }
}

/// Only the check chooses a cause. A Natron project runs Python, and could write any report later.
fn explain(failure: Failure, stage: &str, report: Option<Vec<u8>>) -> Failure {
    let Some(Ok(Report { error })) = report.as_deref().map(json::parse) else { return failure };
    let is_trusted = stage == CHECK_STAGE && CAUSES.contains(&error.code.as_str());
    let cause = if is_trusted { error.code } else { "render-failed".into() };
    Failure { cause, message: json::shorten(error.message), ..failure }
}
