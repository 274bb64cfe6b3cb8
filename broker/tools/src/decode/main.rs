//! Decodes untrusted files in full. It runs only in `linux-decode-offline/1`.
//!
//! Argument N is the media type of `/inputs/N`, from 0. The findings go to `/work/result.json`.
//! After a first argument `compare`, there are two images, and the finding is how they differ.
//!
//! `docs/glossary.md` defines the project's terms.

mod compare;
mod decoder;
mod jpeg;
mod json;
mod orientation;
mod png;
mod text;
mod video;
mod wav;

use std::{
    env,
    fs::{self, File},
    os::unix::fs::FileExt,
};

use anyhow::{Context, Result, bail};
use stillmade_formats::{
    json::shorten,
    media::{Facts, Finding, MediaType},
};

use crate::decoder::{Decoder, Image, other_format};

/// The table of decoders. The compiler refuses a file type that has no line here.
fn decoder_for(media_type: MediaType) -> Decoder {
    match media_type {
        MediaType::Text => text::DECODER,
        MediaType::Json => json::DECODER,
        MediaType::Png => png::DECODER,
        MediaType::Jpeg => jpeg::DECODER,
        MediaType::Wav => wav::DECODER,
        MediaType::Mp4 | MediaType::Mov | MediaType::WebM | MediaType::Mkv => video::DECODER,
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let ["compare", first, second] = Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        let (first, second) = (read_image(first, "/inputs/0"), read_image(second, "/inputs/1"));
        let difference = first.and_then(|first| Ok(compare::compare(&first, &second?)));
        return write_result(&difference.map_err(shorten));
    }
    let mut findings: Vec<Finding> = Vec::new();
    for (index, media_type) in arguments.iter().enumerate() {
        let found = decode(media_type.parse()?, &format!("/inputs/{index}"));
        findings.push(found.map_err(shorten));
    }
    write_result(&findings)
}

fn write_result(found: &impl serde::Serialize) -> Result<()> {
    Ok(fs::write("/work/result.json", serde_json::to_vec(found)?)?)
}

fn decode(claimed: MediaType, path: &str) -> Result<Facts> {
    let file = File::open(path)?;
    let mut head = [0; MediaType::SIGNATURE_BYTES];
    let length = file.read_at(&mut head, 0)?;
    let head = &head[..length];
    let found = match MediaType::of_content(head) {
        Some(found) if found == claimed || found.is_video() && claimed.is_video() => found,
        Some(found) => bail!("it is {found}"),
        None if !decoder_for(claimed).has_signature => claimed,
        None if head.is_empty() => bail!("it is empty"),
        None => match other_format(head) {
            Some(error) => return Err(error),
            None => bail!("it does not start as {claimed} does"),
        },
    };
    (decoder_for(found).decode)(found, path)
}

fn read_image(media_type: &str, path: &str) -> Result<Image> {
    let pixels = decoder_for(media_type.parse()?).pixels.context("only images can be compared")?;
    pixels(&fs::read(path)?)
}
