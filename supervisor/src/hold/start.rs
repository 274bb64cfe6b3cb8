//! Starts a run's units, and brings them to the point where they wait at their gates.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::fchown,
    },
    sync::Arc,
};

use stillmade_policy::{
    Profile, Role,
    unit::{self, Names},
    verdict,
};
use stillmade_protocol::{
    ExecutionId, RunId,
    supervisor::{self, Prepared},
};
use tracing::Instrument;

use super::{HeldRun, RunTemplate, check_processes};
use crate::{
    cgroup::Cgroup,
    channels,
    error::{Context, Result, mismatch},
    fence::retirement,
    gate::{self, Gate},
    mounts::{self, RoleMounts},
    rendezvous::Rendezvous,
    slots::Slot,
    supervisor::Supervisor,
};

impl HeldRun {
    /// Writes a fence, then starts the run's units. `execution` is `None` for a spare. After an
    /// error, the run has been retired or is still fenced.
    pub async fn start(
        supervisor: &Arc<Supervisor>,
        slot: Slot,
        template: RunTemplate,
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
                Self::set_up(supervisor, run, template, gates.await?, runtime_device).await
            };
            match fenced.await {
                Ok(hold) => Ok((hold, slot)),
                Err(error) => {
                    // Report the original error. No job code has run, and a failure to retire the
                    // run is logged.
                    let _ = retirement::retire(supervisor, run, slot, Vec::new()).await;
                    Err(error)
                }
            }
        };
        start.instrument(template.span(Some(run), execution)).await
    }

    /// Does all the set-up that does not depend on the job, so that the release is quick.
    async fn set_up(
        supervisor: &Supervisor,
        run: RunId,
        template: RunTemplate,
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
            Ok(RoleMounts {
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
        let scratch = mounts::set_up(&isolated, profile, views).await?;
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
        let _ = hold.check_mounts_and_limits(isolated, &[], &gate::worker_mounts()?)?;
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
}

async fn start_units(
    supervisor: &Supervisor,
    run: RunId,
    RunTemplate { profile, runtime }: &RunTemplate,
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
