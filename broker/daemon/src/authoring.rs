//! The calls that follow a review or a candidate, and the admin's withdrawal.

use std::{convert::Infallible, io, sync::Arc};

use serde_json::Value;
use stillmade_authoring::Installation;
use stillmade_engine::transactions::admissions;
use stillmade_protocol::{
    CandidateId,
    admin::WithdrawPackage,
    json, threads,
    varlink::{Mode, Server},
    worker::{
        Author, AuthoringGrant, CandidateDetails, CreateAuthoringGrant, Error, Request,
        ReviewPackage, Reviewing,
    },
};
use tokio::sync::mpsc;
use tracing::Instrument;

use crate::{broker::Broker, runtimes};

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

pub async fn follow(
    broker: &Broker,
    server: &mut Server<Request>,
    id: CandidateId,
    mode: Mode,
) -> io::Result<()> {
    loop {
        let news = broker.authoring.news(id).filter(|_| mode == Mode::More);
        match (broker.authoring.get(id).await, news) {
            (Ok(details), Some(mut news)) if !details.candidate.state.has_ended() => {
                server.reply_and_continue(details).await?;
                let _ = server.while_connected(news.changed()).await?;
            }
            (last, _) => return server.answer(last).await,
        }
    }
}

/// The review is a task of its own, so a client that leaves cannot stop it halfway.
pub async fn review(
    broker: &Arc<Broker>,
    server: &mut Server<Request>,
    request: ReviewPackage,
    mode: Mode,
) -> io::Result<()> {
    let ((stages, mut news), authoring) = (mpsc::unbounded_channel(), broker.authoring.clone());
    let task = async move {
        authoring
            .review(request.package, request.baseline, &|stage| drop(stages.send(stage.to_owned())))
            .await
    };
    let task = tokio::spawn(task.in_current_span());
    while let Some(stage) = news.recv().await.filter(|_| mode == Mode::More) {
        server.reply_and_continue(Reviewing { stage: Some(stage), review: None }).await?;
    }
    server.answer(task.await?.map(|review| Reviewing { stage: None, review: Some(review) })).await
}

pub async fn withdraw(
    broker: &Broker,
    WithdrawPackage { package, reason }: WithdrawPackage,
) -> Result<(), Error> {
    let change = move |store: &_| match reason {
        Some(reason) => admissions::withdraw(store, package, &reason),
        None => admissions::lift_withdrawal(store, package),
    };
    broker.engine.change(None, change).await
}

/// Installs the approved runtimes that candidates ask for.
pub async fn serve_installs(
    broker: &Arc<Broker>,
    mut requests: mpsc::UnboundedReceiver<Installation>,
) -> Infallible {
    loop {
        let (name, reply) = requests.recv().await.expect("the broker holds a sender");
        let _ = reply.send(runtimes::install_approved(broker, name).await);
    }
}
