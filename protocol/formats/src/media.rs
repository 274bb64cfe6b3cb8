//! The formats that the worker validates, and what a decoder says of a file.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MediaType {
    #[serde(rename = "text/plain")]
    Text,
    #[serde(rename = "application/json")]
    Json,
    #[serde(rename = "image/png")]
    Png,
}

impl MediaType {
    pub fn max_bytes(self) -> u64 {
        match self {
            Self::Text | Self::Json => 4 << 20,
            Self::Png => 64 << 20,
        }
    }
}

impl FromStr for MediaType {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

impl fmt::Display for MediaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a full decode found.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Facts {
    pub width: Option<u32>,
    pub height: Option<u32>,
}

/// A decoder writes a list of these, one for each file. An error is the reason for a refusal.
pub type Finding = Result<Facts, String>;
