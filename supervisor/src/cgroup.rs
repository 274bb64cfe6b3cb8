//! Controls and observes the cgroup of a run's slice.
//!
//! The cgroups-rs library freezes, thaws and kills. Observations come straight from the kernel's
//! files, because the library reports the state that was requested, and reports an unreadable limit
//! as no limit.

use std::{
    collections::HashMap, fs::File, io, os::unix::fs::FileExt, path::PathBuf, sync::Mutex,
    time::Duration,
};

use cgroups_rs::fs::{freezer::FreezerController, hierarchies::V2};
use rustix::{fs::fstatvfs, io::Errno};
use stillmade_policy::{
    Limits, Profile, Role,
    unit::Names,
    verdict::{self, LimitFiles, SERVICE_LIMITS},
};
use stillmade_protocol::RunId;
use tokio::{
    io::Interest,
    time::{Instant, timeout},
};

use crate::{
    error::{Context, Result, mismatch},
    kernel,
    mounts::Scratch,
};

const ROOT: &str = "/sys/fs/cgroup";
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often to read `cgroup.events` without a notification. The kernel can drop the last
/// notification of a cgroup that is being removed.
const RECHECK: Duration = Duration::from_millis(250);

pub struct Cgroup {
    slice: PathBuf,
    names: Names,
    /// Control files stay open because most are read several times for each job. Every read still
    /// returns the current value.
    files: Mutex<HashMap<String, File>>,
}

impl Cgroup {
    pub fn of(run: RunId) -> Self {
        let names = Names::of(run);
        Self {
            slice: format!("{ROOT}{}", names.slice_cgroup()).into(),
            names,
            files: Mutex::default(),
        }
    }

    /// Returns the limits in force, or an error if they differ from the profile's.
    pub fn check_limits(&self, profile: &Profile, scratch: &Scratch) -> Result<Limits> {
        let scratch = fstatvfs(&scratch.work).context("measure scratch")?;
        let service = |role: &Role| {
            let [cpu, memory, throttle, pids] =
                SERVICE_LIMITS.map(|file| self.read_service(*role, file));
            Ok([cpu?, memory?, throttle?, pids?])
        };
        let seen = LimitFiles {
            services: profile.roles.iter().map(service).collect::<Result<_>>()?,
            cpu_max: self.read("cpu.max")?,
            memory_max: self.read("memory.max")?,
            memory_swap_max: self.read("memory.swap.max")?,
            pids_max: self.read("pids.max")?,
            scratch_bytes: scratch.f_blocks * scratch.f_frsize,
            scratch_inodes: scratch.f_files,
        };
        verdict::limits(profile, &seen).map_err(mismatch)
    }

    fn read(&self, file: &str) -> Result<String> {
        self.read_current(file).context(format!("read the run's {file}"))
    }

    /// Returns `None` if the file is absent, as it is when the service's controller is off.
    fn read_service(&self, role: Role, file: &str) -> Result<Option<String>> {
        match self.read_current(&format!("{}/{file}", self.names.service(role))) {
            Err(error) if is_gone(&error) => Ok(None),
            other => other.map(Some).context(format!("read the service's {file}")),
        }
    }

    fn read_current(&self, name: &str) -> io::Result<String> {
        let mut files = self.files.lock().expect("a panic aborts");
        // An open file fails once its controller is turned off. The controller may be on again, so
        // try the path afresh.
        if let Some(text) = files.get(name).and_then(|file| head(file).ok()) {
            return Ok(text);
        }
        let file = File::open(self.slice.join(name))?;
        head(&file).inspect(|_| _ = files.insert(name.into(), file))
    }

    /// Reads the number after `key` in a control file. Pass an empty key for a file that holds only
    /// a number.
    pub fn counter(&self, file: &str, key: &str) -> Result<u64> {
        let text = self.read(file)?;
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
        value.ok_or("it is absent").context(format!("read {key:?} in the run's {file}"))
    }

    pub fn cpu_microseconds(&self) -> Result<u64> {
        self.counter("cpu.stat", "usage_usec ")
    }

    /// Returns once the kernel confirms that every process has stopped.
    pub async fn freeze(&self) -> Result<()> {
        self.freezer().freeze().context("ask for a freeze")?;
        self.await_event("frozen 1").await.context("freeze the run")
    }

    pub fn thaw(&self) -> Result<()> {
        self.freezer().thaw().context("thaw the run")
    }

    /// Kills every process. A frozen cgroup needs no thaw first, so none of its code runs again.
    pub fn kill(&self) -> Result<()> {
        cgroups_rs::fs::Cgroup::load(Box::new(V2::new()), &self.slice)
            .kill()
            .context("kill the run")
    }

    /// Kills the run, and succeeds only after seeing the cgroup empty or removed.
    pub async fn drain(&self) -> Result<()> {
        // If the kill fails, the wait below times out. A removed cgroup needs no kill.
        let _ = self.kill();
        match self.await_event("populated 0").await {
            Err(error) if is_gone(&error) => Ok(()),
            other => other.context("see the run's cgroup empty"),
        }
    }

    fn freezer(&self) -> FreezerController {
        FreezerController::new(self.slice.clone(), ROOT.into(), true)
    }

    async fn await_event(&self, wanted: &str) -> io::Result<()> {
        let file = File::open(self.slice.join("cgroup.events"))?;
        let events = kernel::register(file, Interest::PRIORITY)?;
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        loop {
            if head(events.get_ref())?.lines().any(|line| line == wanted) {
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

/// Reads only the start of a control file, which holds every value that the supervisor needs.
fn head(file: &File) -> io::Result<String> {
    let mut text = [0; 512];
    file.read_at(&mut text, 0).map(|length| String::from_utf8_lossy(&text[..length]).into())
}

fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NODEV))
}
