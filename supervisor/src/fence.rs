//! A fence is a file on disk which records that a run may still have processes.
//!
//! The fence is written before the run's units start. It is removed only when the run's cgroup is
//! seen empty or gone, or the worker has rebooted. Until then, no other run gets the same accounts.

pub mod retirement;

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
};

use serde::{Deserialize, Serialize};
use stillmade_policy::Profile;
use stillmade_protocol::{ExecutionId, RunId, journal, supervisor::Fence};
use tracing::info;

use crate::{
    account::Account,
    disk,
    error::{Context, Result, blocking, storage},
    kernel,
};

const FOLDER: &str = "/var/lib/stillmade/fences";
const FORMAT_VERSION: u32 = 1;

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
