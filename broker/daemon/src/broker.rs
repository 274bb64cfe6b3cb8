//! The parts of the broker that every handler can reach.

use std::sync::Arc;

use stillmade_authoring::Authoring;
use stillmade_engine::Engine;
use stillmade_jobs::Installer;
use stillmade_policy::config::Config;
use stillmade_protocol::{Label, worker::Error};
use stillmade_session::Sessions;
use stillmade_store::Store;
use tokio::sync::Mutex;

use crate::uploads::Uploads;

pub struct Broker {
    pub config: Arc<Config>,
    pub store: Arc<Store>,
    pub engine: Arc<Engine>,
    pub sessions: Arc<Sessions>,
    pub authoring: Arc<Authoring>,
    pub installer: Arc<Installer>,
    pub uploads: Arc<Uploads>,
    /// This is held to merge a backup or to change the key, and never while waiting for a client.
    pub upkeep: Mutex<()>,
}

impl Broker {
    /// Changes a project, and returns once the jobs that relied on its earlier state have ended.
    pub async fn change<T: Send + 'static>(
        &self,
        project: Label,
        work: impl FnOnce(&Store) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.engine.change(Some(project), work).await
    }
}
