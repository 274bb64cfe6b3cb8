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
};

const WAV_HEADER_BYTES: u32 = 44;

pub fn write(sound: Sound, target: &TypedFile) -> Result<()> {
    let encoding = match sound.exact_encoding {
        Some(exact) if exact.is_float => SampleEncoding { is_big_endian: false, ..exact },
        exact => SampleEncoding::integer(exact.map_or(16, |it| 8 * it.bytes as u32)),
    };
    let (codec, max_channels) = match target.media_type {
        MediaType::Flac if encoding.bytes == 2 => ("-f flac -sample_fmt s16", 8),
        MediaType::Flac => ("-f flac -sample_fmt s32", 8),
        MediaType::Mp3 => ("-f mp3 -c:a libmp3lame -b:a 320k", 2),
        MediaType::Ogg => ("-f ogg -c:a libvorbis -q:a 9", 8),
        _ => return write_wav(sound, encoding, &target.path),
    };
    let Sound { channels, sample_rate, blocks, .. } = sound;
    let to = target.media_type;
    ensure!(channels <= max_channels, "it has {channels} channels, and {to} holds {max_channels}");
    let mut command = ffmpeg();
    command.options(&format!("-f f64le -ac {channels} -ar {sample_rate} -i pipe:0 {codec}"));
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

fn write_wav(sound: Sound, encoding: SampleEncoding, path: &str) -> Result<()> {
    let (mut file, mut length) = (BufWriter::new(File::create(path)?), 0);
    file.write_all(&[0; WAV_HEADER_BYTES as usize])?;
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
    let length = u32::try_from(length).ok().filter(|it| *it < u32::MAX - WAV_HEADER_BYTES);
    let length = length.context("it is too long for a WAV file")?;
    file.write_all(&[0][..length as usize % 2])?;
    let block_bytes = sound.channels * encoding.bytes as u32;
    let number = |value: u32| value.to_le_bytes();
    let pair = |low: u32, high: u32| number(low | high << 16);
    let header = [
        *b"RIFF",
        number(length + length % 2 + WAV_HEADER_BYTES - 8),
        *b"WAVE",
        *b"fmt ",
        number(16),
        pair(if encoding.is_float { 3 } else { 1 }, sound.channels),
        number(sound.sample_rate),
        number(sound.sample_rate.saturating_mul(block_bytes)),
        pair(block_bytes, 8 * encoding.bytes as u32),
        *b"data",
        number(length),
    ];
    file.rewind()?;
    file.write_all(header.as_flattened())?;
    Ok(file.flush()?)
}
