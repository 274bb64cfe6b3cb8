//! Submits a job, shows its progress, and saves what it returns.

use std::{
    io::{self, IsTerminal},
    mem,
    path::Path,
};

use serde::Serialize;
use stillmade_protocol::{
    Digest, ExecutionId, RelativePath,
    worker::{
        Failure, Follow, Job, JobResult, Outcome, PACKAGES_STAGE, Receipt, State, Submit,
        Submitted, Update,
    },
};
use stillmade_receipt::read_unverified;

use crate::{
    arguments::JobOptions,
    destination::{self, new_file},
    error::{AtPath, CommandError, ExitStatus, Result, broker_lost, refuse},
    output::{self, note, pretty, size},
    progress::LiveLine,
    signal::{self, StopTarget},
    transfer, worker,
};

pub const RECEIPT_FILE: &str = "receipt.json";

/// How a job's logs and progress are shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogStyle {
    /// The job's standard output and error become this command's, with little added.
    Transparent,
    /// Stages and both logs go to standard error.
    Narrated,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EndedJob {
    pub execution: ExecutionId,
    pub receipt_digest: Digest,
    #[serde(flatten)]
    pub result: JobResult,
    #[serde(skip)]
    style: LogStyle,
    #[serde(skip)]
    are_outputs_saved: bool,
}

/// Checks that the `--out` folder can take the outputs, so that a mistake is found before the job
/// runs.
pub fn check_destination(out: Option<&Path>, outputs: &[RelativePath]) -> Result<()> {
    let Some(folder) = out else { return Ok(()) };
    if outputs.iter().any(|path| path.as_str().split('/').next() == Some(RECEIPT_FILE)) {
        refuse!("--out keeps {RECEIPT_FILE} for the receipt; rename that output");
    }
    if folder.is_file() {
        return Err(CommandError::at(folder, "it is a file, and --out takes a folder"));
    }
    new_file(&folder.join(RECEIPT_FILE), false).map(drop)
}

/// Submits the job, shows its progress, and saves its outputs.
pub async fn run(request: Submit, options: &JobOptions, style: LogStyle) -> Result<EndedJob> {
    let JobOptions { out, timeout, request_id } = options.clone();
    let request = Submit { request_id, timeout_seconds: timeout, ..request };
    run_call(worker::call(&request), out.as_deref(), style).await
}

/// Like [`run`], for any other call that starts a job.
pub async fn run_call(
    call: impl Future<Output = Result<Submitted>>,
    out: Option<&Path>,
    style: LogStyle,
) -> Result<EndedJob> {
    let collect = async |execution| {
        collect(execution, out, style).await.map_err(|error| error.after_submitting(execution))
    };
    signal::stoppable(StopTarget::Job, async { Ok(call.await?.execution) }, collect).await
}

/// Runs a job without printing its progress or its result.
pub async fn run_quietly(request: Submit) -> Result<JobResult> {
    let submit = async { Ok(worker::call(&request).await?.execution) };
    signal::stoppable(StopTarget::Job, submit, await_quietly).await
}

pub async fn await_quietly(execution: ExecutionId) -> Result<JobResult> {
    let last = worker::through_restarts(async || worker::call(&Follow { execution }).await).await?;
    last.job.result.ok_or_else(|| broker_lost("it sent no result"))
}

async fn collect(execution: ExecutionId, out: Option<&Path>, style: LogStyle) -> Result<EndedJob> {
    let mut printed = [0; 2];
    let result = worker::through_restarts(async || follow(execution, &mut printed, style).await);
    let result = result.await?.ok_or_else(|| broker_lost("it sent no result"))?;
    let receipt_digest = read_unverified(&result.receipt).map_err(broker_lost)?.digest;
    let mut ended = EndedJob { execution, receipt_digest, result, style, are_outputs_saved: false };
    ended.save_to(out).await.map(|()| ended)
}

/// Prints a job's progress until the job ends. `printed` counts the bytes of each log that are
/// already shown, so that nothing is repeated after a reconnection.
async fn follow(
    execution: ExecutionId,
    printed: &mut [usize; 2],
    style: LogStyle,
) -> Result<Option<JobResult>> {
    let (mut stages, mut heard) = (StageDisplay::default(), [0; 2]);
    let on_update = |Update { job, stdout, stderr }| {
        stages.update(&job, style);
        let [stdout, stderr] = [(0, stdout), (1, stderr)].map(|(log, text)| {
            let text = text.unwrap_or_default();
            let new = text.get(printed[log] - heard[log]..).unwrap_or_default().to_owned();
            heard[log] += text.len();
            printed[log] = printed[log].max(heard[log]);
            new
        });
        match style {
            // With `--json`, the logs are part of the final document instead.
            _ if output::is_json() => {}
            LogStyle::Narrated => output::log(&(stdout + &stderr)),
            LogStyle::Transparent => {
                output::text(&stdout);
                output::log(&stderr);
            }
        }
        (job.state == State::Ended).then_some(job.result)
    };
    worker::watch(&Follow { execution }, on_update).await
}

/// Announces each stage of a job once, and keeps a live line for the current stage.
#[derive(Default)]
struct StageDisplay {
    stage: Option<String>,
    live_line: Option<LiveLine>,
    has_told_size: bool,
}

impl StageDisplay {
    fn update(&mut self, job: &Job, style: LogStyle) {
        let stage = job.stage.as_deref().unwrap_or("queued");
        let is_waiting = job.state == State::Queued || stage == PACKAGES_STAGE;
        let is_shown = job.state != State::Ended
            && (style == LogStyle::Narrated || is_waiting && io::stderr().is_terminal());
        if !is_shown {
            self.live_line = None;
            return;
        }
        if self.stage.as_deref() != Some(stage) {
            self.live_line = None;
            note!("==> {}", self.stage.insert(stage.into()));
            self.live_line = Some(LiveLine::start(stage));
        }
        let Some(progress) = job.progress else { return };
        if stage == PACKAGES_STAGE && !mem::replace(&mut self.has_told_size, true) {
            note!("    {} of Debian packages", size(progress.total));
        }
        self.live_line.iter().for_each(|it| it.advance(progress));
    }
}

/// Saves the outputs and then the receipt, so that a saved receipt implies that all of its files
/// are there.
async fn save(result: &JobResult, folder: &Path) -> Result<()> {
    for output in &result.conclusion.files {
        let path = folder.join(&output.path);
        let file = new_file(&path, output.executable)?;
        transfer::download(output.sha256, file.as_file(), &path).await?;
        file.persist(&path).at_path(&path)?;
    }
    save_receipt(&result.receipt, folder)
}

pub fn save_receipt(receipt: &Receipt, folder: &Path) -> Result<()> {
    destination::save(&folder.join(RECEIPT_FILE), pretty(receipt))
}

impl EndedJob {
    pub fn outcome(&self) -> Outcome {
        self.result.conclusion.outcome
    }

    /// Saves the outputs and the receipt, if `--out` was given.
    pub async fn save_to(&mut self, out: Option<&Path>) -> Result<()> {
        let Some(folder) = out else { return Ok(()) };
        save(&self.result, folder).await.map(|()| self.are_outputs_saved = true)
    }

    /// Turns a failed job into an error, for a command that cannot continue without the job's
    /// result.
    pub fn expect_success(self) -> Result<Self> {
        let Some(message) = self.failure() else { return Ok(self) };
        Err(CommandError::new(self.result.conclusion.outcome.into(), message).with_document(&self))
    }

    /// Prints the job as the command's result, and returns the command's exit status.
    pub fn present(&self) -> ExitStatus {
        output::document(self);
        self.narrate()
    }

    /// Like [`Self::present`], for a command that prints its own JSON.
    pub fn narrate(&self) -> ExitStatus {
        let (execution, end) = (self.execution, &self.result.conclusion);
        if end.stdout.binary && self.style == LogStyle::Transparent {
            note!(
                "\nstillmadectl: binary output was replaced; write it to a file and use --output"
            );
        }
        if end.stdout.truncated && self.style == LogStyle::Transparent {
            note!(
                "\nstillmadectl: {} bytes of output were cut; write them to a file and use --output",
                end.stdout.length
            );
        }
        if let Some(revision) = &end.revision {
            note!("==> saved revision {} as {}", revision.number, revision.revision);
        }
        if let Some(receipt) = end.findings.cached_from {
            note!("==> job {execution} ran nothing, and repeats the result of receipt {receipt}");
        }
        if let Some(failure) = self.failure() {
            note!("stillmadectl: {failure}");
        } else if let Some(usage) = end.usage.filter(|_| self.style == LogStyle::Narrated) {
            let seconds = usage.wall_milliseconds as f64 / 1000.0;
            note!("==> job {execution} succeeded in {seconds:.1} s");
        }
        if !self.are_outputs_saved && !end.files.is_empty() && !output::is_json() {
            note!("stillmadectl: the outputs stay on the worker; use --out DIR to save them");
        }
        end.outcome.into()
    }

    /// Like [`Self::present`], and also prints the values of the job's output ports.
    pub fn present_with_outputs(&self) -> ExitStatus {
        let status = self.present();
        if self.result.conclusion.outcome == Outcome::Succeeded {
            output::text(&pretty(&self.result.conclusion.outputs));
        }
        status
    }

    pub fn failure(&self) -> Option<String> {
        let end = &self.result.conclusion;
        let Failure { stage, cause, message, .. } = end.failure.as_ref()?;
        let stage = stage.as_ref().map(|stage| format!(" in {stage}")).unwrap_or_default();
        Some(format!("job {} {}{stage} ({cause}): {message}", self.execution, end.outcome))
    }
}
