//! Where browsers reach the sessions, and which sites may show them.

use std::net::{Ipv4Addr, SocketAddr};

use serde::Deserialize;
use toml::Spanned;

use super::error::SettingError;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sessions {
    pub listen: SocketAddr,
    public_url: Option<Spanned<String>>,
    embedding_origins: Vec<Spanned<String>>,
    idle_seconds: Spanned<u32>,
    yield_seconds: Spanned<u32>,
}

impl Default for Sessions {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8460).into(),
            public_url: None,
            embedding_origins: Vec::new(),
            idle_seconds: Spanned::new(0..0, 30 * 60),
            yield_seconds: Spanned::new(0..0, 2 * 60),
        }
    }
}

impl Sessions {
    /// Returns the address without a trailing slash, so that a path can be appended.
    pub fn public_url(&self) -> String {
        let (origin, path) = self.public_parts();
        origin + path
    }

    pub fn own_origin(&self) -> String {
        self.public_parts().0
    }

    pub fn embedding_origins(&self) -> Vec<String> {
        self.embedding_origins.iter().filter_map(|it| Some(split(it.get_ref())?.0)).collect()
    }

    pub fn idle_seconds(&self) -> u32 {
        *self.idle_seconds.get_ref()
    }

    /// How long a session may be idle before it gives its slot to another owner who is waiting.
    pub fn yield_seconds(&self) -> u32 {
        *self.yield_seconds.get_ref()
    }

    fn public_parts(&self) -> (String, &str) {
        let given = self.public_url.as_ref().and_then(|url| split(url.get_ref()));
        given.unwrap_or_else(|| (format!("http://{}", self.listen), ""))
    }

    pub(super) fn check(&self) -> Result<(), SettingError> {
        if let Some(url) = self.public_url.as_ref().filter(|it| split(it.get_ref()).is_none()) {
            let rule = "expected an address in ASCII, such as https://worker.example/sessions";
            return Err((url.span(), rule.into()));
        }
        for origin in &self.embedding_origins {
            if split(origin.get_ref()).is_none_or(|(_, path)| !path.is_empty()) {
                let rule = "an origin is in ASCII and has no path, as in https://app.example";
                return Err((origin.span(), rule.into()));
            }
        }
        for (key, seconds) in
            [("idle_seconds", &self.idle_seconds), ("yield_seconds", &self.yield_seconds)]
        {
            if *seconds.get_ref() == 0 {
                return Err((seconds.span(), format!("{key} must be at least 1")));
            }
        }
        Ok(())
    }
}

/// Splits a URL into its origin, as a browser spells it, and its path. Both parts are safe to put
/// in an HTTP header.
fn split(url: &str) -> Option<(String, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let default_port = match scheme {
        "http" => ":80",
        "https" => ":443",
        _ => return None,
    };
    let has_only = |text: &str, marks: &str| {
        text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    let origin = format!("{scheme}://{}", host.trim_end_matches(default_port).to_ascii_lowercase());
    (!host.is_empty() && has_only(host, ".-_:[]") && has_only(path, "/.-_~%"))
        .then(|| (origin, path.trim_end_matches('/')))
}
