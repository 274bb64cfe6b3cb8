//! `stillmadectl setup`. On a worker that is set up already, it only checks.

use stillmade_protocol::{Name, worker::ListRuntimes};

use crate::{
    arguments::Release,
    doctor::{self, Checks},
    output::Output,
    runtime::{install, recipe},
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
        // A configuration that has since been corrected leaves the daemons' units failed. No job's
        // unit may match: systemctl fails if one is gone by its turn.
        tool::run("systemctl", &["reset-failed", "stillmade-supervisor.*", "stillmade-broker.*"])?;
        tool::run("systemctl", &[["enable", "--now"], SOCKETS].concat())?;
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
        tool::run("systemctl", &[&["try-restart"], &SERVICES[..]].concat())?;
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
