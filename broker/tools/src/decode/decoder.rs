//! What the module of a file type must supply.

use anyhow::{Error, Result, anyhow, ensure};
use stillmade_formats::media::{Facts, MediaType};

/// Both images of a comparison are in memory at once.
const MAX_COMPARED_PIXELS: usize = 1 << 26;

pub struct Decoder {
    /// Reads the whole file at a path. An error is the reason why the file is refused.
    pub decode: fn(MediaType, &str) -> Result<Facts>,
    /// Whether [`MediaType::of_content`] recognises the type's files by their first bytes.
    pub has_signature: bool,
    /// Decodes an image into memory, for a comparison.
    pub pixels: Option<ReadPixels>,
}

type ReadPixels = fn(&[u8]) -> Result<Image>;

pub struct Image {
    pub size: (usize, usize),
    pub channels: usize,
    pub samples: Vec<u8>,
}

impl Image {
    /// Makes room for a decoder to write an image with eight bits in each sample.
    pub fn blank(width: u32, height: u32, channels: usize) -> Result<Self> {
        let size = (width as usize, height as usize);
        let fits = size.0.saturating_mul(size.1) <= MAX_COMPARED_PIXELS;
        ensure!(fits, "an image of more than {MAX_COMPARED_PIXELS} pixels cannot be compared");
        Ok(Self { size, channels, samples: vec![0; size.0 * size.1 * channels] })
    }
}

/// Names a format that the worker does not read, such as a WebP image that was saved as `.jpg`.
pub fn other_format(bytes: &[u8]) -> Option<Error> {
    let head = &bytes[..bytes.len().min(MediaType::SIGNATURE_BYTES)];
    let found = infer::get(head).filter(|it| it.matcher_type() != infer::MatcherType::App)?;
    Some(anyhow!("it looks like {}, which the worker does not read", found.mime_type()))
}
