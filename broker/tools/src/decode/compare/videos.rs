//! Measures the relative error between the frames of two videos, and between their sounds.

use anyhow::{Context, Result};
use stillmade_formats::media::{Difference, Facts};

use super::{FIRST, SignalError, hide_cause, larger, sounds, unlike};
use crate::{
    decoder::{TypedFile, decode},
    video::tracks::{Pixels, Tracks},
};

/// Containers round times in different ways.
const DURATION_TOLERANCE_MILLISECONDS: u64 = 50;
/// A picture that is darker than this level counts as if it had this level.
const LEAST_LEVEL: f64 = 32.0;

struct Video<'a> {
    tracks: Tracks<'a>,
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
    compare_tracks(&a.tracks, &b.tracks)
}

fn compare_tracks(a: &Tracks, b: &Tracks) -> Result<Difference> {
    let counts @ (pictures, sounds) = (a.pictures.len(), a.sounds.len());
    if sounds == 0 && !b.sounds.is_empty() {
        return Ok(unlike("it has no sound".into()));
    }
    if counts != (b.pictures.len(), b.sounds.len()) {
        let has = format!("it has {pictures} picture and {sounds} sound tracks");
        return Ok(unlike(format!("{has}, which are not the expected numbers")));
    }
    let mut differences = Vec::new();
    for (in_a, in_b) in a.pictures.iter().zip(&b.pictures) {
        differences.push(compare_pictures(a.pixels(in_a)?, b.pixels(in_b)?)?);
    }
    for (position, (in_a, in_b)) in a.sounds.iter().zip(&b.sounds).enumerate() {
        // Opus always plays at 48 kHz, so the rate of a video's sound is not counted as its content.
        let rate = in_a.sample_rate().min(in_b.sample_rate()).context("a sound track is empty")?;
        let open_both = || Ok([a.sound(position, rate)?, b.sound(position, rate)?]);
        let allowance = sounds::Allowance { delays: sounds::find_delays(open_both()?)?, gain: 1.0 };
        differences.push(sounds::compare(allowance, open_both)?);
    }
    differences.into_iter().reduce(larger).context("it has no track")
}

impl<'a> Video<'a> {
    fn open(file: &'a TypedFile) -> Result<Self> {
        let facts = decode(file)?;
        Ok(Self { tracks: Tracks::of(&file.path, &facts)?, facts })
    }

    fn shown_size(&self) -> (u32, u32) {
        let [width, height] = [self.facts.width, self.facts.height].map(|it| it.unwrap_or(0));
        if matches!(self.facts.rotation, Some(90 | 270)) {
            (height, width)
        } else {
            (width, height)
        }
    }
}

fn compare_pictures(mut a: Pixels, mut b: Pixels) -> Result<Difference> {
    let (mut error, mut samples) = (SignalError::default(), 0);
    loop {
        let (block_a, block_b) = (a.next_block().context(FIRST)?, hide_cause(b.next_block())?);
        if block_a.len() != block_b.len() {
            return Ok(unlike("its frames have another size".into()));
        }
        if block_a.is_empty() {
            return Ok(error.difference(LEAST_LEVEL * LEAST_LEVEL * samples as f64, "frames"));
        }
        samples += block_a.len() * 3;
        for (a, b) in block_a.into_iter().zip(block_b) {
            levels(a).into_iter().zip(levels(b)).for_each(|(a, b)| error.add(a, b));
        }
    }
}

/// A colour counts as far as it can be seen. Counting transparency, and not opacity, keeps an
/// opaque picture's alpha out of its energy.
fn levels([red, green, blue, alpha]: [u8; 4]) -> [f64; 4] {
    let seen = |colour: u8| f64::from(colour) * (f64::from(alpha) / 255.0);
    [seen(red), seen(green), seen(blue), f64::from(!alpha)]
}
