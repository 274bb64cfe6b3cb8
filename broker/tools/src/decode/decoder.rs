//! What the module of a file type must supply.

use std::error::Error;

use stillmade_formats::media::{Facts, MediaType};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Both images of a comparison are in memory at once.
const MAX_COMPARED_PIXELS: usize = 1 << 26;

pub trait Decoder {
    /// Reads the whole file at `path`. An error is the reason why the file is refused.
    fn decode(&self, media_type: MediaType, path: &str) -> Result<Facts>;

    /// Whether [`MediaType::of_content`] recognises the type's files by their first bytes.
    fn has_signature(&self) -> bool {
        true
    }

    /// Decodes an image into memory, for a comparison.
    fn pixels(&self, _bytes: &[u8]) -> Result<Image> {
        Err("only images can be compared".into())
    }
}

pub struct Image {
    pub size: (usize, usize),
    pub channels: usize,
    pub samples: Vec<u8>,
}

impl Image {
    /// Makes room for a decoder to write an image with eight bits in each sample.
    pub fn blank(width: u32, height: u32, channels: usize) -> Result<Self> {
        let size = (width as usize, height as usize);
        if size.0.saturating_mul(size.1) > MAX_COMPARED_PIXELS {
            let reason =
                format!("an image of more than {MAX_COMPARED_PIXELS} pixels cannot be compared");
            return Err(reason.into());
        }
        Ok(Self { size, channels, samples: vec![0; size.0 * size.1 * channels] })
    }
}

/// Names a format that the worker does not read, such as a WebP image that was saved as `.jpg`.
pub fn other_format(bytes: &[u8]) -> Option<Box<dyn Error>> {
    let head = &bytes[..bytes.len().min(MediaType::SIGNATURE_BYTES)];
    let found = infer::get(head).filter(|it| it.matcher_type() != infer::MatcherType::App)?;
    Some(format!("it looks like {}, which the worker does not read", found.mime_type()).into())
}
