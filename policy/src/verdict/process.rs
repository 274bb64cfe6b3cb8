//! Checks a gate's cgroup, namespaces, account and capabilities.

use super::mismatch::{Mismatch, expect};

/// The namespaces that a job shares with nobody, by their names in `/proc/PID/ns`.
pub const NAMESPACES: [&str; 6] = ["mnt", "net", "pid", "ipc", "uts", "cgroup"];

/// The namespaces that a unit can be configured to share with another. systemd always creates the
/// other kinds anew.
pub const JOINABLE: [&str; 2] = ["net", "ipc"];

/// Once its module is loaded, each of these interfaces appears in every network namespace. They are
/// harmless, because they are down and have no route.
const FALLBACK_TUNNELS: &[&str] =
    &["tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"];

/// One kind of namespace, with the inode numbers that identify the gate's, the worker's and the
/// supervisor's.
#[derive(Clone)]
pub struct Namespace {
    pub kind: &'static str,
    pub gate: u64,
    pub worker: u64,
    pub supervisor: u64,
    /// For a kind in [`JOINABLE`], the `cgroup` file of every process in the gate's namespace.
    pub members: Vec<String>,
}

/// A process's `status` and `limits` files in `/proc`, which show its privileges.
#[derive(Clone)]
pub struct Powers {
    pub status: String,
    pub limits: String,
}

/// What `/proc` reports about a gate.
#[derive(Clone)]
pub struct Process {
    pub gate: Powers,
    /// The gate's child that will become the first command, once the gate has forked it.
    pub child: Option<Powers>,
    pub cgroup: String,
    pub net_dev: String,
    /// The `mountinfo` of the worker's PID 1, where `ip netns` pins a namespace.
    pub worker_mounts: String,
    pub namespaces: [Namespace; NAMESPACES.len()],
}

/// Proof that a gate is alone, unprivileged and in its own namespaces. The supervisor needs this
/// proof to enter those namespaces, because a mount meant for the job could otherwise land on the
/// worker.
#[must_use]
pub struct Isolated(());

pub fn process(cgroup: &str, uid: u32, gid: u32, seen: &Process) -> Result<Isolated, Mismatch> {
    expect("the cgroup", seen.cgroup.trim(), &format!("0::{cgroup}"))?;

    for Namespace { kind, gate, worker, supervisor, members } in &seen.namespaces {
        let is_pinned = seen.worker_mounts.contains(&format!(" {kind}:[{gate}] "));
        let is_shared = members.iter().any(|cgroup| *cgroup != seen.cgroup);
        if gate == worker || gate == supervisor || is_pinned || is_shared {
            return Err(Mismatch(format!("the job has no {kind} namespace of its own")));
        }
    }
    let interfaces = seen.net_dev.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    for name in interfaces.filter(|name| !FALLBACK_TUNNELS.contains(name)) {
        expect("a network interface", name, "lo")?;
    }

    let own_pid = columns(&seen.gate.status, "NSpid:")?.pop();
    expect("the gate's own PID", own_pid.unwrap_or_default(), "1")?;
    [&seen.gate].into_iter().chain(&seen.child).try_for_each(|it| unprivileged(uid, gid, it))?;
    Ok(Isolated(()))
}

fn unprivileged(uid: u32, gid: u32, seen: &Powers) -> Result<(), Mismatch> {
    let status = |key: &str| columns(&seen.status, &format!("{key}:"));
    expect("the UID", &status("Uid")?.join(" "), &format!("{uid} {uid} {uid} {uid}"))?;
    expect("the GID", &status("Gid")?.join(" "), &format!("{gid} {gid} {gid} {gid}"))?;
    for group in status("Groups")? {
        expect("a supplementary group", group, &gid.to_string())?;
    }
    for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
        expect(set, &status(set)?.concat(), "0000000000000000")?;
    }
    expect("NoNewPrivs", &status("NoNewPrivs")?.concat(), "1")?;
    let core = columns(&seen.limits, "Max core file size")?.join(" ");
    expect("the core dump limit", &core, "1 1 bytes")
}

fn columns<'a>(table: &'a str, label: &str) -> Result<Vec<&'a str>, Mismatch> {
    match table.lines().find_map(|line| line.strip_prefix(label)) {
        Some(rest) => Ok(rest.split_whitespace().collect()),
        None => Err(Mismatch(format!("the kernel does not report {label:?}"))),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A fixture, cut down from a held gate's files.
    fn powers() -> Powers {
        Powers {
            status: "Name:\tgate\nUid:\t990\t990\t990\t990\nGid:\t991\t991\t991\t991\n\
                     Groups:\t991 \nNSpid:\t612\t1\nCapInh:\t0000000000000000\n\
                     CapPrm:\t0000000000000000\nCapEff:\t0000000000000000\n\
                     CapBnd:\t0000000000000000\nCapAmb:\t0000000000000000\nNoNewPrivs:\t1\n"
                .into(),
            limits: "Max core file size        1                    1                    bytes \n"
                .into(),
        }
    }

    fn gate() -> Process {
        Process {
            gate: powers(),
            child: Some(Powers { status: powers().status.replace("612\t1", "613\t2"), ..powers() }),
            cgroup: "0::/run.slice/job.service\n".into(),
            net_dev: "Inter-|   Receive\n face |bytes\n    lo: 0 0\n  sit0: 0 0\n".into(),
            worker_mounts: "9 1 0:4 net:[7] /run/netns/other rw - nsfs nsfs rw\n".into(),
            namespaces: NAMESPACES.map(|kind| Namespace {
                kind,
                gate: 3,
                worker: 1,
                supervisor: 2,
                members: Vec::new(),
            }),
        }
    }

    fn judge(seen: &Process) -> Result<Isolated, Mismatch> {
        process("/run.slice/job.service", 990, 991, seen)
    }

    pub fn isolated() -> Isolated {
        judge(&gate()).unwrap()
    }

    fn assert_refused(seen: &Process, named: &str) {
        let Err(Mismatch(reason)) = judge(seen) else { panic!("{named} was let through") };
        assert!(reason.contains(named), "{named}: {reason}");
    }

    #[test]
    fn any_privilege_is_a_mismatch() {
        for (good, bad, named) in [
            ("990\t990\t990\t990", "990\t990\t0\t990", "UID"),
            ("991\t991\t991\t991", "0\t0\t0\t0", "GID"),
            ("Groups:\t991", "Groups:\t991 4", "supplementary"),
            ("CapInh:\t0", "CapInh:\t1", "CapInh"),
            ("CapPrm:\t0", "CapPrm:\t1", "CapPrm"),
            ("CapEff:\t0", "CapEff:\t1", "CapEff"),
            ("CapBnd:\t0", "CapBnd:\t1", "CapBnd"),
            ("CapAmb:\t0", "CapAmb:\t1", "CapAmb"),
            ("NoNewPrivs:\t1", "NoNewPrivs:\t0", "NoNewPrivs"),
            ("NoNewPrivs:\t1", "", "does not report"),
            ("612\t1", "612", "PID"),
        ] {
            let changed = Powers { status: powers().status.replace(good, bad), ..powers() };
            assert_refused(&Process { gate: changed, ..gate() }, named);
        }
        let dumping = Powers { limits: "Max core file size 0 unlimited bytes".into(), ..powers() };
        assert_refused(&Process { gate: dumping.clone(), ..gate() }, "core dump");
        assert_refused(&Process { child: Some(dumping), ..gate() }, "core dump");
    }

    #[test]
    fn any_shared_namespace_or_other_cgroup_is_a_mismatch() {
        for (index, kind) in NAMESPACES.into_iter().enumerate() {
            for shared in [1, 2] {
                let mut seen = gate();
                seen.namespaces[index].gate = shared;
                assert_refused(&seen, &format!("no {kind} namespace"));
            }
        }
        let (mut pinned, mut joined) = (gate(), gate());
        pinned.namespaces[1].gate = 7;
        joined.namespaces[1].members.push("0::/system.slice/x\n".into());
        assert_refused(&pinned, "no net namespace");
        assert_refused(&joined, "no net namespace");
        assert_refused(&Process { net_dev: "lo: 0\n veth0: 0".into(), ..gate() }, "veth0");
        assert_refused(&Process { cgroup: "0::/system.slice/x".into(), ..gate() }, "cgroup");
    }
}
