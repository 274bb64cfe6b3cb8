//! Collects, checks, backs up and restores the store for the admin.
//!
//! These may all run at once. The store pins what each is reading, so none waits for another's client.

use std::{fs::File, io, time::Duration};

use stillmade_domain::JobError;
use stillmade_engine::transactions::audit::check_store;
use stillmade_protocol::{
    Digest,
    admin::{BackedUp, Checked, Collect, Collected, Error, Restored},
    journal,
    runtime::image_path,
};
use stillmade_store::{Store, UnpackedBackup};
use tracing::info;

use crate::{broker::Broker, interrupt::Interrupt};

/// On a disk that is nearly full, this also evicts all that can be.
pub async fn collect(
    broker: &Broker,
    request: Collect,
    interrupt: Interrupt,
) -> Result<Collected, Error> {
    let (retention, seconds) = (&broker.config.store, |it: u32| Duration::from_secs(it.into()));
    let results = request.keep_results_seconds.map_or(retention.keep_results(), seconds);
    let uploads = request.keep_uploads_seconds.map_or(retention.keep_uploads(), seconds);
    let collect = move |store: &Store| -> io::Result<_> {
        let mut collected = Collected::default();
        // Eviction comes first, since expiring results needs room for their transactions.
        if store.is_nearly_full() {
            store.evict_all(&mut collected)?;
        }
        store.collect(results, uploads, &|| interrupt.check(), &mut collected)?;
        Ok(collected)
    };
    Ok(broker.store.with(collect).await.inspect(announce)?)
}

pub fn announce(Collected { results, bytes, .. }: &Collected) {
    info!(
        message_id = journal::STORE_COLLECTED,
        "Expired {results} results, and freed {bytes} bytes"
    );
}

pub async fn check(broker: &Broker) -> Result<Checked, Error> {
    let mut checked = broker.store.with(check_store).await?;
    for runtime in broker.store.with(missing_runtimes).await? {
        checked.problems.push(format!("state is bound to runtime {runtime}, which is missing"));
    }
    let problems = checked.problems.len();
    info!(message_id = journal::STORE_CHECKED, "Checked the store: {problems} problems");
    Ok(checked)
}

pub async fn backup(
    broker: &Broker,
    file: Option<File>,
    interrupt: Interrupt,
) -> Result<BackedUp, Error> {
    let file = file.ok_or_else(no_file)?;
    let write = move |store: &Store| {
        let metadata = file.metadata()?;
        store.backup(store.content.space.meter(interrupt.wrap(file)?, &metadata)?)
    };
    let done = broker.store.with(write).await?;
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
    interrupt: Interrupt,
) -> Result<Restored, Error> {
    let (file, engine) = (interrupt.wrap(file.ok_or_else(no_file)?)?, &broker.engine);
    let backup = broker.store.with(|store| store.unpack(file)).await;
    let backup = backup.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => Error::BackupRefused { reason: error.to_string() },
        _ => error.into(),
    })?;
    let _turn = broker.upkeep.lock().await;
    interrupt.check()?;
    let merged = broker.store.with(move |store| merge(store, backup, keep_newer)).await;
    // Even a merge that fails may have brought unfinished jobs, revocations and revisions.
    engine.end_orphaned_jobs(JobError::restored_unfinished()).await?;
    engine.stop_jobs_with_broken_preconditions(None).await?;
    broker.authoring.recover().await?;
    let restored = merged?;
    info!(
        message_id = journal::STORE_RESTORED,
        "Merged a backup: {} revisions came back, and {} placements returned to it",
        restored.revisions,
        restored.returned,
    );
    Ok(Restored { missing_runtimes: broker.store.with(missing_runtimes).await?, ..restored })
}

/// A backup's keys become trusted here, so the journal names each new one.
fn merge(store: &Store, backup: UnpackedBackup, keep_newer: bool) -> io::Result<Restored> {
    let trusted = || {
        let keys = store.read(|records| records.keys().list())?.keys;
        io::Result::Ok(Vec::from_iter(keys.into_iter().map(|key| key.key_id)))
    };
    let (before, restored) = (trusted()?, store.merge(backup, keep_newer));
    for id in trusted()?.into_iter().filter(|id| !before.contains(id)) {
        info!(message_id = journal::KEY_IMPORTED, stillmade_key_id = %id, "A backup brought receipt key {id}");
    }
    restored
}

fn missing_runtimes(store: &Store) -> io::Result<Vec<Digest>> {
    let bound = store.read(|records| records.revisions().bound_runtimes())?;
    Ok(bound.into_iter().filter(|runtime| !image_path(*runtime).exists()).collect())
}

fn no_file() -> Error {
    Error::invalid("", "the call needs one descriptor")
}
