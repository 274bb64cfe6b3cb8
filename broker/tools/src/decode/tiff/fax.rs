//! Decodes a TIFF page in one of the CCITT compressions of fax machines and scanners.

use std::io::{Read, Seek, SeekFrom};

use anyhow::{Result, anyhow, ensure};
use hayro_ccitt::{DecodeSettings, EncodingMode};
use image::DynamicImage;
use tiff::tags::Tag;

use super::{Reader, number};
use crate::frame;

const GROUP_3_OPTIONS: Tag = Tag::Unknown(292);

struct Page {
    width: usize,
    /// The grey of the run that starts each row.
    background: u8,
    pixels: Vec<u8>,
}

impl hayro_ccitt::Decoder for Page {
    fn push_row(&mut self, changes: &[u32]) {
        let (start, mut grey) = (self.pixels.len(), self.background);
        for end in changes.iter().map(|it| *it as usize).chain([self.width]) {
            self.pixels.resize((start + end.min(self.width)).max(self.pixels.len()), grey);
            grey = !grey;
        }
    }
}

pub fn read(reader: &mut Reader, compression: u32, strips: &[(u64, u64)]) -> Result<DynamicImage> {
    let (width, height) = reader.dimensions()?;
    ensure!(reader.find_tag(Tag::TileOffsets)?.is_none(), "a fax in tiles is not supported");
    let strip_rows = number(reader, Tag::RowsPerStrip, height).min(height);
    let is_reversed = number(reader, Tag::FillOrder, 1) == 2;
    let encoding = match compression {
        4 => EncodingMode::Group4,
        3 if number(reader, GROUP_3_OPTIONS, 0) & 1 == 1 => EncodingMode::Group3_2D,
        _ => EncodingMode::Group3_1D,
    };
    let background = if number(reader, Tag::PhotometricInterpretation, 0) == 0 { 255 } else { 0 };
    let mut page = Page { width: width as usize, background, pixels: Vec::new() };
    for (&(offset, length), top) in strips.iter().zip((0..height).step_by(strip_rows.max(1) as _)) {
        let mut strip = Vec::new();
        reader.inner().seek(SeekFrom::Start(offset))?;
        reader.inner().take(length.min(frame::MAX_FRAME_BYTES)).read_to_end(&mut strip)?;
        if is_reversed {
            strip.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        let settings = DecodeSettings {
            columns: width,
            rows: strip_rows.min(height - top),
            end_of_block: false,
            end_of_line: compression == 3,
            rows_are_byte_aligned: compression == 2,
            encoding,
            strict: true,
            cancel: None,
        };
        hayro_ccitt::decode(&strip, &mut page, &settings)
            .map_err(|error| anyhow!("its fax data is damaged: {error}"))?;
    }
    frame::of_bytes((width, height), 1, page.pixels)
}
