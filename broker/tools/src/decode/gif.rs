//! Decodes every frame of a GIF, up to its trailer.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek},
};

use anyhow::{Error, Result, anyhow};
use gif::{DecodeOptions, DecodingError};
use image::{AnimationDecoder, ImageDecoder, codecs::gif::GifDecoder};
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    decoder::{Content, Decoder},
    frame::{self, Frames, Timeline},
};

pub const DECODER: Decoder = Decoder {
    decode,
    has_signature: true,
    content: Content::Frames(|path| frames_of(BufReader::new(File::open(path)?))),
};

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let mut reader = DecodeOptions::new().read_info(File::open(path)?).map_err(explain)?;
    let (size, mut timeline) =
        ((reader.width().into(), reader.height().into()), Timeline::default());
    frame::check_canvas(size)?;
    while let Some(header) = reader.next_frame_info().map_err(explain)? {
        timeline.add(10 * u32::from(header.delay))?;
        frame::check_canvas((header.width.max(1).into(), header.height.max(1).into()))?;
        let mut indices = vec![0; reader.buffer_size()];
        reader.read_into_buffer(&mut indices).map_err(explain)?;
    }
    timeline.facts(size)
}

fn explain(error: DecodingError) -> Error {
    match error {
        DecodingError::UnexpectedEof => anyhow!("it is truncated: it ends before its trailer"),
        error => anyhow!("{error}"),
    }
}

pub fn frames_of(file: impl BufRead + Seek + 'static) -> Result<Frames> {
    let decoder = GifDecoder::new(file)?;
    frame::check_canvas(decoder.dimensions())?;
    Ok(frame::of_animation(decoder.into_frames()))
}
