//! Counts the pixels in which two images or documents differ, over all their frames.

use anyhow::{Context, Result};
use image::DynamicImage;
use stillmade_formats::media::Difference;

use super::{FIRST, counted, hide_cause, unlike};
use crate::frame::{self, Bands, Frames};

/// GIF counts time in steps of this length.
const TIMING_TOLERANCE_MILLISECONDS: u32 = 10;

pub fn compare(mut first: Frames, mut second: Frames) -> Result<Difference> {
    let (mut frames, mut pixels, mut different, mut mistimed) = (0, 0, 0, 0);
    loop {
        let pair =
            (first.next().transpose().context(FIRST)?, hide_cause(second.next().transpose())?);
        let (a, b) = match pair {
            (Some(a), Some(b)) => (a, b),
            (None, None) => break,
            (a, _) => {
                let count = frames + a.map_or(0, |_| 1 + first.count());
                let has = format!("it has {count} frames or pages");
                return Ok(unlike(format!("{has}, which is not the expected number")));
            }
        };
        let (width, height) = a.size;
        if a.size != b.size {
            return Ok(unlike(format!("it has another size: it is {width} by {height} pixels")));
        }
        let area = u64::from(width) * u64::from(height);
        let (mut rows_a, mut rows_b, mut changed) = (Rows::of(a.bands), Rows::of(b.bands), 0);
        for _ in 0..height {
            changed += count_different(rows_a.next().context(FIRST)?, hide_cause(rows_b.next())?);
        }
        let gap = a.milliseconds.zip(b.milliseconds).map_or(0, |(a, b)| a.abs_diff(b));
        if gap >= TIMING_TOLERANCE_MILLISECONDS {
            mistimed += area - changed;
        }
        (frames, pixels, different) = (frames + 1, pixels + area, different + changed);
    }
    Ok(match frames > 1 && mistimed > 0 {
        true => Difference {
            description: "some of its frames are shown for another time".into(),
            ..counted(different + mistimed, pixels, "pixels")
        },
        false => counted(different, pixels, "pixels"),
    })
}

/// Taking one row at a time saves making a second copy of a frame.
struct Rows {
    bands: Bands,
    band: DynamicImage,
    y: u32,
}

impl Rows {
    fn of(bands: Bands) -> Self {
        Self { bands, band: DynamicImage::new_luma8(0, 0), y: 0 }
    }

    fn next(&mut self) -> Result<DynamicImage> {
        if self.y == self.band.height() {
            (self.band, self.y) = (self.bands.next().context("a row is missing")??, 0);
        }
        self.y += 1;
        Ok(self.band.crop_imm(0, self.y - 1, self.band.width(), 1))
    }
}

fn count_different(a: DynamicImage, b: DynamicImage) -> u64 {
    if frame::is_float(&a) && frame::is_float(&b) {
        let (a, b) = (a.into_rgba32f(), b.into_rgba32f());
        let is_same = |(a, b): (&f32, &f32)| a == b || a.is_nan() && b.is_nan();
        let pairs = a.pixels().zip(b.pixels());
        return pairs.filter(|(a, b)| !a.0.iter().zip(&b.0).all(is_same)).count() as u64;
    }
    let (a, b) = (to_bytes(a), to_bytes(b));
    // The colour of a pixel that is fully transparent cannot be seen.
    let pairs = a.pixels().zip(b.pixels());
    pairs.filter(|(a, b)| a != b && (a[3], b[3]) != (0, 0)).count() as u64
}

fn to_bytes(row: DynamicImage) -> image::RgbaImage {
    frame::to_integers(row).into_rgba8()
}
