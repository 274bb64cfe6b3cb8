//! One connection from root, on `io.stillmade.Admin`.

use std::{fs::File, io, os::fd::OwnedFd, time::Duration};

use stillmade_jobs::runtimes;
use stillmade_protocol::{
    Digest,
    admin::{
        BackedUp, Checked, Collect, Collected, Error, Request, Resolve, Restored, UnknownJobs,
    },
    journal,
    varlink::{Call, Empty, Server},
};
use stillmade_store::Store;
use tracing::info;

use crate::Broker;

const DAY_SECONDS: u32 = 24 * 60 * 60;
const KEEP_RESULTS_SECONDS: u32 = 30 * DAY_SECONDS;

pub async fn serve(broker: &Broker, mut server: Server<Request>) -> io::Result<()> {
    while let Some(Call { request, descriptors, .. }) = server.next().await? {
        match request {
            Request::Collect(it) => server.answer(collect(broker, *it).await).await?,
            Request::Check(_) => server.answer(check(broker).await).await?,
            Request::Backup(_) => server.answer(backup(broker, descriptors).await).await?,
            Request::Restore(it) => {
                server
                    .answer(restore(broker, descriptors, it.keep_newer == Some(true)).await)
                    .await?
            }
            Request::ListUnknown(_) => {
                let jobs = broker.lifecycle.unknowns().await;
                server.answer(jobs.map(|jobs| UnknownJobs { jobs }).map_err(Error::from)).await?
            }
            Request::Resolve(it) => server.answer(resolve(broker, *it).await).await?,
        }
    }
    Ok(())
}

async fn collect(broker: &Broker, request: Collect) -> Result<Collected, Error> {
    let seconds =
        |given: Option<u32>, default| Duration::from_secs(given.unwrap_or(default).into());
    let results = seconds(request.keep_results_seconds, KEEP_RESULTS_SECONDS);
    let uploads = seconds(request.keep_uploads_seconds, DAY_SECONDS);
    let _turn = broker.upkeep.lock().await;
    let collected = broker.store.with(move |store| store.collect(results, uploads)).await?;
    let Collected { results, bytes, .. } = collected;
    info!(
        message_id = journal::STORE_COLLECTED,
        "Expired {results} results, and freed {bytes} bytes"
    );
    Ok(collected)
}

async fn check(broker: &Broker) -> Result<Checked, Error> {
    let _turn = broker.upkeep.lock().await;
    let mut checked = broker.lifecycle.with(|ledger| ledger.check_store()).await?;
    let missing = broker.store.with(missing_runtimes).await?.into_iter();
    checked
        .problems
        .extend(missing.map(|it| format!("state is bound to runtime {it}, which is missing")));
    info!(
        message_id = journal::STORE_CHECKED,
        "Checked the store: {} problems",
        checked.problems.len()
    );
    Ok(checked)
}

async fn backup(broker: &Broker, descriptors: Vec<OwnedFd>) -> Result<BackedUp, Error> {
    let file = only_file(descriptors)?;
    let _turn = broker.upkeep.lock().await;
    let done = broker.store.with(|store| store.backup(file)).await?;
    info!(
        message_id = journal::STORE_BACKED_UP,
        "Backed up {} bytes in {} files", done.bytes, done.files
    );
    Ok(done)
}

async fn restore(
    broker: &Broker,
    descriptors: Vec<OwnedFd>,
    keep_newer: bool,
) -> Result<Restored, Error> {
    let (file, lifecycle) = (only_file(descriptors)?, &broker.lifecycle);
    let _turn = broker.upkeep.lock().await;
    let backup =
        broker.store.with(|store| store.unpack(file)).await.map_err(|error| {
            match error.kind() {
                io::ErrorKind::InvalidData => Error::BackupRefused { reason: error.to_string() },
                _ => error.into(),
            }
        })?;
    let restored = lifecycle.with(move |ledger| ledger.merge(backup, keep_newer)).await?;
    info!(
        message_id = journal::STORE_RESTORED,
        "Merged a backup: {} revisions came back, and {} placements returned to it",
        restored.revisions,
        restored.returned,
    );
    // The backup brings the jobs that were under way when it was made.
    lifecycle.settle_leftovers().await?;
    lifecycle.review_all().await?;
    Ok(Restored { missing_runtimes: broker.store.with(missing_runtimes).await?, ..restored })
}

async fn resolve(broker: &Broker, Resolve { execution, force }: Resolve) -> Result<Empty, Error> {
    let job = broker.lifecycle.unknowns().await?.into_iter().find(|job| job.execution == execution);
    let job = job.ok_or_else(|| Error::invalid("execution", "no such job waits to be resolved"))?;
    broker.lifecycle.resolve(job, force == Some(true)).await.map(|()| Empty {})
}

fn missing_runtimes(store: &Store) -> io::Result<Vec<Digest>> {
    let bound = store.read(|records| records.bound_runtimes())?;
    Ok(bound.into_iter().filter(|runtime| !runtimes::is_sealed(*runtime)).collect())
}

fn only_file(descriptors: Vec<OwnedFd>) -> Result<File, Error> {
    let [descriptor] =
        descriptors.try_into().map_err(|_| Error::invalid("", "the call needs one descriptor"))?;
    Ok(File::from(descriptor))
}
