//! Identifiers that are validated when they are parsed, so every value of these types is
//! well-formed.

use std::{fmt, str::FromStr};

use uuid::Uuid;

/// The reason why a text is not a valid identifier.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(crate) String);

/// Serializes a type as a string, by way of its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

macro_rules! random_identifier {
    ($(#[$doc:meta])* $name:ident, $form:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Uuid);

        impl $name {
            pub fn random() -> Self {
                Self(Uuid::new_v4())
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                text.parse().map(Self).map_err(|_| Invalid("expected a UUID".into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.$form().fmt(f)
            }
        }

        serde_as_text!($name);
    };
}

random_identifier! {
    /// Identifies one submitted job, from the queue to its receipt.
    ExecutionId, hyphenated
}
random_identifier! {
    /// Identifies one use of one sandbox. The ID is written without hyphens because it is part of a
    /// systemd slice's name, where each hyphen would start a parent slice.
    RunId, simple
}
random_identifier! {
    /// Identifies one capture, during which a run's processes are frozen.
    CaptureId, hyphenated
}
random_identifier! {
    /// Identifies one saved state of a placement. Restoring old content makes a new revision.
    RevisionId, hyphenated
}
random_identifier! {
    /// Identifies one approval by the host, either of a job's terms or of spending on a model.
    GrantId, hyphenated
}
random_identifier! {
    /// Identifies one validated media file. An asset's bytes never change, so an asset needs no
    /// version.
    AssetId, hyphenated
}
random_identifier! {
    /// Identifies one attempt to write an adapter for a source.
    CandidateId, hyphenated
}
random_identifier! {
    /// Identifies one request to the model provider.
    TurnId, hyphenated
}

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:expr, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                if $check(text) { Ok(Self(text.into())) } else { Err(Invalid($expected.into())) }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        serde_as_text!($name);
    };
}

checked_text! {
    /// The name of a runtime, package, operation or port. A name is safe to use as a file name, and
    /// too short to be mistaken for a digest.
    Name,
    |text: &str| text.len() <= 63
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)),
    "a name starts with a letter and has at most 63 ASCII letters, digits, '.', '_' and '-'"
}

checked_text! {
    /// The name of a Debian package.
    DebName,
    |text: &str| (2..=128).contains(&text.len())
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '+' | '-' | '.')),
    "a Debian package's name has 2 to 128 small letters, digits, '+', '-' and '.', and no version"
}

checked_text! {
    /// The host's own name for a request, which makes submitting the request twice harmless.
    RequestId,
    |text: &str| (1..=128).contains(&text.len()) && text.chars().all(|c| c.is_ascii_graphic()),
    "a request ID has 1 to 128 printable ASCII characters and no spaces"
}

checked_text! {
    /// The host's own name for a project, placement or actor. A label can contain "/" and "..", so
    /// it must never be used in a path.
    Label,
    |text: &str| (1..=256).contains(&text.len()) && !text.contains(char::is_control),
    "expected 1 to 256 bytes and no control character"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_be_a_path_an_option_or_a_digest() {
        for bad in ["", "..", "a/b", "-x", "a b", "é", &"a".repeat(64)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        assert_eq!("project.render".parse::<Name>().unwrap().as_str(), "project.render");
    }

    #[test]
    fn a_run_id_has_no_hyphen_and_reads_back() {
        let run = RunId::random();
        assert!(!run.to_string().contains('-'));
        assert_eq!(run.to_string().parse::<RunId>().unwrap(), run);
    }
}
