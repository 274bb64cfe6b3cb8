//! Checks a gate's mount table against the list of allowed mounts.

use super::{mismatch::Mismatch, process::Isolated};
use crate::{
    Profile, Role, cores, display,
    layout::{self, TreeMount},
};

/// A gate's mounts, and what is needed to tell where each comes from.
#[derive(Clone)]
pub struct MountTables {
    /// The gate's `mountinfo`.
    pub gate: String,
    /// The `mountinfo` of the worker's PID 1.
    pub worker: String,
    /// Both device numbers have the form `major:minor`, as in `mountinfo`.
    pub runtime_device: String,
    pub scratch_device: String,
}

/// Proof that an isolated gate sees the allowed mounts and no others. Releasing a gate requires
/// this proof.
#[must_use]
pub struct Enclosed(());

#[derive(Clone, Copy)]
enum Origin {
    /// The whole of the runtime's image.
    Runtime,
    Scratch,
    /// A file system of this type that the worker does not have mounted itself.
    Fresh(&'static str),
    /// Any file system of this type.
    Kernel(&'static str),
    /// A staged tree, which lies on the worker's disk.
    Staged,
}

struct Mount<'a> {
    device: &'a str,
    root: &'a str,
    point: &'a str,
    options: &'a str,
    kind: &'a str,
}

const CGROUP: &str = "/sys/fs/cgroup";
const SEALED: &[&str] = &["ro", "nosuid", "nodev"];
const WRITABLE: &[&str] = &["rw", "nosuid", "nodev"];
const READ_CHANNEL: &[&str] = &["ro", "nosuid", "nodev", "noexec", "nosymfollow"];
const WRITE_CHANNEL: &[&str] = &["rw", "nosuid", "nodev", "noexec", "nosymfollow"];

/// Every mount that a role has, with the options that it must have.
fn allowed(
    profile: &Profile,
    role: Role,
    trees: &[TreeMount],
) -> Vec<(&'static str, Origin, &'static [&'static str])> {
    let mut all = vec![
        ("/", Origin::Runtime, SEALED),
        // `/proc` may be mounted writable, because Landlock forbids writing to it.
        ("/proc", Origin::Fresh("proc"), &["nosuid", "nodev", "noexec"]),
        ("/dev", Origin::Fresh("tmpfs"), &["ro", "nosuid"]),
        ("/dev/pts", Origin::Fresh("devpts"), &["nosuid", "noexec"]),
        ("/sys", Origin::Fresh("sysfs"), SEALED),
        (CGROUP, Origin::Kernel("cgroup2"), SEALED),
        (cores::ONLINE_FILE, Origin::Scratch, SEALED),
    ];
    all.extend(layout::SCRATCH.map(|point| (point, Origin::Scratch, WRITABLE)));
    all.extend(layout::ACCOUNT_FILES.map(|point| (point, Origin::Scratch, SEALED)));
    for tree in trees {
        let origin =
            if *tree == TreeMount::Layer { Origin::Fresh("overlay") } else { Origin::Staged };
        all.extend(tree.points().into_iter().map(|point| (point, origin, SEALED)));
    }
    if profile.overlays_source && trees.contains(&TreeMount::Src) {
        all.push((layout::SOURCE_OVERLAY, Origin::Fresh("overlay"), WRITABLE));
    }
    for channel in display::CHANNELS.iter().filter(|it| it.roles.contains(&role)) {
        let options = if channel.writer == Some(role) { WRITE_CHANNEL } else { READ_CHANNEL };
        all.extend(profile.has_display().then_some((
            channel.point,
            Origin::Fresh("tmpfs"),
            options,
        )));
    }
    all
}

/// Lists the mounts that systemd gives every unit and that a job must not have, innermost first so
/// that they can be unmounted in order. The list varies from one worker to the next.
pub fn surplus_mounts(gate_mountinfo: &str) -> Result<Vec<String>, Mismatch> {
    let is_surplus = |point: &&str| {
        let is_nested = ["/proc/", "/sys/", "/dev/"].iter().any(|parent| point.starts_with(parent));
        *point == "/run" || is_nested && *point != CGROUP
    };
    let points = parse(gate_mountinfo)?.into_iter().map(|mount| mount.point);
    Ok(points.rev().filter(is_surplus).map(String::from).collect())
}

/// The gate must have each allowed mount exactly once, and nothing else.
pub fn mounts(
    _: Isolated,
    profile: &Profile,
    role: Role,
    trees: &[TreeMount],
    seen: &MountTables,
) -> Result<Enclosed, Mismatch> {
    let workers = parse(&seen.worker)?;
    let mut unmet = allowed(profile, role, trees);
    for Mount { device, root, point, options, kind } in parse(&seen.gate)? {
        let Some(index) = unmet.iter().position(|(allowed, ..)| *allowed == point) else {
            return Err(Mismatch(format!("the mount at {point} ({kind}) is not allowed")));
        };
        let (_, origin, needed) = unmet.swap_remove(index);
        let is_right = match origin {
            Origin::Runtime => device == seen.runtime_device && root == "/",
            Origin::Scratch => device == seen.scratch_device,
            Origin::Fresh(wanted) => kind == wanted && workers.iter().all(|it| it.device != device),
            Origin::Kernel(wanted) => kind == wanted,
            Origin::Staged => true,
        };
        if !is_right {
            return Err(Mismatch(format!("{point} is the wrong file system ({kind}, {device})")));
        }
        if let Some(option) =
            needed.iter().find(|needed| !options.split(',').any(|o| o == **needed))
        {
            return Err(Mismatch(format!("{point} is mounted without {option}")));
        }
    }
    match unmet.first() {
        Some((point, ..)) => Err(Mismatch(format!("nothing is mounted at {point}"))),
        None => Ok(Enclosed(())),
    }
}

fn parse(mountinfo: &str) -> Result<Vec<Mount<'_>>, Mismatch> {
    fn mount(line: &str) -> Option<Mount<'_>> {
        let (fields, source) = line.split_once(" - ")?;
        let [_, _, device, root, point, options, ..] = fields.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Mount { device, root, point, options, kind: source.split(' ').next()? })
    }
    let unreadable = |line| Mismatch(format!("the mount {line:?} cannot be read"));
    mountinfo.lines().map(|line| mount(line).ok_or_else(|| unreadable(line))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CMAKE, COMPUTE, INTERACTIVE, verdict::process::tests::isolated};

    /// A fixture in the kernel's format.
    const GATE: &str = "\
1 0 7:0 / / ro,nosuid,nodev - erofs /dev/loop0 ro
2 1 0:40 / /proc rw,nosuid,nodev,noexec - proc proc rw
3 1 0:41 / /dev ro,nosuid,noexec - tmpfs tmpfs rw
4 3 0:42 / /dev/pts rw,nosuid,noexec - devpts none rw
5 1 0:43 / /sys ro,nosuid,nodev,noexec shared:1 - sysfs sysfs rw
6 5 0:23 / /sys/fs/cgroup ro,nosuid,nodev,noexec - cgroup2 cgroup2 rw
7 1 0:50 /0 /work rw,nosuid,nodev - tmpfs none rw
8 1 0:50 /1 /home/job rw,nosuid,nodev - tmpfs none rw
9 1 0:50 /2 /tmp rw,nosuid,nodev - tmpfs none rw
10 1 0:50 /3 /var/tmp rw,nosuid,nodev - tmpfs none rw
11 3 0:50 /4 /dev/shm rw,nosuid,nodev - tmpfs none rw
12 1 0:50 /5 /etc/passwd ro,nosuid,nodev - tmpfs none rw
13 1 0:50 /6 /etc/group ro,nosuid,nodev - tmpfs none rw
20 5 0:50 /7 /sys/devices/system/cpu/online ro,nosuid,nodev - tmpfs none rw
14 1 98:0 /staged/a /src ro,nosuid,nodev - ext4 /dev/root rw
15 7 0:51 / /work/src rw,nosuid,nodev - overlay none rw
";

    fn tables(gate: String) -> MountTables {
        MountTables {
            gate,
            worker: "1 0 98:0 / / rw - ext4 /dev/root rw\n2 1 0:20 / /proc rw - proc proc rw"
                .into(),
            runtime_device: "7:0".into(),
            scratch_device: "0:50".into(),
        }
    }

    fn judge(profile: &Profile, gate: String) -> Result<Enclosed, Mismatch> {
        mounts(isolated(), profile, Role::Job, &[TreeMount::Src], &tables(gate))
    }

    #[test]
    fn only_a_build_profile_has_the_overlay() {
        assert!(judge(&CMAKE, GATE.into()).is_ok());
        assert!(judge(&COMPUTE, GATE.into()).is_err());
    }

    #[test]
    fn a_layer_is_two_read_only_overlays() {
        const LAYER: &str = "16 1 0:52 / /usr ro,nosuid,nodev - overlay none ro\n\
                             17 1 0:53 / /etc ro,nosuid,nodev - overlay none ro\n";
        let with_layer = |lines: &str| {
            let trees = [TreeMount::Src, TreeMount::Layer];
            mounts(isolated(), &CMAKE, Role::Job, &trees, &tables(format!("{GATE}{lines}")))
        };
        assert!(with_layer(LAYER).is_ok());
        assert!(judge(&CMAKE, format!("{GATE}{LAYER}")).is_err());
        for (good, bad) in [("/usr ro", "/usr rw"), ("overlay", "ext4"), ("/etc", "/opt")] {
            assert!(with_layer(&LAYER.replace(good, bad)).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_application_only_reads_its_channels_and_never_sees_the_displays() {
        const OPTIONS: &str = "ro,nosuid,nodev,noexec,nosymfollow - tmpfs none rw";
        let (without_overlay, _) = GATE.split_once("15 7").unwrap();
        let table = format!(
            "{without_overlay}15 1 0:52 / /run/stillmade-adapter {OPTIONS}\n\
             16 9 0:53 / /tmp/.X11-unix {OPTIONS}\n"
        );
        assert!(judge(&INTERACTIVE, table.clone()).is_ok());
        assert!(judge(&COMPUTE, table.clone()).is_err());
        for bad in [
            table.replace("adapter ro", "adapter rw"),
            table.replace(",nosymfollow", ""),
            format!("{table}17 9 0:54 / /tmp/vnc {OPTIONS}\n"),
        ] {
            assert!(judge(&INTERACTIVE, bad).is_err());
        }
    }

    #[test]
    fn any_other_table_is_a_mismatch() {
        for (good, bad, named) in [
            ("7:0 / /", "98:0 / /", "/ is the wrong"),
            ("7:0 / /", "7:0 /usr /", "/ is the wrong"),
            ("0:40", "0:20", "/proc is the wrong"),
            ("noexec - tmpfs", "noexec - devtmpfs", "/dev is the wrong"),
            ("- cgroup2", "- tmpfs", "cgroup is the wrong"),
            ("0:50 /2", "0:60 /2", "/tmp is the wrong"),
            ("/src ro", "/src rw", "/src is mounted without ro"),
            ("/work rw,nosuid", "/work rw", "without nosuid"),
            ("/var/tmp", "/run/dbus", "/run/dbus (tmpfs) is not allowed"),
            ("/var/tmp", "/tmp", "/tmp (tmpfs) is not allowed"),
            ("10 1 0:50 /3 /var/tmp rw,nosuid,nodev - tmpfs none rw\n", "", "mounted at /var/tmp"),
            (" - overlay", "", "cannot be read"),
        ] {
            let Err(Mismatch(reason)) = judge(&CMAKE, GATE.replace(good, bad)) else {
                panic!("{bad} was let through")
            };
            assert!(reason.contains(named), "{named}: {reason}");
        }
    }
}
