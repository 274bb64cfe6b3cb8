//! Watches a released run until its commands end, and kills it at a limit.
//!
//! It is a task of its own, so the deadline holds whatever the broker does or fails to do.

use std::{
    fs::File,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use futures_util::future::select_all;
use rustix::fs::fstatvfs;
use stillmade_gate::Report;
use stillmade_policy::{
    Role,
    verdict::{LimitFiles, SERVICE_LIMITS},
};
use stillmade_protocol::{
    CaptureId, journal,
    supervisor::{Cause, Ending, Progress},
    worker::Usage,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::info;

use crate::{
    Supervisor,
    cgroup::Cgroup,
    error::{Context, Result},
    gate::Gate,
};

/// A full tmpfs raises no event, so the limits are sampled. A job's own end never waits for this.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
const MAX_SILENCE: Duration = Duration::from_secs(15);
const MAX_FREEZE: Duration = Duration::from_secs(60);

/// What the monitor and the connection both need of a released run.
pub struct Sandbox {
    pub cgroup: Cgroup,
    /// The job's `/work`.
    pub work: File,
    released: Instant,
    ended: OnceLock<Instant>,
    freeze: Mutex<Option<(CaptureId, Instant)>>,
}

impl Sandbox {
    pub fn new(cgroup: Cgroup, work: File) -> Self {
        Self {
            cgroup,
            work,
            released: Instant::now(),
            ended: OnceLock::new(),
            freeze: Mutex::new(None),
        }
    }

    pub fn freeze(&self) -> Option<(CaptureId, Instant)> {
        *self.freeze.lock().expect("a panic aborts")
    }

    pub fn set_freeze(&self, capture: Option<CaptureId>) {
        *self.freeze.lock().expect("a panic aborts") = capture.map(|id| (id, Instant::now()));
    }

    pub fn observe_limits(&self, roles: &[Role]) -> Result<LimitFiles> {
        let scratch = fstatvfs(&self.work).context("measure scratch")?;
        let service = |role: &Role| {
            let [cpu, memory, throttle, pids] =
                SERVICE_LIMITS.map(|file| self.cgroup.read_service(*role, file));
            Ok([cpu?, memory?, throttle?, pids?])
        };
        Ok(LimitFiles {
            services: roles.iter().map(service).collect::<Result<_>>()?,
            cpu_max: self.cgroup.read("cpu.max")?,
            memory_max: self.cgroup.read("memory.max")?,
            memory_swap_max: self.cgroup.read("memory.swap.max")?,
            pids_max: self.cgroup.read("pids.max")?,
            scratch_bytes: scratch.f_blocks * scratch.f_frsize,
            scratch_inodes: scratch.f_files,
        })
    }

    /// A limit that any of the run's processes has met, even if the job went on regardless.
    pub fn breach(&self) -> Result<Option<Ending>> {
        let scratch = fstatvfs(&self.work).context("measure scratch")?;
        let cause = if self.cgroup.counter("memory.events", "oom_kill ")? > 0 {
            if self.cgroup.counter("memory.events", "oom ")? == 0 {
                let detail = "the worker, or the budget of all its jobs, ran out of memory";
                return Ok(Some(Ending::with_detail(Cause::Fault, detail)));
            }
            Cause::Memory
        } else if self.cgroup.counter("pids.events", "max ")? > 0 {
            Cause::Tasks
        } else if scratch.f_ffree == 0 {
            Cause::Inodes
        } else if scratch.f_bavail == 0 {
            Cause::Scratch
        } else {
            return Ok(None);
        };
        Ok(Some(Ending::new(cause)))
    }

    pub fn usage(&self) -> Result<Usage> {
        let wall = *self.ended.get_or_init(Instant::now) - self.released;
        Ok(Usage {
            wall_milliseconds: wall.as_millis() as u64,
            cpu_milliseconds: self.cgroup.counter("cpu.stat", "usage_usec ")? / 1000,
            peak_memory_bytes: self.cgroup.counter("memory.peak", "")?,
            peak_tasks: self.cgroup.counter("pids.peak", "")?,
        })
    }
}

/// Whether a run that ended this way was left alive, to be captured.
pub fn is_natural(ending: &Ending) -> bool {
    matches!(ending.cause, Cause::Exited | Cause::Signaled | Cause::NotStarted)
}

/// Never returns: a gate exits when its channel closes, and must stay for the capture.
pub async fn watch(
    supervisor: Arc<Supervisor>,
    sandbox: Arc<Sandbox>,
    mut gates: Vec<Gate>,
    wall: Duration,
    progress: watch::Sender<Progress>,
) {
    let mut ending = await_ending(&sandbox, &mut gates, wall, &progress).await;
    sandbox.ended.get_or_init(Instant::now);
    if !is_natural(&ending) {
        // Stop kills again, and is what confirms it.
        let _ = sandbox.cgroup.kill();
    }
    // systemd ends a run's units before the supervisor's own, and the job is not to blame.
    let was_cut_off = matches!(ending.cause, Cause::GateLost | Cause::DisplayLost);
    if was_cut_off && supervisor.systemd.is_stopping_us().await {
        ending = Ending::new(Cause::Stopping);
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
) -> Ending {
    let mut last_heard = vec![Instant::now(); gates.len()];
    loop {
        // The display comes first, because its end explains the job's.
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
        // A breach comes first, because it explains whatever the job did next.
        return match (sandbox.breach(), reported) {
            (Ok(Some(breach)), _) => breach,
            (Err(error), _) => Ending::with_detail(Cause::Fault, error),
            (_, Some(ending)) => ending,
            _ if sandbox.released.elapsed() >= wall => Ending::new(Cause::Wall),
            _ if last_heard.iter().any(|at| at.elapsed() >= MAX_SILENCE) => {
                Ending::with_detail(Cause::GateLost, "it stopped answering")
            }
            _ if frozen_for >= Some(MAX_FREEZE) => {
                Ending::with_detail(Cause::Fault, "a capture was not resumed in time")
            }
            _ => continue,
        };
    }
}

fn interpret(report: Option<Report>, progress: &watch::Sender<Progress>) -> Option<Ending> {
    Some(match report {
        Some(Report::Running { command }) => {
            progress.send_if_modified(|it| std::mem::replace(&mut it.command, command) != command);
            return None;
        }
        Some(Report::Exited { status }) => Ending::with_code(Cause::Exited, status),
        Some(Report::Signaled { signal }) => Ending::with_code(Cause::Signaled, signal),
        Some(Report::NotStarted { errno }) => Ending::with_code(Cause::NotStarted, errno),
        Some(Report::Broken { reason }) => Ending::with_detail(Cause::Fault, reason),
        Some(Report::Ready | Report::Listening) | None => {
            Ending::with_detail(Cause::GateLost, "it was killed")
        }
    })
}

/// `None` while the display runs.
pub fn display_ending(report: Option<Report>) -> Option<Ending> {
    let detail = match report {
        Some(Report::Running { .. }) => return None,
        Some(Report::Exited { status: 127 }) => "the runtime lacks Xtigervnc or Openbox".into(),
        Some(Report::Exited { status }) => format!("it exited with status {status}"),
        Some(Report::Signaled { signal }) => format!("signal {signal} ended it"),
        Some(Report::Broken { reason }) => return Some(Ending::with_detail(Cause::Fault, reason)),
        _ => String::from("it could not start, or its gate was killed"),
    };
    Some(Ending::with_detail(Cause::DisplayLost, detail))
}
