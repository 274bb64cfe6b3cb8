//! The media formats that the worker validates, and what a decoder reports about a file.

use std::{
    fmt,
    io::{self, Read},
    str::FromStr,
};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

/// Declares [`MediaType`] and its table together, so that a type cannot lack a row.
macro_rules! media_types {
    ($($variant:ident $name:literal $extensions:tt $max_bytes:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum MediaType { $(#[serde(rename = $name)] $variant),* }

        const TYPES: &[(MediaType, &str, &[&str], u64)] =
            &[$((MediaType::$variant, $name, &$extensions, $max_bytes)),*];
    };
}

// Each row has a type's name, its extensions with the usual one first, and its limit in bytes.
media_types! {
    Text "text/plain"       ["txt"]         4 << 20;
    Json "application/json" ["json"]        4 << 20;
    Png  "image/png"        ["png"]         64 << 20;
    Jpeg "image/jpeg"       ["jpg", "jpeg"] 64 << 20;
    Wav  "audio/wav"        ["wav"]         4 << 30;
    Mp4  "video/mp4"        ["mp4", "m4v"]  4 << 30;
    Mov  "video/quicktime"  ["mov"]         4 << 30;
    WebM "video/webm"       ["webm"]        4 << 30;
    Mkv  "video/x-matroska" ["mkv"]         4 << 30;
}

impl MediaType {
    /// How much of a file [`Self::of_content`] needs.
    pub const SIGNATURE_BYTES: usize = 64;

    pub fn all() -> impl Iterator<Item = Self> {
        TYPES.iter().map(|(media_type, ..)| *media_type)
    }

    pub fn max_bytes(self) -> u64 {
        let (.., max_bytes) = TYPES[self as usize];
        max_bytes
    }

    pub fn is_video(self) -> bool {
        let (_, name, ..) = TYPES[self as usize];
        name.starts_with("video/")
    }

    pub fn extension(self) -> &'static str {
        let (_, _, extensions, _) = TYPES[self as usize];
        extensions[0]
    }

    /// Returns the image, sound or video format that a file's first bytes announce. Text and JSON
    /// have no signature. The result only chooses a decoder, and proves nothing about the rest of
    /// the file.
    pub fn of_content(head: &[u8]) -> Option<Self> {
        // Files of these brands have MP4's structure, but hold photographs.
        const IMAGE_BRANDS: [&[u8]; 7] =
            [b"avif", b"avis", b"crx ", b"heic", b"heix", b"mif1", b"msf1"];
        let word = |index: usize| head.get(4 * index..4 * index + 4).unwrap_or_default();
        // Plain text can spell a signature by chance. For example, "The free…" has "free" where a
        // QuickTime file does. Text has no byte below the tab character, while a media file either
        // starts with a byte that is not ASCII, or has a zero or other low byte in its header.
        if head.iter().all(|byte| *byte >= b'\t') && word(0).is_ascii() {
            return None;
        }
        match (word(0), word(1), word(2)) {
            (b"\x89PNG", ..) => Some(Self::Png),
            ([0xFF, 0xD8, 0xFF, _], ..) => Some(Self::Jpeg),
            (b"RIFF" | b"RIFX" | b"RF64" | b"BW64", _, b"WAVE") => Some(Self::Wav),
            (b"\x1A\x45\xDF\xA3", ..) if head.windows(4).any(|it| it == b"webm") => {
                Some(Self::WebM)
            }
            (b"\x1A\x45\xDF\xA3", ..) => Some(Self::Mkv),
            (_, b"ftyp", brand) if IMAGE_BRANDS.contains(&brand) => None,
            (_, b"ftyp", b"qt  ") => Some(Self::Mov),
            (_, b"ftyp", _) => Some(Self::Mp4),
            // An old QuickTime file has no "ftyp" box, and starts with one of these boxes instead.
            (_, b"moov" | b"mdat" | b"wide" | b"free" | b"skip" | b"pnot", _) => Some(Self::Mov),
            _ => None,
        }
    }

    /// Reads the start of a file, and passes those bytes to [`Self::of_content`].
    pub fn of_file(file: impl Read) -> io::Result<Option<Self>> {
        let mut head = Vec::new();
        file.take(Self::SIGNATURE_BYTES as u64).read_to_end(&mut head)?;
        Ok(Self::of_content(&head))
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
}

/// A decoder's verdict on one file: the file's properties if it is valid, or else the reason why
/// the file was refused.
pub type Finding = Result<Facts, String>;

/// A decoder's comparison of two images, which a review uses to compare an output with its
/// baseline.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    /// How many pixels the first image has.
    pub pixels: u64,
    /// How many pixels differ in colour. If the images differ in size, this equals `pixels`.
    pub different: u64,
    pub same_size: bool,
}
