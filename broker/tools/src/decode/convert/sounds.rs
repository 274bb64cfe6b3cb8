//! Writes sound as WAV, or has FFmpeg encode it.

use std::{
    fs::File,
    io::{BufWriter, Seek, Write},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use stillmade_formats::media::MediaType;

use crate::{
    decoder::TypedFile,
    program::{FfmpegCommand, Output, REPEATABLE_OUTPUT, ffmpeg},
    sound::{SampleEncoding, Sound},
    speakers::Speakers,
};

/// A lossy codec overshoots the peaks of a loud sound, and every player clips that overshoot.
const MAX_LOSSY_PEAK: f64 = 2.0;
const EXTENSIBLE_FORMAT: u32 = 0xFFFE;
/// In an extensible WAV header, these bytes follow the format's number to make a GUID.
const GUID_TAIL: [[u8; 4]; 3] = [[0, 0, 0x10, 0], [0x80, 0, 0, 0xAA], [0, 0x38, 0x9B, 0x71]];

pub fn write(sound: Sound, target: &TypedFile) -> Result<()> {
    let to = target.media_type;
    let encoding = match sound.exact_encoding {
        Some(exact) if exact.is_float => SampleEncoding { is_big_endian: false, ..exact },
        exact => SampleEncoding::integer(exact.map_or(16, |it| 8 * it.bytes as u32)),
    };
    let holds_any_peak = to == MediaType::Ogg || to == MediaType::Wav && encoding.is_float;
    let sound = if holds_any_peak { sound } else { refuse_clipping(sound, to) };
    let codec = match to {
        MediaType::Flac if encoding.bytes == 2 => "-f flac -sample_fmt s16",
        MediaType::Flac => "-f flac -sample_fmt s32",
        MediaType::Mp3 => "-f mp3 -c:a libmp3lame -b:a 320k",
        MediaType::Ogg => "-f ogg -c:a libvorbis -q:a 9",
        _ => return write_wav(sound, encoding, &target.path),
    };
    let Sound { channels, speakers, sample_rate, blocks, .. } = sound;
    let max_channels = to.max_channels();
    ensure!(channels <= max_channels, "it has {channels} channels, and {to} holds {max_channels}");
    let speakers = speakers.or(Speakers::usual(channels)).context("it has no channel")?;
    let (mask, holds_layout) = (speakers.mask(), to == MediaType::Flac || speakers.is_usual());
    ensure!(holds_layout, "{to} cannot hold its layout of speakers (channel mask {mask:#x})");
    let mut command = ffmpeg();
    command.options(&format!("-f f64le -ch_layout {mask:#x} -ar {sample_rate} -i pipe:0 {codec}"));
    let mut output =
        Output::of(command.options(REPEATABLE_OUTPUT).arg(&target.path).stdin(Stdio::piped()))?;
    let mut input = output.take_input().context("FFmpeg has no input")?;
    for block in blocks {
        // A write fails only if FFmpeg has ended, and FFmpeg's own error then says why.
        if input.write_all(&Vec::from_iter(block?.into_iter().flat_map(f64::to_le_bytes))).is_err()
        {
            break;
        }
    }
    drop(input);
    output.finish()?;
    Ok(())
}

/// Makes the sound fail at its first peak beyond full scale.
fn refuse_clipping(sound: Sound, to: MediaType) -> Sound {
    let limit = if sound.exact_encoding.is_some() { 1.0 } else { MAX_LOSSY_PEAK };
    let blocks = sound.blocks.map(move |block| {
        let block = block?;
        let fits = block.iter().all(|sample| sample.abs() <= limit);
        ensure!(fits, "it has peaks beyond full scale, which would be clipped in {to}");
        Ok(block)
    });
    Sound { blocks: Box::new(blocks), ..sound }
}

fn write_wav(sound: Sound, encoding: SampleEncoding, path: &str) -> Result<()> {
    let (mut file, mut length) = (BufWriter::new(File::create(path)?), 0);
    let format = format_chunk(&sound, encoding);
    let header_bytes = wav_header(&format, 0).len() as u32;
    file.write_all(&wav_header(&format, 0))?;
    let full = 2_f64.powi(8 * encoding.bytes as i32 - 1);
    for block in sound.blocks {
        for sample in block? {
            let bits = match (encoding.is_float, encoding.bytes) {
                (true, 4) => (sample as f32).to_bits().into(),
                (true, _) => sample.to_bits(),
                (false, _) => (sample * full).round().clamp(-full, full - 1.0) as i64 as u64,
            };
            file.write_all(&bits.to_le_bytes()[..encoding.bytes])?;
            length += encoding.bytes;
        }
    }
    let length = u32::try_from(length).ok().filter(|it| *it < u32::MAX - header_bytes);
    let length = length.context("it is too long for a WAV file")?;
    file.write_all(&[0][..length as usize % 2])?;
    file.rewind()?;
    file.write_all(&wav_header(&format, length))?;
    Ok(file.flush()?)
}

fn wav_header(format: &[u8], data_bytes: u32) -> Vec<u8> {
    let format_bytes = (format.len() as u32).to_le_bytes();
    let rest =
        [b"WAVEfmt ", &format_bytes[..], format, b"data", &data_bytes.to_le_bytes()].concat();
    let length = rest.len() as u32 + data_bytes + data_bytes % 2;
    [b"RIFF", &length.to_le_bytes()[..], &rest].concat()
}

fn format_chunk(sound: &Sound, encoding: SampleEncoding) -> Vec<u8> {
    // Not every program reads the extensible form, so plain mono and stereo do without it.
    let speakers = sound.speakers.filter(|it| sound.channels > 2 || !it.is_usual());
    let format = if encoding.is_float { 3 } else { 1 };
    let (block_bytes, bits) = (sound.channels * encoding.bytes as u32, 8 * encoding.bytes as u32);
    let number = |value: u32| value.to_le_bytes();
    let pair = |low: u32, high: u32| number(low | high << 16);
    let mut fields = vec![
        pair(if speakers.is_some() { EXTENSIBLE_FORMAT } else { format }, sound.channels),
        number(sound.sample_rate),
        number(sound.sample_rate.saturating_mul(block_bytes)),
        pair(block_bytes, bits),
    ];
    if let Some(speakers) = speakers {
        let extension_bytes = 22;
        fields.extend([pair(extension_bytes, bits), number(speakers.mask()), number(format)]);
        fields.extend(GUID_TAIL);
    }
    fields.into_flattened()
}
