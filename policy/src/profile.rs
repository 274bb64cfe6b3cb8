//! The profiles. A changed limit is a new version, and earlier versions stay in the table.

use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;

/// What one run may use, all of its processes together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    /// 100 is one core.
    pub cpu_percent: u64,
    /// Files in scratch count, since scratch is a tmpfs.
    pub memory_bytes: u64,
    pub swap_bytes: u64,
    /// Processes and threads.
    pub tasks: u64,
    pub scratch_bytes: u64,
    pub scratch_inodes: u64,
    pub wall_seconds: u64,
}

/// What one capture may take out of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OutputLimits {
    pub files: u64,
    pub file_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Profile {
    pub name: &'static str,
    pub limits: Limits,
    pub outputs: OutputLimits,
    /// Whether the source is also writable at `/work/src`, with the changes kept in scratch.
    pub overlays_source: bool,
}

pub static COMPUTE: Profile = Profile {
    name: "linux-native-offline/1",
    limits: Limits {
        cpu_percent: 100,
        memory_bytes: 512 * MIB,
        swap_bytes: 0,
        tasks: 64,
        scratch_bytes: 96 * MIB,
        scratch_inodes: 16_384,
        wall_seconds: 60,
    },
    outputs: OutputLimits { files: 256, file_bytes: 64 * MIB, total_bytes: 80 * MIB },
    overlays_source: false,
};

pub static CMAKE: Profile = Profile {
    name: "linux-cmake-offline/1",
    limits: Limits {
        cpu_percent: 150,
        memory_bytes: 1536 * MIB,
        swap_bytes: 0,
        tasks: 128,
        scratch_bytes: 512 * MIB,
        scratch_inodes: 65_536,
        wall_seconds: 1200,
    },
    outputs: OutputLimits { files: 256, file_bytes: 256 * MIB, total_bytes: 384 * MIB },
    overlays_source: true,
};

pub static PROFILES: &[&Profile] = &[&COMPUTE, &CMAKE];

impl Profile {
    pub fn named(name: &str) -> Option<&'static Self> {
        PROFILES.iter().copied().find(|profile| profile.name == name)
    }

    /// The wall limit of a run that asks for `timeout`, which can only tighten the profile's.
    pub fn wall_seconds(&self, timeout: Option<u64>) -> Result<u64, String> {
        let most = self.limits.wall_seconds;
        match timeout.unwrap_or(most) {
            seconds if (1..=most).contains(&seconds) => Ok(seconds),
            _ => Err(format!("{} allows 1 to {most} seconds", self.name)),
        }
    }

    /// How many compilers to run at once. Build tools would count the machine's cores, ignoring
    /// the cgroup, and the resulting OOM kill reads like a compiler error.
    pub fn parallelism(&self) -> u64 {
        const BYTES_PER_COMPILER: u64 = 768 * MIB;
        let by_memory = self.limits.memory_bytes / BYTES_PER_COMPILER;
        self.limits.cpu_percent.div_ceil(100).min(by_memory).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parallelism_follows_the_scarcer_of_cpu_and_memory() {
        let with = |cpu_percent, memory_mib| {
            let limits = Limits { cpu_percent, memory_bytes: memory_mib * MIB, ..CMAKE.limits };
            Profile { limits, ..CMAKE }.parallelism()
        };
        assert_eq!((COMPUTE.parallelism(), CMAKE.parallelism()), (1, 2));
        assert_eq!((with(800, 1536), with(300, 16_384)), (2, 3));
    }
}
