//! What the worker can run: its profiles and runtimes, and the sources and packages that it seals.

use stillmade_engine::transactions::{self, lookup::expect_project};
use stillmade_jobs::{desktop, packages};
use stillmade_policy::PROFILES;
use stillmade_protocol::{
    Label, journal,
    worker::{
        Allowance, Description, Error, Profile, Runtime, RuntimeDetails, Runtimes,
        SealDesktopPackage, SealPackage, SealedPackage,
    },
};
use stillmade_store::Records;
use tracing::info;

use crate::{broker::Broker, runtimes};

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
    let runtimes = broker.store.query(transactions::runtimes::list).await?;
    Ok(Runtimes { runtimes, approved: broker.config.runtimes.approved.clone() })
}

pub async fn get_runtime(broker: &Broker, wanted: &str) -> Result<RuntimeDetails, Error> {
    let runtime = runtimes::find(broker, wanted).await?;
    let manifest =
        broker.store.query(move |records| records.runtimes().manifest(runtime.digest)).await?;
    Ok(RuntimeDetails { runtime, manifest })
}

pub async fn allowance(broker: &Broker, project: Option<Label>) -> Result<Allowance, Error> {
    let limit = stillmade_jobs::allowance(&broker.config.sources);
    let read = move |records: &Records| {
        project.iter().try_for_each(|it| expect_project(records, it).map(drop))?;
        let [measured, reserved] = records.traffic().totals(project.as_ref())?;
        Ok(Allowance { limit, measured, reserved })
    };
    broker.store.query(read).await
}

pub async fn seal_package(broker: &Broker, request: SealPackage) -> Result<SealedPackage, Error> {
    let package = broker.store.with(|store| packages::seal(store, request)).await?;
    Ok(SealedPackage { package })
}

pub async fn seal_desktop_package(
    broker: &Broker,
    request: SealDesktopPackage,
) -> Result<SealedPackage, Error> {
    let package = broker.store.with_source(|store| desktop::seal_package(store, request)).await?;
    info!(message_id = journal::PACKAGE_SEALED, stillmade_package = %package, "Sealed package {package}");
    Ok(SealedPackage { package })
}
