//! One host connection. It has a task of its own, so a slow client delays only itself.

use std::io;

use stillmade_lifecycle::{Follower, Submission};
use stillmade_policy::PROFILES;
use stillmade_protocol::{
    journal, json,
    varlink::{Call, Mode, Server},
    worker::{
        Description, Error, JobReply, Keys, Profile, Request, SealPackage, SealSource,
        SealedPackage, SealedSource, Submit, Submitted, Update,
    },
};
use tracing::info;

use crate::{Broker, blobs};

pub async fn serve(broker: &Broker, mut server: Server<Request>) -> io::Result<()> {
    let Broker { store, lifecycle, .. } = broker;
    while let Some(Call { request, parameters, mode, .. }) = server.next().await? {
        match request {
            Request::Describe(_) => server.answer(describe(broker).await).await?,
            Request::ListKeys(_) => {
                let keys = store.with(|store| Ok(Keys { keys: store.records.keys()? }));
                server.answer(keys.await).await?;
            }
            Request::PutBlob(request) => {
                server.answer(store.with(|store| blobs::put(store, *request)).await).await?
            }
            Request::GetBlob(request) => {
                server.answer(store.with(|store| blobs::get(store, *request)).await).await?
            }
            Request::Upload(_) | Request::Download(_) if mode != Mode::Upgrade => {
                server.refuse(Error::invalid("upgrade", "this method needs the flag")).await?;
            }
            Request::Upload(request) => blobs::upload(store, &mut server, *request).await?,
            Request::Download(request) => blobs::download(store, &mut server, *request).await?,
            Request::SealSource(request) => {
                server.answer(seal_source(broker, *request).await).await?
            }
            Request::SealPackage(request) => {
                server.answer(seal_package(broker, *request).await).await?
            }
            Request::Submit(request) => {
                server.answer(submit(broker, *request, parameters).await).await?
            }
            Request::Follow(request) if mode == Mode::More => {
                stream(lifecycle.follow(request.execution), &mut server).await?;
            }
            Request::Follow(request) => {
                let job = lifecycle.follow(request.execution).end().await;
                server.answer(job.map(|job| Update { job, stdout: None, stderr: None })).await?;
            }
            Request::GetJob(request) => {
                let update = lifecycle.follow(request.execution).next().await;
                server.answer(update.map(|Update { job, .. }| JobReply { job })).await?;
            }
            Request::Cancel(request) => {
                lifecycle.cancel(request.execution);
                let job = lifecycle.follow(request.execution).end().await;
                server.answer(job.map(|job| JobReply { job })).await?;
            }
        }
    }
    Ok(())
}

async fn describe(broker: &Broker) -> Result<Description, Error> {
    let profiles = PROFILES.iter().map(|profile| Profile {
        name: profile.name.into(),
        slots: broker.config.slots(profile),
        limits: profile.limits,
        outputs: profile.outputs,
    });
    let profiles = profiles.collect();
    let runtimes = broker.store.with(|_| stillmade_jobs::runtimes::list()).await?;
    Ok(Description { version: env!("CARGO_PKG_VERSION").into(), profiles, runtimes })
}

async fn seal_source(broker: &Broker, request: SealSource) -> Result<SealedSource, Error> {
    let _turn = broker.seals.acquire().await;
    let sealed = broker.store.with(|store| stillmade_jobs::seal_source(store, request)).await?;
    info!(
        message_id = journal::SOURCE_SEALED,
        stillmade_source = %sealed.source,
        stillmade_commit = sealed.commit,
        stillmade_tree = %sealed.tree,
        "Verified and sealed commit {}",
        sealed.commit,
    );
    Ok(sealed)
}

async fn seal_package(broker: &Broker, request: SealPackage) -> Result<SealedPackage, Error> {
    let package = broker.store.with(|store| stillmade_jobs::seal_package(store, request)).await?;
    info!(message_id = journal::PACKAGE_SEALED, stillmade_package = %package, "Sealed package {package}");
    Ok(SealedPackage { package })
}

async fn submit(broker: &Broker, request: Submit, parameters: String) -> Result<Submitted, Error> {
    // Of the parameters as they were sent, so that the host can compute it too.
    let digest = stillmade_receipt::digest(&json::decode::<serde_json::Value>(&parameters)?);
    let (request_id, timeout_seconds) = (request.request_id.clone(), request.timeout_seconds);
    let submission = Submission { request_id, parameters, digest, timeout_seconds };
    if let Some(execution) = broker.lifecycle.earlier(&submission).await? {
        return Ok(Submitted { execution });
    }
    let plan = broker.store.with(|store| stillmade_jobs::plan(store, request)).await?;
    Ok(Submitted { execution: broker.lifecycle.submit(submission, plan).await? })
}

async fn stream(mut follower: Follower, server: &mut Server<Request>) -> io::Result<()> {
    loop {
        match follower.next().await {
            Ok(update) if update.job.result.is_none() => server.reply_and_continue(update).await?,
            last => return server.answer(last).await,
        }
    }
}
