//! Derives the properties of a run's systemd units from its profile.
//!
//! The properties are only requests: systemd skips a setting that it cannot apply, and a drop-in
//! can override any setting. So [`crate::verdict`] checks what the kernel really enforces.

use std::fmt::Display;

use crate::{Profile, Role, config::Budget, layout};

pub const SUPERVISOR: &str = "stillmade-supervisor.service";
/// This unit saves the open sessions when it stops, and is ordered to stop before either daemon.
const SESSIONS_GUARD: &str = "stillmade-sessions.service";
/// The parent of every run's slice.
pub const JOBS_SLICE: &str = "stillmade-jobs.slice";
/// [`JOBS_SLICE`] below the root of the cgroup tree.
pub const JOBS_CGROUP: &str = "/stillmade.slice/stillmade-jobs.slice";
pub const RUNTIMES: &str = "/run/stillmade/runtimes";
pub const INSTALLED_GATE: &str = "/usr/libexec/stillmade/gate";
/// The `RuntimeDirectory=` of [`SUPERVISOR`].
const GATE_SOCKETS: &str = "/run/stillmade/gates";

const USEC_PER_SECOND: u64 = 1_000_000;
const INFINITY: u64 = u64::MAX;
/// The supervisor enforces a job's deadline, and systemd's `RuntimeMaxSec=` is only a backstop. The
/// backstop needs this margin, because systemd also counts the time spent staging and frozen.
const BACKSTOP_MARGIN_SECONDS: u64 = 900;
/// A spare run is replaced at this age, because systemd's backstop also counts the time that a
/// spare waits.
pub const SPARE_SECONDS: u64 = 900;

/// A property's value, by its D-Bus type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Bool(bool),
    I32(i32),
    U32(u32),
    U64(u64),
    Text(String),
    Texts(Vec<String>),
    /// A program without arguments.
    Command(&'static str),
    /// Bind mounts, each as a path on the worker and a path in the unit.
    Binds(Vec<(String, &'static str)>),
    /// A signal, in a set of exit statuses.
    Signal(i32),
}

pub type Properties = Vec<(&'static str, Value)>;

/// The names of one run's units. A name is never used again.
pub struct Names {
    pub slice: String,
    run: String,
}

impl Names {
    pub fn of(run: impl Display) -> Self {
        Self { slice: format!("stillmade-jobs-{run}.slice"), run: run.to_string() }
    }

    pub fn service(&self, role: Role) -> String {
        match role {
            Role::Job => format!("stillmade-job-{}.service", self.run),
            _ => format!("stillmade-job-{}-{}.service", self.run, role.name()),
        }
    }

    pub fn slice_cgroup(&self) -> String {
        format!("{JOBS_CGROUP}/{}", self.slice)
    }

    pub fn service_cgroup(&self, role: Role) -> String {
        format!("{}/{}", self.slice_cgroup(), self.service(role))
    }
}

fn text(value: &str) -> Value {
    Value::Text(value.into())
}

/// Returns the CPU quota property. `None` sets no limit.
pub fn cpu_quota(percent: Option<u64>) -> (&'static str, Value) {
    ("CPUQuotaPerSecUSec", Value::U64(percent.map_or(INFINITY, |it| it * USEC_PER_SECOND / 100)))
}

pub fn budget(budget: &Budget) -> Properties {
    vec![
        cpu_quota(budget.cpu_percent()),
        ("MemoryMax", Value::U64(budget.memory_bytes().unwrap_or(INFINITY))),
    ]
}

/// The limits are set on the slice, because its counters can still be read after the service's
/// processes have gone.
pub fn slice(Profile { limits, name, .. }: &Profile) -> Properties {
    vec![
        ("Description", Value::Text(format!("StillMade limits of {name}"))),
        cpu_quota(Some(limits.cpu_percent)),
        ("MemoryMax", Value::U64(limits.memory_bytes)),
        ("MemorySwapMax", Value::U64(limits.swap_bytes)),
        ("TasksMax", Value::U64(limits.tasks)),
    ]
}

/// Describes a service that runs only the gate, in the runtime image. The job's commands and files
/// never pass through systemd.
pub fn service(
    profile: &Profile,
    role: Role,
    names: &Names,
    account: &str,
    runtime: &str,
    purpose: &str,
) -> Properties {
    use Value::{Binds, Bool, Command, I32, Signal, Texts, U32, U64};
    let waiting_seconds = if profile.keeps_spare { SPARE_SECONDS } else { 0 };
    let backstop_seconds = waiting_seconds + profile.limits.wall_seconds + BACKSTOP_MARGIN_SECONDS;
    let needs = Texts(vec![SUPERVISOR.into(), runtime_unit(runtime)]);
    let socket = gate_socket(&names.service(role));
    let binds = vec![(INSTALLED_GATE.into(), layout::GATE), (socket, layout::GATE_SOCKET)];
    let outlives = profile.has_display().then(|| SESSIONS_GUARD.into());
    vec![
        ("Description", Value::Text(format!("StillMade {} {purpose}", role.name()))),
        // Lifetime.
        ("Slice", text(&names.slice)),
        ("BindsTo", needs.clone()),
        ("After", needs),
        ("Before", Texts(Vec::from_iter(outlives))),
        // PrivatePIDs= makes systemd fork. If systemd 257 reaps the parent before it learns of the
        // child, it concludes that the main process has ended. ExitType=main would then kill the
        // gate. So would Type=exec, by closing a pipe that the child has yet to write to.
        ("Type", text("simple")),
        ("ExitType", text("cgroup")),
        // Only SIGKILL ends a frozen process, so SIGKILL counts as the service's normal end.
        ("KillSignal", I32(libc::SIGKILL)),
        ("SuccessExitStatus", Signal(libc::SIGKILL)),
        ("CollectMode", text("inactive-or-failed")),
        ("RuntimeMaxUSec", U64(backstop_seconds * USEC_PER_SECOND)),
        // The command. systemd would expand `$` and `%`, so the job's commands go to the gate as
        // data instead.
        ("ExecStart", Command(layout::GATE)),
        ("BindReadOnlyPaths", Binds(binds)),
        ("StandardInput", text("null")),
        ("StandardOutput", text("null")),
        ("StandardError", text("null")),
        // Identity.
        ("User", text(account)),
        ("CapabilityBoundingSet", U64(0)),
        ("NoNewPrivileges", Bool(true)),
        ("KeyringMode", text("private")),
        ("UMask", U32(0o022)),
        // What the unit can see.
        ("RootDirectory", Value::Text(runtime_root(runtime))),
        ("MountAPIVFS", Bool(true)),
        ("BindLogSockets", Bool(false)),
        ("PrivateDevices", Bool(true)),
        ("PrivateNetwork", Bool(true)),
        ("PrivateIPC", Bool(true)),
        ("PrivatePIDs", text("yes")),
        ("ProtectHostname", Bool(true)),
        ("ProtectControlGroupsEx", text("strict")),
        // Resources. The supervisor, not systemd, decides what an OOM kill means.
        ("TasksMax", U64(INFINITY)),
        ("OOMPolicy", text("continue")),
        ("OOMScoreAdjust", I32(0)),
        // A core dump would hand the job's memory to a helper outside the sandbox. The kernel
        // starts that helper unless the limit is exactly 1. No limit stops a dump to a socket, so
        // the gate also excludes all memory from dumps.
        ("LimitCORE", U64(1)),
        ("LimitCORESoft", U64(1)),
    ]
}

/// Where the supervisor listens for the gate of one service.
pub fn gate_socket(service: &str) -> String {
    format!("{GATE_SOCKETS}/{service}")
}

pub fn runtime_root(digest: impl Display) -> String {
    format!("{RUNTIMES}/{digest}")
}

/// systemd requires a mount unit to be named after its mount point.
pub fn runtime_unit(digest: impl Display) -> String {
    format!("{}.mount", runtime_root(digest)[1..].replace('/', "-"))
}

/// systemd mounts each runtime, because units cannot see the mounts that the supervisor makes in
/// its own namespace.
pub fn runtime_mount(image: &str) -> Properties {
    vec![
        ("Description", text("StillMade runtime")),
        ("What", text(image)),
        ("Type", text("erofs")),
        ("Options", text("loop,ro,nosuid,nodev")),
        ("CollectMode", text("inactive-or-failed")),
        // Stopping the jobs' slice unmounts the runtime, so removing the package leaves no mount
        // behind.
        ("StopPropagatedFrom", Value::Texts(vec![JOBS_SLICE.into()])),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CMAKE;

    #[test]
    fn the_slice_carries_the_profile_in_systemds_units() {
        let properties = slice(&CMAKE);
        for expected in [
            ("CPUQuotaPerSecUSec", Value::U64(1_500_000)),
            ("MemoryMax", Value::U64(1_610_612_736)),
            ("MemorySwapMax", Value::U64(0)),
            ("TasksMax", Value::U64(128)),
        ] {
            assert!(properties.contains(&expected), "{expected:?}");
        }
    }
}
