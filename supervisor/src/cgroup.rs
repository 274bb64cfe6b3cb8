//! A run's slice in the cgroup tree.
//!
//! cgroups-rs makes the requests. Every observation is read from the kernel's own files, because
//! the library reports what was asked for, and an unreadable limit as no limit.

use std::{fs, io, os::unix::fs::FileExt, path::PathBuf, time::Duration};

use cgroups_rs::fs::{freezer::FreezerController, hierarchies::V2};
use rustix::io::Errno;
use stillmade_policy::{Role, unit::Names};
use stillmade_protocol::RunId;
use tokio::{
    io::Interest,
    time::{Instant, timeout},
};

use crate::{
    error::{Context, Result},
    reactor,
};

const ROOT: &str = "/sys/fs/cgroup";
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel can drop the last notification of a cgroup that is being removed.
const RECHECK: Duration = Duration::from_millis(250);

pub struct Cgroup {
    slice: PathBuf,
    names: Names,
}

impl Cgroup {
    pub fn of(run: RunId) -> Self {
        let names = Names::of(run);
        Self { slice: format!("{ROOT}{}", names.slice_cgroup()).into(), names }
    }

    pub fn read(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.slice.join(file)).context(format!("read the run's {file}"))
    }

    /// `None` if the service has no such file.
    pub fn read_service(&self, role: Role, file: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.slice.join(self.names.service(role)).join(file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).context(format!("read the service's {file}")),
        }
    }

    /// The number after `key`. For a file that holds only a number, the key is empty.
    pub fn counter(&self, file: &str, key: &str) -> Result<u64> {
        let text = self.read(file)?;
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
        value.ok_or("it is absent").context(format!("read {key:?} in the run's {file}"))
    }

    /// Returns once the kernel confirms that every process has stopped.
    pub async fn freeze(&self) -> Result<()> {
        self.freezer().freeze().context("ask for a freeze")?;
        self.await_event("frozen 1").await.context("freeze the run")
    }

    pub fn thaw(&self) -> Result<()> {
        self.freezer().thaw().context("thaw the run")
    }

    /// Works on a frozen cgroup too, and lets none of its code run again.
    pub fn kill(&self) -> Result<()> {
        cgroups_rs::fs::Cgroup::load(Box::new(V2::new()), &self.slice)
            .kill()
            .context("kill the run")
    }

    /// Succeeds only on seeing the cgroup empty or removed.
    pub async fn drain(&self) -> Result<()> {
        // A failed kill shows below, and a removed cgroup needs none.
        let _ = self.kill();
        match self.await_event("populated 0").await {
            Err(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NODEV)) =>
            {
                Ok(())
            }
            other => other.context("see the run's cgroup empty"),
        }
    }

    fn freezer(&self) -> FreezerController {
        FreezerController::new(self.slice.clone(), ROOT.into(), true)
    }

    async fn await_event(&self, wanted: &str) -> io::Result<()> {
        let file = fs::File::open(self.slice.join("cgroup.events"))?;
        let events = reactor::register(file, Interest::PRIORITY)?;
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        loop {
            let mut text = [0; 256];
            let length = events.get_ref().read_at(&mut text, 0)?;
            if text[..length].split(|byte| *byte == b'\n').any(|line| line == wanted.as_bytes()) {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(io::Error::other(format!("no {wanted:?} within {SETTLE_TIMEOUT:?}")));
            }
            if let Ok(changed) = timeout(RECHECK, events.ready(Interest::PRIORITY)).await {
                changed?.clear_ready();
            }
        }
    }
}
