//! The supervisor: the root daemon that starts, checks, freezes, captures and ends sandboxes. It
//! trusts neither the jobs nor the broker.
//!
//! There is no orderly shutdown. systemd stops the jobs' units together with the supervisor, and
//! the next start retires the runs that still have fences.
//!
//! `docs/glossary.md` defines the project's terms.

mod account;
mod capture;
mod cgroup;
mod channels;
mod connection;
mod cores;
mod disk;
mod error;
mod fence;
mod gate;
mod hold;
mod kernel;
mod layers;
mod monitor;
mod mounts;
mod rendezvous;
mod run;
mod runtime;
mod sandbox;
mod slots;
mod spare;
mod staging;
mod strays;
mod supervisor;
mod systemd;
mod tree_cache;

use std::{process::ExitCode, sync::Arc, time::Duration};

use stillmade_policy::{config::Config, unit};
use stillmade_protocol::{daemon, journal, supervisor::Request, varlink::Server};
use tracing::{Instrument, error, info_span};

use crate::{
    error::{Context, Result},
    supervisor::Supervisor,
};

const BROKER_ACCOUNT: &str = "stillmade-broker";
const DENIAL_TIMEOUT: Duration = Duration::from_secs(5);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Err(error) = journal::connect("stillmade-supervisor") {
        eprintln!("Cannot reach the journal: {error}");
        return ExitCode::FAILURE;
    }
    let config = match daemon::read_config() {
        Ok(config) => config,
        Err(status) => return status,
    };
    if let Err(error) = serve(config).await {
        error!(message_id = journal::WORKER_FAULT, "The supervisor cannot go on: {error}");
    }
    ExitCode::FAILURE
}

async fn serve(config: Config) -> Result<()> {
    let [listener] = daemon::Listener::from_systemd().context("take the socket")?;
    let broker = account::Account::look_up(BROKER_ACCOUNT.into())?;

    let (systemd, bus_closed) = systemd::Manager::connect().await?;
    systemd.set_properties(unit::JOBS_SLICE, unit::budget(&config.budget)).await?;
    let supervisor = Arc::new(Supervisor {
        systemd,
        cores: Arc::default(),
        fences: fence::Fences::default(),
        runtimes: runtime::Runtimes::default(),
        slots: slots::Slots::new(&config, &broker)?,
        trees: tree_cache::TreeCache::default(),
        broker,
    });
    // Retire old runs before serving calls, or the broker could take a fence that is not listed yet
    // for a finished run.
    fence::retirement::retire_leftovers(&supervisor).await?;
    for layer in error::blocking(staging::recover).await? {
        supervisor.trees.insert(layer.into());
    }
    daemon::notify_ready().context("notify systemd")?;

    let accept = async {
        loop {
            let (socket, uid) = listener.accept().await;
            let server = Server::<Request>::new(socket);
            if uid == supervisor.broker.uid {
                tokio::spawn(connection::serve(supervisor.clone(), server));
            } else {
                let denial = tokio::time::timeout(DENIAL_TIMEOUT, server.deny());
                tokio::spawn(denial.instrument(info_span!("client", stillmade_caller_uid = uid)));
            }
        }
    };
    tokio::select! {
        never = accept => never,
        () = bus_closed => Err("the connection closed").context("reach systemd"),
    }
}
