//! The types of ports, and the values that each type admits.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stillmade_protocol::media::{FileKind, MediaType};

/// JSON parsers stop at 128 levels, and the message around a value takes some of them.
const MAX_DEPTH: usize = 100;
/// JavaScript's `Number.MAX_SAFE_INTEGER`.
const MAX_INTEGER: f64 = 9_007_199_254_740_991.0;
pub const MAX_SEQUENCE_ITEMS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PortType {
    Text,
    Integer,
    Number,
    Boolean,
    Json,
    Image,
    Audio,
    Video,
    Document,
    Model,
    Font,
    Table,
    /// Any one file, whether or not a decoder knows its type.
    File,
    /// Any files in a given order, such as the frames of an animation.
    Sequence,
}

impl PortType {
    pub fn of_file(media_type: MediaType) -> Self {
        match media_type.kind() {
            FileKind::Text => Self::Text,
            FileKind::Json => Self::Json,
            FileKind::Table => Self::Table,
            FileKind::Image => Self::Image,
            FileKind::Document => Self::Document,
            FileKind::Audio => Self::Audio,
            FileKind::Video => Self::Video,
            FileKind::Model => Self::Model,
            FileKind::Font => Self::Font,
            FileKind::File => Self::File,
        }
    }

    /// Whether a value of this type names assets instead of holding the content.
    pub fn is_media(self) -> bool {
        !matches!(self, Self::Text | Self::Integer | Self::Number | Self::Boolean | Self::Json)
    }

    /// Whether a port of this type can carry a file of that type.
    pub fn takes(self, media_type: MediaType) -> bool {
        matches!(self, Self::File | Self::Sequence) || self == Self::of_file(media_type)
    }

    /// Whether every value of this type is also a valid value of the type `input`.
    pub fn feeds(self, input: Self) -> bool {
        self == input
            || (self, input) == (Self::Integer, Self::Number)
            || (!self.is_media() && input == Self::Json)
    }

    pub fn check(self, value: &Value) -> Result<(), String> {
        if !self.admits(value) {
            Err(format!("expected {self}"))
        } else if self == Self::Text && value.as_str().is_some_and(|text| text.contains('\0')) {
            Err("it contains a NUL; send binary data as a file, or as Base64".into())
        } else {
            check_depth(value, 0)
        }
    }

    /// `3.0` is an integer: JavaScript and canonical JSON cannot tell it from `3`.
    pub(crate) fn admits(self, value: &Value) -> bool {
        let is_asset = |value: &Value| value["asset"].is_string();
        match self {
            Self::Text => value.is_string(),
            Self::Integer => {
                value.as_f64().is_some_and(|it| it.fract() == 0.0 && it.abs() <= MAX_INTEGER)
            }
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Json => true,
            Self::Sequence => value["items"].as_array().is_some_and(|items| {
                (1..=MAX_SEQUENCE_ITEMS).contains(&items.len()) && items.iter().all(is_asset)
            }),
            _ => is_asset(value),
        }
    }
}

impl fmt::Display for PortType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Integer => "an integer within ±(2^53 - 1)",
            Self::Number => "a number",
            Self::Boolean => "true or false",
            Self::Json => "JSON",
            Self::Image => "an image asset",
            Self::Audio => "an audio asset",
            Self::Video => "a video asset",
            Self::Document => "a document asset",
            Self::Model => "a 3D model asset",
            Self::Font => "a font asset",
            Self::Table => "a table asset",
            Self::File => "a file asset",
            Self::Sequence => {
                return write!(f, "a sequence with 1 to {MAX_SEQUENCE_ITEMS} assets as its items");
            }
        })
    }
}

fn check_depth(value: &Value, depth: usize) -> Result<(), String> {
    match value {
        Value::Array(_) | Value::Object(_) if depth == MAX_DEPTH => {
            Err(format!("it nests more than {MAX_DEPTH} levels"))
        }
        Value::Array(items) => items.iter().try_for_each(|it| check_depth(it, depth + 1)),
        Value::Object(fields) => fields.values().try_for_each(|it| check_depth(it, depth + 1)),
        _ => Ok(()),
    }
}
