//! Checks a WAV file against its header. Any bytes are valid samples, so only their number can be
//! wrong.
//!
//! No library makes this check. libsndfile and FFmpeg both read a truncated file as a shorter one,
//! and libsndfile finds no samples in a recording whose length was left at zero.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    ops::RangeInclusive,
    os::unix::fs::FileExt,
};

use anyhow::{Context, Result, bail, ensure};
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    decoder::{Content, Decoder},
    sound::{SampleEncoding, Sound},
    speakers::Speakers,
};

const MAX_CHUNKS: usize = 10_000;
const FILE_HEADER_BYTES: u64 = 12;
const CHUNK_HEADER_BYTES: u64 = 8;

const INTEGER_FORMAT: u64 = 1;
const FLOAT_FORMAT: u64 = 3;
const EXTENSIBLE_FORMAT: u64 = 0xFFFE;

/// A program that writes to a pipe cannot go back to fill in the length, and declares the largest
/// that it dares instead. GStreamer writes 0x7FFF0000, SoX 0x7FFFF000 rounded down to whole samples,
/// arecord 0x80000000, and FFmpeg has every bit set.
const UNKNOWN_LENGTHS: [RangeInclusive<u64>; 3] =
    [0x7FFF_0000..=0x8000_0000, 0xFFFF_0000..=0xFFFF_FFFF, i64::MAX as u64..=u64::MAX];

/// A RIFF file, its big-endian form RIFX, or one of its 64-bit forms RF64 and BW64.
struct Riff {
    file: File,
    length: u64,
    is_big_endian: bool,
}

#[derive(Clone, Copy)]
struct Chunk {
    id: [u8; 4],
    /// The offset of the chunk's content.
    start: u64,
    /// The length that the chunk declares.
    length: u64,
}

struct SampleFormat {
    encoding: SampleEncoding,
    channels: u64,
    speakers: Option<Speakers>,
    sample_rate: u64,
}

pub const DECODER: Decoder =
    Decoder { decode, has_signature: true, content: Content::Sound(sound) };

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let (_, SampleFormat { encoding, channels, sample_rate, .. }, samples) = open(path)?;
    let kind = if encoding.is_float { "float" } else { "int" };
    Ok(Facts {
        codec: Some(format!("{kind}{}", encoding.bytes * 8)),
        milliseconds: Some(samples * 1000 / sample_rate),
        channels: Some(channels as u32),
        sample_rate: Some(sample_rate as u32),
        ..Facts::default()
    })
}

fn sound(path: &str) -> Result<Sound> {
    let (file, SampleFormat { encoding, channels, speakers, sample_rate }, samples) = open(path)?;
    let data = file.take(samples * channels * encoding.bytes as u64);
    Ok(Sound { speakers, ..Sound::of_pcm(data, encoding, channels as u32, sample_rate as u32) })
}

/// Returns the file at its first sample, its format, and the number of samples in each channel.
fn open(path: &str) -> Result<(File, SampleFormat, u64)> {
    let file = File::open(path)?;
    let mut riff = Riff { length: file.metadata()?.len(), file, is_big_endian: false };
    riff.is_big_endian = riff.bytes(0)? == *b"RIFX";
    let chunks = Vec::from_iter(riff.chunks(FILE_HEADER_BYTES));
    let find = |id: &str| {
        let found = chunks.iter().find(|chunk| chunk.id == id.as_bytes()).copied();
        found.with_context(|| format!("it is truncated or damaged: it has no {id:?} chunk"))
    };
    let format = riff.format(find("fmt ")?)?;
    let mut data = find("data")?;
    if let Ok(sizes) = find("ds64")
        && data.length == u64::from(u32::MAX)
    {
        data.length = riff.number::<8>(sizes.start + 8)?;
    }

    let [samples, held] = [riff.data_bytes(data)?, riff.length - data.start]
        .map(|bytes| bytes / (format.encoding.bytes as u64 * format.channels));
    ensure!(samples <= held, "it is truncated after {held} of its {samples} samples");
    riff.file.seek(SeekFrom::Start(data.start))?;
    Ok((riff.file, format, samples))
}

impl Riff {
    fn bytes<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset).context("it is truncated in its header")?;
        Ok(bytes)
    }

    /// Reads an unsigned number of `N` bytes.
    fn number<const N: usize>(&self, offset: u64) -> Result<u64> {
        let mut bytes = self.bytes::<N>(offset)?;
        if !self.is_big_endian {
            bytes.reverse();
        }
        Ok(bytes.into_iter().fold(0, |number, byte| number << 8 | u64::from(byte)))
    }

    fn chunk_at(&self, offset: u64) -> Option<Chunk> {
        let (id, length) = (self.bytes(offset).ok()?, self.number::<4>(offset + 4).ok()?);
        let is_text = id.iter().all(|byte| (b' '..=b'~').contains(byte));
        is_text.then_some(Chunk { id, start: offset + CHUNK_HEADER_BYTES, length })
    }

    /// The length in the file's own header is wrong too often to say where the chunks end.
    fn chunks(&self, offset: u64) -> impl Iterator<Item = Chunk> {
        let next = |chunk: &Chunk| {
            // A zero byte should follow a chunk of odd length, but some writers leave it out.
            let end = chunk.start + chunk.length;
            let padded = self.chunk_at(end + chunk.length % 2);
            let is_whole = |it: &Chunk| it.start + it.length <= self.length;
            padded.filter(is_whole).or(self.chunk_at(end)).or(padded)
        };
        std::iter::successors(self.chunk_at(offset), next).take(MAX_CHUNKS)
    }

    fn format(&self, Chunk { start, length, .. }: Chunk) -> Result<SampleFormat> {
        let (tag, mask) = match self.number::<2>(start)? {
            _ if length < 16 => bail!("its \"fmt \" chunk is too short"),
            // The true format is at the start of a GUID.
            EXTENSIBLE_FORMAT if length >= 40 => {
                (self.number::<2>(start + 24)?, self.number::<4>(start + 20)?)
            }
            tag => (tag, 0),
        };
        let (channels, sample_rate) = (self.number::<2>(start + 2)?, self.number::<4>(start + 4)?);
        let (block_bytes, bits) = (self.number::<2>(start + 12)?, self.number::<2>(start + 14)?);
        let has_sound = channels > 0 && sample_rate > 0;
        ensure!(has_sound, "it declares {channels} channels at {sample_rate} Hz");
        // The block's size is often wrong, so it only tells whether 24 bits are stored in 32.
        let sample_bytes =
            if bits == 24 && block_bytes == 4 * channels { 4 } else { bits.div_ceil(8) };
        let is_float = match (tag, sample_bytes) {
            (INTEGER_FORMAT, 1..=4) => false,
            (FLOAT_FORMAT, 4 | 8) => true,
            (INTEGER_FORMAT | FLOAT_FORMAT, _) => {
                bail!("its samples have {bits} bits, which is not supported")
            }
            _ => {
                let remedy = "save it as integer or float PCM";
                bail!("its samples are compressed (format {tag:#x}); {remedy}")
            }
        };
        let encoding = SampleEncoding {
            is_float,
            bytes: sample_bytes as usize,
            is_big_endian: self.is_big_endian,
        };
        let speakers = Speakers::of_mask(mask as u32, channels as u32);
        Ok(SampleFormat { encoding, channels, speakers, sample_rate })
    }

    /// How many bytes of samples the file's writer meant it to have.
    fn data_bytes(&self, data: Chunk) -> Result<u64> {
        let rest = self.length - data.start;
        let is_unknown =
            data.length == 0 || UNKNOWN_LENGTHS.iter().any(|it| it.contains(&data.length));
        if is_unknown && (data.length > rest || !self.has_only_chunks(data.start + data.length)) {
            return Ok(rest);
        }
        // Some writers count the header in. If the length that they declare for the whole file is
        // right, or is the file's size in both places, then nothing is lost.
        let declared = self.number::<4>(4)?;
        let is_whole = declared + CHUNK_HEADER_BYTES == self.length
            || (declared == self.length && data.length == self.length);
        let counts_header = is_whole && (rest..=self.length).contains(&data.length);
        Ok(if counts_header { rest } else { data.length })
    }

    /// Whether chunks, and so no samples, fill the file from `offset` to its end.
    fn has_only_chunks(&self, offset: u64) -> bool {
        let end = self.chunks(offset).last().map_or(offset, |last| last.start + last.length);
        end <= self.length && self.length - end <= 1
    }
}
