//! What the module of a file type must supply, and how a file reaches that module.

use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::Read,
};

use anyhow::{Error, Result, anyhow, bail, ensure};
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    avif, bitmap, csv, exr, font, frame::Frames, gif, gltf, jpeg, json, mesh::Mesh, mp3_and_flac,
    obj, ogg, pdf, png, sound::Sound, stl, svg, text, tiff, video, wav, webp,
};

/// The table of decoders. The compiler refuses a file type that has no line here.
fn decoder_for(media_type: MediaType) -> Result<Decoder> {
    use MediaType::*;
    Ok(match media_type {
        Text => text::DECODER,
        Json => json::DECODER,
        Csv => csv::DECODER,
        Png | Apng => png::DECODER,
        Jpeg => jpeg::DECODER,
        Gif => gif::DECODER,
        WebP => webp::DECODER,
        Avif => avif::DECODER,
        Tiff => tiff::DECODER,
        Exr => exr::DECODER,
        Bmp => bitmap::BMP_DECODER,
        Pnm | Pgm | Pbm => bitmap::PNM_DECODER,
        Svg => svg::DECODER,
        Pdf => pdf::DECODER,
        Wav => wav::DECODER,
        Flac | Mp3 => mp3_and_flac::DECODER,
        Ogg => ogg::DECODER,
        Mp4 | Mov | WebM | Mkv => video::DECODER,
        Glb | Gltf => gltf::DECODER,
        Obj => obj::DECODER,
        Stl => stl::DECODER,
        Ttf | Otf | Ttc | Woff | Woff2 => font::DECODER,
        Other => bail!("no decoder reads {media_type}"),
    })
}

pub struct Decoder {
    /// Reads the whole file at a path. An error is the reason why the file is refused.
    pub decode: fn(MediaType, &str) -> Result<Facts>,
    /// Whether [`MediaType::of_content`] recognises every one of the type's files.
    pub has_signature: bool,
    pub content: Content,
}

/// How to get what the file at a path holds, for a comparison or a conversion.
pub enum Content {
    Frames(fn(&str) -> Result<Frames>),
    Sound(fn(&str) -> Result<Sound>),
    Mesh(fn(&str) -> Result<Mesh>),
    Parts(fn(&str) -> Result<Parts>),
    /// FFmpeg compares and converts videos from their files.
    Video,
}

/// Content that is a list of things, each of which either equals its counterpart or does not.
pub struct Parts {
    /// What the parts are, such as "rows".
    pub name: &'static str,
    pub hashes: Vec<u64>,
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A file, and the type that is claimed for it.
pub struct TypedFile {
    pub path: String,
    pub media_type: MediaType,
}

impl TypedFile {
    pub fn content(&self) -> Result<Content> {
        Ok(decoder_for(self.media_type)?.content)
    }
}

pub fn decode(file: &TypedFile) -> Result<Facts> {
    let TypedFile { ref path, media_type: claimed } = *file;
    let (decoder, head) = (decoder_for(claimed)?, head(path)?);
    let (bytes, limit) = (File::open(path)?.metadata()?.len(), claimed.max_bytes());
    ensure!(bytes <= limit, "it has {bytes} bytes; the limit is {limit}");
    match MediaType::of_content(&head) {
        Some(found) if found.stands_in_for(claimed) => (decoder.decode)(found, path),
        // The signature may be there by chance, or the file may be of both types, as an SVG is
        // text.
        Some(found) if !decoder.has_signature => {
            (decoder.decode)(claimed, path).map_err(|error| match found.can_be_text() {
                true if claimed.can_be_text() => anyhow!("{error:#}; it looks like {found}"),
                _ => anyhow!("it is {found}"),
            })
        }
        Some(found) => bail!("it is {found}"),
        None if head.is_empty() && !matches!(claimed, MediaType::Text | MediaType::Csv) => {
            bail!("it is empty")
        }
        None if !decoder.has_signature => (decoder.decode)(claimed, path),
        None => Err(other_format(&head).unwrap_or(anyhow!("it does not start as {claimed} does"))),
    }
    .map(|facts| without_known_container(facts, claimed))
}

/// Only a video always names its container. Another file does so to correct its claimed type.
fn without_known_container(facts: Facts, claimed: MediaType) -> Facts {
    let is_news = |it: &String| claimed.is_video() || it != claimed.extension();
    Facts { container: facts.container.filter(is_news), ..facts }
}

/// Returns as much of a file's start as a signature needs.
pub fn head(path: &str) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path)?.take(MediaType::SIGNATURE_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

/// Names a format that the worker does not read, such as a HEIF image that was saved as `.jpg`.
pub fn other_format(bytes: &[u8]) -> Option<Error> {
    let found = infer::get(bytes).filter(|it| it.matcher_type() != infer::MatcherType::App)?;
    let is_read = found.mime_type().parse::<MediaType>().is_ok();
    (!is_read)
        .then(|| anyhow!("it looks like {}, which the worker does not read", found.mime_type()))
}
