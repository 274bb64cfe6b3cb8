//! The unprivileged half of the worker, which serves the host and the admin.
//!
//! There is no orderly shutdown: its runs die with its connections to the supervisor, and the
//! next start gives each unfinished job its receipt.

mod admin;
mod blobs;
mod catalog;
mod confine;
mod events;
mod heap;
mod host;
mod jobs;
mod key;
mod runtimes;
mod unsigned;
mod upkeep;

use std::{
    convert::Infallible, error::Error, path::Path, process::ExitCode, sync::Arc, time::Duration,
};

use stillmade_lifecycle::{Lifecycle, ledger::Ledger};
use stillmade_policy::config::Config;
use stillmade_protocol::{
    daemon::{self, Listener},
    journal,
    varlink::Server,
    worker,
};
use stillmade_store::Store;
use tokio::{
    sync::{Mutex, Semaphore},
    time::timeout,
};
use tracing::{Instrument, error, info_span};

const MAX_CONNECTIONS: usize = 1024;
const TURN_AWAY_TIMEOUT: Duration = Duration::from_secs(5);
/// Verifying a source can take a few hundred MiB.
const MAX_CONCURRENT_SEALS: usize = 2;

pub struct Broker {
    config: Arc<Config>,
    store: Arc<Store>,
    lifecycle: Arc<Lifecycle>,
    seals: Semaphore,
    /// Held to collect, check, back up, restore or change the key.
    upkeep: Mutex<()>,
    /// Held to install, repair or remove one.
    runtimes: Mutex<()>,
}

fn main() -> ExitCode {
    if let Err(error) = journal::connect("stillmade-broker") {
        eprintln!("Cannot reach the journal: {error}");
        return ExitCode::FAILURE;
    }
    let config = match daemon::read_config() {
        Ok(config) => config,
        Err(status) => return status,
    };
    let Err(error) = start(config);
    error!(message_id = journal::WORKER_FAULT, "The broker cannot start: {error}");
    ExitCode::FAILURE
}

fn start(config: Config) -> Result<Infallible, Box<dyn Error>> {
    // Landlock binds one thread and its children, so it comes before any other thread.
    confine::confine(&config)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(config))
}

async fn serve(config: Config) -> Result<Infallible, Box<dyn Error>> {
    let [hosts, admins] = Listener::from_systemd()?;
    let store = Store::open(Path::new(stillmade_store::ROOT))?;
    let ledger = Ledger::new(store.clone(), key::load_or_create()?)?;
    key::replace_if_retired(&ledger)?;
    unsigned::adopt(&ledger)?;
    let lifecycle = Lifecycle::start(ledger, config.clone()).await?;
    let (seals, (upkeep, runtimes)) = (Semaphore::new(MAX_CONCURRENT_SEALS), Default::default());
    let broker =
        Arc::new(Broker { config: config.into(), store, lifecycle, seals, upkeep, runtimes });
    daemon::notify_ready()?;
    let tidy = async {
        let turn = broker.runtimes.lock().await;
        runtimes::sweep(&broker).await;
        drop(turn);
        heap::trim_now_and_then().await
    };
    tokio::select! {
        biased;
        never = tidy => Ok(never),
        never = serve_hosts(&broker, hosts) => Ok(never),
        never = serve_admins(&broker, admins) => Ok(never),
    }
}

/// The socket's mode has admitted only root and the group `stillmade-host`.
async fn serve_hosts(broker: &Arc<Broker>, listener: Listener) -> Infallible {
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (socket, uid) = listener.accept().await;
        let (broker, server) = (broker.clone(), Server::new(socket));
        match connections.clone().try_acquire_owned() {
            Ok(permit) => {
                spawn_client(uid, async move { (host::serve(&broker, server).await, permit) })
            }
            Err(_) => spawn_client(uid, timeout(TURN_AWAY_TIMEOUT, turn_away(server))),
        }
    }
}

async fn serve_admins(broker: &Arc<Broker>, listener: Listener) -> Infallible {
    loop {
        let (socket, uid) = listener.accept().await;
        let (broker, server) = (broker.clone(), Server::new(socket));
        match uid {
            0 => spawn_client(uid, async move { admin::serve(&broker, server).await }),
            _ => spawn_client(uid, timeout(TURN_AWAY_TIMEOUT, server.deny())),
        }
    }
}

/// How a connection ends concerns only its client.
fn spawn_client(uid: u32, client: impl Future<Output: Send> + Send + 'static) {
    tokio::spawn(client.instrument(info_span!("client", stillmade_caller_uid = uid)));
}

async fn turn_away(mut server: Server<worker::Request>) -> std::io::Result<()> {
    server.stream().has_input().await;
    let reason = format!("the broker has {MAX_CONNECTIONS} connections");
    server.refuse(worker::Error::Busy { reason }).await
}
