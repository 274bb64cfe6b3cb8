//! Decodes a PNG or an animated PNG in full. The library forgives what follows the last row, and
//! any palette index, so those are checked here.

mod pixels;

use std::{fs, io::Cursor, iter::repeat_n};

use anyhow::{Context, Result, bail, ensure};
use flate2::{Decompress, FlushDecompress, Status};
use png::{ColorType, DecodeOptions, Info, Limits, Reader};
use stillmade_formats::media::{Facts, MediaType};

pub use self::pixels::frames_of;
use crate::{
    decoder::{Content, Decoder},
    frame::{self, Timeline},
    orientation::Orientation,
};

const MAX_SIDE_PIXELS: u32 = 65_535;
/// The limit is 16,384 squared. Rows are decoded one at a time, so the limit bounds time and not
/// memory.
const MAX_PIXELS: u64 = 1 << 28;
const MAX_DECODER_BYTES: usize = 128 << 20;
const SIGNATURE_BYTES: usize = 8;
/// Each pass's first column and row, and its steps across and down.
const ADAM7: [[usize; 4]; 7] = [
    [0, 0, 8, 8],
    [4, 0, 8, 8],
    [0, 4, 4, 8],
    [2, 0, 4, 4],
    [0, 2, 2, 4],
    [1, 0, 2, 2],
    [0, 1, 1, 2],
];

pub const DECODER: Decoder = Decoder {
    decode: |_, path| decode(&fs::read(path)?),
    has_signature: true,
    content: Content::Frames(|path| frames_of(fs::read(path)?)),
};

fn open<T: AsRef<[u8]>>(bytes: T) -> png::Decoder<Cursor<T>> {
    let mut options = DecodeOptions::default();
    options.set_ignore_adler32(false);
    options.set_skip_ancillary_crc_failures(false);
    // Text and colour profiles can inflate past any limit, and hold no pixel. Their checksums are
    // still compared.
    options.set_ignore_text_chunk(true);
    options.set_ignore_iccp_chunk(true);
    let mut decoder = png::Decoder::new_with_options(Cursor::new(bytes), options);
    decoder.set_limits(Limits { bytes: MAX_DECODER_BYTES });
    decoder
}

fn decode(bytes: &[u8]) -> Result<Facts> {
    let mut decoder = open(bytes);
    let (width, height) = decoder.read_header_info()?.size();
    if width.max(height) > MAX_SIDE_PIXELS || u64::from(width) * u64::from(height) > MAX_PIXELS {
        let limit = format!("{MAX_SIDE_PIXELS} on a side and {MAX_PIXELS} in all");
        bail!("it claims {width} by {height} pixels; the limit is {limit}");
    }
    let mut reader = decoder.read_info()?;
    let (colours, depth) = (palette_size(reader.info())?, reader.info().bit_depth as usize);
    let (bits_per_pixel, mut filtered_bytes) = (reader.info().bits_per_pixel(), 0);
    for pixels in row_widths(reader.info()) {
        let row = reader.next_interlaced_row()?.context("a row is missing")?.data();
        let index = |bit: usize| usize::from(row[bit / 8] << (bit % 8) >> (8 - depth));
        let is_in_palette = |colours| (0..pixels).all(|it| index(it * depth) < colours);
        ensure!(colours.is_none_or(is_in_palette), "a pixel's colour is not in the palette");
        filtered_bytes += 1 + (pixels * bits_per_pixel).div_ceil(8) as u64;
    }
    let (media_type, facts) = match reader.info().animation_control {
        Some(animation) => (MediaType::Apng, read_animation(&mut reader, animation.num_frames)?),
        None => (MediaType::Png, frame::size_facts((width, height))),
    };
    reader.finish()?;
    check_stream(bytes, filtered_bytes)?;
    let facts = Facts { container: Some(media_type.extension().into()), ..facts };
    Ok(match orientation(reader.info()) {
        Some(orientation) => orientation.add_to(facts),
        None => facts,
    })
}

/// Reads the frames that follow the still image, which may or may not be the first frame.
fn read_animation(reader: &mut Reader<Cursor<&[u8]>>, frames: u32) -> Result<Facts> {
    let (size, mut timeline) = (reader.info().size(), Timeline::default());
    frame::check_canvas(size)?;
    let first = reader.info().frame_control;
    first.iter().try_for_each(|control| timeline.add(milliseconds(control)))?;
    for _ in u32::from(first.is_some())..frames {
        timeline.add(milliseconds(reader.next_frame_info()?))?;
        while reader.next_row()?.is_some() {}
    }
    timeline.facts(size)
}

fn milliseconds(control: &png::FrameControl) -> u32 {
    let per_second = if control.delay_den == 0 { 100 } else { u32::from(control.delay_den) };
    (u32::from(control.delay_num) * 1000 + per_second / 2) / per_second
}

fn orientation(info: &Info) -> Option<Orientation> {
    Orientation::from_exif_bytes(info.exif_metadata.as_deref()?)
}

/// Returns the number of colours in the palette, or `None` if the pixels are not palette indices.
fn palette_size(info: &Info) -> Result<Option<usize>> {
    let bytes = info.palette.as_ref().map_or(0, |palette| palette.len());
    ensure!(bytes.is_multiple_of(3), "its palette is not a whole number of colours");
    Ok((info.color_type == ColorType::Indexed).then_some(bytes / 3))
}

/// Returns the width in pixels of each row, in the order in which the rows are stored.
fn row_widths(info: &Info) -> Vec<usize> {
    let passes = if info.interlaced { &ADAM7[..] } else { &[[0, 0, 1, 1]] };
    let count = |side: u32, first, step| (side as usize).saturating_sub(first).div_ceil(step);
    let rows = |&[x, y, across, down]: &[usize; 4]| {
        repeat_n(count(info.width, x, across), count(info.height, y, down))
    };
    passes.iter().flat_map(rows).filter(|pixels| *pixels > 0).collect()
}

/// The compressed pixels must end, with their checksum, exactly where the last row does.
fn check_stream(file: &[u8], filtered_bytes: u64) -> Result<()> {
    let (mut rest, mut stream) = (&file[SIGNATURE_BYTES..], Vec::new());
    while let Some((length, after)) =
        rest.split_first_chunk().filter(|(_, it)| !it.starts_with(b"IEND"))
    {
        let length = u32::from_be_bytes(*length) as usize + 8;
        let (chunk, next) = after.split_at_checked(length).context("it is cut short")?;
        stream.extend(chunk[..chunk.len() - 4].strip_prefix(b"IDAT").unwrap_or_default());
        rest = next;
    }
    let (mut inflater, mut ignored) = (Decompress::new(true), vec![0; 1 << 16]);
    loop {
        let before = (inflater.total_in(), inflater.total_out());
        let unread = &stream[before.0 as usize..];
        let status = inflater.decompress(unread, &mut ignored, FlushDecompress::None)?;
        ensure!(inflater.total_out() <= filtered_bytes, "it has more rows than its header says");
        if status == Status::StreamEnd {
            return Ok(());
        }
        let has_advanced = before != (inflater.total_in(), inflater.total_out());
        ensure!(has_advanced, "its pixels end without their checksum");
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn image(frames: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, 3, 2);
        encoder.add_text_chunk("Title".into(), "fixture".into()).unwrap();
        if frames > 1 {
            encoder.set_animated(frames, 0).unwrap();
        }
        let mut writer = encoder.write_header().unwrap();
        (0..frames).for_each(|_| writer.write_image_data(&[1, 2, 3, 4, 5, 6]).unwrap());
        writer.finish().unwrap();
        bytes
    }

    #[test]
    fn any_cut_or_changed_byte_of_a_png_is_refused() {
        let whole = image(1);
        assert_eq!(decode(&whole).unwrap().width, Some(3));
        for offset in 0..whole.len() {
            let mut changed = whole.clone();
            changed[offset] ^= 1;
            assert!(decode(&changed).is_err(), "changed at {offset}");
            assert!(decode(&whole[..offset]).is_err(), "cut at {offset}");
        }
    }

    #[test]
    fn any_cut_of_an_animation_is_refused() {
        let whole = image(3);
        assert_eq!(decode(&whole).unwrap().frames, Some(3));
        assert!((0..whole.len()).all(|length| decode(&whole[..length]).is_err()));
    }

    #[test]
    fn sound_chunks_do_not_excuse_unsound_pixels() {
        let deflate = |rows: &[u8]| {
            let mut stream = Vec::new();
            flate2::read::ZlibEncoder::new(rows, Default::default())
                .read_to_end(&mut stream)
                .unwrap();
            stream
        };
        let is_accepted = |palette: &[u8], parts: &[&[u8]]| {
            let mut bytes = Vec::new();
            let mut encoder = png::Encoder::new(&mut bytes, 3, 1);
            encoder.set_color(ColorType::Indexed);
            encoder.set_depth(png::BitDepth::Two);
            encoder.set_palette(palette);
            let mut writer = encoder.write_header().unwrap();
            parts.iter().for_each(|part| writer.write_chunk(png::chunk::IDAT, part).unwrap());
            drop(writer);
            decode(&bytes).is_ok()
        };
        // Three pixels, and two bits of padding.
        let good = deflate(&[0, 0b0001_0011]);
        let (pixels, checksum) = good.split_at(good.len() - 4);
        assert!(is_accepted(&[0; 6], &[pixels, checksum]));
        assert!(!is_accepted(&[0; 6], &[pixels, &[0; 4]]) && !is_accepted(&[0; 6], &[pixels]));
        assert!(!is_accepted(&[0; 3], &[&good]) && !is_accepted(&[0; 7], &[&good]));
        assert!(!is_accepted(&[0; 6], &[&deflate(&[0; 4])]));
    }
}
