//! Root's configuration. It says how many jobs run at once and where runtimes and sources come
//! from, never what a job may do.

mod sources;

use std::{collections::BTreeMap, ops::Range};

use serde::Deserialize;
use toml::Spanned;

pub use self::sources::{Private, Sources};
use crate::{PROFILES, Profile, layout::ACCOUNTS};

pub const PATH: &str = "/etc/stillmade/worker.toml";

const FORMAT_VERSION: u32 = 1;
/// The other accounts are for profiles that a file does not name, so a new profile breaks none.
const MAX_NAMED_SLOTS: u64 = ACCOUNTS as u64 / 2;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    format_version: Option<Spanned<u32>>,
    slots: BTreeMap<Spanned<String>, u32>,
    pub budget: Budget,
    pub runtimes: Runtimes,
    pub sources: Sources,
}

/// What all jobs may use together. An absent value sets no bound.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    cpu_percent: Option<Spanned<u32>>,
    memory_mib: Option<Spanned<u32>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Runtimes {
    source: Option<Spanned<String>>,
    /// The names that the host may install, repair and remove.
    pub approved: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{PATH}, line {line}: {reason}")]
pub struct Error {
    line: usize,
    reason: String,
}

/// Where in the text, and what is wrong there.
type Fault = (Range<usize>, String);

impl Config {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let syntax = |it: toml::de::Error| (it.span().unwrap_or_default(), it.message().into());
        let config = toml::from_str(text).map_err(syntax);
        config.and_then(|it: Self| it.check().map(|()| it)).map_err(|(span, reason): Fault| {
            let newlines = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
            Error { line: newlines + 1, reason }
        })
    }

    fn check(&self) -> Result<(), Fault> {
        if let Some(other) =
            self.format_version.as_ref().filter(|it| *it.get_ref() != FORMAT_VERSION)
        {
            return Err((other.span(), format!("this release reads format {FORMAT_VERSION}")));
        }
        let mut total = 0;
        for (name, count) in &self.slots {
            total += u64::from(*count);
            if Profile::named(name.get_ref()).is_none() {
                return Err((name.span(), format!("{:?} is not a profile", name.get_ref())));
            }
            if *count == 0 || total > MAX_NAMED_SLOTS {
                let rule =
                    format!("at least 1 for each profile, and at most {MAX_NAMED_SLOTS} in all");
                return Err((name.span(), format!("[slots] needs {rule}")));
            }
        }
        self.sources.check()?;
        for Profile { name, limits, .. } in PROFILES.iter().filter(|it| self.slots(it) > 0) {
            let Budget { cpu_percent, memory_mib } = &self.budget;
            for (most, needed) in
                [(cpu_percent, limits.cpu_percent), (memory_mib, limits.memory_bytes >> 20)]
            {
                if let Some(most) = most.as_ref().filter(|it| u64::from(*it.get_ref()) < needed) {
                    return Err((most.span(), format!("one job of {name} needs {needed}")));
                }
            }
        }
        match self.runtimes.source.as_ref().filter(|it| !it.get_ref().starts_with("https://")) {
            Some(source) => Err((source.span(), "the source must start with https://".into())),
            None => Ok(()),
        }
    }

    pub fn slots(&self, profile: &Profile) -> usize {
        *self.slots.get(profile.name).unwrap_or(&profile.default_slots) as usize
    }
}

impl Budget {
    pub fn cpu_percent(&self) -> Option<u64> {
        self.cpu_percent.as_ref().map(|percent| u64::from(*percent.get_ref()))
    }

    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory_mib.as_ref().map(|mib| u64::from(*mib.get_ref()) << 20)
    }
}

impl Runtimes {
    /// The address of the folder with the releases.
    pub fn source(&self) -> Option<&str> {
        self.source.as_ref().map(|source| source.get_ref().trim_end_matches('/'))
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
    fn names_each_fault_and_its_line() {
        for (text, cause) in [
            ("[slot]", "unknown field"),
            ("runtimes = { source = 'http://a' }", "https://"),
            ("format_version = 2", "reads format 1"),
            ("slots = { nope = 1 }", "\"nope\""),
            ("slots = { 'linux-native-offline/1' = 0 }", "at least 1"),
            ("slots = { 'linux-native-offline/1' = 17 }", "at most 16"),
            ("budget = { memory_mib = 1024 }", CMAKE.name),
            ("budget = { cpu_percent = 50 }", COMPUTE.name),
            ("slots.'linux-large-build-offline/1' = 1\nbudget.memory_mib = 4096", "needs 12288"),
            ("sources.hosts = ['https://a.example']", "such as github.com"),
            ("sources.private = [{ prefix = 'https://b/c', credential = 'stillmade.a' }]", "hosts"),
            (
                "sources.private = [{ prefix = 'https://github.com/c', credential = 'a' }]",
                "stillmade.",
            ),
        ] {
            let message =
                Config::parse(&format!("\u{feff}# é\r\n\r\n{text}")).unwrap_err().to_string();
            let line = format!("line {}", 2 + text.lines().count());
            assert!(message.contains(cause) && message.contains(&line), "{text}: {message}");
        }
    }
}
