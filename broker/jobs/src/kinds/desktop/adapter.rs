//! Plans a run of a desktop tool's adapter, and checks the video that the run rendered.
//!
//! A renderer can exit with 0 after failing. So a first step checks the document before any of the
//! document's code runs, and the decoder reads the video afterwards.

use std::{collections::HashSet, io};

use serde::Deserialize;
use stillmade_domain::{Cause, JobError};
use stillmade_engine::{JobOutputs, MountTree, NextStep, ResultCheck, RunPlan, RunResult, Step};

use stillmade_policy::{Profile, desktop::Tool, layout::TreeMount};
use stillmade_protocol::{
    Digest, Name, json, media::MediaType, supervisor::Wanted, worker::Failure,
};
use stillmade_store::Store;

use crate::{
    decode::{self, ClaimedFile},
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

#[derive(Clone)]
pub(super) struct ExpectedVideo {
    pub frames: u64,
    /// A video that equals one of these files was copied, and not rendered.
    pub input_files: HashSet<Digest>,
    pub decoder_runtime: Digest,
    pub port: Name,
    pub stages: &'static [&'static str],
}

#[derive(Deserialize)]
struct Report {
    error: ReportedError,
}

#[derive(Deserialize)]
struct ReportedError {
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

/// Each stage runs the adapter's action of the same name.
pub(super) fn plan(
    tool: &Tool,
    profile: Profile,
    runtime: Digest,
    expected: &ExpectedVideo,
    check: ResultCheck,
) -> io::Result<RunPlan> {
    let stages = expected.stages;
    let steps = stages.iter().map(|stage| Step { stage, command: command(tool, stage) }).collect();
    let optional = |name| Wanted { optional: Some(true), ..Wanted::file(path(name)) };
    Ok(RunPlan {
        trees: vec![(TreeMount::App, MountTree::Loose(files()?))],
        outputs: MediaType::all()
            .filter(|it| it.is_video())
            .map(|it| optional(format!("render.{}", it.extension())))
            .collect(),
        report: Some(tools::optional_report(MAX_REPORT_BYTES)),
        frames: Some(expected.frames),
        ..RunPlan::new(profile, runtime, steps, check)
    })
}

impl ExpectedVideo {
    /// Plans the run that decodes the rendered video. If the video passes, `finish` makes the outputs.
    pub fn check(
        self,
        result: RunResult,
        finish: impl FnOnce(JobOutputs) -> JobOutputs + Send + Sync + 'static,
    ) -> Result<NextStep, JobError> {
        let RunResult { step, failure, report, mut captured, .. } = result;
        let Self { frames, input_files, decoder_runtime, port, stages } = self;
        if let Some(failure) = failure {
            return Err(explain(failure, stages[step], report).into());
        }
        let refuse =
            |cause: Cause, what| cause.failure(format!("the renderer exited 0, but {what}"));
        let (file, blob) = match (captured.pop(), captured.is_empty()) {
            (None, _) => Err(refuse(Cause::OutputMissing, "wrote no video")),
            (Some(_), false) => Err(refuse(Cause::OutputInvalid, "wrote more than one video")),
            (Some((file, _)), _) if file.length == 0 => {
                Err(refuse(Cause::OutputEmpty, "its video is an empty file"))
            }
            (Some((file, _)), _) if input_files.contains(&file.sha256) => Err(refuse(
                Cause::OutputPassthrough,
                "its video is a copy of one that it was given",
            )),
            (Some(video), true) => Ok(video),
        }?;
        let extension = file.path.as_str().rsplit('.').next().unwrap_or_default();
        let mime_type = MediaType::of_extension(extension).expect("only these were asked for");
        let files = vec![ClaimedFile { port, mime_type, file, blob: blob.handle() }];
        let (to_decode, stored) =
            (files.clone(), JobOutputs { blobs: vec![blob], ..JobOutputs::default() });
        let count_frames = move |store: &Store, result| {
            let job_outputs = decode::add_to_outputs(store, files, stored, result)?;
            let found = job_outputs.assets[0].facts.frames.unwrap_or(0);
            if found != frames {
                let message = format!("the video has {found} frames, and {frames} were asked for");
                return Err(Cause::WrongFrameCount.failure(message).into());
            }
            Ok(finish(job_outputs).into())
        };
        Ok(NextStep::Run(decode::plan(decoder_runtime, &to_decode, Box::new(count_frames))?.into()))
    }
}

/// Only the `check` stage may choose a cause. A Natron project can run Python, so the report of any
/// later stage could be forged.
fn explain(failure: Failure, stage: &str, report: Option<Vec<u8>>) -> Failure {
    let Some(Ok(Report { error })) = report.as_deref().map(json::parse) else { return failure };
    let is_trusted = |cause: &Cause| stage == CHECK_STAGE && DOCUMENT_CAUSES.contains(cause);
    let cause = error.code.parse().ok().filter(is_trusted).unwrap_or(Cause::RenderFailed);
    Failure { cause: cause.to_string(), message: json::shorten(error.message), ..failure }
}
