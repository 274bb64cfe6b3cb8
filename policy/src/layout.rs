//! The machine as a job sees it: its folders, its account and its environment.

use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

use crate::{Profile, display};

/// How many job accounts the package creates. Each role of a run has its own account.
pub const ACCOUNTS: usize = 64;

pub const HOSTNAME: &str = "stillmade";
pub const WORK: &str = "/work";
pub const HOME: &str = "/home/job";
pub const SOURCE_OVERLAY: &str = "/work/src";
pub const GATE: &str = "/run/stillmade/gate";
/// The socket on which a gate reaches the supervisor. The socket and the gate's program are both
/// unmounted before the job starts.
pub const GATE_SOCKET: &str = "/run/stillmade/gate.sock";
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The Git proxy's address inside a fetch job. It is not 127.0.0.1, because a Git server on the
/// worker itself could have that address and the same port.
pub const PROXY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 80), 8080);

/// The folders that a job can write to. All are on one tmpfs, so one size limit covers them.
pub const SCRATCH: [&str; 5] = [WORK, HOME, "/tmp", "/var/tmp", "/dev/shm"];

/// These files are generated for each run, because a runtime image cannot know the job's UID.
pub const ACCOUNT_FILES: [&str; 2] = ["/etc/passwd", "/etc/group"];

/// The folders of a runtime that a package layer lies over.
pub const LAYER_FOLDERS: [&str; 2] = ["/usr", "/etc"];

/// A job may read and write these devices, and open no other.
pub const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];

/// The parts of `/sys` that C libraries, allocators and thread pools consult. The rest describes
/// the worker's hardware, and is closed.
pub const READABLE_SYSFS: &[&str] =
    &["/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/fs/cgroup", "/sys/kernel/mm"];

/// The date of every staged file, 2020-01-01. A constant date makes builds reproducible. This one
/// is later than ZIP's epoch, and earlier than anything that a job writes.
pub const STAGED_FILE_UNIX_SECONDS: i64 = 1_577_836_800;

/// Where a sealed tree appears, read-only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TreeMount {
    App,
    Src,
    Restore,
    Inputs,
    /// The tree is a package layer, which adds to the runtime's [`LAYER_FOLDERS`].
    Layer,
}

impl TreeMount {
    pub const fn path(self) -> &'static str {
        match self {
            Self::App => "/app",
            Self::Src => "/src",
            Self::Restore => "/restore",
            Self::Inputs => "/inputs",
            Self::Layer => LAYER_FOLDERS[0],
        }
    }

    /// Lists every mount point that the tree adds to a job.
    pub fn points(self) -> Vec<&'static str> {
        if self == Self::Layer { LAYER_FOLDERS.into() } else { vec![self.path()] }
    }

    /// Whether the supervisor keeps the staged copy for later jobs. State and inputs are not kept,
    /// because they are seldom used twice and must go when their project is deleted.
    pub const fn is_cached(self) -> bool {
        matches!(self, Self::App | Self::Src | Self::Layer)
    }
}

/// Whether a layer may have a file or link at this relative path. The folders of a layer and the
/// account files are mount points, so a link in their place could redirect a mount.
pub fn may_be_in_layer(path: &str) -> bool {
    let below = |point: &str| path.strip_prefix(&point[1..]);
    let is_inside = |point| below(point).is_some_and(|rest| rest.starts_with('/'));
    LAYER_FOLDERS.into_iter().any(is_inside)
        && !ACCOUNT_FILES.into_iter().any(|file| below(file) == Some("") || is_inside(file))
}

pub fn account_name(index: usize) -> String {
    format!("stillmade-job-{index}")
}

/// The texts of [`ACCOUNT_FILES`].
pub fn account_files(uid: u32, gid: u32) -> [String; 2] {
    [
        format!(
            "root:x:0:0:root:/root:/usr/sbin/nologin\n\
             job:x:{uid}:{gid}:StillMade job:{HOME}:/bin/bash\n\
             nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"
        ),
        format!("root:x:0:\njob:x:{gid}:\nnogroup:x:65534:\n"),
    ]
}

/// A job's whole environment. Nothing is inherited from systemd.
pub fn environment(profile: &Profile) -> Vec<(String, String)> {
    let parallelism = profile.parallelism().to_string();
    let memory_bytes = profile.limits.memory_bytes.to_string();
    // Compilers use this date instead of the clock, which makes builds reproducible.
    let date = STAGED_FILE_UNIX_SECONDS.to_string();
    let date = profile.overlays_source.then_some(("SOURCE_DATE_EPOCH", date.as_str()));
    [
        ("PATH", PATH),
        ("HOME", HOME),
        ("USER", "job"),
        ("LOGNAME", "job"),
        ("SHELL", "/bin/bash"),
        ("PWD", WORK),
        ("TMPDIR", "/tmp"),
        ("LANG", "C.UTF-8"),
        ("TZ", "UTC"),
        ("TERM", "dumb"),
        // CMake and OpenMP would otherwise start a worker for each core, and could exceed the
        // memory limit.
        ("CMAKE_BUILD_PARALLEL_LEVEL", &parallelism),
        ("OMP_NUM_THREADS", &parallelism),
        // The memory limit is set on the run's slice, which the job cannot see, so tell the job
        // directly.
        ("STILLMADE_MEMORY_BYTES", &memory_bytes),
    ]
    .into_iter()
    .chain(date)
    .chain(display::ENVIRONMENT.into_iter().filter(|_| profile.has_display()))
    .chain(profile.has_display().then_some(("LP_NUM_THREADS", parallelism.as_str())))
    .map(|(name, value)| (name.into(), value.into()))
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_cannot_replace_a_mount_point() {
        for good in ["usr/bin/a", "etc/passwd-", "etc/groups/a"] {
            assert!(may_be_in_layer(good), "{good}");
        }
        for bad in ["usr", "etc", "usrx/a", "opt/a", "etc/passwd", "etc/group/a"] {
            assert!(!may_be_in_layer(bad), "{bad}");
        }
    }
}
