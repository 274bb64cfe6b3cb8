//! Paths that cannot leave the folder that they are joined to.

use std::{fmt, path::Path, str::FromStr};

use crate::identifier::{Invalid, serde_as_text};

/// A literal relative path. It has no empty, `.` or `..` part, so each file has only one spelling.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelativePath(String);

impl RelativePath {
    pub const MAX_BYTES: usize = 2048;
    pub const MAX_DEPTH: usize = 64;
    /// This is Linux's `NAME_MAX`.
    pub const MAX_NAME_BYTES: usize = 255;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the parent folder, which is empty at the root, and the file name.
    pub fn split(&self) -> (&str, &str) {
        self.0.rsplit_once('/').unwrap_or(("", &self.0))
    }

    pub fn is_below(&self, folder: &Self) -> bool {
        self.folders().any(|it| it == folder.0)
    }

    /// Returns every folder above this path, outermost first.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('/').map(|(end, _)| &self.0[..end])
    }
}

impl FromStr for RelativePath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let names = || text.split('/');
        let fault = if text.len() > Self::MAX_BYTES {
            format!("is longer than {} bytes", Self::MAX_BYTES)
        } else if text.starts_with('/') {
            "is absolute; give a relative one".into()
        } else if names().any(|name| matches!(name, "" | "." | "..")) {
            "has an empty, '.' or '..' part".into()
        } else if text.contains('\0') {
            "contains a NUL".into()
        } else if names().count() > Self::MAX_DEPTH {
            format!("is more than {} levels deep", Self::MAX_DEPTH)
        } else if names().any(|name| name.len() > Self::MAX_NAME_BYTES) {
            format!("has a name longer than {} bytes", Self::MAX_NAME_BYTES)
        } else {
            return Ok(Self(text.into()));
        };
        Err(Invalid(format!("the path {:?} {fault}", &text[..text.floor_char_boundary(200)])))
    }
}

impl AsRef<Path> for RelativePath {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Shows the path quoted and escaped, which is the form that messages use.
impl fmt::Debug for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

serde_as_text!(RelativePath);

/// Returns a key that sorts names as people count, so that `frame9` comes before `frame10`.
pub fn in_counting_order(name: &str) -> impl Ord + use<> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| match run[0].is_ascii_digit() {
        true => {
            let number = Vec::from_iter(run.iter().copied().skip_while(|it| *it == b'0'));
            (number.len(), number)
        }
        false => (usize::MAX, run.to_vec()),
    };
    (Vec::from_iter(runs.map(key)), name.to_owned())
}

#[test]
fn frames_are_in_the_order_of_their_numbers() {
    let mut names = ["f10.png", "f9.png", "f0011.png", "f0.png", "e100.png"];
    names.sort_by_key(|it| in_counting_order(it));
    assert_eq!(names, ["e100.png", "f0.png", "f9.png", "f10.png", "f0011.png"]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_what_could_leave_or_alias() {
        let (deep, long) = ("a/".repeat(64) + "a", "a".repeat(256));
        for bad in ["", "/a", "a/", "a//b", "./a", "a/../b", "..", "a\0b", &deep, &long] {
            assert!(bad.parse::<RelativePath>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn keeps_awkward_names() {
        let path: RelativePath = "é $HOME/%n\n/-x \"q\"".parse().unwrap();
        assert_eq!(path.split(), ("é $HOME/%n\n", "-x \"q\""));
        assert_eq!(path.folders().collect::<Vec<_>>(), ["é $HOME", "é $HOME/%n\n"]);
    }
}
