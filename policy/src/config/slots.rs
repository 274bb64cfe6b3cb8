//! Chooses how many jobs of each profile a machine runs at once.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{
    BUILD, CMAKE, COMPUTE, DECODE, FETCH, INTERACTIVE, LARGE_BUILD, MESON, Profile, RENDER,
};

/// `stillmadectl setup` writes this file. Slots that are set in `worker.toml` take precedence.
pub const DEFAULT_SLOTS_PATH: &str = "/var/lib/stillmade/default-slots.toml";

/// How one profile's slots grow with the machine.
struct Sizing {
    profile: &'static Profile,
    /// The CPU time that one job usually uses, where 100 is one core.
    cpu_percent: u64,
    /// The share of the machine's memory that the profile's jobs may use at their limits. The
    /// shares add up to more than 100, because a worker seldom runs every profile at its limit at
    /// once.
    memory_percent: u64,
    max_slots: u64,
}

/// Sessions come first, so that they get the accounts when the configured slots leave too few for
/// every default.
const SIZINGS: [Sizing; 9] = [
    Sizing { profile: &INTERACTIVE, cpu_percent: 50, memory_percent: 50, max_slots: 8 },
    Sizing { profile: &COMPUTE, cpu_percent: 100, memory_percent: 25, max_slots: 12 },
    Sizing { profile: &RENDER, cpu_percent: 400, memory_percent: 20, max_slots: 4 },
    Sizing { profile: &DECODE, cpu_percent: 400, memory_percent: 10, max_slots: 4 },
    Sizing { profile: &CMAKE, cpu_percent: 300, memory_percent: 20, max_slots: 6 },
    Sizing { profile: &MESON, cpu_percent: 400, memory_percent: 10, max_slots: 3 },
    Sizing { profile: &FETCH, cpu_percent: 200, memory_percent: 10, max_slots: 3 },
    Sizing { profile: &BUILD, cpu_percent: 300, memory_percent: 20, max_slots: 4 },
    Sizing { profile: &LARGE_BUILD, cpu_percent: 200, memory_percent: 60, max_slots: 1 },
];

/// The slots for a machine with this many cores and this much memory, by profile name.
pub fn slots_for_machine(cores: u64, memory_bytes: u64) -> Vec<(&'static str, u64)> {
    let size = |Sizing { profile, cpu_percent, memory_percent, max_slots }: &Sizing| {
        let (share, per_job) = (memory_bytes / 100 * memory_percent, profile.limits.memory_bytes);
        // Allow a quarter of a job as slack, because a machine reports a little less memory than it
        // was sold with.
        let by_memory = (share + per_job / 4) / per_job;
        let affordable = (cores * 100 / cpu_percent).min(by_memory);
        (profile.name, affordable.clamp(profile.default_slots.into(), *max_slots))
    };
    SIZINGS.iter().map(size).collect()
}

/// The contents of [`DEFAULT_SLOTS_PATH`].
#[derive(Deserialize)]
pub struct DefaultSlots {
    slots: BTreeMap<String, u8>,
}

impl DefaultSlots {
    pub fn parse(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error| error.message().into())
    }

    /// Returns each profile's slots, in the order in which the profiles get job accounts.
    pub(super) fn by_priority(&self) -> impl Iterator<Item = (&'static Profile, u8)> {
        SIZINGS.iter().filter_map(|it| Some((it.profile, *self.slots.get(it.profile.name)?)))
    }
}
