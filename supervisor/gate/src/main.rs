//! The gate: the only command of a job's systemd unit, and PID 1 of the job's PID namespace.
//!
//! The gate waits until the supervisor has checked the sandbox, then runs the job's commands under
//! Landlock and seccomp. When the gate exits, the kernel kills every process left in the namespace.
//! The gate is linked statically, so that it starts in any runtime image.
//!
//! `docs/glossary.md` defines the project's terms.

mod channel;
mod confine;
mod error;
mod spawn;

use std::{net::TcpListener, os::fd::AsFd, process::ExitCode, time::Instant};

use caps::CapSet;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl,
        signal::{SigSet, Signal, kill},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::Pid,
};
use rustix::process::{PidfdFlags, WaitOptions, getpid, pidfd_open, wait};
use stillmade_gate::{HEARTBEAT, Order, Report};
use stillmade_policy::layout;

use crate::{
    channel::Pipes,
    error::Result,
    spawn::{Child, CommandSetup},
};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // If the report is lost, the supervisor still sees the gate exit.
            let _ = channel::send(&Report::Broken { reason: error.to_string() }, &[]);
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    // The job runs under the gate's UID, and must not reach the supervisor's socket through
    // `/proc/1`.
    prctl::set_dumpable(false)?;
    channel::connect()?;
    let child_signal = SigSet::from(Signal::SIGCHLD);
    child_signal.thread_block()?;
    let children = SignalFd::with_flags(&child_signal, SfdFlags::SFD_CLOEXEC)?;
    let mut confinement = confine::Confinement::prepare()?;

    let myself = pidfd_open(getpid(), PidfdFlags::empty())?;
    channel::send(&Report::Ready, &[myself.as_fd()])?;
    let mut setup = loop {
        match channel::receive()? {
            Some((Order::Listen, _)) => {
                channel::send(&Report::Listening, &[TcpListener::bind(layout::PROXY)?.as_fd()])?;
            }
            Some((Order::Settle { environment }, pipes)) => {
                confinement.allow_mounts()?;
                break CommandSetup { environment, pipes: Pipes::of(pipes)?, confinement };
            }
            _ => return Ok(()),
        }
    };
    // The supervisor has checked both facts from outside. Check them again, because `kill(-1)`
    // below would be disastrous for a privileged process or outside a PID namespace.
    if !getpid().is_init() || !caps::read(None, CapSet::Permitted)?.is_empty() {
        return Err("the gate is privileged, or is not PID 1".into());
    }
    let first = Child::fork(&setup)?;
    let pid = rustix::process::Pid::from_raw(first.pid.as_raw()).ok_or("the child has no PID")?;
    channel::send(&Report::Settled, &[pidfd_open(pid, PidfdFlags::empty())?.as_fd()])?;
    let mut first = Some(first);
    let Some((Order::Launch { commands, trees, cores }, _)) = channel::receive()? else {
        return Ok(());
    };

    trees.into_iter().try_for_each(|tree| setup.confinement.allow_tree(tree))?;
    let mut last = Report::Exited { status: 0 };
    for (index, command) in commands.iter().enumerate() {
        let running = Report::Running { command: index };
        if index > 0 {
            channel::send(&running, &[])?;
        }
        let child = first.take().map_or_else(|| Child::fork(&setup), Ok)?;
        child.pin_to_cores(&cores)?;
        let pid = child.pid.as_raw();
        last = child.start(command)?.map_or_else(|| await_exit(pid, &children, &running), Ok)?;
        // Kill whatever the command left running, which could otherwise still change the outputs.
        match kill(Pid::from_raw(-1), Signal::SIGKILL) {
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(error) => return Err(error.into()),
        }
        if !matches!(last, Report::Exited { status: 0 }) {
            break;
        }
    }
    // Closing the gate's copies of the pipes lets the broker read the logs to their end.
    drop(setup);
    channel::send(&last, &[])?;
    // The gate stays alive so that the unit and its limits remain in place during the capture.
    channel::await_close()
}

/// Reaps orphans, as PID 1 must, until the command itself has ended.
fn await_exit(command: i32, children: &SignalFd, heartbeat: &Report) -> Result<Report> {
    let mut next_heartbeat = Instant::now() + HEARTBEAT;
    let supervisor = std::io::stdin();
    loop {
        let mut sources =
            [children.as_fd(), supervisor.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut sources, PollTimeout::try_from(HEARTBEAT)?) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let [child_ended, supervisor_gone] = sources.map(|source| source.any() != Some(false));
        if supervisor_gone {
            return Err("the supervisor has gone".into());
        }
        if child_ended {
            children.read_signal()?;
        }
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            match (status.exit_status(), status.terminating_signal()) {
                _ if pid.as_raw_pid() != command => {}
                (Some(status), _) => return Ok(Report::Exited { status }),
                (_, Some(signal)) => return Ok(Report::Signaled { signal }),
                // The child was stopped. Only a tracer is told of that, and the gate never traces.
                (None, None) => {}
            }
        }
        if Instant::now() >= next_heartbeat {
            channel::send(heartbeat, &[])?;
            next_heartbeat = Instant::now() + HEARTBEAT;
        }
    }
}
