//! Root's configuration. It says how many jobs run at once, never what a job may do.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{PROFILES, Profile, layout::ACCOUNTS};

pub const PATH: &str = "/etc/stillmade/worker.toml";

const FORMAT_VERSION: u32 = 1;
/// The other accounts are for profiles that a file does not name, so a new profile breaks none.
const MAX_NAMED_SLOTS: u64 = ACCOUNTS as u64 / 2;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    format_version: Option<u32>,
    slots: BTreeMap<String, u32>,
    pub budget: Budget,
}

/// What all jobs may use together. An absent value sets no bound.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub cpu_percent: Option<u32>,
    pub memory_mib: Option<u32>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{PATH}: {0}")]
    Syntax(#[from] toml::de::Error),
    #[error("{PATH}: format_version is {0}, and this release reads {FORMAT_VERSION}")]
    Version(u32),
    #[error("{PATH}: [slots] names {0:?}, which is not a profile")]
    UnknownProfile(String),
    #[error(
        "{PATH}: [slots] needs at least 1 for each profile, and at most {MAX_NAMED_SLOTS} in all"
    )]
    Slots,
    #[error("{PATH}: [budget] is smaller than one job of {0}")]
    Budget(&'static str),
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let config: Self = toml::from_str(text)?;
        if let Some(version) = config.format_version.filter(|version| *version != FORMAT_VERSION) {
            return Err(Error::Version(version));
        }
        if let Some(name) = config.slots.keys().find(|name| Profile::named(name).is_none()) {
            return Err(Error::UnknownProfile(name.clone()));
        }
        let slots = || config.slots.values().copied().map(u64::from);
        if slots().any(|count| count == 0) || slots().sum::<u64>() > MAX_NAMED_SLOTS {
            return Err(Error::Slots);
        }
        match PROFILES.iter().find(|profile| !config.budget.fits(profile)) {
            Some(profile) => Err(Error::Budget(profile.name)),
            None => Ok(config),
        }
    }

    pub fn slots(&self, profile: &Profile) -> usize {
        self.slots.get(profile.name).map_or(1, |count| *count as usize)
    }
}

impl Budget {
    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory_mib.map(|mib| u64::from(mib) << 20)
    }

    fn fits(&self, Profile { limits, .. }: &Profile) -> bool {
        self.memory_bytes().is_none_or(|bytes| bytes >= limits.memory_bytes)
            && self.cpu_percent.is_none_or(|percent| u64::from(percent) >= limits.cpu_percent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CMAKE, COMPUTE};

    #[test]
    fn reads_a_file_saved_on_windows() {
        let config =
            Config::parse("\u{feff}[slots]\r\n\"linux-native-offline/1\" = 4\r\n").unwrap();
        assert_eq!((config.slots(&COMPUTE), config.slots(&CMAKE)), (4, 1));
    }

    #[test]
    fn names_each_fault() {
        for (text, cause) in [
            ("\n\n[slot]\n", "line 3"),
            ("format_version = 2", "this release reads 1"),
            ("slots = { nope = 1 }", "\"nope\""),
            ("slots = { 'linux-native-offline/1' = 0 }", "at least 1"),
            ("slots = { 'linux-native-offline/1' = 17 }", "at most 16"),
            ("budget = { memory_mib = 1024 }", CMAKE.name),
            ("budget = { cpu_percent = 50 }", COMPUTE.name),
        ] {
            let message = Config::parse(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
