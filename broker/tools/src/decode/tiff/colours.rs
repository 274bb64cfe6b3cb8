//! Turns a TIFF page's samples, in any of their layouts and colour models, into an image.

use anyhow::{Context, Result, bail};
use image::{DynamicImage, Rgba32FImage};
use tiff::{ColorType, decoder::DecodingResult, tags::Tag};

use super::{Reader, number};
use crate::frame;

/// The values of the field `ExtraSamples` that mean alpha.
const PREMULTIPLIED_ALPHA: u32 = 1;
const STRAIGHT_ALPHA: u32 = 2;

struct Layout {
    size: (u32, u32),
    model: ColorType,
    /// How many samples each stored pixel has, and how many of them give its colour.
    stored: usize,
    colours: usize,
    has_alpha: bool,
    is_premultiplied: bool,
}

pub fn to_image(
    reader: &mut Reader,
    samples: DecodingResult,
    planes: usize,
) -> Result<DynamicImage> {
    let (size, model) = (reader.dimensions()?, reader.colortype()?);
    let (stored, extra) = (usize::from(model.num_samples()), number(reader, Tag::ExtraSamples, 0));
    let colours = match model {
        ColorType::Gray(_) | ColorType::GrayA(_) | ColorType::Multiband { .. } => 1,
        ColorType::RGB(_) | ColorType::RGBA(_) | ColorType::YCbCr(_) => 3,
        ColorType::CMYK(_) | ColorType::CMYKA(_) => 4,
        _ => bail!("its colour model {model:?} is not supported; save it as RGB"),
    };
    let is_marked = matches!(extra, PREMULTIPLIED_ALPHA | STRAIGHT_ALPHA);
    let has_alpha = stored > colours && (is_marked || colours > 1);
    let is_premultiplied = has_alpha && extra == PREMULTIPLIED_ALPHA;
    let layout = Layout { size, model, stored, colours, has_alpha, is_premultiplied };
    let (bits, palette) = (model.bit_depth(), reader.find_tag_unsigned_vec::<u16>(Tag::ColorMap)?);
    match samples {
        DecodingResult::U8(bytes) if matches!(bits, 1 | 2 | 4 | 8) => {
            let row_samples = size.0 as usize * stored / planes;
            let mut samples = interleave(unpack(bytes, bits.into(), row_samples), planes);
            let step = 255 / (u8::MAX >> (8 - bits));
            if let Some(palette) = palette.filter(|_| colours == 1) {
                return layout.look_up(&samples, &palette, step);
            }
            samples.iter_mut().for_each(|sample| *sample *= step);
            let channels = layout.to_grey_or_rgb(&mut samples, 255.0, |it| it.round() as u8);
            frame::of_bytes(size, channels, samples)
        }
        DecodingResult::U16(words) if bits == 16 => layout.of_words(interleave(words, planes)),
        DecodingResult::U32(longs) if bits == 32 => {
            layout.of_words(interleave(longs.iter().map(|it| (it >> 16) as u16).collect(), planes))
        }
        // Elevation maps are signed. Moving zero to the middle keeps their values in order.
        DecodingResult::I16(words) => layout
            .of_words(interleave(words.iter().map(|it| *it as u16 ^ 0x8000).collect(), planes)),
        DecodingResult::F16(halves) => {
            layout.of_floats(interleave(halves.iter().map(|it| it.to_f32()).collect(), planes))
        }
        DecodingResult::F32(floats) => layout.of_floats(interleave(floats, planes)),
        DecodingResult::F64(doubles) => {
            layout.of_floats(interleave(doubles.iter().map(|it| *it as f32).collect(), planes))
        }
        _ => bail!("its kind of {bits}-bit samples is not supported"),
    }
}

/// Gives each sample a byte of its own. Every stored row starts on a byte.
fn unpack(bytes: Vec<u8>, bits: usize, row_samples: usize) -> Vec<u8> {
    if bits == 8 {
        return bytes;
    }
    let rows = bytes.chunks_exact((row_samples * bits).div_ceil(8));
    let sample = |row: &[u8], bit: usize| row[bit / 8] << (bit % 8) >> (8 - bits);
    rows.flat_map(|row| (0..row_samples).map(move |index| sample(row, index * bits))).collect()
}

fn interleave<T: Copy>(samples: Vec<T>, planes: usize) -> Vec<T> {
    if planes == 1 {
        return samples;
    }
    let pixels = samples.len() / planes;
    (0..pixels * planes).map(|index| samples[index % planes * pixels + index / planes]).collect()
}

impl Layout {
    /// A palette has all its reds, then its greens, and then its blues.
    fn look_up(&self, samples: &[u8], palette: &[u16], alpha_step: u8) -> Result<DynamicImage> {
        let (mut rgb, length) = (Vec::new(), palette.len() / 3);
        for pixel in samples.chunks_exact(self.stored) {
            let index = Some(usize::from(pixel[0])).filter(|it| *it < length);
            let index = index.context("a pixel's colour is not in the palette")?;
            rgb.extend([0, 1, 2].map(|colour| (palette[colour * length + index] >> 8) as u8));
            rgb.extend(self.has_alpha.then(|| pixel[1] * alpha_step));
        }
        frame::of_bytes(self.size, 3 + usize::from(self.has_alpha), rgb)
    }

    fn of_words(&self, mut samples: Vec<u16>) -> Result<DynamicImage> {
        let channels = self.to_grey_or_rgb(&mut samples, 65_535.0, |it| it.round() as u16);
        frame::of_words(self.size, channels, samples)
    }

    fn of_floats(&self, samples: Vec<f32>) -> Result<DynamicImage> {
        let rgba = samples.chunks_exact(self.stored).flat_map(|pixel| {
            let ([red, green, blue], alpha) = (self.rgb(pixel, 1.0), self.alpha(pixel, 1.0));
            let scale = if self.is_premultiplied { 1.0 } else { alpha };
            [red * scale, green * scale, blue * scale, alpha]
        });
        let image = Rgba32FImage::from_raw(self.size.0, self.size.1, rgba.collect());
        Ok(image.context("some of its pixels are missing")?.into())
    }

    /// Rewrites the samples in place with straight alpha, and returns how many each pixel then has.
    fn to_grey_or_rgb<T: Copy + Into<f32>>(
        &self,
        samples: &mut Vec<T>,
        full: f32,
        round: fn(f32) -> T,
    ) -> usize {
        let colours = self.colours.min(3);
        let channels = colours + usize::from(self.has_alpha);
        let is_ycbcr = matches!(self.model, ColorType::YCbCr(_));
        if channels == self.stored && !self.is_premultiplied && !is_ycbcr {
            return channels;
        }
        let pixels = samples.len() / self.stored;
        for index in 0..pixels {
            let pixel = &samples[index * self.stored..];
            let (rgb, alpha) = (self.rgb(pixel, full), self.alpha(pixel, full));
            let scale = if self.is_premultiplied { full / alpha.max(1.0) } else { 1.0 };
            let values = rgb[..colours].iter().map(|it| it * scale).chain([alpha]).take(channels);
            for (sample, value) in samples[index * channels..].iter_mut().zip(values) {
                *sample = round(value);
            }
        }
        samples.truncate(pixels * channels);
        channels
    }

    fn rgb<T: Copy + Into<f32>>(&self, pixel: &[T], full: f32) -> [f32; 3] {
        let at = |index: usize| pixel[index].into();
        match (self.colours, self.model) {
            (1, _) => [at(0); 3],
            (4, _) => [0, 1, 2].map(|ink| (full - at(ink)) * (full - at(3)) / full),
            (_, ColorType::YCbCr(_)) => {
                let [blue, red] = [1, 2].map(|index| at(index) - (full / 2.0).ceil());
                [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue]
                    .map(|it| it + at(0))
            }
            _ => [0, 1, 2].map(at),
        }
    }

    fn alpha<T: Copy + Into<f32>>(&self, pixel: &[T], full: f32) -> f32 {
        if self.has_alpha { pixel[self.colours].into() } else { full }
    }
}
