//! Reads every object, stream and page of a PDF, and has Poppler draw the pages for a comparison or
//! a conversion.

use std::{fs, process::Command};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::{Decompress, FlushDecompress, Status};
use hayro_syntax::{
    Filter, LoadPdfError, Pdf,
    object::{Dict, Object, Stream, stream::ImageDecodeParams},
};
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    bitmap,
    decoder::{Content, Decoder},
    frame::{self, Frames, MAX_FRAME_BYTES},
    program::Output,
};

/// Readers look for the header and for the end marker within this many bytes of the file's ends.
const MARKER_RANGE_BYTES: usize = 1024;
const ZLIB_HEADER_BYTES: usize = 2;
const POINTS_PER_INCH: f32 = 72.0;
const COMPARED_DPI: f32 = 96.0;
const CONVERTED_DPI: f32 = 150.0;
/// A page that would have more pixels than this on a side is drawn at a lower resolution.
const MAX_SIDE_PIXELS: f32 = 8192.0;
/// Poppler logs these phrases, and goes on, when it leaves text out.
const SIGNS_OF_LOST_TEXT: [&str; 4] =
    ["Couldn't find a font", "No font in show", "Missing language pack", "Unknown font tag"];

// Some mailers and servers put bytes of their own before the header.
pub const DECODER: Decoder = Decoder {
    decode,
    has_signature: false,
    content: Content::Frames(|path| Ok(bitmap::pnm_frames(draw(path, COMPARED_DPI)?))),
};

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let pdf = open(path)?;
    for object in pdf.objects() {
        if let Object::Stream(stream) = object {
            read_stream(&stream).context("one of its streams is damaged")?;
        }
    }
    let pages = pdf.pages();
    frame::check_count(pages.len() as u64)?;
    let catalogue = pdf.xref().get::<Dict>(pdf.xref().root_id());
    let declared = catalogue.and_then(|it| it.get::<Dict>(b"Pages")?.get::<usize>(b"Count"));
    let (found, declared) = (pages.len(), declared.unwrap_or(0));
    ensure!(found >= declared, "it is damaged: only {found} of its {declared} pages are there");
    let (width, height) = pages.first().context("it has no page")?.render_dimensions();
    let size = (width.round() as u32, height.round() as u32);
    Ok(Facts { pages: Some(found as u64), ..frame::size_facts(size) })
}

fn open(path: &str) -> Result<Pdf> {
    let bytes = fs::read(path)?;
    check_ends(&bytes)?;
    Pdf::new(bytes).map_err(|error| match error {
        LoadPdfError::Decryption(_) => anyhow!("it needs a password"),
        LoadPdfError::Invalid => anyhow!("it is damaged: its pages cannot be found"),
    })
}

/// The library repairs a file that is cut, as viewers do, so this looks for the cut.
fn check_ends(bytes: &[u8]) -> Result<()> {
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(MARKER_RANGE_BYTES)]);
    ensure!(head.contains("%PDF-"), "it does not start as {} does", MediaType::Pdf);
    let padding = bytes.iter().rev().take_while(|it| **it == 0 || it.is_ascii_whitespace()).count();
    let end = bytes.len() - padding;
    let tail = String::from_utf8_lossy(&bytes[end.saturating_sub(MARKER_RANGE_BYTES)..end]);
    // An object behind the last marker is the start of an update that was cut.
    let is_closed = tail.rsplit_once("%%EOF").is_some_and(|(_, rest)| !rest.contains(" obj"));
    ensure!(is_closed, "it is truncated: it does not end with %%EOF");
    // A linearised file has an end marker near its start too, and declares its length.
    if let Some(declared) = linearised_length(&head) {
        let held = bytes.len();
        // The declared length includes the last line's end, which holds nothing.
        ensure!(held + 2 >= declared, "it is truncated after {held} of its {declared} bytes");
    }
    Ok(())
}

fn linearised_length(head: &str) -> Option<usize> {
    let fields = head.split(">>").next().filter(|it| it.contains("/Linearized"))?;
    fields.split('/').find_map(|field| field.strip_prefix('L')?.trim().parse().ok())
}

fn read_stream(stream: &Stream) -> Result<()> {
    let (filters, raw) = (stream.filters(), stream.raw_data());
    match filters[..] {
        _ if raw.trim_ascii().is_empty() => return Ok(()),
        [] => return Ok(()),
        [Filter::FlateDecode] => return check_flate(&raw),
        [Filter::FlateDecode, ..] => check_flate(&raw)?,
        [Filter::Ascii85Decode, Filter::FlateDecode, ..] => check_flate(&from_ascii85(&raw))?,
        _ => {}
    }
    let size = stream.dict().get(b"Width").zip(stream.dict().get(b"Height"));
    if let Some(size) = size {
        let is_one_bit =
            matches!(filters.last(), Some(Filter::CcittFaxDecode | Filter::Jbig2Decode));
        frame::check_size(size, if is_one_bit { 1 } else { 3 })?;
    }
    let (width, height) = size.unwrap_or_default();
    match stream.decoded_image(&ImageDecodeParams { width, height, ..Default::default() }) {
        Ok(_) => Ok(()),
        Err(_) => bail!("it cannot be decoded as {filters:?}"),
    }
}

/// The library does not hand out the bytes between two filters.
fn from_ascii85(text: &[u8]) -> Vec<u8> {
    let text = text.trim_ascii_start();
    let mut digits = Vec::new();
    for character in text.strip_prefix(b"<~").unwrap_or(text).iter().take_while(|it| **it != b'~') {
        match character {
            b'z' => digits.extend([0; 5]),
            b'!'..=b'u' => digits.push(character - b'!'),
            _ => {}
        }
    }
    let bytes = digits.chunks(5).flat_map(|group| {
        // The last group may be short, and is filled up with the highest digit.
        let filled = group.iter().chain(&[84; 4]).take(5);
        let number = filled.fold(0, |number, digit| 85 * number + u64::from(*digit));
        (number as u32).to_be_bytes().into_iter().take(group.len() - 1)
    });
    bytes.collect()
}

/// The library keeps whatever it could inflate, and has no limit. A stream that only lacks its
/// checksum has lost nothing, and some writers leave that out.
fn check_flate(stream: &[u8]) -> Result<()> {
    let blocks = stream.get(ZLIB_HEADER_BYTES..).unwrap_or_default();
    let is_whole =
        inflate(Decompress::new(true), stream)? || inflate(Decompress::new(false), blocks)?;
    ensure!(is_whole, "it is truncated before the end of its compressed data");
    Ok(())
}

/// Returns whether the inflater reached the stream's end.
fn inflate(mut inflater: Decompress, stream: &[u8]) -> Result<bool> {
    let mut ignored = vec![0; 1 << 16];
    loop {
        let before = (inflater.total_in(), inflater.total_out());
        let unread = &stream[before.0 as usize..];
        let status = inflater.decompress(unread, &mut ignored, FlushDecompress::None)?;
        let fits = inflater.total_out() <= 4 * MAX_FRAME_BYTES;
        ensure!(fits, "it inflates to more than {} bytes", 4 * MAX_FRAME_BYTES);
        if status == Status::StreamEnd || before == (inflater.total_in(), inflater.total_out()) {
            return Ok(status == Status::StreamEnd);
        }
    }
}

/// Draws the pages, or refuses if any text would be left out.
pub fn draw_faithfully(path: &str) -> Result<Frames> {
    // Poppler's log is complete only after the last page, so a rough drawing comes first.
    let log = draw(path, 9.0)?.finish()?;
    let is_loss = |line: &&str| SIGNS_OF_LOST_TEXT.iter().any(|sign| line.contains(sign));
    if let Some(line) = log.lines().find(is_loss) {
        bail!("some of its text cannot be drawn; embed its fonts ({line})");
    }
    Ok(bitmap::pnm_frames(draw(path, CONVERTED_DPI)?))
}

fn draw(path: &str, dpi: f32) -> Result<Output> {
    let pdf = open(path)?;
    let sides = pdf.pages().iter().map(|page| page.render_dimensions());
    let longest = sides.fold(1.0_f32, |longest, (width, height)| longest.max(width).max(height));
    let dpi = dpi.min(MAX_SIDE_PIXELS * POINTS_PER_INCH / longest);
    Output::of(Command::new("pdftoppm").args(["-cropbox", "-r", &dpi.to_string(), path]))
}
