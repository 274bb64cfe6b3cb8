//! `stillmadectl setup`. On a worker that is set up already, it sizes the slots again and checks.

use stillmade_policy::Profile;
use stillmade_protocol::{
    Name, daemon,
    worker::{GetStatus, ListRuntimes, Load},
};

use crate::{
    arguments::Release,
    doctor::{self, Checks},
    output::Output,
    runtime::{install, recipe},
    slots,
    stop::{Status, Stop},
    tool, worker,
};

const SOCKETS: [&str; 2] = ["stillmade-supervisor.socket", "stillmade-broker.socket"];
const SERVICES: [&str; 2] = ["stillmade-supervisor.service", "stillmade-broker.service"];

pub async fn setup(output: Output) -> Result<Status, Stop> {
    worker::expect_admin()?;
    let mut checks = Checks::new(output);
    doctor::system::examine(&mut checks);
    if checks.all_passed() {
        slots::write_defaults()?;
        // A configuration that has since been corrected leaves the daemons' units failed. No job's
        // unit may match: systemctl fails if one is gone by its turn.
        tool::run("systemctl", &["reset-failed", "stillmade-supervisor.*", "stillmade-broker.*"])?;
        tool::run("systemctl", &[["enable", "--now"], SOCKETS].concat())?;
        apply_slots(output).await?;
        provide_base(output).await?;
        doctor::worker::examine(&mut checks).await;
    }
    if checks.all_passed() {
        output.text(
            "The worker is ready. To let an account use it: usermod -aG stillmade-host ACCOUNT\n",
        );
    }
    Ok(checks.finish())
}

/// The daemons read their slots when they start, and a restart must interrupt nobody's job.
async fn apply_slots(output: Output) -> Result<(), Stop> {
    let config = daemon::load_config().map_err(Stop::refused)?;
    let status = worker::connect().await?.call(&GetStatus {}).await?;
    let is_current = |load: &Load| {
        Profile::named(&load.profile).is_none_or(|profile| config.slots(profile) == load.slots)
    };
    if status.profiles.iter().all(is_current) {
        return Ok(());
    }
    if status.draining || status.profiles.iter().any(|load| load.queued + load.running > 0) {
        output.note(format!(
            "==> the worker is in use, so its new slots apply after: stillmadectl drain && systemctl restart {}",
            SERVICES.join(" ")
        ));
        return Ok(());
    }
    restart_daemons()
}

fn restart_daemons() -> Result<(), Stop> {
    tool::run("systemctl", &[&["try-restart"], &SERVICES[..]].concat()).map(drop)
}

async fn provide_base(output: Output) -> Result<(), Stop> {
    let base: Name = "base".parse().expect("it is a constant");
    let runtimes = worker::connect().await?.call(&ListRuntimes {}).await?.runtimes;
    if runtimes.iter().any(|it| it.name == base && it.current) {
        match install::repair(base.to_string(), None, output).await {
            Err(stop) if stop.has_cause("no-source") || stop.has_cause("other-version") => {
                output.note("==> that version of base cannot be had. Afterwards, run: stillmadectl runtime upgrade base");
            }
            result => return result.map(drop),
        }
    }
    if runtimes.is_empty() {
        // No job can be running, and the source may have been configured since they started.
        restart_daemons()?;
    }
    match install::install(Release::Named(base.clone()), output).await {
        Err(stop) if stop.has_cause("no-source") => {
            output.note(
                "==> no source of runtimes is configured, so base is built from Debian's packages",
            );
            let built = recipe::build(base.as_str(), None, output)?;
            install::install(Release::File(built.release), output).await.map(drop)
        }
        result => result.map(drop),
    }
}
