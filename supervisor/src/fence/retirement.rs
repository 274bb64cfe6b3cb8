//! Retiring a run kills it, confirms that its processes are gone, and releases its fence.

use std::{fs, sync::Arc, time::Duration};

use stillmade_policy::unit::Names;
use stillmade_protocol::{RunId, journal};
use tracing::{Instrument, error, field, info_span};

use super::{FOLDER, boot_id, read};
use crate::{
    cgroup::Cgroup,
    error::{Context, Error, Result},
    strays,
    supervisor::Supervisor,
};

const RETRY: Duration = Duration::from_secs(5);

/// Kills a run and releases its fence, provided that no process with a UID in `owners` remains in
/// any cgroup. On failure, a background task keeps the `held` slots and retries.
pub async fn retire<Slots: Send + 'static>(
    supervisor: &Arc<Supervisor>,
    run: RunId,
    held: Slots,
    owners: Vec<u32>,
) -> Result<Slots> {
    let Err(obstacle) = try_retire(supervisor, run, &owners).await else { return Ok(held) };
    error!(message_id = journal::FENCE_KEPT, "Kept the fence of run {run}: {obstacle}");
    supervisor.fences.table().entry(run).and_modify(|it| it.obstacle = Some(obstacle.to_string()));
    let supervisor = supervisor.clone();
    let keep_trying = async move {
        while try_retire(&supervisor, run, &owners).await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
        drop(held);
    };
    tokio::spawn(keep_trying.in_current_span());
    Err(Error::StillFenced { reason: obstacle.to_string() })
}

async fn try_retire(supervisor: &Supervisor, run: RunId, owners: &[u32]) -> Result<()> {
    let cgroup = Cgroup::of(run);
    cgroup.drain().await?;
    // A slice stays frozen when it is empty, and systemd hangs if it starts a unit in a frozen
    // slice. The thaw fails only if the cgroup is gone.
    let _ = cgroup.thaw();
    supervisor.systemd.stop(&Names::of(run).slice).await?;
    // A unit whose start was still pending could have entered the cgroup before the slice stopped.
    cgroup.drain().await?;
    strays::expect_none(owners).await?;
    supervisor.fences.release(run, "its cgroup is empty")
}

/// Retires every run that an earlier supervisor process left behind. A running job is killed, never
/// adopted.
pub async fn retire_leftovers(supervisor: &Arc<Supervisor>) -> Result<()> {
    let boot = boot_id()?;
    let mut retirements = Vec::new();
    for entry in fs::read_dir(FOLDER).context("list the fences")? {
        let file = entry.context("list the fences")?.path();
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let run: RunId = name.parse().context(format!("read the fence {}", file.display()))?;
        let record = read(&file);
        let execution = record.as_ref().and_then(|record| record.execution);
        let span = info_span!(
            "run",
            stillmade_run_id = %run,
            stillmade_execution_id = execution.map(field::display),
        );
        if record.as_ref().is_some_and(|record| record.boot_id != boot) {
            span.in_scope(|| supervisor.fences.release(run, "the worker has booted since"))?;
            continue;
        }
        let held = supervisor.slots.reserve(|account| {
            record.as_ref().is_none_or(|record| record.uids.contains(&account.uid))
        });
        supervisor.fences.note(run, execution);
        // Nobody has watched this run since the crash, so look for its accounts' processes outside
        // the cgroup too.
        let owners = record.map(|record| record.uids).unwrap_or_default();
        retirements.push(retire(supervisor, run, held, owners).instrument(span));
    }
    // Errors need no handling here: a run that stays fenced has been logged, and keeps its slot.
    futures_util::future::join_all(retirements).await;
    Ok(())
}
