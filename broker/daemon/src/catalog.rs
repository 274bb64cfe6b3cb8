//! Describes what the worker offers: its profiles, its runtimes, and how much a project may still fetch.

use stillmade_engine::transactions::{self, lookup::expect_project};
use stillmade_policy::PROFILES;
use stillmade_protocol::{
    Label,
    worker::{Allowance, Description, Error, Profile, Runtime, RuntimeDetails, Runtimes},
};
use stillmade_store::Records;

use crate::broker::Broker;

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
    let runtime = broker.installer.find(wanted).await?;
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
