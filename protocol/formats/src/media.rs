//! The media formats that the worker validates, and what a decoder reports about a file.

mod packages;
mod signature;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

pub const FFMPEG: &str = "ffmpeg";

/// Declares [`MediaType`] and its table together, so that a type cannot lack a row.
macro_rules! media_types {
    ($($variant:ident $name:literal $kind:ident $extensions:tt $max_bytes:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum MediaType { $(#[serde(rename = $name)] $variant),* }

        const TYPES: &[(MediaType, FileKind, &[&str], u64)] =
            &[$((MediaType::$variant, FileKind::$kind, &$extensions, $max_bytes)),*];
    };
}

// Each row has a type's name, its kind, its extensions with the usual one first, and its limit in bytes.
media_types! {
    Text  "text/plain"               Text     ["txt"]                       4 << 20;
    Json  "application/json"         Json     ["json"]                      4 << 20;
    Csv   "text/csv"                 Table    ["csv"]                       256 << 20;
    Png   "image/png"                Image    ["png"]                       64 << 20;
    Apng  "image/apng"               Image    ["apng"]                      256 << 20;
    Jpeg  "image/jpeg"               Image    ["jpg", "jpeg"]               64 << 20;
    Gif   "image/gif"                Image    ["gif"]                       256 << 20;
    WebP  "image/webp"               Image    ["webp"]                      256 << 20;
    Avif  "image/avif"               Image    ["avif"]                      256 << 20;
    Tiff  "image/tiff"               Image    ["tif", "tiff"]               1 << 30;
    Exr   "image/x-exr"              Image    ["exr"]                       1 << 30;
    Bmp   "image/bmp"                Image    ["bmp"]                       256 << 20;
    Pnm   "image/x-portable-anymap"  Image    ["pnm", "ppm"]                256 << 20;
    Pgm   "image/x-portable-graymap" Image    ["pgm"]                       256 << 20;
    Pbm   "image/x-portable-bitmap"  Image    ["pbm"]                       256 << 20;
    Svg   "image/svg+xml"            Image    ["svg"]                       64 << 20;
    Pdf   "application/pdf"          Document ["pdf"]                       256 << 20;
    Wav   "audio/wav"                Audio    ["wav"]                       4 << 30;
    Flac  "audio/flac"               Audio    ["flac"]                      4 << 30;
    Mp3   "audio/mpeg"               Audio    ["mp3"]                       1 << 30;
    Ogg   "audio/ogg"                Audio    ["ogg", "oga", "opus"]        1 << 30;
    Mp4   "video/mp4"                Video    ["mp4", "m4v"]                4 << 30;
    Mov   "video/quicktime"          Video    ["mov"]                       4 << 30;
    WebM  "video/webm"               Video    ["webm"]                      4 << 30;
    Mkv   "video/x-matroska"         Video    ["mkv"]                       4 << 30;
    Glb   "model/gltf-binary"        Model    ["glb"]                       512 << 20;
    Gltf  "model/gltf+json"          Model    ["gltf"]                      256 << 20;
    Obj   "model/obj"                Model    ["obj"]                       256 << 20;
    Stl   "model/stl"                Model    ["stl"]                       512 << 20;
    Ttf   "font/ttf"                 Font     ["ttf"]                       128 << 20;
    Otf   "font/otf"                 Font     ["otf"]                       128 << 20;
    Ttc   "font/collection"          Font     ["ttc", "otc"]                256 << 20;
    Woff  "font/woff"                Font     ["woff"]                      128 << 20;
    Woff2 "font/woff2"               Font     ["woff2"]                     128 << 20;
    Other "application/octet-stream" File     ["bin"]                       4 << 30;
}

/// What a file holds, whatever its format. Each kind is also the type of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum FileKind {
    Text,
    Json,
    Table,
    Image,
    Document,
    Audio,
    Video,
    Model,
    Font,
    /// No decoder reads a file of this kind.
    File,
}

impl MediaType {
    pub fn all() -> impl Iterator<Item = Self> {
        TYPES.iter().map(|(media_type, ..)| *media_type)
    }

    pub fn max_bytes(self) -> u64 {
        let (.., max_bytes) = TYPES[self as usize];
        max_bytes
    }

    pub fn kind(self) -> FileKind {
        let (_, kind, ..) = TYPES[self as usize];
        kind
    }

    pub fn is_video(self) -> bool {
        self.kind() == FileKind::Video
    }

    /// Whether the type stores an image as pixels, where SVG describes how to draw it.
    pub fn is_raster(self) -> bool {
        self.kind() == FileKind::Image && self != Self::Svg
    }

    /// Whether a file may be claimed as one of the two types and turn out to be the other. The
    /// decoder then names the true type in [`Facts::container`].
    pub fn stands_in_for(self, other: Self) -> bool {
        let variants: [&[Self]; 2] = [&[Self::Png, Self::Apng], &[Self::Pnm, Self::Pgm, Self::Pbm]];
        let is_variant = variants.iter().any(|it| it.contains(&self) && it.contains(&other));
        let is_family = matches!(self.kind(), FileKind::Video | FileKind::Font);
        self == other || is_family && self.kind() == other.kind() || is_variant
    }

    /// Whether the type stores exactly the pixels or samples that it is given.
    pub fn is_lossless(self) -> bool {
        use MediaType::*;
        matches!(self, Png | Apng | WebP | Tiff | Exr | Bmp | Pnm | Wav | Flac)
    }

    /// Whether one file of this raster type can hold several pictures. They are the frames of an
    /// animation, or else pages or layers.
    pub fn holds_several(self, is_animation: bool) -> bool {
        self == Self::Tiff || is_animation && matches!(self, Self::Gif | Self::Apng)
    }

    /// The most channels that sound of this type can have.
    pub fn max_channels(self) -> u32 {
        match self {
            Self::Mp3 => 2,
            Self::Flac | Self::Ogg => 8,
            _ => u32::MAX,
        }
    }

    /// Whether this type has room for every frame, page and channel of a file with these facts.
    pub fn holds_all(self, facts: &Facts) -> bool {
        let has_several = self.is_raster() && facts.frames.or(facts.pages).unwrap_or(1) > 1;
        (!has_several || self.holds_several(facts.frames.is_some()))
            && facts.channels.unwrap_or(0) <= self.max_channels()
    }

    pub fn extension(self) -> &'static str {
        let (_, _, extensions, _) = TYPES[self as usize];
        extensions[0]
    }

    pub fn of_extension(extension: &str) -> Option<Self> {
        let matches = |known: &&str| known.eq_ignore_ascii_case(extension);
        let row = TYPES.iter().find(|(_, _, extensions, _)| extensions.iter().any(matches));
        row.map(|(media_type, ..)| *media_type)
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

/// The properties of a valid file, which a decoder measures by reading the whole file. A field is
/// `None` if it does not apply to the file's type. `Asset` in `io.stillmade.Worker.varlink`
/// documents each field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub width: Option<u32>,
    pub height: Option<u32>,
    pub rotation: Option<u32>,
    pub mirrored: Option<bool>,
    pub container: Option<String>,
    pub codec: Option<String>,
    pub frames: Option<u64>,
    /// Frames per second, as a fraction such as "30000/1001".
    pub frame_rate: Option<String>,
    pub variable_rate: Option<bool>,
    pub milliseconds: Option<u64>,
    pub channels: Option<u32>,
    pub sample_rate: Option<u32>,
    // Receipts from before the following fields existed must keep their form, so none is written as null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vertices: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub triangles: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub glyphs: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extension: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded: Option<bool>,
}

/// A decoder's verdict on one file: the file's properties if it is valid, or else the reason why
/// the file was refused.
pub type Finding = Result<Facts, String>;

/// What the decoder is to do, which it reads from `/inputs/order.json`. Its input files are
/// `/inputs/0`, `/inputs/1` and so on, and it answers with one list item for each item of the order.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DecoderOrder {
    /// Read file N as the type N, and answer with a [`Finding`].
    Decode(Vec<MediaType>),
    /// Compare the files 2N and 2N + 1, and answer with a [`Comparison`].
    Compare(Vec<[MediaType; 2]>),
    /// Convert file N from the first type to the second, as `/work/out/N`. Answer with the
    /// [`Finding`] of the new file.
    Convert(Vec<[MediaType; 2]>),
    /// Make up a small file of the type from the seed, as `/work/out/N`, and answer with its
    /// [`Finding`].
    Make(Vec<(MediaType, u64)>),
}

/// How two files differ, or else the reason why they could not be compared.
pub type Comparison = Result<Difference, String>;

/// How the decoded content of two files differs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    /// The share of the content that differs, from 0 for the same content to 1. A tolerance is
    /// compared with this share.
    pub share: f64,
    /// Says how the first file differs. A model reads it, so it gives away nothing of the second file.
    pub description: String,
}
