//! The address of a repository, in one canonical form that is safe to put in a request.

use std::{fmt, str::FromStr};

use percent_encoding::percent_decode_str;

const MAX_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    /// The Git host's name in lowercase, with its port unless the port is 443.
    host: String,
    /// The percent-encoded path segments. No segment is empty, `.` or `..` in any spelling.
    segments: Vec<String>,
}

impl Url {
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Resolves a submodule's address as Git does: `..` is the folder that holds this repository.
    pub fn join(&self, declared: &str) -> Result<Self, &'static str> {
        if !declared.starts_with("./") && !declared.starts_with("../") {
            return declared.parse();
        }
        let (mut segments, mut rest) = (self.segments.clone(), declared);
        while let Some((first @ ("." | ".."), after)) = rest.split_once('/') {
            if first == ".." {
                segments.pop().ok_or("it climbs above its host")?;
            }
            rest = after;
        }
        format!("https://{}/{}/{rest}", self.host, segments.join("/")).parse()
    }

    /// Returns one name for all the URLs that Git hosts treat as the same repository. The name is
    /// for comparing, and cannot be fetched.
    pub fn repository(&self) -> String {
        let (name, port) = self.host.split_at(self.host.find(':').unwrap_or(self.host.len()));
        let path = percent_decode_str(&self.segments.join("/")).decode_utf8_lossy().to_lowercase();
        let (name, path) =
            (name.trim_start_matches("www.").trim_end_matches('.'), path.trim_end_matches(".git"));
        format!("{name}{port}/{}", path.trim_end_matches('/')).replace(char::is_control, "")
    }

    /// Whether `prefix` names this repository, or a folder above it.
    pub fn is_below(&self, prefix: &Self) -> bool {
        let name = |segment: &String| segment.trim_end_matches(".git").to_ascii_lowercase();
        let mut own = self.segments.iter().map(name);
        self.host == prefix.host && prefix.segments.iter().all(|it| own.next() == Some(name(it)))
    }
}

impl FromStr for Url {
    type Err = &'static str;

    /// Converts every supported scheme to HTTPS. Submodules are often declared with SSH URLs, and
    /// their Git hosts serve the same paths over HTTPS.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected an address such as https://github.com/owner/name";
        let text = text.trim();
        if text.len() > MAX_BYTES {
            return Err("it is longer than 2048 bytes");
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let scheme = scheme.to_ascii_lowercase();
        let (authority, path) = match scheme.as_str() {
            "" => rest.split_once(':').filter(|(host, _)| host.contains('@')).ok_or(FORM)?,
            "https" | "http" | "git" | "ssh" | "git+ssh" => {
                rest.split_once('/').unwrap_or((rest, ""))
            }
            _ => return Err(FORM),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        if user.contains(':') {
            return Err("it holds a password; the admin gives the worker its tokens");
        }
        let (name, port) = host.split_once(':').unwrap_or((host, "443"));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)) {
            return Err(FORM);
        }
        let host = match port.parse::<u16>().map_err(|_| FORM)? {
            port if port != 443 && scheme == "https" => format!("{name}:{port}"),
            _ => name.into(),
        };
        let segments = path.split('/').filter(|it| !it.is_empty()).map(encode);
        Ok(Self { host: host.to_ascii_lowercase(), segments: segments.collect::<Result<_, _>>()? })
    }
}

fn encode(segment: &str) -> Result<String, &'static str> {
    let lower = segment.to_ascii_lowercase();
    let hides_a_path = ["%2e", "%2f", "%5c", "%25", "\\"].iter().any(|it| lower.contains(it));
    if matches!(segment, "." | "..") || hides_a_path || segment.contains(char::is_control) {
        return Err(
            "its path has a '..', a backslash, a control character or an encoded separator",
        );
    }
    if segment.contains(['?', '#']) {
        return Err("it has a query or a fragment; remove that, and give the revision separately");
    }
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~+@%".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    Ok(segment.bytes().map(encode).collect())
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}", self.host)?;
        self.segments.iter().try_for_each(|segment| write!(f, "/{segment}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_gives_one_address() {
        for text in [
            "https://git.example/a/é b.git",
            " HTTPS://Git.Example:443//a/%C3%A9%20b.git/\r\n",
            "git@git.example:a/é b.git",
            "ssh://git@git.example:2222/a/é b.git",
            "git://git.example/a/é b.git",
            "http://someone@git.example/a/é b.git",
        ] {
            assert_eq!(url(text).to_string(), "https://git.example/a/%C3%A9%20b.git", "{text}");
        }
        assert_eq!(url("https://git.example:8443/a").host(), "git.example:8443");
    }

    #[test]
    fn a_repository_has_one_name() {
        for text in ["https://h/a/é", "git@WWW.h.:A/%c3%89.GIT", "https://h:443//%61/é/.git/"] {
            assert_eq!(url(text).repository(), "h/a/é", "{text}");
        }
    }

    #[test]
    fn what_could_name_another_place_is_refused() {
        for text in [
            "file:///a",
            "ext::sh",
            "/a/b",
            "https:///a",
            "https://a:b@git.example/a",
            "https://git.example/a/../b",
            "https://git.example/a/%2E%2e/b",
            "https://git.example/a?b",
            "https://git.example/a\r\nHost: b",
        ] {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_relative_address_stays_on_its_host() {
        let join = |declared| url("https://h/a/b.git").join(declared).map(|it| it.to_string());
        assert_eq!(join("../c.git").unwrap(), "https://h/a/c.git");
        assert_eq!(join("./c").unwrap(), "https://h/a/b.git/c");
        assert_eq!(join("../../d/c").unwrap(), "https://h/d/c");
        assert!(join("../../../other/c").is_err() && join("../c/../../d").is_err());
    }

    #[test]
    fn a_prefix_ends_at_a_segment() {
        assert!(url("https://h/Acme/b.git").is_below(&url("https://h/acme/b")));
        for other in ["https://h/acme-fork/b", "https://h:1/acme/b", "https://h"] {
            assert!(!url(other).is_below(&url("https://h/acme")), "{other}");
        }
    }
}
