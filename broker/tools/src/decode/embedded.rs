//! Decodes an image that lies inside another file, such as a model's texture.

use std::io::Cursor;

use anyhow::Result;
use image::codecs::bmp::BmpDecoder;
use stillmade_formats::media::MediaType;

use crate::{
    frame::{self, Frame, Frames},
    gif, jpeg, png, webp,
};

/// Returns `None` if the image is of a type that cannot be decoded from memory.
pub fn frames(bytes: &[u8]) -> Result<Option<Frames>> {
    let still = |image| frame::only(Frame::still(image));
    Ok(Some(match MediaType::of_content(bytes) {
        Some(MediaType::Png | MediaType::Apng) => png::frames_of(bytes.to_vec())?,
        Some(MediaType::WebP) => webp::frames_of(Cursor::new(bytes.to_vec()))?,
        Some(MediaType::Gif) => gif::frames_of(Cursor::new(bytes.to_vec()))?,
        Some(MediaType::Jpeg) => still(jpeg::image(bytes)?),
        Some(MediaType::Bmp) => still(frame::read_image(BmpDecoder::new(Cursor::new(bytes))?)?),
        _ => return Ok(None),
    }))
}
