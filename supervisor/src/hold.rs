//! A held run: its units have started, and their gates wait for the release. None of the job's code
//! runs in this phase.

use std::{
    io, mem,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::fchown,
    },
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use stillmade_policy::{
    Limits, Profile, Role, display,
    layout::TreeMount,
    unit::{self, Names},
    verdict::{self, Enclosed, Isolated},
};
use stillmade_protocol::{
    Digest, ExecutionId, RunId,
    supervisor::{self, Cause, Ending, Prepared},
};
use tokio::{io::AsyncReadExt, net::unix::pipe, time::timeout};
use tracing::{Instrument, Span, field, info_span};

use crate::{
    Supervisor,
    cgroup::Cgroup,
    channels,
    cores::Cores,
    error::{Context, Error, Result, mismatch},
    fence,
    gate::{self, Gate},
    monitor,
    mounts::{self, Scratch, View},
    rendezvous::Rendezvous,
    sandbox::Sandbox,
    slots::{Account, Slot},
    systemd::Manager,
};

const DISPLAY_TIMEOUT: Duration = Duration::from_secs(120);

/// Everything needed to start a run's units. Nothing here is specific to a job, so a spare run can
/// start before its job is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Template {
    pub profile: Profile,
    pub runtime: Digest,
}

pub struct Hold {
    pub run: RunId,
    pub template: Template,
    /// One gate for each of the profile's roles, in the same order, so the job's gate is first.
    gates: Vec<Gate>,
    runtime_device: u64,
    cgroup: Cgroup,
    scratch: Scratch,
    cores: Arc<Cores>,
    /// The display writes to this pipe once it can show a window.
    display_signal: Option<OwnedFd>,
    /// The reply to `Prepare`, and the descriptors that the reply refers to by index.
    pub reply: Option<(Prepared, Vec<OwnedFd>)>,
}

impl Template {
    pub fn while_held(self) -> Self {
        Self { profile: self.profile.while_held(), ..self }
    }

    /// Returns a span that puts the run's IDs on every journal entry.
    pub fn span(&self, run: Option<RunId>, execution: Option<ExecutionId>) -> Span {
        info_span!(
            parent: None,
            "run",
            stillmade_run_id = run.map(field::display),
            stillmade_execution_id = execution.map(field::display),
            stillmade_profile = self.profile.name,
            stillmade_runtime = %self.runtime,
        )
    }
}

impl Hold {
    /// Writes a fence, then starts the run's units. `execution` is `None` for a spare. After an
    /// error, the run has been retired or is still fenced.
    pub async fn start(
        supervisor: &Arc<Supervisor>,
        slot: Slot,
        template: Template,
        runtime_device: u64,
        execution: Option<ExecutionId>,
    ) -> Result<(Self, Slot)> {
        let (run, template) = (RunId::random(), template.while_held());
        let start = async {
            let fenced = async {
                supervisor.fences.write(run, execution, &template.profile, &slot.accounts).await?;
                let purpose =
                    execution.map_or(format!("of {}", template.profile.name), |it| it.to_string());
                let gates = start_units(supervisor, run, &template, &slot, &purpose);
                Self::furnish(supervisor, run, template, gates.await?, runtime_device).await
            };
            match fenced.await {
                Ok(hold) => Ok((hold, slot)),
                Err(error) => {
                    // Report the original error. No job code has run, and a failure to retire the
                    // run is logged.
                    let _ = fence::retire(supervisor, run, slot, Vec::new()).await;
                    Err(error)
                }
            }
        };
        start.instrument(template.span(Some(run), execution)).await
    }

    /// Does all the set-up that does not depend on the job, so that the release is quick.
    async fn furnish(
        supervisor: &Supervisor,
        run: RunId,
        template: Template,
        mut gates: Vec<Gate>,
        runtime_device: u64,
    ) -> Result<Self> {
        let profile = template.profile;
        let isolated = check_processes(run, &gates, &gate::worker_mounts()?)?;
        let (mut outer, pipes) =
            make_pipes(&profile, gates[0].account.uid).context("make the job's pipes")?;
        let mut hand_over = |descriptor| {
            outer.push(descriptor);
            Some(outer.len() - 1)
        };
        let (mut proxy, mut folder, mut channels) = Default::default();
        if profile.has_proxy {
            proxy = hand_over(gates[0].listen().await?);
        }
        if profile.has_display() {
            let (for_broker, for_roles) = channels::make(supervisor.broker.uid).await?;
            (folder, channels) = (hand_over(for_broker), for_roles);
        }
        let describe = |gate: &Gate| {
            let (name, stdin) = (gate.role.name().into(), profile.takes_input.then_some(2));
            supervisor::Role { name, uid: gate.account.uid, stdout: 0, stderr: 1, stdin, proxy }
        };
        let roles = gates.iter().map(describe).collect();
        let reply = Some((Prepared { run, roles, channels: folder }, outer));

        let view = |gate: &Gate| {
            Ok(View {
                role: gate.role,
                account: gate.account.clone(),
                gate: gate.pidfd()?,
                channels: Vec::extract_if(&mut channels, .., |it| it.0 == gate.role)
                    .map(|(_, mount)| mount)
                    .collect(),
                surplus: verdict::surplus_mounts(&gate.mountinfo()?).map_err(mismatch)?,
            })
        };
        let views = gates.iter().map(view).collect::<Result<_>>()?;
        let scratch = mounts::furnish(&isolated, profile, views).await?;
        let (cgroup, cores, display_signal) = (Cgroup::of(run), supervisor.cores.clone(), None);
        let mut hold = Self {
            run,
            template,
            gates,
            runtime_device,
            cgroup,
            scratch,
            cores,
            display_signal,
            reply,
        };
        // The release checks again. Checking now keeps a sandbox that was wrong from the start from
        // waiting as a spare.
        let _ = hold.check_surroundings(isolated, &[], &gate::worker_mounts()?)?;
        for gate in &mut hold.gates {
            if gate.role == Role::Job {
                gate.settle(&profile, &Vec::from_iter(pipes.iter().map(AsFd::as_fd))).await?;
                continue;
            }
            let (signal, stdout) = io::pipe().context("make the display's pipe")?;
            gate.settle(&profile, &[stdout.as_fd(), pipes[1].as_fd()]).await?;
            hold.display_signal = Some(signal.into());
        }
        Ok(hold)
    }

    /// Whether this run can serve a job that needs `template`.
    pub fn suits(&self, template: &Template) -> bool {
        self.template == template.while_held() && self.gates.iter().all(Gate::is_alive)
    }

    pub fn death(&self) -> Result<impl Future<Output = ()> + use<>> {
        self.gates[0].death()
    }

    /// Attaches the job's trees and starts its commands. No gate is released until every unit has
    /// passed every check again.
    pub async fn release(
        mut self,
        systemd: &Manager,
        profile: Profile,
        trees: Vec<(TreeMount, PathBuf)>,
        commands: Vec<Vec<String>>,
    ) -> Result<(Arc<Sandbox>, Vec<Gate>, Limits)> {
        if mem::replace(&mut self.template.profile, profile) != profile {
            let quota = unit::cpu_quota(Some(profile.limits.cpu_percent));
            systemd.set_properties(&Names::of(self.run).slice, vec![quota]).await?;
        }
        let points = Vec::from_iter(trees.iter().map(|it| it.0));
        let mut worker_mounts = gate::worker_mounts()?;
        let isolated = check_processes(self.run, &self.gates, &worker_mounts)?;
        if !trees.is_empty() {
            self.scratch.attach(&isolated[0], profile, &self.gates[0], trees).await?;
            // An overlay is a new file system, so the worker's mount table must be read again.
            // Other trees are only bind mounts.
            if profile.overlays_source {
                worker_mounts = gate::worker_mounts()?;
            }
        }
        let (enclosed, limits) = self.check_surroundings(isolated, &points, &worker_mounts)?;

        // Cores are assigned only now, so that a waiting spare keeps none from a running job.
        let cores = self.cores.assign(&limits, self.gates[0].available_cores()?);
        self.scratch.list_cores(&cores)?;

        let sandbox = Arc::new(Sandbox::new(self.cgroup, self.scratch, cores)?);
        // The job's gate is released last, so that the job finds its display ready.
        for (gate, enclosed) in self.gates.iter_mut().zip(enclosed).rev() {
            let proof = (enclosed, &limits);
            let Some(signal) = self.display_signal.take_if(|_| gate.role == Role::Display) else {
                gate.release(proof, commands.clone(), points.clone(), &sandbox.cores).await?;
                continue;
            };
            let commands = vec![display::COMMAND.map(String::from).into()];
            gate.release(proof, commands, Vec::new(), &sandbox.cores).await?;
            if let Some(ending) = await_display(gate, signal).await? {
                return Err(Error::Ended { ending: sandbox.breach()?.unwrap_or(ending) });
            }
        }
        Ok((sandbox, self.gates, limits))
    }

    /// Checks each gate's mounts and the run's limits.
    ///
    /// `worker_mounts` must have been read after the run's file systems were created. The kernel
    /// reuses device numbers, so an older table could make a new file system look like one of the
    /// worker's.
    fn check_surroundings(
        &self,
        isolated: Vec<Isolated>,
        trees: &[TreeMount],
        worker_mounts: &str,
    ) -> Result<(Vec<Enclosed>, Limits)> {
        let profile = &self.template.profile;
        let check = |(gate, isolated): (&Gate, _)| {
            let tables =
                gate.observe_mounts(worker_mounts, self.runtime_device, self.scratch.device)?;
            let trees = if gate.role == Role::Job { trees } else { &[] };
            verdict::mounts(isolated, profile, gate.role, trees, &tables).map_err(mismatch)
        };
        let enclosed = self.gates.iter().zip(isolated).map(check).collect::<Result<_>>()?;
        Ok((enclosed, self.cgroup.check_limits(profile, &self.scratch)?))
    }
}

async fn start_units(
    supervisor: &Supervisor,
    run: RunId,
    Template { profile, runtime }: &Template,
    slot: &Slot,
    purpose: &str,
) -> Result<Vec<Gate>> {
    let (names, mut gates) = (Names::of(run), Vec::new());
    for (&role, account) in profile.roles.iter().zip(&slot.accounts) {
        let name = names.service(role);
        let rendezvous = Rendezvous::open(&name).context("listen for the gate")?;
        let service =
            unit::service(profile, role, &names, &account.name, &runtime.to_string(), purpose);
        let slice = gates.is_empty().then(|| (names.slice.as_str(), unit::slice(profile)));
        supervisor.systemd.start_service(&name, service, slice).await?;
        let channel = rendezvous.accept(&supervisor.systemd).await?;
        gates.push(Gate::await_ready(role, account.clone(), channel).await?);
    }
    Ok(gates)
}

fn check_processes(run: RunId, gates: &[Gate], worker_mounts: &str) -> Result<Vec<Isolated>> {
    let check = |gate: &Gate| {
        let (cgroup, Account { uid, gid, .. }) =
            (Names::of(run).service_cgroup(gate.role), &gate.account);
        verdict::process(&cgroup, *uid, *gid, &gate.observe_process(worker_mounts)?)
            .map_err(mismatch)
    };
    gates.iter().map(check).collect()
}

/// Waits until the display is ready. Returns how the display ended if it failed or was too slow.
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

/// Returns the broker's ends of the pipes, then the job's ends. The job's account must own the
/// pipes, or the job could not open `/dev/stdout`.
fn make_pipes(profile: &Profile, uid: u32) -> io::Result<(Vec<OwnedFd>, Vec<OwnedFd>)> {
    let pipe = || {
        let (reader, writer) = io::pipe()?;
        fchown(&writer, Some(uid), None).map(|()| (OwnedFd::from(reader), OwnedFd::from(writer)))
    };
    let input = profile.takes_input.then(|| pipe().map(|(reader, writer)| (writer, reader)));
    [pipe(), pipe()].into_iter().chain(input).collect()
}
