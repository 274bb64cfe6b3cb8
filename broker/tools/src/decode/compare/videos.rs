//! Measures the relative error between the frames of two videos, and between their sounds.

use std::io::Read;

use anyhow::{Context, Result};
use stillmade_formats::media::{Difference, Facts, MediaType};

use super::{FIRST, SignalError, hide_cause, larger, sounds, unlike};
use crate::{
    decoder::{TypedFile, decode},
    program::{FfmpegCommand, Output, ffmpeg},
    sound::Sound,
    video,
};

const BLOCK_BYTES: u64 = 1 << 20;
/// Containers round times in different ways.
const DURATION_TOLERANCE_MILLISECONDS: u64 = 50;
/// A picture that is darker than this level counts as if it had this level.
const LEAST_LEVEL: f64 = 32.0;

struct Video<'a> {
    path: &'a str,
    demuxer: &'static str,
    facts: Facts,
}

pub fn compare(first: &TypedFile, second: &TypedFile) -> Result<Difference> {
    let (a, b) = (Video::open(first).context(FIRST)?, hide_cause(Video::open(second))?);
    let (width, height) = a.shown_size();
    let [frames, milliseconds] = [a.facts.frames, a.facts.milliseconds].map(|it| it.unwrap_or(0));
    let gap = milliseconds.abs_diff(b.facts.milliseconds.unwrap_or(0));
    if a.shown_size() != b.shown_size() {
        return Ok(unlike(format!("it has another size: it is {width} by {height} pixels")));
    }
    if a.facts.frames != b.facts.frames || gap > DURATION_TOLERANCE_MILLISECONDS {
        return Ok(unlike(format!("it has another length: {frames} frames in {milliseconds} ms")));
    }
    let pictures = compare_pictures(a.pictures()?, b.pictures()?)?;
    // Opus always plays at 48 kHz, so the rate of a video's sound is not counted as its content.
    let rate = a.facts.sample_rate.min(b.facts.sample_rate);
    Ok(match (a.facts.channels, b.facts.channels, rate) {
        (None, None, _) => pictures,
        (Some(in_a), Some(in_b), Some(rate)) => {
            let open_both = || Ok([a.sound(in_a, rate)?, b.sound(in_b, rate)?]);
            let allowance =
                sounds::Allowance { delays: sounds::find_delays(open_both()?)?, gain: 1.0 };
            larger(pictures, sounds::compare(allowance, open_both)?)
        }
        (None, ..) => unlike("it has no sound".into()),
        _ => unlike("it has sound, which is not expected".into()),
    })
}

impl<'a> Video<'a> {
    fn open(file: &'a TypedFile) -> Result<Self> {
        let facts = decode(file)?;
        let container = facts.container.as_deref().and_then(MediaType::of_extension);
        Ok(Self {
            path: &file.path,
            demuxer: video::demuxer(container.unwrap_or(file.media_type)),
            facts,
        })
    }

    fn shown_size(&self) -> (u32, u32) {
        let [width, height] = [self.facts.width, self.facts.height].map(|it| it.unwrap_or(0));
        if matches!(self.facts.rotation, Some(90 | 270)) {
            (height, width)
        } else {
            (width, height)
        }
    }

    fn pictures(&self) -> Result<Output> {
        let options = "-map 0:V:0 -fps_mode passthrough -pix_fmt rgba";
        ffmpeg().input(self.demuxer, self.path).options(options).pipe("rawvideo")
    }

    fn sound(&self, channels: u32, sample_rate: u32) -> Result<Sound> {
        Sound::of_ffmpeg(self.demuxer, self.path, channels, sample_rate)
    }
}

fn compare_pictures(mut a: Output, mut b: Output) -> Result<Difference> {
    let (mut error, mut samples) = (SignalError::default(), 0);
    let read = |output: &mut Output| {
        let mut block = Vec::new();
        output.take(BLOCK_BYTES).read_to_end(&mut block)?;
        anyhow::Ok(block)
    };
    loop {
        let (block_a, block_b) = (read(&mut a).context(FIRST)?, hide_cause(read(&mut b))?);
        if block_a.len() != block_b.len() {
            return Ok(unlike("its frames have another size".into()));
        }
        if block_a.is_empty() {
            return Ok(error.difference(LEAST_LEVEL * LEAST_LEVEL * samples as f64, "frames"));
        }
        // Counting transparency, and not opacity, keeps an opaque picture's alpha out of its
        // energy.
        let level = |index: usize, byte: u8| f64::from(if index % 4 == 3 { !byte } else { byte });
        for (index, (a, b)) in block_a.iter().zip(&block_b).enumerate() {
            error.add(level(index, *a), level(index, *b));
        }
        samples += block_a.len() / 4 * 3;
    }
}
