//! The unprivileged half of the worker, which serves `io.stillmade.Worker`.
//!
//! There is no orderly shutdown: its runs die with its connections to the supervisor, and the
//! next start gives each unfinished job its receipt.

mod blobs;
mod confine;
mod handlers;
mod key;

use std::{error::Error, fs, path::Path, process::ExitCode, sync::Arc, time::Duration};

use stillmade_lifecycle::Lifecycle;
use stillmade_policy::config::{self, Config};
use stillmade_protocol::{daemon, journal, varlink::Server, worker};
use stillmade_store::Store;
use tokio::sync::Semaphore;
use tracing::{Instrument, error, info_span};

const MAX_CONNECTIONS: usize = 1024;
const TURN_AWAY_TIMEOUT: Duration = Duration::from_secs(5);
/// Verifying a source can take a few hundred MiB.
const MAX_CONCURRENT_SEALS: usize = 2;

pub struct Broker {
    config: Config,
    store: Arc<Store>,
    lifecycle: Arc<Lifecycle>,
    seals: Semaphore,
}

fn main() -> ExitCode {
    if let Err(error) = journal::connect("stillmade-broker") {
        eprintln!("Cannot reach the journal: {error}");
    } else if let Err(error) = start() {
        error!(message_id = journal::WORKER_FAULT, "The broker cannot start: {error}");
    }
    ExitCode::FAILURE
}

fn start() -> Result<(), Box<dyn Error>> {
    let config =
        fs::read_to_string(config::PATH).map_err(|error| format!("{}: {error}", config::PATH))?;
    let config = Config::parse(&config)?;
    // Landlock binds one thread and its children, so it comes before any other thread.
    confine::confine()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(config))
}

async fn serve(config: Config) -> Result<(), Box<dyn Error>> {
    let listener = daemon::Listener::from_systemd()?;
    let store = Store::open(Path::new(stillmade_store::ROOT))?;
    let lifecycle = Lifecycle::start(store.clone(), key::load_or_create(&store)?, &config).await?;
    let broker =
        Arc::new(Broker { config, store, lifecycle, seals: Semaphore::new(MAX_CONCURRENT_SEALS) });
    daemon::notify_ready()?;

    // The socket's mode has admitted only root and the group `stillmade-host`.
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (socket, uid) = listener.accept().await;
        let (broker, admission) = (broker.clone(), connections.clone().try_acquire_owned());
        let client = async move {
            let server = Server::new(socket);
            // A connection that fails concerns only its client.
            let _ = match admission {
                Ok(_permit) => handlers::serve(&broker, server).await,
                Err(_) => tokio::time::timeout(TURN_AWAY_TIMEOUT, turn_away(server))
                    .await
                    .unwrap_or(Ok(())),
            };
        };
        tokio::spawn(client.instrument(info_span!("client", stillmade_caller_uid = uid)));
    }
}

async fn turn_away(mut server: Server<worker::Request>) -> std::io::Result<()> {
    server.stream().has_input().await;
    let reason = format!("the broker has {MAX_CONNECTIONS} connections");
    server.refuse(worker::Error::Busy { reason }).await
}
