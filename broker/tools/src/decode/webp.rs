//! Decodes a still or an animated WebP image in full.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek},
};

use anyhow::{Context, Result, ensure};
use image::{AnimationDecoder, ImageDecoder, codecs::webp::WebPDecoder};
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    decoder::{Content, Decoder, head},
    frame::{self, Frame, Frames, Timeline},
    orientation::Orientation,
};

pub const DECODER: Decoder = Decoder {
    decode,
    has_signature: true,
    content: Content::Frames(|path| frames_of(BufReader::new(File::open(path)?))),
};

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let file = File::open(path)?;
    let declared = *head(path)?[4..].first_chunk().context("it is truncated in its header")?;
    let (held, declared) = (file.metadata()?.len(), u64::from(u32::from_le_bytes(declared)) + 8);
    ensure!(held >= declared, "it is truncated after {held} of its {declared} bytes");

    let mut decoder = WebPDecoder::new(BufReader::new(file))?;
    let (size, orientation) = (decoder.dimensions(), orientation(&mut decoder));
    let mut timeline = Timeline::default();
    for frame in frames_of(BufReader::new(File::open(path)?))? {
        timeline.add(frame?.milliseconds.unwrap_or(0))?;
    }
    let facts = timeline.facts(size)?;
    Ok(orientation.into_iter().fold(facts, |facts, it| it.add_to(facts)))
}

pub fn frames_of(file: impl BufRead + Seek + 'static) -> Result<Frames> {
    let mut decoder = WebPDecoder::new(file)?;
    if decoder.has_animation() {
        frame::check_canvas(decoder.dimensions())?;
        return Ok(frame::of_animation(decoder.into_frames()));
    }
    let orientation = orientation(&mut decoder).unwrap_or_default();
    Ok(frame::only(Frame::still(orientation.show(frame::read_image(decoder)?))))
}

fn orientation(decoder: &mut WebPDecoder<impl BufRead + Seek>) -> Option<Orientation> {
    let exif = decoder.exif_metadata().ok()?.filter(|_| !decoder.has_animation())?;
    Orientation::from_exif_bytes(&exif)
}
