//! `stillmadectl setup`. Running it again is safe: it resizes the default slots, looks for
//! Debian's mirrors and repeats the checks.

mod mirrors;

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use stillmade_domain::Cause;
use stillmade_policy::Profile;
use stillmade_protocol::{
    Name,
    admin::{Drain, Resume},
    daemon,
    worker::{CandidateState, GetStatus, ListRuntimes, Load},
};

use crate::{
    arguments::Release,
    author::all_candidates,
    destination::Destination,
    doctor::{self, Checks},
    error::{AtPath, CommandError, ExitStatus, Result},
    output::{note, say},
    program,
    runtime::{install, recipe},
    slots, worker,
};

const SOCKETS: [&str; 2] = ["stillmade-supervisor.socket", "stillmade-broker.socket"];
const SERVICES: [&str; 2] = ["stillmade-supervisor.service", "stillmade-broker.service"];

pub async fn setup() -> Result<ExitStatus> {
    worker::expect_admin()?;
    let mut checks = Checks::default();
    doctor::system::examine(&mut checks);
    if checks.all_passed() {
        slots::write_defaults()?;
        let was_running = program::run("systemctl", &["is-active", SERVICES[1]]).is_ok();
        let has_new_mirrors = mirrors::write_defaults()? && was_running;
        // An earlier mistake in the configuration leaves the daemons' units in the failed state.
        // The patterns must not match jobs' units, because systemctl fails if a unit disappears
        // before its turn.
        let reset = ["reset-failed", "stillmade-supervisor.*", "stillmade-broker.*"];
        program::run("systemctl", &reset)?;
        program::run("systemctl", &[["enable", "--now"], SOCKETS].concat())?;
        apply_defaults(has_new_mirrors).await?;
        provide_base().await?;
        doctor::worker::examine(&mut checks).await;
    }
    if checks.all_passed() {
        say!("The worker is ready. To let an account use it: usermod -aG stillmade-host ACCOUNT");
    }
    Ok(checks.finish())
}

/// Writes a file of defaults that the daemons read, and returns whether it has changed.
pub fn write_if_changed(path: &Path, text: &str) -> Result<bool> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(false);
    }
    let destination = Destination::open(path)?;
    destination.file().write_all(text.as_bytes()).at_path(path)?;
    destination.file().set_permissions(Permissions::from_mode(0o644)).at_path(path)?;
    destination.keep().map(|()| true)
}

/// Restarts the daemons if the slots or the mirrors have changed, because they read those only when
/// they start.
async fn apply_defaults(has_new_mirrors: bool) -> Result<()> {
    let config = daemon::load_config().map_err(CommandError::refused)?;
    let status = worker::call(&GetStatus {}).await?;
    let is_current = |load: &Load| {
        Profile::named(&load.profile).is_none_or(|profile| config.slots(profile) == load.slots)
    };
    if !status.profiles.iter().all(is_current) {
        restart_if_idle("slots").await?;
    } else if has_new_mirrors {
        restart_if_idle("mirrors").await?;
    }
    Ok(())
}

/// Restarts the daemons if the worker is idle. Otherwise, tells the admin how to apply the new
/// `settings` later.
async fn restart_if_idle(settings: &str) -> Result<()> {
    if !is_in_use().await? && drain_at_once().await? {
        return program::run("systemctl", &[&["try-restart"], &SERVICES[..]].concat()).map(drop);
    }
    note!(
        "==> the worker is in use, so its new {settings} apply after: stillmadectl drain && systemctl restart {}",
        SERVICES.join(" ")
    );
    Ok(())
}

/// Whether a restart would disturb any work. A candidate counts even without a job, because a
/// restart during its turn with the model leaves the turn's cost unknown, which blocks all
/// authoring.
async fn is_in_use() -> Result<bool> {
    if all_candidates().await?.iter().any(|it| it.state == CandidateState::Running) {
        return Ok(true);
    }
    let status = worker::call(&GetStatus {}).await?;
    Ok(status.draining || status.profiles.iter().any(|load| load.queued + load.running > 0))
}

/// Stops new work from starting before a restart. If a job has just started, resumes the worker and
/// returns false. Call this only when the worker seems idle, because a drain closes sessions.
async fn drain_at_once() -> Result<bool> {
    let is_idle = worker::call_as_admin(&Drain { timeout_seconds: Some(0) }).await?.remaining == 0;
    if !is_idle {
        worker::call_as_admin(&Resume {}).await?;
    }
    Ok(is_idle)
}

async fn provide_base() -> Result<()> {
    let base: Name = "base".parse().expect("it is a constant");
    let runtimes = worker::call(&ListRuntimes {}).await?.runtimes;
    if runtimes.iter().any(|it| it.name == base && it.current) {
        match install::repair(base.to_string(), None).await {
            Err(error)
                if error.has_cause(Cause::NoSource) || error.has_cause(Cause::OtherVersion) =>
            {
                note!(
                    "==> the installed version of base cannot be repaired, so another is installed. Afterwards, run: stillmadectl runtime upgrade base"
                );
            }
            result => return result.map(drop),
        }
    }
    if runtimes.is_empty() {
        // A source of runtimes may have been configured since the daemons started.
        restart_if_idle("settings").await?;
    }
    match install::install(Release::Named(base.clone())).await {
        Err(error) if error.has_cause(Cause::NoSource) => {
            note!(
                "==> no source of runtimes is configured, so base is built from Debian's packages"
            );
            let built = recipe::build(base.as_str(), None)?;
            install::install(Release::File(built.release)).await.map(drop)
        }
        result => result.map(drop),
    }
}
