//! A profile is a named, versioned set of limits and permissions for one kind of job. Changing a
//! limit makes a new version, and earlier versions stay in the table so that stored packages still
//! run.

use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;

/// What one run may use, all of its processes together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    /// The CPU quota, where 100 is one core.
    pub cpu_percent: u64,
    /// Files in scratch count as memory, because scratch is a tmpfs.
    pub memory_bytes: u64,
    pub swap_bytes: u64,
    /// The kernel counts each process and each thread as a task.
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

/// Limits that a request may set below those of its profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ceilings {
    pub cpu_percent: Option<u64>,
    pub memory_mib: Option<u64>,
    pub tasks: Option<u64>,
    pub scratch_mib: Option<u64>,
}

impl Ceilings {
    /// Returns the ceilings that tighten a profile to exactly `limits`.
    pub fn of(limits: &Limits) -> Self {
        Self {
            cpu_percent: Some(limits.cpu_percent),
            memory_mib: Some(limits.memory_bytes / MIB),
            tasks: Some(limits.tasks),
            scratch_mib: Some(limits.scratch_bytes / MIB),
        }
    }

    /// Combines two sets of ceilings by keeping the lower value of each field.
    pub fn within(self, other: Self) -> Self {
        let lower = |a: Option<u64>, b| a.into_iter().chain(b).min();
        Self {
            cpu_percent: lower(self.cpu_percent, other.cpu_percent),
            memory_mib: lower(self.memory_mib, other.memory_mib),
            tasks: lower(self.tasks, other.tasks),
            scratch_mib: lower(self.scratch_mib, other.scratch_mib),
        }
    }
}

/// One unit of a run, with an account and namespaces of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The job runs the broker's commands, and is the only role that sees the staged trees.
    Job,
    /// The display runs [`crate::display::COMMAND`].
    Display,
}

impl Role {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Display => "display",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    pub name: &'static str,
    /// [`Role::Job`] is always the first role.
    pub roles: &'static [Role],
    pub limits: Limits,
    pub outputs: OutputLimits,
    /// Whether the source is also writable at `/work/src`, with the changes kept in scratch.
    pub overlays_source: bool,
    /// Whether standard input is a pipe from the broker, and not empty.
    pub takes_input: bool,
    /// Whether the broker answers at [`crate::layout::PROXY`] on the job's own loopback.
    pub has_proxy: bool,
    /// Whether an idle slot starts a sandbox before the next job arrives, which pays off for short
    /// jobs.
    pub keeps_spare: bool,
    /// How many jobs of this profile run at once unless configured otherwise. 0 turns the profile
    /// off.
    pub default_slots: u32,
    /// Whether the profile may have no slots, either by configuration or because the budget is too
    /// small for one job.
    pub is_optional: bool,
}

pub static COMPUTE: Profile = Profile {
    name: "linux-native-offline/1",
    roles: &[Role::Job],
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
    takes_input: false,
    has_proxy: false,
    keeps_spare: true,
    default_slots: 1,
    is_optional: false,
};

/// A package asks for this profile if its operations need more time, memory or room.
pub static LARGE_COMPUTE: Profile = Profile {
    name: "linux-native-large-offline/1",
    limits: Limits {
        cpu_percent: 200,
        memory_bytes: 3072 * MIB,
        swap_bytes: 0,
        tasks: 256,
        scratch_bytes: 1536 * MIB,
        scratch_inodes: 65_536,
        wall_seconds: 3600,
    },
    outputs: OutputLimits { files: 256, file_bytes: 1024 * MIB, total_bytes: 1280 * MIB },
    keeps_spare: false,
    is_optional: true,
    ..COMPUTE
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
    keeps_spare: false,
    ..COMPUTE
};

pub static MESON: Profile = Profile { name: "linux-meson-offline/1", ..CMAKE };

/// The profile of every other build system. Most of them build inside their source, and keep more
/// files than CMake does.
pub static BUILD: Profile = Profile {
    name: "linux-build-offline/1",
    limits: Limits {
        memory_bytes: 2048 * MIB,
        tasks: 256,
        scratch_bytes: 1280 * MIB,
        scratch_inodes: 131_072,
        wall_seconds: 3600,
        ..CMAKE.limits
    },
    is_optional: true,
    ..CMAKE
};

/// A larger profile for builds, which has no slot unless the machine is large or the admin gives
/// it one.
pub static LARGE_BUILD: Profile = Profile {
    name: "linux-large-build-offline/1",
    limits: Limits {
        cpu_percent: 400,
        memory_bytes: 12_288 * MIB,
        swap_bytes: 0,
        tasks: 512,
        scratch_bytes: 6144 * MIB,
        scratch_inodes: 524_288,
        wall_seconds: 14_400,
    },
    outputs: OutputLimits { files: 256, file_bytes: 1024 * MIB, total_bytes: 2048 * MIB },
    default_slots: 0,
    is_optional: true,
    ..CMAKE
};

/// This profile runs only the worker's own driver and the runtime's Git, never a repository's code.
pub static FETCH: Profile = Profile {
    name: "linux-git-fetch/1",
    limits: Limits { scratch_bytes: 512 * MIB, ..DECODE.limits },
    outputs: OutputLimits { files: 2, file_bytes: 480 * MIB, total_bytes: 481 * MIB },
    has_proxy: true,
    keeps_spare: false,
    ..COMPUTE
};

/// This profile runs only the worker's own decoders and checks.
pub static DECODE: Profile = Profile {
    name: "linux-decode-offline/1",
    limits: Limits {
        cpu_percent: 100,
        memory_bytes: 1024 * MIB,
        swap_bytes: 0,
        tasks: 32,
        scratch_bytes: 64 * MIB,
        scratch_inodes: 16_384,
        wall_seconds: 600,
    },
    outputs: OutputLimits { files: 1, file_bytes: MIB, total_bytes: MIB },
    ..COMPUTE
};

/// This profile runs only the worker's own decoder, where that writes files and does not just read them.
pub static CONVERT: Profile = Profile {
    name: "linux-convert-offline/1",
    limits: Limits { scratch_bytes: 1024 * MIB, wall_seconds: 1800, ..CMAKE.limits },
    outputs: OutputLimits { files: 2, file_bytes: 1000 * MIB, total_bytes: 1024 * MIB },
    keeps_spare: false,
    ..COMPUTE
};

/// This profile runs only the worker's own driver and Debian's tools, to finish a package layer.
pub static LAYER: Profile = Profile {
    name: "linux-layer-offline/1",
    limits: Limits { tasks: 64, scratch_bytes: 256 * MIB, ..DECODE.limits },
    outputs: OutputLimits { files: 1, file_bytes: 128 * MIB, total_bytes: 128 * MIB },
    keeps_spare: false,
    ..COMPUTE
};

/// The profile of `stillmadectl debug`, which is tightened to the limits of the job being debugged.
/// No output can be captured from it.
pub static DEBUG: Profile = Profile {
    name: "linux-debug-offline/1",
    limits: Limits { wall_seconds: 3600, ..CMAKE.limits },
    outputs: OutputLimits { files: 0, file_bytes: 0, total_bytes: 0 },
    takes_input: true,
    ..CMAKE
};

pub static INTERACTIVE: Profile = Profile {
    name: "linux-native-interactive-offline/1",
    roles: &[Role::Job, Role::Display],
    limits: Limits {
        cpu_percent: 200,
        memory_bytes: 2048 * MIB,
        swap_bytes: 0,
        tasks: 256,
        scratch_bytes: 256 * MIB,
        scratch_inodes: 32_768,
        wall_seconds: 7200,
    },
    outputs: OutputLimits { files: 256, file_bytes: 128 * MIB, total_bytes: 192 * MIB },
    keeps_spare: false,
    is_optional: true,
    ..COMPUTE
};

/// This profile runs only a [reviewed tool](crate::desktop), though a document may hold code that
/// the tool executes.
pub static RENDER: Profile = Profile {
    name: "linux-native-render-offline/1",
    limits: Limits {
        cpu_percent: 200,
        memory_bytes: 3072 * MIB,
        swap_bytes: 0,
        tasks: 256,
        scratch_bytes: 1024 * MIB,
        scratch_inodes: 32_768,
        wall_seconds: 1800,
    },
    outputs: OutputLimits { files: 8, file_bytes: 1024 * MIB, total_bytes: 1024 * MIB },
    keeps_spare: false,
    is_optional: true,
    ..COMPUTE
};

pub static PROFILES: &[&Profile] = &[
    &COMPUTE,
    &CMAKE,
    &DECODE,
    &DEBUG,
    &MESON,
    &FETCH,
    &LARGE_BUILD,
    &INTERACTIVE,
    &RENDER,
    &BUILD,
    &LAYER,
    &LARGE_COMPUTE,
    &CONVERT,
];

impl Profile {
    pub fn named(name: &str) -> Option<&'static Self> {
        PROFILES.iter().copied().find(|profile| profile.name == name)
    }

    pub fn has_display(&self) -> bool {
        self.roles.contains(&Role::Display)
    }

    /// Returns the profile with lower limits. Each minimum leaves room for the gate and one
    /// program.
    pub fn tightened(mut self, ceilings: Ceilings) -> Result<Self, String> {
        let Limits { cpu_percent, memory_bytes, tasks, scratch_bytes, .. } = &mut self.limits;
        for (field, ceiling, floor, unit, limit) in [
            ("cpuPercent", ceilings.cpu_percent, 10, 1, cpu_percent),
            ("memoryMib", ceilings.memory_mib, 16, MIB, memory_bytes),
            ("tasks", ceilings.tasks, 4, 1, tasks),
            ("scratchMib", ceilings.scratch_mib, 1, MIB, scratch_bytes),
        ] {
            let most = *limit / unit;
            match ceiling.unwrap_or(most) {
                value if (floor..=most).contains(&value) => *limit = value * unit,
                _ => return Err(format!("{} allows {field} from {floor} to {most}", self.name)),
            }
        }
        Ok(self)
    }

    /// Returns the profile that applies before the release. A low CPU ceiling would stretch
    /// systemd's set-up to many seconds, so the CPU ceiling applies only from the release.
    pub fn while_held(mut self) -> Self {
        let own = Self::named(self.name).expect("every profile is listed");
        self.limits.cpu_percent = own.limits.cpu_percent;
        self
    }

    /// The wall limit of a run that asks for `timeout`, which can only tighten the profile's.
    pub fn wall_seconds(&self, timeout: Option<u64>) -> Result<u64, String> {
        let most = self.limits.wall_seconds;
        match timeout.unwrap_or(most) {
            seconds if (1..=most).contains(&seconds) => Ok(seconds),
            _ => Err(format!("{} allows 1 to {most} seconds", self.name)),
        }
    }

    /// How many compilers to run at once. Build tools would count the machine's cores and ignore
    /// the cgroup, and the resulting out-of-memory kill looks like a compiler error.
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
    fn only_the_cpu_ceiling_waits_for_the_release() {
        let tasks = Ceilings { tasks: Some(8), ..Ceilings::default() };
        let both = COMPUTE.tightened(Ceilings { cpu_percent: Some(10), ..tasks });
        assert_eq!(both.map(Profile::while_held), COMPUTE.tightened(tasks));
    }

    #[test]
    fn a_ceiling_can_only_tighten() {
        let memory = |mib| COMPUTE.tightened(Ceilings { memory_mib: mib, ..Ceilings::default() });
        assert_eq!(memory(None), Ok(COMPUTE));
        assert_eq!(memory(Some(64)).unwrap().limits.memory_bytes, 64 * MIB);
        for bad in [0, 513, u64::MAX] {
            assert!(memory(Some(bad)).unwrap_err().contains("memoryMib from 16 to 512"));
        }
    }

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
