//! `stillmadectl logs`, `cancel` and `drain`.

use serde_json::json;
use stillmade_protocol::{
    ExecutionId,
    admin::{Drain, Resume},
    varlink::Mode,
    worker::{Cancel, Follow, Outcome, Update},
};

use crate::{
    error::{ExitStatus, Result, broker_lost},
    output::{Output, counted},
    worker,
};

pub async fn logs(execution: ExecutionId, follow: bool, output: Output) -> Result<ExitStatus> {
    let mut worker = worker::connect().await?;
    worker.send(&Follow { execution }, Mode::More, &[]).await.map_err(broker_lost)?;
    let (mut all_stdout, mut all_stderr) = (String::new(), String::new());
    loop {
        let (Update { job, stdout, stderr }, _) = worker.receive::<Follow>().await?;
        let (stdout, stderr) = (stdout.unwrap_or_default(), stderr.unwrap_or_default());
        if !output.json {
            output.text(&stdout);
            output.log(&stderr);
        }
        all_stdout += &stdout;
        all_stderr += &stderr;
        if !follow || job.result.is_some() {
            let failure = job.result.and_then(|it| it.conclusion.failure);
            output.document(&json!({"state": job.state, "stdout": all_stdout, "stderr": all_stderr, "failure": failure}));
            failure.iter().for_each(|it| output.note(format!("==> {}: {}", it.cause, it.message)));
            return Ok(ExitStatus::Success);
        }
    }
}

pub async fn cancel(execution: ExecutionId, output: Output) -> Result<ExitStatus> {
    let cancelled = worker::connect().await?.call(&Cancel { execution }).await?;
    output.document(&cancelled);
    let outcome = cancelled.job.result.map_or(Outcome::Unknown, |it| it.conclusion.outcome);
    output.text(&match outcome {
        Outcome::Cancelled => {
            format!("Job {execution} is cancelled, and its processes are gone.\n")
        }
        Outcome::Succeeded => format!("Job {execution} had been accepted already.\n"),
        Outcome::Unknown => {
            format!("Job {execution} may still have processes; as root, run stillmadectl resolve {execution}\n")
        }
        _ => format!("Job {execution} had ended already: {outcome}.\n"),
    });
    Ok(if outcome == Outcome::Unknown { ExitStatus::Fault } else { ExitStatus::Success })
}

pub async fn drain(timeout_seconds: Option<u32>, output: Output) -> Result<ExitStatus> {
    let mut admin = worker::connect_as_admin().await?;
    output.note(
        "==> refusing new jobs until `stillmadectl drain --resume`, or the broker's next start",
    );
    let drained = admin.call(&Drain { timeout_seconds }).await?;
    output.document(&drained);
    if let Some(reason) = &drained.unsaved {
        output.note(format!(
            "stillmadectl: a session could not be saved: {reason}; see stillmadectl session list"
        ));
        return Ok(ExitStatus::Failed);
    }
    if drained.remaining > 0 {
        output.text(&format!(
            "{} did not end in time; see stillmadectl jobs --active and stillmadectl author list.\n",
            counted(drained.remaining, "job")
        ));
        return Ok(ExitStatus::Failed);
    }
    output.text("Every job has ended.\n");
    Ok(ExitStatus::Success)
}

pub async fn resume(output: Output) -> Result<ExitStatus> {
    worker::connect_as_admin().await?.call(&Resume {}).await?;
    output.document(&json!({"draining": false}));
    output.text("The worker takes jobs.\n");
    Ok(ExitStatus::Success)
}
