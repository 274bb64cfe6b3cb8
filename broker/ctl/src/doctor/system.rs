//! Tests what the worker needs from the kernel and systemd. These checks need root, but work while
//! both daemons are down.

use std::{
    error::Error,
    fs::{self, File},
    thread,
};

use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use rustix::mount::{FsOpenFlags, fsopen};
use stillmade_protocol::{ExecutionId, daemon, journal};
use tracing::info;

use super::checks::Checks;
use crate::{
    error::{AtPath, CommandError, Result, refuse},
    program,
};

/// A description of what worked, or the error.
type CheckResult = Result<&'static str>;

/// A requirement's name, the function that tests it, and the advice to print if the test fails.
type SystemCheck = (&'static str, fn() -> CheckResult, &'static str);

const REQUIREMENTS: [SystemCheck; 9] = [
    (
        "config",
        configuration,
        "Correct that line, then: systemctl reset-failed; systemctl restart stillmade-supervisor stillmade-broker",
    ),
    ("dbus", bus, "Install dbus or dbus-broker, then: systemctl start dbus.socket"),
    ("systemd", private_pids, "Use systemd 257 or later, on a kernel with CONFIG_PID_NS"),
    (
        "namespaces",
        namespaces,
        "Use a VM, not a container, and set no user.max_*_namespaces sysctl to 0",
    ),
    (
        "cgroups",
        cgroups,
        "Boot with cgroup v2 and its cpu, memory and pids controllers: without cgroup_disable= or swapaccount=0",
    ),
    ("seccomp", seccomp, "Use a kernel with CONFIG_SECCOMP_FILTER"),
    ("landlock", landlock, "Use Linux 6.12 or later, with landlock in its lsm= boot parameter"),
    (
        "mounts",
        file_systems,
        "modprobe -a erofs overlay loop; or install the package with the kernel's other modules",
    ),
    (
        "journal",
        persistent_journal,
        "Set Storage=persistent in journald.conf, then: systemctl restart systemd-journald; journalctl --flush",
    ),
];

pub fn examine(checks: &mut Checks) {
    for (name, examine, fix) in REQUIREMENTS {
        checks.record(name, examine().map(|seen| ((), seen)), fix);
    }
}

fn configuration() -> CheckResult {
    daemon::load_config().map(|_| "the configuration is valid").map_err(CommandError::refused)
}

fn bus() -> CheckResult {
    let systemd = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1"];
    let ping = ["org.freedesktop.DBus.Peer", "Ping"];
    program::run("busctl", &[["--timeout=10", "call"], systemd, ping].concat())?;
    Ok("systemd answers on the system bus")
}

fn private_pids() -> CheckResult {
    let pid = in_unit(&["PrivatePIDs=yes"], "echo $$")?;
    expect(pid.trim() == "1", "a unit was PID 1 of its own namespace", "PrivatePIDs= had no effect")
}

fn namespaces() -> CheckResult {
    let settings = [
        "PrivateNetwork=yes",
        "PrivateIPC=yes",
        "ProtectHostname=yes",
        "ProtectControlGroupsEx=strict",
    ];
    let theirs = in_unit(&settings, "readlink /proc/self/ns/*")?;
    for kind in ["mnt", "net", "ipc", "uts", "cgroup"] {
        let ours = fs::read_link(format!("/proc/1/ns/{kind}")).map_err(CommandError::refused)?;
        if theirs.lines().any(|line| ours == *line) {
            refuse!("a unit got no {kind} namespace of its own");
        }
    }
    Ok("a unit had its own mounts, network, IPC, host name and cgroup view")
}

fn cgroups() -> CheckResult {
    let settings = ["CPUQuota=50%", "MemoryMax=64M", "MemorySwapMax=0", "TasksMax=9"];
    let script = "cd /sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)
                  ls cgroup.freeze cgroup.kill memory.peak pids.peak >/dev/null
                  cat cpu.max memory.max memory.swap.max pids.max";
    let limits = in_unit(&settings, script)?;
    expect(
        limits == "50000 100000\n67108864\n0\n9\n",
        "the kernel took a unit's CPU, memory, swap and task limits",
        &format!("a unit's limits read {limits:?}"),
    )
}

/// `cd` is built into the shell, so this check does not depend on how any program words an error.
fn seccomp() -> CheckResult {
    let script = "if cd /; then echo allowed; else echo refused; fi";
    let answer = in_unit(&["SystemCallFilter=~chdir:EPERM"], script)?;
    expect(answer == "refused\n", "a filter refused a system call", "a filter had no effect")
}

/// Tests Landlock on a separate thread, because a ruleset confines the calling thread for good.
fn landlock() -> CheckResult {
    let confine = || -> Result<bool, Box<dyn Error + Send + Sync>> {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        ruleset
            .handle_access(AccessFs::from_all(ABI::V6))?
            .scope(Scope::from_all(ABI::V6))?
            .create()?
            .restrict_self()?;
        Ok(fs::read_dir("/").is_err())
    };
    let is_confined =
        thread::spawn(confine).join().expect("a panic aborts").map_err(CommandError::refused)?;
    expect(is_confined, "ABI 6 kept a thread from a folder", "a ruleset had no effect")
}

fn file_systems() -> CheckResult {
    for kind in ["erofs", "overlay", "tmpfs"] {
        fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC).at_path(kind.as_ref())?;
    }
    File::open("/dev/loop-control").at_path("/dev/loop-control".as_ref())?;
    Ok("the kernel has erofs, overlayfs, tmpfs and loop devices")
}

fn persistent_journal() -> CheckResult {
    let token = ExecutionId::random().to_string();
    journal::connect("stillmadectl").map_err(CommandError::refused)?;
    info!(
        message_id = journal::JOURNAL_TESTED,
        stillmade_token = token,
        "Testing that the journal persists"
    );
    program::run("journalctl", &["--sync"])?;
    let entry = format!("STILLMADE_TOKEN={token}");
    let found = program::run("journalctl", &["--quiet", "--directory=/var/log/journal", &entry]);
    expect(
        found.is_ok_and(|it| !it.is_empty()),
        "an entry reached /var/log/journal",
        "an entry did not reach /var/log/journal, so a reboot loses the audit trail",
    )
}

/// Returns what a script prints in a transient service.
fn in_unit(settings: &[&str], script: &str) -> Result<String> {
    let mut arguments = vec!["--quiet", "--wait", "--pipe", "--collect", "--expand-environment=no"];
    arguments
        .extend(settings.iter().chain(&["RuntimeMaxSec=30"]).flat_map(|it| ["--property", it]));
    program::run("systemd-run", &[&arguments[..], &["sh", "-ec", script]].concat())
}

fn expect(holds: bool, seen: &'static str, otherwise: &str) -> CheckResult {
    if holds { Ok(seen) } else { Err(CommandError::refused(otherwise)) }
}
