//! The supervisor's end of a gate, and what the kernel says about it.

use std::{
    fs,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    time::Duration,
};

use stillmade_gate::{Launch, MAX_REPORT_BYTES, Order, Report};
use stillmade_policy::{
    Limits, Role,
    verdict::{Enclosed, JOINABLE, MountTables, NAMESPACES, Namespace, Process},
};
use stillmade_protocol::varlink::{Message, Stream};
use tokio::{
    io::{Interest, unix::AsyncFd},
    net::UnixStream,
    time::timeout,
};

use crate::{
    error::{Context, Result},
    reactor, strays,
};

const READY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Gate {
    pub role: Role,
    channel: Stream,
    /// systemd keeps a copy of the gate's end of the channel, so only this tells of its death.
    pidfd: AsyncFd<fs::File>,
    pid: u32,
}

impl Gate {
    pub async fn await_ready(role: Role, socket: UnixStream) -> Result<Self> {
        const STEP: &str = "hold the run at its gate";
        let mut channel = Stream::new(socket, MAX_REPORT_BYTES, 1);
        let pidfd = match timeout(READY_TIMEOUT, receive(&mut channel)).await.context(STEP)? {
            Some((Report::Ready, Some(pidfd))) => pidfd,
            Some((Report::Broken { reason }, _)) => return Err(reason).context(STEP),
            _ => return Err("its unit ended first; see systemd's journal").context(STEP),
        };
        let info = read(&format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
        let pid = info.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
        let pid = pid.ok_or("it has died").context(STEP)?;
        let pidfd = reactor::register(pidfd.into(), Interest::READABLE).context(STEP)?;
        Ok(Self { role, channel, pidfd, pid })
    }

    /// Returns a socket that listens on the unit's own loopback.
    pub async fn listen(&mut self) -> Result<OwnedFd> {
        const STEP: &str = "open the proxy's port";
        self.channel.send(&Order::Listen, &[]).await.context(STEP)?;
        match timeout(READY_TIMEOUT, receive(&mut self.channel)).await.context(STEP)? {
            Some((Report::Listening, Some(socket))) => Ok(socket),
            Some((Report::Broken { reason }, _)) => Err(reason).context(STEP),
            _ => Err("its unit ended first; see systemd's journal").context(STEP),
        }
    }

    pub fn pidfd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }

    /// Reading by PID is safe: had the gate died and its PID been reused, there would be nobody
    /// to release.
    pub fn observe_process(&self) -> Result<Process> {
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
        let everyone = strays::pids().context("list the processes")?;
        for Namespace { kind, gate, worker, supervisor, members } in &mut namespaces {
            *gate = inode(&self.pid.to_string(), *kind)?;
            *worker = inode("1", *kind)?;
            *supervisor = inode("self", *kind)?;
            // A process that cannot be read has ended.
            let is_member = |pid: &&u32| inode(&pid.to_string(), *kind).is_ok_and(|it| it == *gate);
            let others = everyone.iter().filter(|_| JOINABLE.contains(kind)).filter(is_member);
            *members = others.filter_map(|pid| read(&format!("/proc/{pid}/cgroup")).ok()).collect();
        }
        Ok(Process {
            status: self.read("status")?,
            cgroup: self.read("cgroup")?,
            net_dev: self.read("net/dev")?,
            limits: self.read("limits")?,
            worker_mounts: read("/proc/1/mountinfo")?,
            namespaces,
        })
    }

    pub fn mountinfo(&self) -> Result<String> {
        self.read("mountinfo")
    }

    pub fn observe_mounts(&self, runtime_device: u64, scratch_device: u64) -> Result<MountTables> {
        let name = |device| format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
        Ok(MountTables {
            gate: self.mountinfo()?,
            worker: read("/proc/1/mountinfo")?,
            runtime_device: name(runtime_device),
            scratch_device: name(scratch_device),
        })
    }

    /// The one step that lets a job's code run. Only the policy's verdicts yield its arguments.
    pub async fn release(
        &mut self,
        _: (Enclosed, &Limits),
        launch: Launch,
        pipes: &[BorrowedFd<'_>],
    ) -> Result<()> {
        let sent = timeout(READY_TIMEOUT, self.channel.send(&Order::Launch(launch), pipes)).await;
        sent.context("release the gate")?.context("release the gate")
    }

    /// `None` once the gate is dead or makes no sense. Cancelling this loses nothing.
    pub async fn next_report(&mut self) -> Option<Report> {
        tokio::select! {
            biased;
            received = receive(&mut self.channel) => Some(received?.0),
            _ = self.pidfd.readable() => None,
        }
    }

    fn read(&self, file: &str) -> Result<String> {
        read(&format!("/proc/{}/{file}", self.pid))
    }
}

async fn receive(channel: &mut Stream) -> Option<(Report, Option<OwnedFd>)> {
    let Message::Whole(bytes, mut descriptors) = channel.receive().await.ok()? else { return None };
    Some((serde_json::from_slice(&bytes).ok()?, descriptors.pop()))
}

fn read(path: &str) -> Result<String> {
    // Mount points elsewhere on the worker need not be UTF-8.
    Ok(String::from_utf8_lossy(&fs::read(path).context(format!("read {path}"))?).into())
}
