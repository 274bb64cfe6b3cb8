//! Collects the store by itself: what has expired once an hour, and caches whenever room is short.

use std::{convert::Infallible, sync::Arc, time::Duration};

use stillmade_engine::StagedTrees;
use stillmade_protocol::{admin::Collected, journal, worker};
use stillmade_store::Store;
use tokio::{runtime::Handle, time::sleep};
use tracing::warn;

use crate::{broker::Broker, upkeep};

/// A new broker has more urgent work, but one that restarts often must still get to collect.
const FIRST_COLLECTION: Duration = Duration::from_secs(20);
const COLLECTION_INTERVAL: Duration = Duration::from_hours(1);
/// Writers evict for themselves, so this check only reacts to what other programs put on the disk.
const PRESSURE_INTERVAL: Duration = Duration::from_secs(10);

pub async fn run(broker: &Broker) -> Infallible {
    let (supervisor, event_loop) = (broker.engine.supervisor.clone(), Handle::current());
    broker.store.add_cache(Arc::new(StagedTrees { supervisor, event_loop }));
    broker.store.add_cache(broker.installer.downloads());
    tokio::select! {
        never = collect_expired(broker) => never,
        never = relieve_pressure(&broker.store) => never,
    }
}

async fn collect_expired(broker: &Broker) -> Infallible {
    let retention = &broker.config.store;
    sleep(FIRST_COLLECTION).await;
    loop {
        let (results, uploads) = (retention.keep_results(), retention.keep_uploads());
        let collect = move |store: &Store| {
            let mut collected = Collected::default();
            store.collect(results, uploads, &|| Ok(()), &mut collected).map(|()| collected)
        };
        match broker.store.with(collect).await {
            Ok(Collected { results: 0, bytes: 0, .. }) => {}
            Ok(collected) => upkeep::announce(&collected),
            Err(error) => {
                warn!(message_id = journal::WORKER_FAULT, "Cannot collect the store yet: {error}");
            }
        }
        sleep(COLLECTION_INTERVAL).await;
    }
}

async fn relieve_pressure(store: &Arc<Store>) -> Infallible {
    loop {
        sleep(PRESSURE_INTERVAL).await;
        let relieve = |store: &Store| {
            // A blob that cannot be removed here is left to the hourly collection.
            let _ = store.remove_unheld([]);
            store.relieve_pressure();
        };
        store.with(relieve).await;
    }
}

/// Returns once the database has used up even the blocks that were set aside for it. A call that
/// waits for a job's end answers with this error, because the end cannot be recorded.
pub async fn await_stuck_records(store: &Store) -> worker::Error {
    loop {
        sleep(PRESSURE_INTERVAL).await;
        if store.cannot_commit() {
            let reason = "the job is told to stop, but the disk has no room to record its end";
            return worker::Error::DiskFull { reason: reason.into() };
        }
    }
}
