//! Submits a job, shows its progress, and saves what it returns.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use serde::Serialize;
use stillmade_protocol::{
    Digest, ExecutionId, RelativePath,
    varlink::{CallError, Method, Mode},
    worker::{
        Conclusion, Error, Failure, Follow, Job, JobResult, Outcome, Receipt, Request, State,
        Submit, Submitted, Update,
    },
};
use stillmade_receipt::read_unverified;

use crate::{
    arguments::JobOptions,
    destination::{new_file, save_text},
    error::{AtPath, CommandError, Result, broker_lost},
    output::{Output, pretty},
    signal::{self, Work},
    worker::{self, Worker},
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
}

impl EndedJob {
    /// Turns a failed job into an error, for a command that cannot continue without the job's
    /// result.
    pub fn expect_success(self) -> Result<Self> {
        match self.failure() {
            None => Ok(self),
            Some(message) => {
                Err(CommandError::of_job(self.result.conclusion.outcome, message, &self))
            }
        }
    }

    fn failure(&self) -> Option<String> {
        let (execution, Conclusion { outcome, failure, .. }) =
            (self.execution, &self.result.conclusion);
        let Failure { stage, cause, message, .. } = failure.as_ref()?;
        let stage = stage.as_ref().map(|stage| format!(" in {stage}")).unwrap_or_default();
        Some(format!("job {execution} {outcome}{stage} ({cause}): {message}"))
    }
}

/// Checks that the `--out` folder can take the outputs, so that a mistake is found before the job
/// runs.
pub fn check_destination(options: &JobOptions, outputs: &[RelativePath]) -> Result<()> {
    let Some(folder) = &options.out else { return Ok(()) };
    if outputs.iter().any(|path| path.as_str().split('/').next() == Some(RECEIPT_FILE)) {
        return Err(CommandError::refused(format!(
            "--out keeps {RECEIPT_FILE} for the receipt; rename that output"
        )));
    }
    if folder.is_file() {
        return Err(CommandError::at(folder, "it is a file, and --out takes a folder"));
    }
    new_file(&folder.join(RECEIPT_FILE), false).map(drop)
}

/// Runs a job and prints its result, for a command that consists of that one job.
pub async fn run(
    request: Submit,
    options: JobOptions,
    style: LogStyle,
    output: Output,
) -> Result<Conclusion> {
    let ended = perform(request, &options, style, output).await?;
    present(&ended, &options, style, output);
    Ok(ended.result.conclusion)
}

/// Submits the job, shows its progress, and saves its outputs.
pub async fn perform(
    request: Submit,
    options: &JobOptions,
    style: LogStyle,
    output: Output,
) -> Result<EndedJob> {
    let JobOptions { out, timeout, request_id } = options.clone();
    let request = Submit { request_id, timeout_seconds: timeout, ..request };
    perform_call(&request, out.as_deref(), style, output).await
}

/// Like [`perform`], for any other method that starts a job.
pub async fn perform_call(
    request: &impl Method<Interface = Request, Reply = Submitted>,
    out: Option<&Path>,
    style: LogStyle,
    output: Output,
) -> Result<EndedJob> {
    let submit = async { Ok(worker::connect().await?.call(request).await?.execution) };
    perform_submitted(submit, out, style, output).await
}

pub async fn perform_submitted(
    submit: impl Future<Output = Result<ExecutionId>>,
    out: Option<&Path>,
    style: LogStyle,
    output: Output,
) -> Result<EndedJob> {
    let collect = async |execution| match collect(execution, out, style, output).await {
        Ok(result) => Ok((execution, result)),
        Err(error) => Err(error.after_submitting(execution)),
    };
    let (execution, result) = signal::stoppable(Work::Job, submit, collect).await?;
    let receipt =
        read_unverified(&result.receipt).map_err(|error| broker_lost(io::Error::other(error)))?;
    Ok(EndedJob { execution, receipt_digest: receipt.digest, result })
}

/// Runs a job without printing its progress or its result.
pub async fn run_quietly(worker: &mut Worker, request: Submit) -> Result<JobResult> {
    let submit = async { Ok(worker.call(&request).await?.execution) };
    signal::stoppable(Work::Job, submit, await_quietly).await
}

pub async fn await_quietly(execution: ExecutionId) -> Result<JobResult> {
    let follow =
        async |mut worker: Worker| Ok(worker.call(&Follow { execution }).await?.job.result);
    expect_result(worker::through_restarts(follow).await?)
}

pub fn expect_result(result: Option<JobResult>) -> Result<JobResult> {
    result.ok_or_else(|| broker_lost(io::Error::other("it sent no result")))
}

async fn collect(
    execution: ExecutionId,
    out: Option<&Path>,
    style: LogStyle,
    output: Output,
) -> Result<JobResult> {
    let mut printed = [0; 2];
    let follow = async |worker| follow(worker, execution, &mut printed, style, output).await;
    let result = expect_result(worker::through_restarts(follow).await?)?;
    if let Some(folder) = out {
        save(&mut worker::connect().await?, &result, folder).await?;
    }
    Ok(result)
}

/// Prints a job's progress until the job ends. `printed` counts the bytes of each log that are
/// already shown, so that nothing is repeated after a reconnection.
async fn follow(
    mut worker: Worker,
    execution: ExecutionId,
    printed: &mut [usize; 2],
    style: LogStyle,
    output: Output,
) -> Result<Option<JobResult>, CallError<Error>> {
    worker.send(&Follow { execution }, Mode::More, &[]).await?;
    let (mut shown, mut heard) = (None, [0; 2]);
    loop {
        let (Update { job: Job { state, stage, result, .. }, stdout, stderr }, _) =
            worker.receive::<Follow>().await?;
        let is_news = match style {
            LogStyle::Narrated => state != State::Ended,
            LogStyle::Transparent => state == State::Queued && io::stderr().is_terminal(),
        };
        let stage = stage.unwrap_or_else(|| "queued".into());
        if is_news && shown.as_ref() != Some(&stage) {
            output.note(format!("==> {}", shown.insert(stage)));
        }
        let [stdout, stderr] = [(0, stdout), (1, stderr)].map(|(log, text)| {
            let text = text.unwrap_or_default();
            let new = text.get(printed[log] - heard[log]..).unwrap_or_default().to_owned();
            heard[log] += text.len();
            printed[log] = printed[log].max(heard[log]);
            new
        });
        match style {
            // With `--json`, the logs are part of the final document instead.
            _ if output.json => {}
            LogStyle::Narrated => output.log(&(stdout + &stderr)),
            LogStyle::Transparent => {
                output.text(&stdout);
                output.log(&stderr);
            }
        }
        if state == State::Ended {
            return Ok(result);
        }
    }
}

/// Saves the outputs and then the receipt, so that a saved receipt implies that all of its files
/// are there.
async fn save(worker: &mut Worker, result: &JobResult, folder: &Path) -> Result<()> {
    for output in &result.conclusion.files {
        let path = folder.join(&output.path);
        let file = new_file(&path, output.executable)?;
        worker::download(worker, output.sha256, file.as_file(), &path).await?;
        file.persist(&path).at_path(&path)?;
    }
    save_receipt(&result.receipt, folder)
}

pub fn save_receipt(receipt: &Receipt, folder: &Path) -> Result<()> {
    save_text(&folder.join(RECEIPT_FILE), &(pretty(receipt) + "\n"))
}

pub fn present(
    ended: &EndedJob,
    JobOptions { out, .. }: &JobOptions,
    style: LogStyle,
    output: Output,
) {
    let (execution, end) = (ended.execution, &ended.result.conclusion);
    output.document(ended);
    if end.stdout.binary && style == LogStyle::Transparent {
        output.note(
            "\nstillmadectl: binary output was replaced; write it to a file and use --output",
        );
    }
    if end.stdout.truncated && style == LogStyle::Transparent {
        let length = end.stdout.length;
        output.note(format!("\nstillmadectl: {length} bytes of output were cut; write them to a file and use --output"));
    }
    if let Some(revision) = &end.revision {
        output.note(format!("==> saved revision {} as {}", revision.number, revision.revision));
    }
    if let Some(receipt) = end.findings.cached_from {
        output.note(format!(
            "==> job {execution} ran nothing, and repeats the result of receipt {receipt}"
        ));
    }
    match (ended.failure(), end.usage) {
        (Some(failure), _) => output.note(format!("stillmadectl: {failure}")),
        (None, Some(usage)) if style == LogStyle::Narrated => {
            let seconds = usage.wall_milliseconds as f64 / 1000.0;
            output.note(format!("==> job {execution} {} in {seconds:.1} s", Outcome::Succeeded));
        }
        (None, _) => {}
    }
    if out.is_none() && !end.files.is_empty() && !output.json {
        output.note("stillmadectl: the outputs stay on the worker; use --out DIR to save them");
    }
}
