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
    #[serde(rename = "image/jpeg")]
    Jpeg,
    #[serde(rename = "audio/wav")]
    Wav,
    #[serde(rename = "video/mp4")]
    Mp4,
    #[serde(rename = "video/quicktime")]
    Mov,
    #[serde(rename = "video/webm")]
    WebM,
    #[serde(rename = "video/x-matroska")]
    Mkv,
}

impl MediaType {
    pub const VIDEO: [Self; 4] = [Self::Mp4, Self::Mov, Self::WebM, Self::Mkv];
    /// A type's usual one comes first.
    const EXTENSIONS: [(&str, Self); 11] = [
        ("txt", Self::Text),
        ("json", Self::Json),
        ("png", Self::Png),
        ("jpg", Self::Jpeg),
        ("jpeg", Self::Jpeg),
        ("wav", Self::Wav),
        ("mp4", Self::Mp4),
        ("m4v", Self::Mp4),
        ("mov", Self::Mov),
        ("webm", Self::WebM),
        ("mkv", Self::Mkv),
    ];

    pub fn max_bytes(self) -> u64 {
        match self {
            Self::Text | Self::Json => 4 << 20,
            Self::Png | Self::Jpeg => 64 << 20,
            Self::Wav | Self::Mp4 | Self::Mov | Self::WebM | Self::Mkv => 4 << 30,
        }
    }

    pub fn is_video(self) -> bool {
        Self::VIDEO.contains(&self)
    }

    pub fn extension(self) -> &'static str {
        Self::EXTENSIONS.iter().find(|(_, it)| *it == self).expect("each has one").0
    }

    pub fn of_extension(extension: &str) -> Option<Self> {
        let found = Self::EXTENSIONS.iter().find(|(it, _)| it.eq_ignore_ascii_case(extension));
        found.map(|(_, media_type)| *media_type)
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

/// What a full decode found. `Asset`, in the interface file, documents each field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub width: Option<u32>,
    pub height: Option<u32>,
    pub rotation: Option<u32>,
    pub container: Option<String>,
    pub codec: Option<String>,
    pub frames: Option<u64>,
    pub frame_rate: Option<String>,
    pub variable_rate: Option<bool>,
    pub milliseconds: Option<u64>,
    pub channels: Option<u32>,
    pub sample_rate: Option<u32>,
}

/// A decoder writes a list of these, one for each file. An error is the reason for a refusal.
pub type Finding = Result<Facts, String>;

/// What a decoder finds between two images. If their sizes differ, so does every pixel.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub pixels: u64,
    pub different: u64,
    pub same_size: bool,
}
