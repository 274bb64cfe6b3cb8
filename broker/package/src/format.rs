//! The file formats that an input port can name, and how a file comes to be in one of them.

use std::{fmt, str::FromStr};

use serde::Deserialize;
use stillmade_protocol::{
    media::{Facts, MediaType},
    worker::Asset,
};

const MAX_EXTENSION_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Format {
    Decoded(MediaType),
    /// No decoder knows the format, so only this extension tells its files from others.
    Undecoded(String),
}

impl Format {
    pub fn of(asset: &Asset) -> Self {
        match &asset.facts.extension {
            Some(extension) => Self::Undecoded(extension.clone()),
            None => Self::Decoded(asset.mime_type),
        }
    }

    pub fn media_type(&self) -> MediaType {
        match self {
            Self::Decoded(media_type) => *media_type,
            Self::Undecoded(_) => MediaType::Other,
        }
    }

    pub fn extension(&self) -> &str {
        match self {
            Self::Decoded(media_type) => media_type.extension(),
            Self::Undecoded(extension) => extension,
        }
    }

    /// Returns the type to convert a file of this format to, or `None` if the port takes the file as
    /// it is. A type with room for all of the file's frames, pages and channels is preferred, then
    /// a lossless type, and then the port's own order.
    pub fn conversion_for(
        &self,
        facts: &Facts,
        taken: &[Self],
    ) -> Result<Option<MediaType>, String> {
        if taken.is_empty() || taken.contains(self) {
            return Ok(None);
        }
        let targets = taken.iter().map(Self::media_type);
        let possible = targets.filter(|it| self.media_type().packages_to_convert(*it).is_some());
        let best = possible.min_by_key(|it| (!it.holds_all(facts), !it.is_lossless()));
        best.map(Some).ok_or_else(|| {
            let taken = Vec::from_iter(taken.iter().map(Self::to_string)).join(" or ");
            format!("the asset is {self}, which cannot be converted to {taken}")
        })
    }
}

/// Returns the extension of a file's name in lower case, if the name has a plain one.
pub fn extension_of(path: &str) -> Option<String> {
    let (_, extension) = path.rsplit_once('.')?;
    is_extension(extension).then(|| extension.to_ascii_lowercase())
}

pub fn is_extension(text: &str) -> bool {
    (1..=MAX_EXTENSION_BYTES).contains(&text.len())
        && text.bytes().all(|it| it.is_ascii_alphanumeric())
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let extension = text.strip_prefix('.').unwrap_or(text);
        match text.parse().ok().or_else(|| MediaType::of_extension(extension)) {
            Some(media_type) if media_type != MediaType::Other => Ok(Self::Decoded(media_type)),
            _ if is_extension(extension) => Ok(Self::Undecoded(extension.to_ascii_lowercase())),
            _ => Err(format!("{text:?} is neither an extension nor a type that the worker reads")),
        }
    }
}

impl TryFrom<String> for Format {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decoded(media_type) => media_type.fmt(f),
            Self::Undecoded(extension) => write!(f, "an undecoded .{extension} file"),
        }
    }
}

#[test]
fn a_file_is_taken_converted_without_loss_or_refused_with_both_names() {
    let choose = |given: &str, taken: &[&str]| {
        let taken = Vec::from_iter(taken.iter().map(|it| it.parse::<Format>().unwrap()));
        given.parse::<Format>().unwrap().conversion_for(&Facts::default(), &taken)
    };
    assert_eq!(choose("JPG", &["png", "image/jpeg"]), Ok(None));
    assert_eq!(choose("xcf", &[".XCF"]), Ok(None));
    assert_eq!(choose("gif", &["jpg", "png"]), Ok(Some(MediaType::Png)));
    let refusal = "the asset is image/png, which cannot be converted to image/svg+xml";
    assert_eq!(choose("png", &["svg"]), Err(refusal.into()));
}

#[test]
fn a_type_that_holds_the_whole_file_is_preferred() {
    use MediaType::*;
    let none = Facts::default;
    for (given, facts, taken, expected) in [
        (Gif, Facts { frames: Some(2), ..none() }, [Png, Apng], Apng),
        (Gif, Facts { frames: Some(1), ..none() }, [Png, Apng], Png),
        (WebP, Facts { frames: Some(2), ..none() }, [Png, Gif], Gif),
        (Pdf, Facts { pages: Some(2), ..none() }, [Apng, Tiff], Tiff),
        (Wav, Facts { channels: Some(6), ..none() }, [Mp3, Ogg], Ogg),
    ] {
        let chosen = Format::Decoded(given).conversion_for(&facts, &taken.map(Format::Decoded));
        assert_eq!(chosen, Ok(Some(expected)));
    }
}
