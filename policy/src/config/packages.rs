//! Where the Debian packages of layers come from, and which of them jobs may have.

use serde::Deserialize;
use toml::Spanned;

use super::error::SettingError;

/// `stillmadectl setup` writes this file. A mirror that is set in `worker.toml` takes precedence.
pub const DEFAULT_MIRRORS_PATH: &str = "/var/lib/stillmade/default-mirrors.toml";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Packages {
    mirror: Option<Spanned<String>>,
    security_mirror: Option<Spanned<String>>,
    /// The file with the OpenPGP keys that may sign the mirrors' indexes.
    pub keyring: String,
    allow: Vec<String>,
    deny: Vec<String>,
    /// The most that the packages of one layer may take once they are unpacked.
    pub max_layer_mib: u32,
}

impl Default for Packages {
    fn default() -> Self {
        Self {
            mirror: None,
            security_mirror: None,
            keyring: "/usr/share/keyrings/debian-archive-keyring.gpg".into(),
            allow: vec!["*".into()],
            deny: Vec::new(),
            max_layer_mib: 4000,
        }
    }
}

impl Packages {
    /// An empty address turns layers off.
    pub fn mirror(&self) -> Option<&str> {
        address(&self.mirror)
    }

    pub fn security_mirror(&self) -> Option<&str> {
        address(&self.security_mirror)
    }

    pub fn allows(&self, package: &str) -> bool {
        let any = |patterns: &[String]| patterns.iter().any(|it| matches(it, package));
        any(&self.allow) && !any(&self.deny)
    }

    /// Takes each mirror that is not set here from the text of [`DEFAULT_MIRRORS_PATH`].
    pub fn fill_in_mirrors(&mut self, text: &str) -> Result<(), String> {
        let defaults: Self = toml::from_str(text).map_err(|error| error.message().to_owned())?;
        defaults.check().map_err(|(_, reason)| reason)?;
        self.mirror = self.mirror.take().or(defaults.mirror);
        self.security_mirror = self.security_mirror.take().or(defaults.security_mirror);
        Ok(())
    }

    /// Plain HTTP is enough, because everything that a mirror serves is signed or hashed.
    pub(super) fn check(&self) -> Result<(), SettingError> {
        for mirror in self.mirror.iter().chain(&self.security_mirror) {
            let text = mirror.get_ref();
            if !(text.is_empty() || text.starts_with("http://") || text.starts_with("https://")) {
                return Err((mirror.span(), "a mirror starts with http:// or https://".into()));
            }
        }
        Ok(())
    }
}

fn address(setting: &Option<Spanned<String>>) -> Option<&str> {
    Some(setting.as_ref()?.get_ref().trim_end_matches('/')).filter(|it| !it.is_empty())
}

/// In a pattern, `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start).is_some_and(|name| {
        (0..=name.len()).filter_map(|at| name.get(at..)).any(|end| matches(rest, end))
    })
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn a_denial_wins_over_an_allowance() {
        let text = "packages = { allow = ['lib*-dev', 'sox'], deny = ['*ssl*'] }";
        let packages = Config::parse(text).unwrap().packages;
        let allowed =
            ["libpng-dev", "libssl-dev", "libpng", "sox", "soxi"].map(|it| packages.allows(it));
        assert_eq!(allowed, [true, false, false, true, false]);
    }

    #[test]
    fn the_admins_own_mirror_wins_even_if_it_is_none() {
        let mut packages = Config::parse("packages.mirror = ''").unwrap().packages;
        packages.fill_in_mirrors("mirror = 'http://a/'\nsecurity_mirror = 'http://b/'").unwrap();
        assert_eq!((packages.mirror(), packages.security_mirror()), (None, Some("http://b")));
    }
}
