//! Submits a job, shows its progress, and saves what it returns.

use std::{
    fs::{self, Permissions},
    io::{self, IsTerminal, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use serde::Serialize;
use stillmade_protocol::{
    ExecutionId, RelativePath,
    varlink::{CallError, Mode},
    worker::{Cancel, Conclusion, Follow, Job, JobResult, Outcome, State, Submit, Update},
};
use tempfile::NamedTempFile;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    arguments::JobOptions,
    output::{Output, pretty},
    stop::{Status, Stop, lost},
    worker::{self, Worker},
};

const RECEIPT_FILE: &str = "receipt.json";

/// What a kind of job puts on the terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// The job's streams are this command's streams, and little is added to them.
    Transparent,
    /// Stages and both logs go to standard error.
    Narrated,
}

#[derive(Serialize)]
struct Document<'a> {
    execution: ExecutionId,
    #[serde(flatten)]
    result: &'a JobResult,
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

pub async fn run(
    mut worker: Worker,
    request: Submit,
    JobOptions { out, timeout, request_id }: JobOptions,
    style: Style,
    output: Output,
) -> Result<Conclusion, Stop> {
    let listen = |kind| signal(kind).map_err(|error| Stop::new(Status::Fault, error));
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let execution =
        worker.call(&Submit { request_id, timeout_seconds: timeout, ..request }).await?.execution;
    tokio::spawn(async move {
        for is_first in [true, false] {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if !is_first {
                std::process::exit(Status::Fault as i32);
            }
            // Its outcome arrives through Follow.
            if let Ok(mut worker) = worker::connect().await {
                let _ = worker.send(&Cancel { execution }, Mode::Oneway, &[]).await;
            }
        }
    });

    let result = collect(worker, execution, out.as_deref(), style, output).await;
    let result = result.map_err(|stop| stop.after_submitting(execution))?;
    output.document(&Document { execution, result: &result });
    summarize(execution, &result.conclusion, out.as_deref(), style, output);
    Ok(result.conclusion)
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
    let path = folder.join(RECEIPT_FILE);
    let mut file = new_file(&path, false)?;
    writeln!(file, "{}", pretty(&result.receipt)).map_err(Stop::at(&path))?;
    file.persist(&path).map(drop).map_err(Stop::at(&path))
}

/// A file that will replace `path` whole, or not at all.
fn new_file(path: &Path, executable: bool) -> Result<NamedTempFile, Stop> {
    let folder = path.parent().unwrap_or(path);
    let permissions = Permissions::from_mode(if executable { 0o777 } else { 0o666 });
    fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().permissions(permissions).tempfile_in(folder))
        .map_err(Stop::at(folder))
}

fn summarize(
    execution: ExecutionId,
    end: &Conclusion,
    out: Option<&Path>,
    style: Style,
    output: Output,
) {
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
    match (&end.failure, end.usage) {
        (Some(failure), _) => {
            let stage =
                failure.stage.as_ref().map(|stage| format!(" in {stage}")).unwrap_or_default();
            let (outcome, cause) = (end.outcome, &failure.cause);
            output.note(format!(
                "stillmadectl: job {execution} {outcome}{stage} ({cause}): {}",
                failure.message
            ));
        }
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
