//! `stillmadectl logs`, `cancel` and `drain`.

use serde_json::json;
use stillmade_protocol::{
    ExecutionId,
    admin::{Drain, Resume},
    worker::{Cancel, Follow, Outcome, Update},
};

use crate::{
    error::{ExitStatus, Result},
    output::{self, counted, note, say},
    worker,
};

pub async fn logs(execution: ExecutionId, follow: bool) -> Result<ExitStatus> {
    let (mut all_stdout, mut all_stderr) = (String::new(), String::new());
    let on_update = |Update { job, stdout, stderr }| {
        let (stdout, stderr) = (stdout.unwrap_or_default(), stderr.unwrap_or_default());
        if !output::is_json() {
            output::text(&stdout);
            output::log(&stderr);
        }
        all_stdout += &stdout;
        all_stderr += &stderr;
        (!follow || job.result.is_some()).then_some(job)
    };
    let job = worker::watch(&Follow { execution }, on_update).await?;
    let failure = job.result.and_then(|it| it.conclusion.failure);
    output::document(
        &json!({"state": job.state, "stdout": all_stdout, "stderr": all_stderr, "failure": failure}),
    );
    failure.iter().for_each(|it| note!("==> {}: {}", it.cause, it.message));
    Ok(ExitStatus::Success)
}

pub async fn cancel(execution: ExecutionId) -> Result<ExitStatus> {
    let cancelled = worker::call(&Cancel { execution }).await?;
    output::document(&cancelled);
    let outcome = cancelled.job.result.map_or(Outcome::Unknown, |it| it.conclusion.outcome);
    match outcome {
        Outcome::Cancelled => say!("Job {execution} is cancelled, and its processes are gone."),
        Outcome::Succeeded => say!("Job {execution} had been accepted already."),
        Outcome::Unknown => {
            say!(
                "Job {execution} may still have processes; as root, run stillmadectl resolve {execution}"
            );
            return Ok(ExitStatus::Fault);
        }
        _ => say!("Job {execution} had ended already: {outcome}."),
    }
    Ok(ExitStatus::Success)
}

pub async fn drain(timeout_seconds: Option<u32>) -> Result<ExitStatus> {
    let mut admin = worker::connect_as_admin().await?;
    note!("==> refusing new jobs until `stillmadectl drain --resume`, or the broker's next start");
    let drained = admin.call(&Drain { timeout_seconds }).await?;
    output::document(&drained);
    if let Some(reason) = &drained.unsaved {
        note!(
            "stillmadectl: a session could not be saved: {reason}; see stillmadectl session list"
        );
        return Ok(ExitStatus::Failed);
    }
    if drained.remaining > 0 {
        say!(
            "{} did not end in time; see stillmadectl jobs --active and stillmadectl author list.",
            counted(drained.remaining, "job")
        );
        return Ok(ExitStatus::Failed);
    }
    say!("Every job has ended.");
    Ok(ExitStatus::Success)
}

pub async fn resume() -> Result<ExitStatus> {
    worker::call_as_admin(&Resume {}).await?;
    output::document(&json!({"draining": false}));
    say!("The worker takes jobs.");
    Ok(ExitStatus::Success)
}
