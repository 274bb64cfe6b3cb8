//! A run's units, from their start until their gates let go. No code of the job runs meanwhile.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{MetadataExt, fchown},
    },
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use stillmade_gate::Launch;
use stillmade_policy::{
    Limits, Profile, Role, display,
    layout::{self, TreeMount},
    unit::{self, Names},
    verdict,
};
use stillmade_protocol::{
    ExecutionId, RunId,
    supervisor::{self, Cause, Ending, Prepared},
};
use tokio::{
    io::AsyncReadExt,
    net::{UnixStream, unix::pipe},
    time::timeout,
};

use crate::{
    Supervisor,
    cgroup::Cgroup,
    channels,
    error::{Context, Error, Result, mismatch},
    gate::Gate,
    monitor::{self, Sandbox},
    mounts::{self, Loose, View},
    runtime::Mounted,
    slots::Account,
};

const DISPLAY_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Hold {
    run: RunId,
    profile: Profile,
    /// In the order of the profile's roles.
    units: Vec<(Gate, Account)>,
    runtime_device: u64,
    /// The job's ends.
    pipes: Vec<OwnedFd>,
    channels: Vec<(Role, Loose)>,
}

impl Hold {
    /// Also returns what the broker is told, and the descriptors that this refers to.
    pub async fn start(
        supervisor: &Supervisor,
        run: RunId,
        execution: ExecutionId,
        profile: Profile,
        accounts: &[Account],
        runtime: &Mounted,
    ) -> Result<(Self, Prepared, Vec<OwnedFd>)> {
        let (names, execution, mut units) = (Names::of(run), execution.to_string(), Vec::new());
        for (&role, account) in profile.roles.iter().zip(accounts) {
            let (ours, theirs) = UnixStream::pair().context("make the gate's channel")?;
            let theirs = theirs.into_std().context("make the gate's channel")?;
            theirs.set_nonblocking(false).context("make the gate's channel")?;
            let service =
                unit::service(&profile, role, &names, &account.name, &runtime.root, &execution);
            let slice = units.is_empty().then(|| (names.slice.as_str(), unit::slice(&profile)));
            supervisor
                .systemd
                .start_service(&names.service(role), service, slice, theirs.as_fd())
                .await?;
            drop(theirs);
            units.push((Gate::await_ready(role, ours).await?, account.clone()));
        }

        let (mut outer, pipes) =
            make_pipes(&profile, accounts[0].uid).context("make the job's pipes")?;
        let mut hand_over = |descriptor| {
            outer.push(descriptor);
            Some(outer.len() - 1)
        };
        let (mut proxy, mut folder, mut channels) = Default::default();
        if profile.has_proxy {
            proxy = hand_over(units[0].0.listen().await?);
        }
        if profile.has_display() {
            let (for_broker, for_roles) = channels::make(supervisor.broker.uid).await?;
            (folder, channels) = (hand_over(for_broker), for_roles);
        }
        let describe = |(gate, account): &(Gate, Account)| {
            let (name, stdin) = (gate.role.name().into(), profile.takes_input.then_some(2));
            supervisor::Role { name, uid: account.uid, stdout: 0, stderr: 1, stdin, proxy }
        };
        let prepared =
            Prepared { run, roles: units.iter().map(describe).collect(), channels: folder };
        let hold = Self { run, profile, units, runtime_device: runtime.device, pipes, channels };
        Ok((hold, prepared, outer))
    }

    /// No gate goes on until every unit has passed every check.
    pub async fn release(
        self,
        trees: Vec<(TreeMount, PathBuf)>,
        commands: Vec<Vec<String>>,
    ) -> Result<(Arc<Sandbox>, Vec<Gate>, Limits)> {
        let Self { run, profile, units, runtime_device, pipes, mut channels } = self;
        let trees_of = |role| if role == Role::Job { &trees[..] } else { &[] };

        let (mut gates, mut isolated, mut views) = (Vec::new(), Vec::new(), Vec::new());
        for (gate, account) in units {
            let (role, process) = (gate.role, gate.observe_process()?);
            let cgroup = Names::of(run).service_cgroup(role);
            let verdict = verdict::process(&cgroup, account.uid, account.gid, &process);
            isolated.push(verdict.map_err(mismatch)?);
            views.push(View {
                role,
                account,
                gate: gate.pidfd().try_clone_to_owned().context("hold the gate")?,
                trees: trees_of(role).into(),
                channels: channels.extract_if(.., |it| it.0 == role).map(|it| it.1).collect(),
                surplus: verdict::surplus_mounts(&gate.mountinfo()?).map_err(mismatch)?,
            });
            gates.push(gate);
        }

        let work = mounts::attach(&isolated, profile, views).await?;
        let (scratch_device, mut enclosed) =
            (work.metadata().context("inspect scratch")?.dev(), Vec::new());
        for (gate, isolated) in gates.iter().zip(isolated) {
            let tables = gate.observe_mounts(runtime_device, scratch_device)?;
            let trees: Vec<_> = trees_of(gate.role).iter().map(|(mount, _)| *mount).collect();
            let verdict = verdict::mounts(isolated, &profile, gate.role, &trees, &tables);
            enclosed.push(verdict.map_err(mismatch)?);
        }

        let sandbox = Arc::new(Sandbox::new(Cgroup::of(run), work));
        let limits =
            verdict::limits(&profile, &sandbox.observe_limits(profile.roles)?).map_err(mismatch)?;

        let launch = |commands| Launch { commands, environment: layout::environment(&profile) };
        // The job goes last, so that it finds its display ready.
        for (gate, enclosed) in gates.iter_mut().zip(enclosed).rev() {
            let proof = (enclosed, &limits);
            if gate.role == Role::Job {
                let pipes: Vec<_> = pipes.iter().map(AsFd::as_fd).collect();
                gate.release(proof, launch(commands.clone()), &pipes).await?;
                continue;
            }
            let (ready, signal) = io::pipe().context("make the display's pipe")?;
            let command = display::COMMAND.map(String::from).into();
            gate.release(proof, launch(vec![command]), &[signal.as_fd(), pipes[1].as_fd()]).await?;
            if let Some(ending) = await_display(gate, ready.into()).await? {
                return Err(Error::Ended { ending: sandbox.breach()?.unwrap_or(ending) });
            }
        }
        Ok((sandbox, gates, limits))
    }
}

/// Returns how it ended, if it did not become ready.
async fn await_display(gate: &mut Gate, ready: OwnedFd) -> Result<Option<Ending>> {
    let mut ready = pipe::Receiver::from_owned_fd(ready).context("hear from the display")?;
    let wait = async {
        loop {
            tokio::select! {
                Ok(_) = ready.read_u8() => return None,
                report = gate.next_report() => match monitor::display_ending(report) {
                    None => {}
                    ending => return ending,
                },
            }
        }
    };
    let late = Ending::with_detail(Cause::DisplayLost, "it did not start in time");
    Ok(timeout(DISPLAY_TIMEOUT, wait).await.unwrap_or(Some(late)))
}

/// Returns the broker's ends, and the job's. The job owns them, or it could not open `/dev/stdout`.
fn make_pipes(profile: &Profile, uid: u32) -> io::Result<(Vec<OwnedFd>, Vec<OwnedFd>)> {
    let pipe = || {
        let (reader, writer) = io::pipe()?;
        fchown(&writer, Some(uid), None).map(|()| (OwnedFd::from(reader), OwnedFd::from(writer)))
    };
    let input = profile.takes_input.then(|| pipe().map(|(reader, writer)| (writer, reader)));
    [pipe(), pipe()].into_iter().chain(input).collect()
}
