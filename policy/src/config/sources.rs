//! Where Git repositories and pinned files may be fetched from, and how much.

use serde::Deserialize;
use toml::Spanned;

use super::error::SettingError;

/// The broker's systemd unit imports only the credentials whose names have this prefix.
const CREDENTIAL_PREFIX: &str = "stillmade.";
/// GitHub redirects to the three hosts after it, for archives, single files and the files of releases.
const DEFAULT_HOSTS: [&str; 7] = [
    "github.com",
    "codeload.github.com",
    "raw.githubusercontent.com",
    "release-assets.githubusercontent.com",
    "static.crates.io",
    "files.pythonhosted.org",
    "wrapdb.mesonbuild.com",
];

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sources {
    hosts: Vec<Spanned<String>>,
    crates: String,
    wheels: String,
    /// How many requests one project may make in 24 hours. `daily_mib` bounds their size.
    pub daily_requests: u32,
    pub daily_mib: u32,
    pub private: Vec<Private>,
    pub public: Vec<Public>,
}

/// A token for a host that limits anonymous downloads of its public repositories.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Public {
    host: Spanned<String>,
    credential: Spanned<String>,
    pub user: Option<String>,
}

/// A token for the private repositories whose URLs start with `prefix`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Private {
    prefix: Spanned<String>,
    credential: Spanned<String>,
    pub user: Option<String>,
    /// The projects that may use the token. If the list is empty, only jobs outside any project
    /// may.
    #[serde(default)]
    pub projects: Vec<String>,
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            hosts: DEFAULT_HOSTS.map(|host| Spanned::new(0..0, host.into())).into(),
            crates: "https://static.crates.io/crates".into(),
            wheels: "https://files.pythonhosted.org/packages".into(),
            daily_requests: 20_000,
            daily_mib: 256 << 10,
            private: Vec::new(),
            public: Vec::new(),
        }
    }
}

impl Sources {
    /// Returns the allowed hosts, each with its port unless the port is 443.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.hosts.iter().map(|host| host.get_ref().trim_end_matches(":443"))
    }

    pub fn check_host(&self, host: &str) -> Result<(), String> {
        match self.hosts().any(|listed| listed == host) {
            true => Ok(()),
            false => Err(format!(
                "{host:?} is not among this worker's hosts {:?}; the admin lists them under [sources]",
                Vec::from_iter(self.hosts())
            )),
        }
    }

    /// Returns the address below which the crates of crates.io are.
    pub fn crates(&self) -> &str {
        self.crates.trim_end_matches('/')
    }

    /// Returns the address below which wheels are, for a lock file that has only their names.
    pub fn wheels(&self) -> &str {
        self.wheels.trim_end_matches('/')
    }

    pub(super) fn check(&self) -> Result<(), SettingError> {
        for host in &self.hosts {
            let (name, port) = host.get_ref().split_once(':').unwrap_or((host.get_ref(), "443"));
            let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-');
            if name.is_empty() || !name.chars().all(is_allowed) || port.parse::<u16>().is_err() {
                let rule =
                    "a host is a name in small letters, such as github.com or git.example:8443";
                return Err((host.span(), rule.into()));
            }
        }
        for private @ Private { prefix, credential, .. } in &self.private {
            let host =
                private.prefix().strip_prefix("https://").and_then(|it| it.split('/').next());
            if !self.hosts().any(|listed| Some(listed) == host) {
                let rule = "a prefix must start with https:// and one of the hosts";
                return Err((prefix.span(), rule.into()));
            }
            check_credential(credential)?;
        }
        for public in &self.public {
            if !self.hosts().any(|listed| listed == public.host()) {
                return Err((public.host.span(), "it must be one of the hosts".into()));
            }
            check_credential(&public.credential)?;
        }
        Ok(())
    }
}

pub(super) fn check_credential(name: &Spanned<String>) -> Result<(), SettingError> {
    match name.get_ref().starts_with(CREDENTIAL_PREFIX) && !name.get_ref().contains('/') {
        true => Ok(()),
        false => {
            Err((name.span(), format!("a credential's name must start with {CREDENTIAL_PREFIX:?}")))
        }
    }
}

impl Public {
    pub fn host(&self) -> &str {
        self.host.get_ref().trim_end_matches(":443")
    }

    pub fn credential(&self) -> &str {
        self.credential.get_ref()
    }
}

impl Private {
    pub fn prefix(&self) -> &str {
        self.prefix.get_ref().trim_end_matches('/')
    }

    pub fn credential(&self) -> &str {
        self.credential.get_ref()
    }
}
