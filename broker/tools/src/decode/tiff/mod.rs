//! Decodes every page of a TIFF or a BigTIFF.

mod colours;
mod directories;
mod fax;

use anyhow::{Context, Result, ensure};
use image::DynamicImage;
use stillmade_formats::media::{Facts, MediaType};
use tiff::{
    decoder::{DecodingResult, Limits},
    tags::Tag,
};

use self::directories::PatchedFile;
use crate::{
    decoder::{Content, Decoder},
    frame::{self, Frame, Frames},
    orientation::Orientation,
};

type Reader = tiff::decoder::Decoder<PatchedFile>;

pub const DECODER: Decoder =
    Decoder { decode, has_signature: true, content: Content::Frames(frames) };

struct Pages {
    reader: Reader,
    has_started: bool,
}

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let (mut pages, mut first, mut count) = (Pages::open(path)?, None, 0);
    while let Some((image, orientation)) = pages.next()? {
        let facts = frame::size_facts((image.width(), image.height()));
        first.get_or_insert(orientation.add_to(facts));
        count += 1;
    }
    Ok(Facts { pages: Some(count), ..first.context("it has no page")? })
}

fn frames(path: &str) -> Result<Frames> {
    let mut pages = Pages::open(path)?;
    Ok(frame::frames_from(move || {
        Ok(pages.next()?.map(|(image, orientation)| Frame::still(orientation.show(image))))
    }))
}

impl Pages {
    fn open(path: &str) -> Result<Self> {
        let mut limits = Limits::default();
        limits.decoding_buffer_size = frame::MAX_FRAME_BYTES as usize;
        limits.intermediate_buffer_size = frame::MAX_FRAME_BYTES as usize;
        let reader = Reader::new(PatchedFile::open(path)?)?.with_limits(limits);
        Ok(Self { reader, has_started: false })
    }

    fn next(&mut self) -> Result<Option<(DynamicImage, Orientation)>> {
        loop {
            let is_first = !std::mem::replace(&mut self.has_started, true);
            if !is_first {
                if !self.reader.more_images() {
                    return Ok(None);
                }
                self.reader.next_image()?;
            }
            let image = read_page(&mut self.reader)?;
            let is_thumbnail = number(&mut self.reader, Tag::NewSubfileType, 0) & 1 == 1;
            if is_first || !is_thumbnail {
                let tag = number(&mut self.reader, Tag::Orientation, 1);
                return Ok(Some((image, Orientation::from_tag(tag).unwrap_or_default())));
            }
        }
    }
}

/// Returns the first number in one of the page's fields.
fn number(reader: &mut Reader, tag: Tag, default: u32) -> u32 {
    let numbers = reader.find_tag_unsigned_vec(tag).ok().flatten().unwrap_or_default();
    numbers.first().copied().unwrap_or(default)
}

fn read_page(reader: &mut Reader) -> Result<DynamicImage> {
    let size = reader.dimensions()?;
    let bits = number(reader, Tag::BitsPerSample, 1);
    let channels = number(reader, Tag::SamplesPerPixel, 1);
    let decoded_bytes = match bits {
        _ if reader.find_tag(Tag::ColorMap)?.is_some() => 3,
        // Floats of any depth become RGBA.
        _ if number(reader, Tag::SampleFormat, 1) == 3 => 16.max(bits / 8 * channels),
        _ => bits.div_ceil(8) * channels,
    };
    frame::check_size(size, decoded_bytes.into())?;
    let strips = strips(reader)?;
    let held = reader.inner().length;
    let is_whole = strips.iter().all(|(start, bytes)| start.saturating_add(*bytes) <= held);
    ensure!(is_whole, "it is truncated: its pixels reach past the end of the file");
    if let compression @ 2..=4 = number(reader, Tag::Compression, 1) {
        return fax::read(reader, compression, &strips);
    }
    let mut samples = DecodingResult::U8(Vec::new());
    let layout = reader.read_image_to_buffer(&mut samples)?;
    colours::to_image(reader, samples, layout.planes)
}

/// Returns the offset and the length of each strip or tile.
fn strips(reader: &mut Reader) -> Result<Vec<(u64, u64)>> {
    let (offsets, lengths) = match reader.find_tag(Tag::TileOffsets)? {
        Some(_) => (Tag::TileOffsets, Tag::TileByteCounts),
        None => (Tag::StripOffsets, Tag::StripByteCounts),
    };
    Ok(reader.get_tag_u64_vec(offsets)?.into_iter().zip(reader.get_tag_u64_vec(lengths)?).collect())
}
