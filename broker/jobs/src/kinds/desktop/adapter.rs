//! Plans a run of a desktop tool's adapter, and checks the video that the run rendered.
//!
//! A renderer can exit with 0 after failing. So a first step checks the document before any of the
//! document's code runs, and the decoder reads the video afterwards.

use std::io;

use serde::Deserialize;
use stillmade_domain::{Cause, JobError};
use stillmade_engine::{JobOutputs, MountTree, NextStep, RunPlan, RunResult, Step};
use stillmade_package::PortType;
use stillmade_policy::{Profile, desktop::Tool, layout::TreeMount};
use stillmade_protocol::{
    Digest, Name, json, media::MediaType, supervisor::Wanted, worker::Failure,
};
use stillmade_store::Store;

use crate::{
    decoder::{
        DecoderSystem,
        decode::{self, ClaimedFile},
    },
    files::path,
    tools::{self, LooseFile},
};

const CHECK_STAGE: &str = "check";
/// The causes for which the adapter's `check` stage may refuse a document.
const DOCUMENT_CAUSES: [Cause; 8] = [
    Cause::DocumentInvalid,
    Cause::UnknownReader,
    Cause::UnknownWriter,
    Cause::ClipMissing,
    Cause::ClipAmbiguous,
    Cause::ClipDamaged,
    Cause::FontMissing,
    Cause::WrongFrameCount,
];
const MAX_REPORT_BYTES: u64 = 64 << 10;

pub(super) struct ToolRuntimes {
    pub tool: Digest,
    pub decoder: Digest,
}

/// A run of an adapter that must leave one video.
pub(super) struct Render {
    pub tool: &'static Tool,
    pub runtimes: ToolRuntimes,
    /// Each stage runs the adapter's action of the same name.
    pub stages: &'static [&'static str],
    pub frames: u64,
    /// A video that equals one of these files was copied, and not rendered.
    pub input_files: Vec<Digest>,
    pub port: Name,
}

/// Receives outputs that hold only the decoded video, and returns the job's final outputs.
type Finish = Box<dyn FnOnce(JobOutputs) -> JobOutputs + Send + Sync>;

#[derive(Deserialize)]
struct AdapterReport {
    error: AdapterError,
}

#[derive(Deserialize)]
struct AdapterError {
    code: String,
    message: String,
}

pub(super) fn files() -> io::Result<Vec<LooseFile>> {
    tools::desktop_adapters().map(|tool| tool.file()).collect()
}

pub(super) fn command(tool: &Tool, action: &str) -> Vec<String> {
    let script = format!("{}/adapter.py", TreeMount::App.path());
    ["python3", "-B", &script, tool.adapter, action].map(String::from).into()
}

impl Render {
    pub fn plan(self, profile: Profile, finish: Finish) -> io::Result<RunPlan> {
        let steps = self.stages.iter().map(|stage| Step::new(stage, command(self.tool, stage)));
        let (steps, runtime, frames) = (steps.collect(), self.runtimes.tool, self.frames);
        let optional = |name| Wanted { optional: Some(true), ..Wanted::file(path(name)) };
        let videos = MediaType::all().filter(|it| it.is_video());
        let check = Box::new(|_: &Store, result| self.check(result, finish));
        Ok(RunPlan {
            trees: vec![(TreeMount::App, MountTree::Loose(files()?))],
            outputs: videos.map(|it| optional(format!("render.{}", it.extension()))).collect(),
            report: Some(tools::optional_report(MAX_REPORT_BYTES)),
            frames: Some(frames),
            ..RunPlan::new(profile, runtime, steps, check)
        })
    }

    /// Plans the run that decodes the rendered video.
    fn check(self, result: RunResult, finish: Finish) -> Result<NextStep, JobError> {
        let RunResult { step, failure, report, mut captured, .. } = result;
        let Self { runtimes, stages, frames, input_files, port, .. } = self;
        if let Some(failure) = failure {
            return Err(explain(failure, stages[step], report).into());
        }
        let refuse = |cause: Cause, what| {
            Err(cause.failure(format!("the renderer exited 0, but {what}")).into())
        };
        let Some((file, blob)) = captured.pop() else {
            return refuse(Cause::OutputMissing, "wrote no video");
        };
        if !captured.is_empty() {
            return refuse(Cause::OutputInvalid, "wrote more than one video");
        } else if file.length == 0 {
            return refuse(Cause::OutputEmpty, "its video is an empty file");
        } else if input_files.contains(&file.sha256) {
            let what = "its video is a copy of one that it was given";
            return refuse(Cause::OutputPassthrough, what);
        }
        let extension = file.path.as_str().rsplit('.').next().unwrap_or_default();
        let mime_type = MediaType::of_extension(extension).expect("only these were asked for");
        let files = vec![ClaimedFile {
            port,
            port_type: PortType::Video,
            mime_type,
            file,
            blob: blob.handle(),
        }];
        let stored = JobOutputs { blobs: vec![blob], ..JobOutputs::default() };
        let count_frames = move |job_outputs: JobOutputs| {
            let found = job_outputs.assets[0].facts.frames.unwrap_or(0);
            if found != frames {
                let message = format!("the video has {found} frames, and {frames} were asked for");
                return Err(Cause::WrongFrameCount.failure(message).into());
            }
            Ok(finish(job_outputs))
        };
        let system = DecoderSystem::of_runtime(runtimes.decoder);
        Ok(NextStep::Run(decode::plan(&system, files, stored, count_frames)?.into()))
    }
}

/// Only the `check` stage may choose a cause. A Natron project can run Python, so the report of any
/// later stage could be forged.
fn explain(failure: Failure, stage: &str, report: Option<Vec<u8>>) -> Failure {
    let Some(Ok(AdapterReport { error })) = report.as_deref().map(json::parse) else {
        return failure;
    };
    let is_trusted = |cause: &Cause| stage == CHECK_STAGE && DOCUMENT_CAUSES.contains(cause);
    let cause = error.code.parse().ok().filter(is_trusted).unwrap_or(Cause::RenderFailed);
    Failure { cause: cause.to_string(), message: json::shorten(error.message), ..failure }
}
