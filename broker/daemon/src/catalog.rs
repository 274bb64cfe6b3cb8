//! What the worker can run: its profiles and runtimes, and the sources and packages that it seals.

use stillmade_policy::PROFILES;
use stillmade_protocol::{
    journal,
    worker::{
        Description, Error, Profile, Runtime, RuntimeDetails, Runtimes, SealPackage, SealSource,
        SealedPackage, SealedSource,
    },
};
use tracing::info;

use crate::{Broker, runtimes};

pub async fn describe(broker: &Broker) -> Result<Description, Error> {
    let profiles = PROFILES.iter().map(|profile| Profile {
        name: profile.name.into(),
        slots: broker.config.slots(profile),
        limits: profile.limits,
        outputs: profile.outputs,
    });
    let profiles = profiles.collect();
    let mut runtimes = list_runtimes(broker).await?.runtimes;
    runtimes.retain(|it| it.current && it.blocked.is_none() && it.bytes.is_some());
    let runtimes =
        runtimes.into_iter().map(|it| Runtime { name: it.name, digest: it.digest }).collect();
    Ok(Description { version: env!("CARGO_PKG_VERSION").into(), profiles, runtimes })
}

pub async fn list_runtimes(broker: &Broker) -> Result<Runtimes, Error> {
    let runtimes = broker.lifecycle.with(|ledger| ledger.runtimes()).await?;
    Ok(Runtimes { runtimes, approved: broker.config.runtimes.approved.clone() })
}

pub async fn get_runtime(broker: &Broker, wanted: &str) -> Result<RuntimeDetails, Error> {
    let runtime = runtimes::find(broker, wanted).await?;
    let manifest =
        broker.store.with(move |store| store.read(|it| it.manifest(runtime.digest))).await?;
    Ok(RuntimeDetails { runtime, manifest })
}

pub async fn seal_source(broker: &Broker, request: SealSource) -> Result<SealedSource, Error> {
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

pub async fn seal_package(broker: &Broker, request: SealPackage) -> Result<SealedPackage, Error> {
    let package = broker.store.with(|store| stillmade_jobs::seal_package(store, request)).await?;
    info!(message_id = journal::PACKAGE_SEALED, stillmade_package = %package, "Sealed package {package}");
    Ok(SealedPackage { package })
}
