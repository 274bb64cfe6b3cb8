//! A fence is a file on disk which records that a run may still have processes.
//!
//! The fence is written before the run's units start. It is removed only when the run's cgroup is
//! seen empty or gone, or the worker has rebooted. Until then, no other run gets the same accounts.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use stillmade_policy::{Profile, unit::Names};
use stillmade_protocol::{ExecutionId, RunId, journal, supervisor::Fence};
use tracing::{Instrument, error, field, info, info_span};

use crate::{
    Supervisor,
    cgroup::Cgroup,
    disk,
    error::{Context, Error, Result, blocking, storage},
    kernel,
    slots::Account,
    strays,
};

const FOLDER: &str = "/var/lib/stillmade/fences";
const FORMAT_VERSION: u32 = 1;
const RETRY: Duration = Duration::from_secs(5);

/// The contents of a fence file. The file is named after the run, so even an unreadable fence
/// identifies the cgroup to check.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    format_version: u32,
    boot_id: String,
    /// A run that was started as a spare has no job yet, and so no execution ID.
    execution: Option<ExecutionId>,
    profile: String,
    uids: Vec<u32>,
}

/// An in-memory list of the fence files, for reporting to the broker.
#[derive(Default)]
pub struct Fences(Mutex<HashMap<RunId, Fence>>);

impl Fences {
    pub async fn write(
        &self,
        run: RunId,
        execution: Option<ExecutionId>,
        profile: &Profile,
        accounts: &[Account],
    ) -> Result<()> {
        let record = Record {
            format_version: FORMAT_VERSION,
            boot_id: boot_id()?,
            execution,
            profile: profile.name.into(),
            uids: accounts.iter().map(|account| account.uid).collect(),
        };
        self.note(run, execution);
        let write = move || -> io::Result<()> {
            disk::check_room(File::open(FOLDER)?, 0)?;
            let mut file = File::create_new(path(run))?;
            file.write_all(&serde_json::to_vec(&record)?)?;
            file.sync_all()?;
            File::open(FOLDER)?.sync_all()
        };
        blocking(move || write().map_err(|it| storage("write the fence", it))).await?;
        let stillmade_uid = accounts[0].uid;
        match execution {
            Some(execution) => self.assign(run, execution, stillmade_uid),
            None => info!(message_id = journal::SPARE_FENCED, stillmade_uid, "Fenced spare {run}"),
        }
        Ok(())
    }

    /// Records which job has taken a run. A spare's file is not rewritten, because after a crash
    /// the broker looks a run up by the run's own ID.
    pub fn assign(&self, run: RunId, execution: ExecutionId, stillmade_uid: u32) {
        self.note(run, Some(execution));
        info!(message_id = journal::FENCE_WRITTEN, stillmade_uid, "Fenced run {run}");
    }

    pub fn list(&self) -> Vec<Fence> {
        self.table().values().cloned().collect()
    }

    fn note(&self, run: RunId, execution: Option<ExecutionId>) {
        self.table().insert(run, Fence { run, execution, obstacle: None });
    }

    /// The removal needs no sync. If a power cut brings the fence back, its boot ID shows that the
    /// run is over.
    fn release(&self, run: RunId, evidence: &str) -> Result<()> {
        match fs::remove_file(path(run)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => other.context("remove the fence")?,
        }
        self.table().remove(&run);
        info!(message_id = journal::FENCE_RELEASED, "Released the fence of run {run}: {evidence}");
        Ok(())
    }

    fn table(&self) -> MutexGuard<'_, HashMap<RunId, Fence>> {
        self.0.lock().expect("a panic aborts")
    }
}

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

/// Returns `None` for an unreadable fence, such as one whose write was cut short by a crash.
fn read(file: &Path) -> Option<Record> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn path(run: RunId) -> PathBuf {
    format!("{FOLDER}/{run}.json").into()
}

fn boot_id() -> Result<String> {
    let text = kernel::read("/proc/sys/kernel/random/boot_id").context("read the boot ID")?;
    Ok(text.trim().into())
}
