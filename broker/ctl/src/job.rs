//! Submits a job, shows its progress, and saves what it returns.

use std::{
    fs::{self, Permissions},
    io::{self, IsTerminal, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use serde::Serialize;
use stillmade_protocol::{
    CandidateId, Digest, ExecutionId, RelativePath,
    varlink::{CallError, Method, Mode},
    worker::{
        Cancel, Conclusion, Failure, Follow, Job, JobResult, Outcome, Receipt, Request, State,
        StopCandidate, Submit, Submitted, Update,
    },
};
use stillmade_receipt::read_unverified;
use tempfile::NamedTempFile;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Mutex,
};

use crate::{
    arguments::JobOptions,
    output::{Output, pretty},
    stop::{Status, Stop, lost},
    worker::{self, Worker},
};

pub const RECEIPT_FILE: &str = "receipt.json";

/// What a kind of job puts on the terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// The job's streams are this command's streams, and little is added to them.
    Transparent,
    /// Stages and both logs go to standard error.
    Narrated,
}

pub enum Work {
    Job(ExecutionId),
    Candidate(CandidateId),
}

/// What a signal stops. It is locked while a job is submitted, so that none is missed.
static RUNNING: Mutex<Option<Work>> = Mutex::const_new(None);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ended {
    pub execution: ExecutionId,
    pub receipt_digest: Digest,
    #[serde(flatten)]
    pub result: JobResult,
}

impl Ended {
    /// For a job that is only a step of the command.
    pub fn expect_success(self) -> Result<Self, Stop> {
        match self.failure() {
            None => Ok(self),
            Some(message) => Err(Stop::of_job(self.result.conclusion.outcome, message, &self)),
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

/// Finds a folder that cannot take the outputs now, and not after the job has run.
pub fn check_destination(options: &JobOptions, outputs: &[RelativePath]) -> Result<(), Stop> {
    let Some(folder) = &options.out else { return Ok(()) };
    if outputs.iter().any(|path| path.as_str().split('/').next() == Some(RECEIPT_FILE)) {
        return Err(Stop::refused(format!(
            "--out keeps {RECEIPT_FILE} for the receipt; rename that output"
        )));
    }
    new_file(&folder.join(RECEIPT_FILE), false).map(drop)
}

/// For a command whose result is this one job.
pub async fn run(
    request: Submit,
    options: JobOptions,
    style: Style,
    output: Output,
) -> Result<Conclusion, Stop> {
    let ended = perform(request, &options, style, output).await?;
    present(&ended, &options, style, output);
    Ok(ended.result.conclusion)
}

/// Submits the job, shows its progress, and saves its outputs.
pub async fn perform(
    request: Submit,
    options: &JobOptions,
    style: Style,
    output: Output,
) -> Result<Ended, Stop> {
    let JobOptions { out, timeout, request_id } = options.clone();
    let request = Submit { request_id, timeout_seconds: timeout, ..request };
    perform_call(&request, out.as_deref(), style, output).await
}

/// The same for any call that makes a job.
pub async fn perform_call(
    request: &impl Method<Interface = Request, Reply = Submitted>,
    out: Option<&Path>,
    style: Style,
    output: Output,
) -> Result<Ended, Stop> {
    let submit = async { Ok(worker::connect().await?.call(request).await?.execution) };
    perform_submitted(submit, out, style, output).await
}

pub async fn perform_submitted(
    submit: impl Future<Output = Result<ExecutionId, Stop>>,
    out: Option<&Path>,
    style: Style,
    output: Output,
) -> Result<Ended, Stop> {
    let worker = worker::connect().await?;
    let mut running = RUNNING.lock().await;
    cancel_on_signal().map_err(|error| Stop::new(Status::Fault, error))?;
    let execution = submit.await?;
    *running = Some(Work::Job(execution));
    drop(running);
    let result = collect(worker, execution, out, style, output).await;
    let result = result.map_err(|stop| stop.after_submitting(execution))?;
    *RUNNING.lock().await = None;
    let receipt =
        read_unverified(&result.receipt).map_err(|error| lost(io::Error::other(error)))?;
    Ok(Ended { execution, receipt_digest: receipt.digest, result })
}

pub async fn stop_on_signal<T>(
    work: Work,
    following: impl Future<Output = Result<T, Stop>>,
) -> Result<T, Stop> {
    *RUNNING.lock().await = Some(work);
    cancel_on_signal().map_err(|error| Stop::new(Status::Fault, error))?;
    let result = following.await;
    *RUNNING.lock().await = None;
    result
}

/// A second signal, or one between jobs, ends the command.
fn cancel_on_signal() -> io::Result<()> {
    static IS_LISTENING: AtomicBool = AtomicBool::new(false);
    if IS_LISTENING.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            let Some(work) = RUNNING.lock().await.take() else {
                std::process::exit(Status::Fault as i32)
            };
            // Its outcome arrives where it is followed.
            if let Ok(mut worker) = worker::connect().await {
                let _ = match work {
                    Work::Job(execution) => {
                        worker.send(&Cancel { execution }, Mode::Oneway, &[]).await
                    }
                    Work::Candidate(candidate) => {
                        eprintln!(
                            "==> stopping, once any turn is answered; interrupt again to leave it to that"
                        );
                        worker.send(&StopCandidate { candidate }, Mode::Oneway, &[]).await
                    }
                };
            }
        }
    });
    Ok(())
}

/// Runs a job and shows nothing of it.
pub async fn run_quietly(worker: &mut Worker, request: Submit) -> Result<JobResult, Stop> {
    let execution = worker.call(&request).await?.execution;
    expect_result(worker.call(&Follow { execution }).await?.job.result)
}

pub fn expect_result(result: Option<JobResult>) -> Result<JobResult, Stop> {
    result.ok_or_else(|| lost(io::Error::other("it sent no result")))
}

async fn collect(
    mut worker: Worker,
    execution: ExecutionId,
    out: Option<&Path>,
    style: Style,
    output: Output,
) -> Result<JobResult, Stop> {
    const RESTARTS: u32 = 5;
    let mut followed = follow(&mut worker, execution, style, output).await;
    for _ in 0..RESTARTS {
        // A broker that has restarted still has the job's outcome.
        if matches!(followed, Err(CallError::Lost(_))) {
            worker = worker::reconnect().await?;
            followed = worker.call(&Follow { execution }).await.map(|it| it.job.result);
        }
    }
    let result = expect_result(followed?)?;
    if let Some(folder) = out {
        save(&mut worker, &result, folder).await?;
    }
    Ok(result)
}

async fn follow(
    worker: &mut Worker,
    execution: ExecutionId,
    style: Style,
    output: Output,
) -> Result<Option<JobResult>, CallError<stillmade_protocol::worker::Error>> {
    worker.send(&Follow { execution }, Mode::More, &[]).await?;
    let mut shown = None;
    loop {
        let (Update { job: Job { state, stage, result, .. }, stdout, stderr }, _) =
            worker.receive::<Follow>().await?;
        let is_news = match style {
            Style::Narrated => state != State::Ended,
            Style::Transparent => state == State::Queued && io::stderr().is_terminal(),
        };
        let stage = stage.unwrap_or_else(|| "queued".into());
        if is_news && shown.as_ref() != Some(&stage) {
            output.note(format!("==> {}", shown.insert(stage)));
        }
        let (stdout, stderr) = (stdout.unwrap_or_default(), stderr.unwrap_or_default());
        match style {
            // The document has the logs.
            _ if output.json => {}
            Style::Narrated => output.log(&(stdout + &stderr)),
            Style::Transparent => {
                output.text(&stdout);
                output.log(&stderr);
            }
        }
        if state == State::Ended {
            return Ok(result);
        }
    }
}

/// The receipt comes last, so that every file that it names is there before it is.
async fn save(worker: &mut Worker, result: &JobResult, folder: &Path) -> Result<(), Stop> {
    for output in &result.conclusion.files {
        let path = folder.join(&output.path);
        let file = new_file(&path, output.executable)?;
        worker::download(worker, output.sha256, file.as_file(), &path).await?;
        file.persist(&path).map_err(Stop::at(&path))?;
    }
    save_receipt(&result.receipt, folder)
}

pub fn save_receipt(receipt: &Receipt, folder: &Path) -> Result<(), Stop> {
    save_text(&folder.join(RECEIPT_FILE), &(pretty(receipt) + "\n"))
}

pub fn save_text(path: &Path, text: &str) -> Result<(), Stop> {
    let mut file = new_file(path, false)?;
    file.write_all(text.as_bytes()).map_err(Stop::at(path))?;
    file.persist(path).map(drop).map_err(Stop::at(path))
}

/// A file that will replace `path` whole, or not at all.
pub fn new_file(path: &Path, executable: bool) -> Result<NamedTempFile, Stop> {
    let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(".".as_ref());
    let permissions = Permissions::from_mode(if executable { 0o777 } else { 0o666 });
    fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().permissions(permissions).tempfile_in(folder))
        .map_err(Stop::at(folder))
}

pub fn present(ended: &Ended, JobOptions { out, .. }: &JobOptions, style: Style, output: Output) {
    let (execution, end) = (ended.execution, &ended.result.conclusion);
    output.document(ended);
    if end.stdout.binary && style == Style::Transparent {
        output.note(
            "\nstillmadectl: binary output was replaced; write it to a file and use --output",
        );
    }
    if end.stdout.truncated && style == Style::Transparent {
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
        (None, Some(usage)) if style == Style::Narrated => {
            let seconds = usage.wall_milliseconds as f64 / 1000.0;
            output.note(format!("==> job {execution} {} in {seconds:.1} s", Outcome::Succeeded));
        }
        (None, _) => {}
    }
    if out.is_none() && !end.files.is_empty() && !output.json {
        output.note("stillmadectl: the outputs stay on the worker; use --out DIR to save them");
    }
}
