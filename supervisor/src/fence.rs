//! A fence is a durable note that a run may have processes.
//!
//! It is written before the run's units start, and removed only on seeing their cgroup empty or
//! gone, or a different boot. Until then the run's accounts are not used again.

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

/// The file is named after the run, so even an unreadable one says which cgroup to look at.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    format_version: u32,
    boot_id: String,
    /// Absent if the run was started as a spare.
    execution: Option<ExecutionId>,
    profile: String,
    uids: Vec<u32>,
}

/// The fences on disk.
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

    /// A spare's file stays as it is. After a crash, the broker asks for the run by its ID.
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

    /// The removal is not synced: a fence that a power cut brings back is from another boot.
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

/// Ends a run and releases its fence. If that fails, a task keeps `held` and goes on trying.
/// No process of `owners` may remain either, in any cgroup.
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
    // A slice stays frozen when it is empty, and systemd hangs if it starts a unit in one.
    // This fails only where the cgroup is gone.
    let _ = cgroup.thaw();
    supervisor.systemd.stop(&Names::of(run).slice).await?;
    // A start that was still pending could have filled it again before the stop.
    cgroup.drain().await?;
    strays::expect_none(owners).await?;
    supervisor.fences.release(run, "its cgroup is empty")
}

/// Retires the runs of an earlier supervisor. A live job is never adopted.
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
        // Nobody has watched this run since the crash, so its accounts are searched too.
        let owners = record.map(|record| record.uids).unwrap_or_default();
        retirements.push(retire(supervisor, run, held, owners).instrument(span));
    }
    // Whatever stays fenced has been logged, and keeps its slot.
    futures_util::future::join_all(retirements).await;
    Ok(())
}

/// `None` if a crash cut the write short.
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
