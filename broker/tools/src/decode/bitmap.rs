//! Decodes the two plainest image formats, BMP and Netpbm's PNM.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
};

use anyhow::{Context, Result};
use image::codecs::{bmp::BmpDecoder, pnm::PnmDecoder};
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    decoder::{Content, Decoder},
    frame::{self, Frame, Frames},
};

pub const BMP_DECODER: Decoder = Decoder {
    decode: |_, path| facts(bmp_frames(path)?),
    has_signature: true,
    content: Content::Frames(bmp_frames),
};

pub const PNM_DECODER: Decoder = Decoder {
    decode: |_, path| pnm_facts(path),
    has_signature: true,
    content: Content::Frames(|path| Ok(pnm_frames(File::open(path)?))),
};

const DAMAGED: &str = "it is truncated or damaged";

fn facts(mut frames: Frames) -> Result<Facts> {
    let (size, mut pages) = (frames.next().context("it has no image")??.size, 1);
    for frame in frames {
        pages += frame.map(|_| 1)?;
        frame::check_count(pages)?;
    }
    Ok(Facts { pages: (pages > 1).then_some(pages), ..frame::size_facts(size) })
}

fn pnm_facts(path: &str) -> Result<Facts> {
    let found = MediaType::of_file(File::open(path)?)?;
    let container = found.map(|it| it.extension().into());
    Ok(Facts { container, ..facts(pnm_frames(File::open(path)?))? })
}

fn bmp_frames(path: &str) -> Result<Frames> {
    let decoder = BmpDecoder::new(BufReader::new(File::open(path)?)).context(DAMAGED)?;
    Ok(frame::only(Frame::still(frame::read_image(decoder).context(DAMAGED)?)))
}

/// One file can hold several images, one after another.
pub fn pnm_frames(file: impl Read + 'static) -> Frames {
    let mut file = BufReader::new(file);
    frame::frames_from(move || {
        while file.fill_buf()?.first().is_some_and(u8::is_ascii_whitespace) {
            file.consume(1);
        }
        if !file.fill_buf()?.starts_with(b"P") {
            return Ok(None);
        }
        let decoder = PnmDecoder::new(&mut file).context(DAMAGED)?;
        Ok(Some(Frame::still(frame::read_image(decoder).context(DAMAGED)?)))
    })
}
