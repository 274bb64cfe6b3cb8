//! The state of a released run that the monitor task and the connection share.

use std::sync::{Mutex, OnceLock};

use rustix::fs::fstatvfs;
use stillmade_protocol::{
    CaptureId,
    supervisor::{Cause, RunEnding},
    worker::Usage,
};
use tokio::time::Instant;

use crate::{
    cgroup::Cgroup,
    cores::Assignment,
    error::{Context, Result},
    mounts::Scratch,
};

pub struct Sandbox {
    pub cgroup: Cgroup,
    pub scratch: Scratch,
    pub cores: Assignment,
    pub released: Instant,
    pub ended: OnceLock<Instant>,
    /// The CPU time that systemd and the gates took before the release, which is not the job's.
    setup_microseconds: u64,
    freeze: Mutex<Option<(CaptureId, Instant)>>,
}

impl Sandbox {
    pub fn new(cgroup: Cgroup, scratch: Scratch, cores: Assignment) -> Result<Self> {
        Ok(Self {
            setup_microseconds: cgroup.cpu_microseconds()?,
            cgroup,
            scratch,
            cores,
            released: Instant::now(),
            ended: OnceLock::new(),
            freeze: Mutex::new(None),
        })
    }

    pub fn freeze(&self) -> Option<(CaptureId, Instant)> {
        *self.freeze.lock().expect("a panic aborts")
    }

    pub fn set_freeze(&self, capture: Option<CaptureId>) {
        *self.freeze.lock().expect("a panic aborts") = capture.map(|id| (id, Instant::now()));
    }

    /// Returns the limit that the run has reached, if any, even if the job carried on regardless.
    pub fn breach(&self) -> Result<Option<RunEnding>> {
        let scratch = fstatvfs(&self.scratch.work).context("measure scratch")?;
        let cause = if self.cgroup.counter("memory.events", "oom_kill ")? > 0 {
            if self.cgroup.counter("memory.events", "oom ")? == 0 {
                let detail = "the worker, or the budget of all its jobs, ran out of memory";
                return Ok(Some(RunEnding::with_detail(Cause::Fault, detail)));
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
        Ok(Some(RunEnding::new(cause)))
    }

    pub fn usage(&self) -> Result<Usage> {
        let wall = *self.ended.get_or_init(Instant::now) - self.released;
        Ok(Usage {
            wall_milliseconds: wall.as_millis() as u64,
            cpu_milliseconds: self
                .cgroup
                .cpu_microseconds()?
                .saturating_sub(self.setup_microseconds)
                / 1000,
            peak_memory_bytes: self.cgroup.counter("memory.peak", "")?,
            peak_tasks: self.cgroup.counter("pids.peak", "")?,
        })
    }
}
