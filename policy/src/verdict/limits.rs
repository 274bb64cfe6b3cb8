//! Checks a run's cgroup limits and the size of its scratch.

use super::mismatch::{Mismatch, expect};
use crate::{Limits, Profile};

/// These files must set no limit on a service, because only the slice above it may limit a run.
pub const SERVICE_LIMITS: [&str; 4] = ["cpu.max", "memory.max", "memory.high", "pids.max"];

/// The control files of a run's slice, and `statfs` of its scratch.
#[derive(Clone)]
pub struct LimitFiles {
    pub cpu_max: String,
    pub memory_max: String,
    pub memory_swap_max: String,
    pub pids_max: String,
    pub scratch_bytes: u64,
    pub scratch_inodes: u64,
    /// For each role, the contents of the [`SERVICE_LIMITS`] files. A file is `None` if its
    /// controller is off.
    pub services: Vec<[Option<String>; SERVICE_LIMITS.len()]>,
}

/// Returns the limits in force if they equal the profile's. A tighter limit is a mismatch too,
/// because the receipt says that the job ran under the profile.
pub fn limits(profile: &Profile, seen: &LimitFiles) -> Result<Limits, Mismatch> {
    const CPU_PERIOD_USEC: u64 = 100_000;
    let wanted = profile.limits;
    let quota = wanted.cpu_percent * CPU_PERIOD_USEC / 100;
    expect("cpu.max", seen.cpu_max.trim(), &format!("{quota} {CPU_PERIOD_USEC}"))?;
    for (what, found, wanted) in [
        ("memory.max", seen.memory_max.trim(), wanted.memory_bytes),
        ("memory.swap.max", seen.memory_swap_max.trim(), wanted.swap_bytes),
        ("pids.max", seen.pids_max.trim(), wanted.tasks),
        ("the size of scratch", &seen.scratch_bytes.to_string(), wanted.scratch_bytes),
        ("the inode count of scratch", &seen.scratch_inodes.to_string(), wanted.scratch_inodes),
    ] {
        expect(what, found, &wanted.to_string())?;
    }
    for (file, text) in seen.services.iter().flat_map(|it| SERVICE_LIMITS.iter().zip(it)) {
        let limit = text.as_ref().and_then(|text| text.split_whitespace().next());
        expect(&format!("the service's {file}"), limit.unwrap_or("max"), "max")?;
    }
    Ok(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::COMPUTE;

    #[test]
    fn every_limit_must_be_the_profiles() {
        let good = LimitFiles {
            cpu_max: "100000 100000\n".into(),
            memory_max: "536870912\n".into(),
            memory_swap_max: "0\n".into(),
            pids_max: "64\n".into(),
            scratch_bytes: 100_663_296,
            scratch_inodes: 16_384,
            services: vec![[Some("max 100000\n".into()), Some("max\n".into()), None, None]],
        };
        assert_eq!(limits(&COMPUTE, &good), Ok(COMPUTE.limits));
        let same = || good.clone();
        for (seen, named) in [
            (LimitFiles { cpu_max: "max 100000".into(), ..same() }, "cpu.max"),
            (LimitFiles { memory_max: "max".into(), ..same() }, "memory.max"),
            (LimitFiles { memory_max: "4096".into(), ..same() }, "memory.max"),
            (LimitFiles { memory_swap_max: String::new(), ..same() }, "memory.swap.max"),
            (LimitFiles { pids_max: "65".into(), ..same() }, "pids.max"),
            (LimitFiles { scratch_bytes: 0, ..same() }, "size of scratch"),
            (LimitFiles { scratch_inodes: 0, ..same() }, "inode count"),
            (
                LimitFiles {
                    services: vec![Default::default(), [None, None, None, Some("8".into())]],
                    ..same()
                },
                "service's pids",
            ),
        ] {
            assert!(limits(&COMPUTE, &seen).unwrap_err().0.contains(named), "{named}");
        }
    }
}
