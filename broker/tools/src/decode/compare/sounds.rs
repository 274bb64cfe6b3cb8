//! Measures the relative error between the samples of two sounds.

use anyhow::{Context, Result, bail};
use stillmade_formats::media::{Difference, MediaType};

use super::{FIRST, SignalError, hide_cause, unlike};
use crate::{
    decoder::{Content, TypedFile},
    ogg,
    sound::Sound,
};

/// A lossy codec fills up its last frame, and may start with silence. That adds up to about two
/// frames of this many samples.
const CODEC_PADDING_SAMPLES: u64 = 2 * 1152;
/// An MP3 that lacks a header of its encoder's starts this many samples late.
const MP3_DELAY_SAMPLES: usize = 1105;
/// At many bit rates, LAME turns the level down to 95% before it encodes.
const MP3_GAIN: f64 = 1.0 / 0.95;
/// A signal at 1/1000 of full scale counts as silence, of which dither is no large change.
const LEAST_POWER: f64 = 1e-6;

/// What an encoder may have done to a sound without changing it.
pub struct Allowance {
    /// How many samples to leave out at the start of each sound.
    skipped: [usize; 2],
    /// The factor by which the levels may differ.
    gain: f64,
}

pub const NO_ALLOWANCE: Allowance = Allowance { skipped: [0, 0], gain: 1.0 };

pub fn compare_files(first: &TypedFile, second: &TypedFile) -> Result<Difference> {
    let is_mp3 = |file: &TypedFile| file.media_type == MediaType::Mp3;
    let gain = if is_mp3(first) == is_mp3(second) { 1.0 } else { MP3_GAIN };
    let attempt = |skipped| {
        let b = hide_cause(open(second, None))?;
        let a = open(first, Some(b.sample_rate)).context(FIRST)?;
        let is_same_rate = a.sample_rate == b.sample_rate;
        let b = if is_same_rate { b } else { hide_cause(open(second, Some(a.sample_rate)))? };
        compare([a, b], Allowance { skipped, gain })
    };
    let mut best = attempt([0, 0])?;
    for (file, skipped) in [(first, [MP3_DELAY_SAMPLES, 0]), (second, [0, MP3_DELAY_SAMPLES])] {
        if is_mp3(file) && best.share > 0.0 {
            best = Some(attempt(skipped)?).filter(|it| it.share < best.share).unwrap_or(best);
        }
    }
    Ok(best)
}

fn open(file: &TypedFile, wanted_rate: Option<u32>) -> Result<Sound> {
    match file.content()? {
        _ if file.media_type == MediaType::Ogg => ogg::sound_near(&file.path, wanted_rate),
        Content::Sound(read) => read(&file.path),
        _ => bail!("it is not sound"),
    }
}

pub fn compare([a, b]: [Sound; 2], Allowance { skipped, gain }: Allowance) -> Result<Difference> {
    let (channels, rate) = (a.channels, a.sample_rate);
    if (channels, rate) != (b.channels, b.sample_rate) {
        return Ok(unlike(format!("its sound has another form: {channels} channels at {rate} Hz")));
    }
    let is_exact = a.exact_encoding.is_some() && b.exact_encoding.is_some();
    let (mut a, mut b) = (Samples::of(a), Samples::of(b));
    for _ in 0..skipped[0] * channels as usize {
        a.next().context(FIRST)?;
    }
    for _ in 0..skipped[1] * channels as usize {
        hide_cause(b.next())?;
    }
    let (mut error, mut lengths) = (SignalError::default(), [0_u64; 2]);
    loop {
        let pair = [a.next().context(FIRST)?, hide_cause(b.next())?];
        if pair == [None; 2] {
            break;
        }
        lengths = [0, 1].map(|side| lengths[side] + u64::from(pair[side].is_some()));
        error.add(pair[0].unwrap_or(0.0), pair[1].unwrap_or(0.0));
    }
    let slack = if is_exact { 0 } else { CODEC_PADDING_SAMPLES * u64::from(channels) };
    if lengths[0].abs_diff(lengths[1]) > slack {
        let seconds = lengths[0] as f64 / f64::from(channels) / f64::from(rate);
        return Ok(unlike(format!("its sound has another length: it lasts {seconds:.3} seconds")));
    }
    if gain > 1.0 {
        error.forgive_gain(gain);
    }
    Ok(error.difference(LEAST_POWER * lengths[0] as f64, "samples"))
}

struct Samples {
    sound: Sound,
    block: std::vec::IntoIter<f64>,
    has_ended: bool,
}

impl Samples {
    fn of(sound: Sound) -> Self {
        Self { sound, block: Default::default(), has_ended: false }
    }

    fn next(&mut self) -> Result<Option<f64>> {
        while self.block.len() == 0 && !self.has_ended {
            let block = self.sound.blocks.next().transpose()?;
            (self.has_ended, self.block) = (block.is_none(), block.unwrap_or_default().into_iter());
        }
        Ok(self.block.next())
    }
}
