//! Makes up a second of stereo sound, from notes and faint noise.

use std::{f64::consts::TAU, iter};

use fastrand::Rng;

use crate::sound::{SampleEncoding, Sound};

const SAMPLE_RATE: u32 = 44_100;
const NOTES: u32 = 6;
/// The notes together stay below half of full scale, so that a gain does not clip them.
const NOTE_LEVEL: f64 = 0.12;
const NOISE_LEVEL: f64 = 0.002;
/// A note swells for this many seconds, because a click would spread over all frequencies.
const ATTACK_SECONDS: f64 = 0.02;

struct Note {
    hertz: f64,
    start_seconds: f64,
    /// How much of the note is in the left and in the right channel.
    balance: [f64; 2],
}

pub fn tones(rng: &mut Rng) -> Sound {
    // Each note lies in an octave of its own, so that any filter changes the sound.
    let notes = Vec::from_iter((0..NOTES).map(|octave| {
        let left = 0.2 + 0.6 * rng.f64();
        Note {
            hertz: 100.0 * 2_f64.powi(octave as i32) * (1.0 + rng.f64()),
            start_seconds: if octave == 1 { 0.0 } else { 0.6 * rng.f64() },
            balance: [left, 1.0 - left],
        }
    }));
    let mut samples = Vec::new();
    for index in 0..SAMPLE_RATE {
        let seconds = f64::from(index) / f64::from(SAMPLE_RATE);
        let fade = ((1.0 - seconds) / ATTACK_SECONDS).min(1.0);
        for channel in 0..2 {
            let tones: f64 = notes.iter().map(|it| it.level(seconds) * it.balance[channel]).sum();
            samples.push(fade * (tones + NOISE_LEVEL * (2.0 * rng.f64() - 1.0)));
        }
    }
    // Every format then starts from the same samples of 16 bits.
    samples.iter_mut().for_each(|sample| *sample = (*sample * 32_768.0).round() / 32_768.0);
    Sound {
        channels: 2,
        speakers: None,
        sample_rate: SAMPLE_RATE,
        exact_encoding: Some(SampleEncoding::integer(16)),
        blocks: Box::new(iter::once(Ok(samples))),
    }
}

impl Note {
    fn level(&self, seconds: f64) -> f64 {
        let age = (seconds - self.start_seconds).max(0.0);
        NOTE_LEVEL * (age / ATTACK_SECONDS).min(1.0) * (-age).exp() * (TAU * self.hertz * age).sin()
    }
}
