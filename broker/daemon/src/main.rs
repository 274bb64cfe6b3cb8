//! The unprivileged half of the worker, which serves the host and the admin.
//!
//! There is no orderly shutdown: the broker's runs die with its connections to the supervisor, and
//! the next start gives each unfinished job its receipt. `stillmade-sessions.service` saves the
//! sessions beforehand.
//!
//! `docs/glossary.md` defines the project's terms.

mod admin;
mod blobs;
mod broker;
mod capacity;
mod catalog;
mod collector;
mod confine;
mod decoders;
mod follow;
mod heap;
mod host;
mod interrupt;
mod key;
mod placements;
mod sessions;
mod upkeep;
mod uploads;

use std::{
    convert::Infallible, error::Error, net::TcpListener, path::Path, process::ExitCode, sync::Arc,
    time::Duration,
};

use stillmade_authoring::Authoring;
use stillmade_engine::{Engine, InstalledSupervisor};
use stillmade_jobs::Installer;
use stillmade_policy::{INTERACTIVE, config::Config};
use stillmade_protocol::{
    daemon::{self, Listener},
    journal,
    varlink::Server,
};
use stillmade_session::{Sessions, web};
use stillmade_store::Store;
use tokio::time::timeout;
use tracing::{Instrument, error, info_span};

use crate::{broker::Broker, capacity::Capacity};

const DENIAL_TIMEOUT: Duration = Duration::from_secs(5);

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
    // Once it is confined, the broker can open no port.
    let browsers = listen(&config);
    // Landlock binds one thread and its children, so it comes before any other thread.
    confine::confine(&config)?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(serve(config, browsers))
}

/// Opens the port for browsers, or says why sessions are off. Jobs need no port, and run either way.
fn listen(config: &Config) -> Result<TcpListener, String> {
    if config.slots(&INTERACTIVE) == 0 {
        return Err("sessions have no slot; see [slots] and [budget] in worker.toml".into());
    }
    let address = config.sessions.listen;
    let bound = TcpListener::bind(address).and_then(|it| it.set_nonblocking(true).map(|()| it));
    bound.map_err(|error| {
        let reason =
            format!("the broker cannot listen on {address}: {error}; see [sessions] listen");
        error!(message_id = journal::WORKER_FAULT, "Sessions are off: {reason}");
        reason
    })
}

async fn serve(
    config: Config,
    browsers: Result<TcpListener, String>,
) -> Result<Infallible, Box<dyn Error>> {
    let [hosts, admins] = Listener::from_systemd()?;
    let store = Store::open(Path::new(stillmade_store::ROOT))?;
    let (signer, supervisor) = (key::load_signer(&store)?, Arc::new(InstalledSupervisor));
    let engine = Engine::start(store.clone(), signer, supervisor, config.clone()).await?;
    let (uploads, upkeep) = Default::default();
    let (config, outage) = (Arc::new(config), browsers.as_ref().err().cloned());
    let sessions = Arc::new(Sessions::new(engine.clone(), config.clone(), outage));
    if let Ok(listener) = browsers {
        tokio::spawn(web::serve(sessions.clone(), tokio::net::TcpListener::from_std(listener)?));
    }
    tokio::spawn(sessions.clone().close_idle_for_waiting_owners());
    let installer = Arc::new(Installer::new(engine.clone(), config.clone()));
    let authoring =
        Authoring::start(engine.clone(), sessions.clone(), config.clone(), installer.clone()).await;
    let broker =
        Arc::new(Broker { config, store, engine, sessions, authoring, installer, uploads, upkeep });
    daemon::notify_ready()?;
    let tidy = async {
        broker.installer.recover().await;
        heap::trim_now_and_then().await
    };
    tokio::select! {
        biased;
        never = collector::run(&broker) => Ok(never),
        never = tidy => Ok(never),
        never = serve_hosts(&broker, hosts) => Ok(never),
        never = serve_admins(&broker, admins) => Ok(never),
    }
}

/// The socket's mode has admitted only root and the group `stillmade-host`.
async fn serve_hosts(broker: &Arc<Broker>, listener: Listener) -> Infallible {
    let [hosts, root] = [Capacity::new(), Capacity::new()].map(Arc::new);
    loop {
        let (socket, uid) = listener.accept().await;
        let (broker, capacity) = (broker.clone(), if uid == 0 { &root } else { &hosts }.clone());
        spawn_client(uid, async move { host::serve(&broker, &capacity, socket).await });
    }
}

async fn serve_admins(broker: &Arc<Broker>, listener: Listener) -> Infallible {
    loop {
        let (socket, uid) = listener.accept().await;
        let (broker, server) = (broker.clone(), Server::new(socket));
        match uid {
            0 => spawn_client(uid, async move { admin::serve(&broker, server).await }),
            _ => spawn_client(uid, timeout(DENIAL_TIMEOUT, server.deny())),
        }
    }
}

/// How a connection ends concerns only its client.
fn spawn_client(uid: u32, client: impl Future<Output: Send> + Send + 'static) {
    tokio::spawn(client.instrument(info_span!("client", stillmade_caller_uid = uid)));
}
