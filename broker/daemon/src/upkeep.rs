//! Collects, checks, backs up and restores the store, one at a time.

use std::{fs::File, io, time::Duration};

use stillmade_jobs::releases::discard_downloads;
use stillmade_lifecycle::Setback;
use stillmade_protocol::{
    Digest,
    admin::{BackedUp, Checked, Collect, Collected, Error, Restored},
    journal,
    runtime::image_path,
};
use stillmade_store::Store;
use tracing::info;

use crate::Broker;

const DAY_SECONDS: u32 = 24 * 60 * 60;
const KEEP_RESULTS_SECONDS: u32 = 30 * DAY_SECONDS;

pub async fn collect(broker: &Broker, request: Collect) -> Result<Collected, Error> {
    let seconds =
        |given: Option<u32>, default| Duration::from_secs(given.unwrap_or(default).into());
    let results = seconds(request.keep_results_seconds, KEEP_RESULTS_SECONDS);
    let uploads = seconds(request.keep_uploads_seconds, DAY_SECONDS);
    let _turn = broker.upkeep.lock().await;
    let mut collected = broker.store.with(move |store| store.collect(results, uploads)).await?;
    // During an install, its download is not abandoned.
    if let Ok(_turn) = broker.runtimes.try_lock() {
        collected.bytes += broker.store.with(move |_| discard_downloads(uploads)).await?;
    }
    let Collected { results, bytes, .. } = collected;
    info!(
        message_id = journal::STORE_COLLECTED,
        "Expired {results} results, and freed {bytes} bytes"
    );
    Ok(collected)
}

pub async fn check(broker: &Broker) -> Result<Checked, Error> {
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

pub async fn backup(broker: &Broker, file: Option<File>) -> Result<BackedUp, Error> {
    let file = file.ok_or_else(no_file)?;
    let _turn = broker.upkeep.lock().await;
    let done = broker.store.with(|store| store.backup(file)).await?;
    info!(
        message_id = journal::STORE_BACKED_UP,
        "Backed up {} bytes in {} files", done.bytes, done.files
    );
    Ok(done)
}

pub async fn restore(
    broker: &Broker,
    file: Option<File>,
    keep_newer: bool,
) -> Result<Restored, Error> {
    let (file, lifecycle) = (file.ok_or_else(no_file)?, &broker.lifecycle);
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
    lifecycle.settle_leftovers(Setback::restored_unfinished).await?;
    lifecycle.stop_overtaken(None).await?;
    broker.authoring.recover().await?;
    Ok(Restored { missing_runtimes: broker.store.with(missing_runtimes).await?, ..restored })
}

fn missing_runtimes(store: &Store) -> io::Result<Vec<Digest>> {
    let bound = store.read(|records| records.bound_runtimes())?;
    Ok(bound.into_iter().filter(|runtime| !image_path(*runtime).exists()).collect())
}

fn no_file() -> Error {
    Error::invalid("", "the call needs one descriptor")
}
