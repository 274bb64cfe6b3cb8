//! Talks to a gate, the process that is PID 1 of a sandbox, and reads what the kernel reports about
//! that process.

use std::{
    fs,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    time::Duration,
};

use futures_util::future::select_all;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use stillmade_gate::{MAX_REPORT_BYTES, Order, Report};
use stillmade_policy::{
    Limits, Profile, Role, cores,
    layout::{self, TreeMount},
    verdict::{Enclosed, JOINABLE, MountTables, NAMESPACES, Namespace, Powers, Process},
};
use stillmade_protocol::{
    supervisor::{Cause, RunEnding},
    varlink::{Message, Stream},
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    net::UnixStream,
    time::timeout,
};

use crate::{
    account::Account,
    error::{Context, Result},
    kernel,
};

pub const READY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Gate {
    pub role: Role,
    pub account: Account,
    channel: Stream,
    /// The gate's own process, whose pidfd shows its death without a read from the channel.
    process: WatchedProcess,
    /// The child that will become the first command. The gate forks the child during
    /// [`Gate::settle`].
    child: Option<WatchedProcess>,
}

struct WatchedProcess {
    pidfd: AsyncFd<fs::File>,
    pid: u32,
}

impl WatchedProcess {
    fn of(pidfd: Option<OwnedFd>, step: &str) -> Result<Self> {
        let pidfd = pidfd.ok_or("the gate sent no pidfd").context(step)?;
        let info = read(&format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
        let pid = info.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
        let pid = pid.ok_or("it has died").context(step)?;
        Ok(Self { pidfd: kernel::register(pidfd.into(), Interest::READABLE).context(step)?, pid })
    }

    fn duplicate(&self) -> Result<OwnedFd> {
        self.pidfd.as_fd().try_clone_to_owned().context("hold the gate")
    }

    fn read(&self, file: &str) -> Result<String> {
        read(&format!("/proc/{}/{file}", self.pid))
    }

    fn powers(&self) -> Result<Powers> {
        Ok(Powers { status: self.read("status")?, limits: self.read("limits")? })
    }
}

impl Gate {
    pub async fn await_ready(role: Role, account: Account, socket: UnixStream) -> Result<Self> {
        const STEP: &str = "hold the run at its gate";
        let mut channel = Stream::new(socket, MAX_REPORT_BYTES, 1);
        let process = WatchedProcess::of(await_answer(&mut channel, STEP).await?, STEP)?;
        Ok(Self { role, account, channel, process, child: None })
    }

    /// Returns a socket that listens on the unit's own loopback.
    pub async fn listen(&mut self) -> Result<OwnedFd> {
        const STEP: &str = "open the proxy's port";
        self.ask(Order::Listen, &[], STEP).await?.ok_or("the gate sent no socket").context(STEP)
    }

    pub async fn settle(&mut self, profile: &Profile, pipes: &[BorrowedFd<'_>]) -> Result<()> {
        const STEP: &str = "make the gate ready";
        let order = Order::Settle { environment: layout::environment(profile) };
        self.child = Some(WatchedProcess::of(self.ask(order, pipes, STEP).await?, STEP)?);
        Ok(())
    }

    async fn ask(
        &mut self,
        order: Order,
        pipes: &[BorrowedFd<'_>],
        step: &str,
    ) -> Result<Option<OwnedFd>> {
        self.channel.send(&order, pipes).await.context(step)?;
        await_answer(&mut self.channel, step).await
    }

    pub fn pidfd(&self) -> Result<OwnedFd> {
        self.process.duplicate()
    }

    pub fn is_alive(&self) -> bool {
        let exits = self.processes().map(|it| PollFd::new(&it.pidfd, PollFlags::IN));
        poll(&mut Vec::from_iter(exits), Some(&Timespec::default())) == Ok(0)
    }

    /// Returns a future that completes when the gate or its waiting child dies.
    pub fn death(&self) -> Result<impl Future<Output = ()> + use<>> {
        let exit = |process: &WatchedProcess| {
            let pidfd = kernel::register(process.duplicate()?.into(), Interest::READABLE);
            let pidfd = pidfd.context("watch the gate")?;
            Ok(Box::pin(async move { _ = pidfd.readable().await }))
        };
        let exits = self.processes().map(exit).collect::<Result<Vec<_>>>()?;
        Ok(async { _ = select_all(exits).await })
    }

    /// Collects the facts for the verdict on the gate's process.
    ///
    /// Reusing a PID cannot fool this check. If the gate has died, there is no gate left to
    /// release, and the gate does not reap its child before the release.
    pub fn observe_process(&self, worker_mounts: &str) -> Result<Process> {
        let inode = |process: &str, kind| {
            let path = format!("/proc/{process}/ns/{kind}");
            fs::metadata(&path).map(|it| it.ino()).context(format!("read {path}"))
        };
        let mut namespaces = NAMESPACES.map(|kind| Namespace {
            kind,
            gate: 0,
            worker: 0,
            supervisor: 0,
            members: Vec::new(),
        });
        let everyone = kernel::pids().context("list the processes")?;
        for Namespace { kind, gate, worker, supervisor, members } in &mut namespaces {
            *gate = inode(&self.process.pid.to_string(), *kind)?;
            *worker = inode("1", *kind)?;
            *supervisor = inode("self", *kind)?;
            // A process whose namespace cannot be read has ended, and so is not a member.
            let is_member = |pid: &&u32| inode(&pid.to_string(), *kind).is_ok_and(|it| it == *gate);
            let others = everyone.iter().filter(|_| JOINABLE.contains(kind)).filter(is_member);
            *members = others.filter_map(|pid| read(&format!("/proc/{pid}/cgroup")).ok()).collect();
        }
        Ok(Process {
            gate: self.process.powers()?,
            child: self.child.as_ref().map(WatchedProcess::powers).transpose()?,
            cgroup: self.process.read("cgroup")?,
            net_dev: self.process.read("net/dev")?,
            worker_mounts: worker_mounts.into(),
            namespaces,
        })
    }

    pub fn available_cores(&self) -> Result<Vec<usize>> {
        let found = cores::available(&read(cores::ONLINE_FILE)?, &self.process.read("status")?);
        found.ok_or("the kernel lists none").context("find the cores that the job may use")
    }

    pub fn mountinfo(&self) -> Result<String> {
        self.process.read("mountinfo")
    }

    pub fn observe_mounts(
        &self,
        worker_mounts: &str,
        runtime_device: u64,
        scratch_device: u64,
    ) -> Result<MountTables> {
        let name = |device| format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
        Ok(MountTables {
            gate: self.mountinfo()?,
            worker: worker_mounts.into(),
            runtime_device: name(runtime_device),
            scratch_device: name(scratch_device),
        })
    }

    /// Lets the job's code run. The unnamed argument is proof that the sandbox passed the policy's
    /// checks.
    pub async fn release(
        &mut self,
        _: (Enclosed, &Limits),
        commands: Vec<Vec<String>>,
        trees: Vec<TreeMount>,
        cores: &[usize],
    ) -> Result<()> {
        let order = Order::Launch { commands, trees, cores: cores.into() };
        let sent = timeout(READY_TIMEOUT, self.channel.send(&order, &[])).await;
        sent.context("release the gate")?.context("release the gate")
    }

    /// Returns `None` if the gate has died or sent a malformed report. Cancelling the future loses
    /// no report.
    pub async fn next_report(&mut self) -> Option<Report> {
        tokio::select! {
            biased;
            received = receive(&mut self.channel) => Some(received?.0),
            _ = self.process.pidfd.readable() => None,
        }
    }

    fn processes(&self) -> impl Iterator<Item = &WatchedProcess> {
        [&self.process].into_iter().chain(&self.child)
    }
}

/// Waits for the answer to an order. No job code runs before the release, so the next report can
/// only be the gate's answer.
async fn await_answer(channel: &mut Stream, step: &str) -> Result<Option<OwnedFd>> {
    match timeout(READY_TIMEOUT, receive(channel)).await.context(step)? {
        Some((Report::Broken { reason }, _)) => Err(reason).context(step),
        Some((_, descriptor)) => Ok(descriptor),
        None => Err("its unit ended first; see systemd's journal").context(step),
    }
}

async fn receive(channel: &mut Stream) -> Option<(Report, Option<OwnedFd>)> {
    let Message::Whole(bytes, mut descriptors) = channel.receive().await.ok()? else { return None };
    Some((serde_json::from_slice(&bytes).ok()?, descriptors.pop()))
}

/// Interprets a report from the display's gate. Returns `None` while the display is running.
pub fn display_ending(report: Option<Report>) -> Option<RunEnding> {
    let detail = match report {
        Some(Report::Running { .. }) => return None,
        Some(Report::Exited { status: 127 }) => "the runtime lacks Xtigervnc or Openbox".into(),
        Some(Report::Exited { status }) => format!("it exited with status {status}"),
        Some(Report::Signaled { signal }) => format!("signal {signal} ended it"),
        Some(Report::Broken { reason }) => {
            return Some(RunEnding::with_detail(Cause::Fault, reason));
        }
        _ => String::from("it could not start, or its gate was killed"),
    };
    Some(RunEnding::with_detail(Cause::DisplayLost, detail))
}

pub fn worker_mounts() -> Result<String> {
    read("/proc/1/mountinfo")
}

fn read(path: &str) -> Result<String> {
    kernel::read(path).context(format!("read {path}"))
}
