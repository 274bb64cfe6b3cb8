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
/// A delay is sought in the loudest stretch of this length, among this many at a sound's start.
const STRETCH_SAMPLES: usize = 4096;
const STRETCHES: usize = 256;
/// A signal at 1/1000 of full scale counts as silence, of which dither is no large change.
const LEAST_POWER: f64 = 1e-6;

/// What an encoder may have done to a sound without changing it.
pub struct Allowance {
    /// By how many samples each of the two sounds may start late.
    pub delays: [usize; 2],
    /// The factor by which the levels may differ.
    pub gain: f64,
}

pub fn compare_files(first: &TypedFile, second: &TypedFile) -> Result<Difference> {
    let is_mp3 = [first, second].map(|file| file.media_type == MediaType::Mp3);
    let delays = is_mp3.map(|it| if it { MP3_DELAY_SAMPLES } else { 0 });
    let gain = if is_mp3[0] == is_mp3[1] { 1.0 } else { MP3_GAIN };
    compare(Allowance { delays, gain }, || {
        let b = hide_cause(open(second, None))?;
        let a = open(first, Some(b.sample_rate)).context(FIRST)?;
        let is_same_rate = a.sample_rate == b.sample_rate;
        let b = if is_same_rate { b } else { hide_cause(open(second, Some(a.sample_rate)))? };
        Ok([a, b])
    })
}

/// Compares the sounds as they are, and then without each allowed delay. The best fit counts.
pub fn compare(
    Allowance { delays, gain }: Allowance,
    open_both: impl Fn() -> Result<[Sound; 2]>,
) -> Result<Difference> {
    let mut best = measure(open_both()?, [0, 0], gain)?;
    for skipped in [[delays[0], 0], [0, delays[1]]] {
        if skipped != [0, 0] && best.share > 0.0 {
            let found = measure(open_both()?, skipped, gain)?;
            best = if found.share < best.share { found } else { best };
        }
    }
    Ok(best)
}

/// Finds by how much one of two sounds starts later than the other. A video's container moves the
/// sound a little, because it rounds times and may keep a codec's silent start.
pub fn find_delays([a, b]: [Sound; 2]) -> Result<[usize; 2]> {
    let (a, b) = (first_channel(a).context(FIRST)?, hide_cause(first_channel(b))?);
    let energy = |stretch: &[f64]| stretch.iter().map(|it| it * it).sum::<f64>();
    let stretches = a.chunks(STRETCH_SAMPLES).enumerate();
    let loudest = stretches.max_by(|(_, x), (_, y)| energy(x).total_cmp(&energy(y)));
    let Some((index, stretch)) = loudest else { return Ok([0, 0]) };
    let error = |lag: isize| -> f64 {
        let other = |at: usize| at.checked_add_signed(lag).and_then(|it| b.get(it)).unwrap_or(&0.0);
        (index * STRETCH_SAMPLES..).zip(stretch).map(|(at, it)| (it - other(at)).powi(2)).sum()
    };
    let lags = (0..CODEC_PADDING_SAMPLES as isize).flat_map(|lag| [lag, -lag]);
    let best = lags.map(|lag| (error(lag), lag)).min_by(|x, y| x.0.total_cmp(&y.0));
    let lag = best.map_or(0, |(_, lag)| lag);
    Ok([(-lag).max(0) as usize, lag.max(0) as usize])
}

fn first_channel(sound: Sound) -> Result<Vec<f64>> {
    let (channels, mut samples) = (sound.channels as usize, Samples::of(sound));
    let all = std::iter::from_fn(|| samples.next().transpose());
    all.step_by(channels).take(STRETCHES * STRETCH_SAMPLES).collect()
}

fn open(file: &TypedFile, wanted_rate: Option<u32>) -> Result<Sound> {
    match file.content()? {
        _ if file.media_type == MediaType::Ogg => ogg::sound_near(&file.path, wanted_rate),
        Content::Sound(read) => read(&file.path),
        _ => bail!("it is not sound"),
    }
}

fn measure([a, b]: [Sound; 2], skipped: [usize; 2], gain: f64) -> Result<Difference> {
    let (channels, rate) = (a.channels, a.sample_rate);
    if (channels, rate) != (b.channels, b.sample_rate) {
        return Ok(unlike(format!("its sound has another form: {channels} channels at {rate} Hz")));
    }
    if a.speakers.zip(b.speakers).is_some_and(|(in_a, in_b)| !in_a.is_like(in_b)) {
        return Ok(unlike("its channels are meant for other speakers".into()));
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
