//! A held run: its units have started, and their gates wait for the release. None of the job's code
//! runs in this phase.

mod start;

use std::{mem, os::fd::OwnedFd, path::PathBuf, sync::Arc, time::Duration};

use stillmade_policy::{
    Limits, Profile, Role, display,
    layout::TreeMount,
    unit::{self, Names},
    verdict::{self, Enclosed, Isolated},
};
use stillmade_protocol::{
    Digest, ExecutionId, RunId,
    supervisor::{Cause, Prepared, RunEnding},
};
use tokio::{io::AsyncReadExt, net::unix::pipe, time::timeout};
use tracing::{Span, field, info_span};

use crate::{
    account::Account,
    cgroup::Cgroup,
    cores::Cores,
    error::{Context, Error, Result, mismatch},
    gate::{self, Gate},
    mounts::Scratch,
    sandbox::Sandbox,
    systemd::Manager,
};

const DISPLAY_TIMEOUT: Duration = Duration::from_secs(120);

/// Everything needed to start a run's units. Nothing here is specific to a job, so a spare run can
/// start before its job is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RunTemplate {
    pub profile: Profile,
    pub runtime: Digest,
}

pub struct HeldRun {
    pub run: RunId,
    pub template: RunTemplate,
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

impl RunTemplate {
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

impl HeldRun {
    /// Whether this run can serve a job that needs `template`.
    pub fn suits(&self, template: &RunTemplate) -> bool {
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
            let runtime = unit::runtime_root(self.template.runtime);
            self.scratch.attach(&isolated[0], profile, runtime, &self.gates[0], trees).await?;
            // An overlay is a new file system, so the worker's mount table must be read again.
            // Other trees are only bind mounts.
            if profile.overlays_source || points.contains(&TreeMount::Layer) {
                worker_mounts = gate::worker_mounts()?;
            }
        }
        let (enclosed, limits) = self.check_mounts_and_limits(isolated, &points, &worker_mounts)?;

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
    fn check_mounts_and_limits(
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
async fn await_display(gate: &mut Gate, ready: OwnedFd) -> Result<Option<RunEnding>> {
    let mut ready = pipe::Receiver::from_owned_fd(ready).context("hear from the display")?;
    let wait = async {
        loop {
            tokio::select! {
                Ok(_) = ready.read_u8() => return None,
                report = gate.next_report() => match gate::display_ending(report) {
                    None => {}
                    ending => return ending,
                },
            }
        }
    };
    let late = RunEnding::with_detail(Cause::DisplayLost, "it did not start in time");
    Ok(timeout(DISPLAY_TIMEOUT, wait).await.unwrap_or(Some(late)))
}
