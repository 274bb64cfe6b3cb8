//! Watches a released run until its commands end, and kills the run if it reaches a limit.
//!
//! The monitor is a separate task, so the deadline holds whatever the broker does or fails to do.

use std::{sync::Arc, time::Duration};

use futures_util::future::select_all;
use stillmade_gate::Report;
use stillmade_policy::Role;
use stillmade_protocol::{
    journal,
    supervisor::{Cause, Progress, RunEnding},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::info;

use crate::{
    gate::{Gate, display_ending},
    sandbox::Sandbox,
    supervisor::Supervisor,
};

/// A full tmpfs raises no event, so the limits are polled. The end of a command is reported at
/// once, and does not wait for this interval.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
const MAX_SILENCE: Duration = Duration::from_secs(15);
const MAX_FREEZE: Duration = Duration::from_secs(60);

/// Whether the commands ended without being killed by the monitor. Such a run stays alive so that
/// its outputs can be captured.
pub fn ended_by_itself(ending: &RunEnding) -> bool {
    matches!(ending.cause, Cause::Exited | Cause::Signaled | Cause::NotStarted)
}

/// Publishes the run's progress and ending. The task never returns, because dropping the gates
/// would make them exit before the capture.
pub async fn watch(
    supervisor: Arc<Supervisor>,
    sandbox: Arc<Sandbox>,
    mut gates: Vec<Gate>,
    wall: Duration,
    progress: watch::Sender<Progress>,
) {
    let mut ending = await_ending(&sandbox, &mut gates, wall, &progress).await;
    sandbox.ended.get_or_init(Instant::now);
    if !ended_by_itself(&ending) {
        // A failure can be ignored, because the `Stop` call kills the run again and confirms the
        // result.
        let _ = sandbox.cgroup.kill();
    }
    // When systemd stops the supervisor, it stops the run's units first. A gate lost that way is
    // not the job's fault.
    let was_cut_off = matches!(ending.cause, Cause::GateLost | Cause::DisplayLost);
    if was_cut_off && supervisor.systemd.is_stopping_us().await {
        ending = RunEnding::new(Cause::Stopping);
    }
    use Cause::{Inodes, Memory, Scratch, Tasks, Wall};
    let is_limit = matches!(ending.cause, Memory | Tasks | Scratch | Inodes | Wall);
    info!(
        message_id = if is_limit { journal::LIMIT_REACHED } else { journal::RUN_ENDED },
        stillmade_ending = ?ending.cause,
        stillmade_code = ending.code,
        stillmade_reason = ending.detail,
        "The run's commands ended: {:?}",
        ending.cause,
    );
    progress.send_modify(|progress| progress.ending = Some(ending));
    std::future::pending().await
}

async fn await_ending(
    sandbox: &Sandbox,
    gates: &mut [Gate],
    wall: Duration,
    progress: &watch::Sender<Progress>,
) -> RunEnding {
    let mut last_heard = vec![Instant::now(); gates.len()];
    loop {
        // Poll the display before the job, because a lost display explains why the job ended.
        let reports = gates.iter_mut().enumerate().rev().map(|(index, gate)| {
            Box::pin(async move { (index, gate.role, gate.next_report().await) })
        });
        let reported = tokio::select! {
            ((index, role, report), ..) = select_all(reports) => {
                last_heard[index] = Instant::now();
                match role {
                    Role::Job => interpret(report, progress),
                    Role::Display => display_ending(report),
                }
            }
            () = sleep(SAMPLE_INTERVAL) => None,
        };
        let frozen_for = sandbox.freeze().map(|(_, since)| since.elapsed());
        if frozen_for.is_some() {
            last_heard.fill(Instant::now());
        }
        // A limit that was reached takes precedence, because it explains whatever the job did next.
        return match (sandbox.breach(), reported) {
            (Ok(Some(breach)), _) => breach,
            (Err(error), _) => RunEnding::with_detail(Cause::Fault, error),
            (_, Some(ending)) => ending,
            _ if sandbox.released.elapsed() >= wall => RunEnding::new(Cause::Wall),
            _ if last_heard.iter().any(|at| at.elapsed() >= MAX_SILENCE) => {
                RunEnding::with_detail(Cause::GateLost, "it stopped answering")
            }
            _ if frozen_for >= Some(MAX_FREEZE) => {
                RunEnding::with_detail(Cause::Fault, "a capture was not resumed in time")
            }
            _ => continue,
        };
    }
}

fn interpret(report: Option<Report>, progress: &watch::Sender<Progress>) -> Option<RunEnding> {
    Some(match report {
        Some(Report::Running { command }) => {
            progress.send_if_modified(|it| std::mem::replace(&mut it.command, command) != command);
            return None;
        }
        Some(Report::Exited { status }) => RunEnding::with_code(Cause::Exited, status),
        Some(Report::Signaled { signal }) => RunEnding::with_code(Cause::Signaled, signal),
        Some(Report::NotStarted { errno }) => RunEnding::with_code(Cause::NotStarted, errno),
        Some(Report::Broken { reason }) => RunEnding::with_detail(Cause::Fault, reason),
        Some(Report::Ready | Report::Listening | Report::Settled) | None => {
            RunEnding::with_detail(Cause::GateLost, "it was killed")
        }
    })
}
