//! Connects authoring to the parts of the broker that authoring does not know.

use std::convert::Infallible;

use serde_json::Value;
use stillmade_authoring::Installation;
use stillmade_protocol::{
    json, threads,
    worker::{Author, AuthoringGrant, CandidateDetails, CreateAuthoringGrant, Error},
};
use tokio::sync::mpsc;

use crate::broker::Broker;

pub async fn author(
    broker: &Broker,
    request: Author,
    parameters: String,
) -> Result<CandidateDetails, Error> {
    let digest = move || json::decode(&parameters).map(|it: Value| stillmade_receipt::digest(&it));
    broker.authoring.author(request, threads::run(digest).await?).await
}

pub async fn create_grant(
    broker: &Broker,
    request: CreateAuthoringGrant,
) -> Result<AuthoringGrant, Error> {
    let grant = broker.authoring.create_grant(request).await?;
    broker.engine.watch_expiry(grant.grant, grant.expires_at);
    Ok(grant)
}

/// Installs the approved runtimes that candidates ask for.
pub async fn serve_installs(
    broker: &Broker,
    mut requests: mpsc::UnboundedReceiver<Installation>,
) -> Infallible {
    loop {
        let (name, reply) = requests.recv().await.expect("the broker holds a sender");
        let _ = reply.send(broker.installer.install_approved(name).await);
    }
}
