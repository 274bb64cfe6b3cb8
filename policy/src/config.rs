//! The worker's configuration file, which only root edits. It sets how many jobs run at once, where
//! runtimes, packages and sources come from, where sessions are shown, which model writes adapters and which
//! extensions are on. No setting changes what a job may do.

mod authoring;
mod error;
mod packages;
mod sessions;
mod slots;
mod sources;
mod store;

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use self::error::SettingError;
pub use self::{
    authoring::{Api, Authoring, Prices, SpendLimits},
    packages::{DEFAULT_MIRRORS_PATH, Packages},
    sessions::Sessions,
    slots::{DEFAULT_SLOTS_PATH, DefaultSlots, slots_for_machine},
    sources::{Private, Sources},
    store::Store,
};
use crate::{DECODE, INTERACTIVE, PROFILES, Profile, desktop::Tool, layout::ACCOUNTS};

pub const PATH: &str = "/etc/stillmade/worker.toml";

const FORMAT_VERSION: u32 = 1;
/// The most job accounts that `[slots]` may claim. The rest are kept for the extra decoders, and
/// for the profiles that the file does not name.
const MAX_NAMED_SLOTS: u64 = ACCOUNTS as u64 / 2;

/// Decoder sandboxes beyond the configured slots: one for small images and sounds, and one for
/// small videos.
const SHORT_DECODERS: usize = 2;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    format_version: Option<Spanned<u32>>,
    slots: BTreeMap<Spanned<String>, u32>,
    /// The slot counts that `stillmadectl setup` chose, for the profiles that `slots` does not
    /// name.
    #[serde(skip)]
    default_slots: BTreeMap<&'static str, u8>,
    pub authoring: Authoring,
    pub budget: Budget,
    pub desktop: Desktop,
    pub packages: Packages,
    pub runtimes: Runtimes,
    pub sessions: Sessions,
    pub sources: Sources,
    pub store: Store,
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
    /// The names of the runtimes that the host may install, repair and remove.
    pub approved: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Desktop {
    extensions: Vec<Spanned<String>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{PATH}, line {line}: {reason}")]
pub struct Error {
    line: usize,
    reason: String,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let syntax = |it: toml::de::Error| (it.span().unwrap_or_default(), it.message().into());
        let config = toml::from_str(text).map_err(syntax);
        config.and_then(|it: Self| it.check().map(|()| it)).map_err(
            |(span, reason): SettingError| {
                let newlines = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
                Error { line: newlines + 1, reason }
            },
        )
    }

    fn check(&self) -> Result<(), SettingError> {
        if let Some(other) =
            self.format_version.as_ref().filter(|it| *it.get_ref() != FORMAT_VERSION)
        {
            return Err((other.span(), format!("this release reads format {FORMAT_VERSION}")));
        }
        let mut total = 0;
        for (name, count) in &self.slots {
            let Some(profile) = Profile::named(name.get_ref()) else {
                return Err((name.span(), format!("{:?} is not a profile", name.get_ref())));
            };
            if *count == 0 && !profile.is_optional {
                return Err((name.span(), format!("{} needs at least 1 slot", profile.name)));
            }
            total += u64::from(*count) * profile.roles.len() as u64;
            if total > MAX_NAMED_SLOTS {
                let rule = format!("at most {MAX_NAMED_SLOTS} in all, and a session counts twice");
                return Err((name.span(), format!("[slots] allows {rule}")));
            }
        }
        for id in &self.desktop.extensions {
            Tool::named(id.get_ref()).map_err(|reason| (id.span(), reason))?;
        }
        self.authoring.check()?;
        self.packages.check()?;
        self.sessions.check()?;
        self.sources.check()?;
        PROFILES
            .iter()
            .filter(|it| self.slots(it) > 0)
            .try_for_each(|it| self.budget.check_fits(it))?;
        match self.runtimes.source.as_ref().filter(|it| !it.get_ref().starts_with("https://")) {
            Some(source) => Err((source.span(), "the source must start with https://".into())),
            None => Ok(()),
        }
    }

    pub fn slots(&self, profile: &Profile) -> usize {
        let is_left_out = profile.is_optional && self.budget.check_fits(profile).is_err();
        let sized = self.default_slots.get(profile.name).copied().map(u32::from);
        let default = if is_left_out { 0 } else { sized.unwrap_or(profile.default_slots) };
        *self.slots.get(profile.name).unwrap_or(&default) as usize
    }

    /// Applies `defaults` to the profiles that this configuration does not name, as far as the job
    /// accounts suffice.
    pub fn with_default_slots(mut self, defaults: &DefaultSlots) -> Self {
        for (profile, wanted) in defaults.by_priority() {
            for count in 1..=wanted {
                self.default_slots.insert(profile.name, count);
                if u32::from(count) > profile.default_slots && self.accounts_needed() > ACCOUNTS {
                    self.default_slots.insert(profile.name, count - 1);
                    break;
                }
            }
        }
        self
    }

    /// How many runs of a profile can exist at once. The decoder has more sandboxes than slots, so
    /// that a short decode or a session's export need not wait for a long decode.
    pub fn sandboxes(&self, profile: &Profile) -> usize {
        match profile.name == DECODE.name {
            true => self.slots(profile) + SHORT_DECODERS + self.slots(&INTERACTIVE),
            false => self.slots(profile),
        }
    }

    pub fn accounts_needed(&self) -> usize {
        PROFILES.iter().map(|profile| self.sandboxes(profile) * profile.roles.len()).sum()
    }
}

impl Budget {
    /// Fails if one job of the profile would not fit in the budget.
    fn check_fits(&self, Profile { name, limits, .. }: &Profile) -> Result<(), SettingError> {
        for (key, most, needed) in [
            ("cpu_percent", &self.cpu_percent, limits.cpu_percent),
            ("memory_mib", &self.memory_mib, limits.memory_bytes >> 20),
        ] {
            if let Some(most) = most.as_ref().filter(|it| u64::from(*it.get_ref()) < needed) {
                return Err((
                    most.span(),
                    format!("one job of {name} needs {needed}; raise {key} to at least that"),
                ));
            }
        }
        Ok(())
    }

    pub fn cpu_percent(&self) -> Option<u64> {
        self.cpu_percent.as_ref().map(|percent| u64::from(*percent.get_ref()))
    }

    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory_mib.as_ref().map(|mib| u64::from(*mib.get_ref()) << 20)
    }
}

impl Desktop {
    pub fn allows(&self, tool: &Tool) -> bool {
        !tool.is_extension || self.extensions.iter().any(|id| id.get_ref() == tool.id)
    }
}

impl Runtimes {
    /// Whether the worker may download this runtime by itself, and knows from where.
    pub fn can_install(&self, name: &str) -> bool {
        self.source.is_some() && self.approved.iter().any(|it| it == name)
    }

    /// The address of the folder with the releases.
    pub fn source(&self) -> Option<&str> {
        self.source.as_ref().map(|source| source.get_ref().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CMAKE, COMPUTE, INTERACTIVE};

    #[test]
    fn reads_a_file_saved_on_windows() {
        let config =
            Config::parse("\u{feff}[slots]\r\n\"linux-native-offline/1\" = 4\r\n").unwrap();
        assert_eq!((config.slots(&COMPUTE), config.slots(&CMAKE)), (4, 1));
    }

    #[test]
    fn a_small_budget_leaves_out_only_what_a_worker_can_do_without() {
        let config = Config::parse("budget.memory_mib = 1536").unwrap();
        assert_eq!((config.slots(&CMAKE), config.slots(&INTERACTIVE)), (1, 0));
    }

    #[test]
    fn authoring_is_off_and_names_no_model() {
        let shipped = Config::parse("").unwrap().authoring;
        let Prices { input, output, .. } = shipped.prices();
        assert_eq!(
            (shipped.enabled, shipped.model(), input, output),
            (false, None, 250_000, 2_000_000)
        );
        assert_eq!((shipped.native_output_tokens(), shipped.browser_output_tokens()), (8192, 4096));
        assert_eq!(
            Config::parse("authoring.global_limit_usd = 3").unwrap().authoring.limits().global,
            3_000_000
        );
    }

    #[test]
    fn origins_are_spelt_as_a_browser_sends_them() {
        let text = "[sessions]\npublic_url = 'https://Worker.Example:443/Sessions/'\n\
                    embedding_origins = ['http://[::1]:80/', 'https://app.example:8443']";
        let sessions = Config::parse(text).unwrap().sessions;
        assert_eq!(sessions.public_url(), "https://worker.example/Sessions");
        assert_eq!(sessions.own_origin(), "https://worker.example");
        assert_eq!(sessions.embedding_origins(), ["http://[::1]", "https://app.example:8443"]);
    }

    #[test]
    fn names_each_fault_and_its_line() {
        for (text, cause) in [
            ("[slot]", "unknown field"),
            ("runtimes = { source = 'http://a' }", "https://"),
            ("format_version = 2", "reads format 1"),
            ("slots = { nope = 1 }", "\"nope\""),
            ("slots = { 'linux-native-offline/1' = 0 }", "at least 1"),
            ("slots = { 'linux-native-offline/1' = 33 }", "at most 32"),
            ("slots = { 'linux-native-interactive-offline/1' = 17 }", "counts twice"),
            ("budget = { memory_mib = 1024 }", CMAKE.name),
            ("sessions.listen = 'localhost'", "socket address"),
            ("sessions.public_url = 'worker.example'", "such as https://"),
            ("sessions.public_url = 'https://worker.example/?a'", "such as https://"),
            ("sessions.embedding_origins = ['https://app.example/blocks']", "no path"),
            ("sessions.embedding_origins = ['*']", "no path"),
            ("desktop.extensions = ['melt']", "org.mltframework.melt"),
            ("authoring.endpoint = 'http://models.example/v1'", "loopback"),
            ("authoring.endpoint = 'http://127.0.0.1:1@models.example/v1'", "such as https://"),
            ("authoring.model = 'another'", "its own input_usd_per_million"),
            ("authoring.credential = 'key'", "stillmade."),
            ("authoring.global_limit_usd = nan", "from 0 to"),
            ("authoring.api = 'chat'", "chat-completions"),
            ("packages.mirror = 'mirror.example'", "http:// or"),
            ("sessions.idle_seconds = 0", "at least 1"),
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
