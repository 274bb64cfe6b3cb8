//! The decoded form of every image and document: a series of frames, each a picture or a page.

use std::iter;

use anyhow::{Context, Result, ensure};
use image::{DynamicImage, ImageDecoder};
use stillmade_formats::media::Facts;

/// A comparison has one frame of each of two files in memory.
pub const MAX_FRAME_BYTES: u64 = 320 << 20;
/// An animation's decoder keeps about three copies of its canvas.
const MAX_CANVAS_PIXELS: u64 = 1 << 25;
const MAX_FRAMES: u64 = 100_000;

pub type Frames = Box<dyn Iterator<Item = Result<Frame>>>;
pub type Bands = Box<dyn Iterator<Item = Result<DynamicImage>>>;

/// A picture as it is shown, so after any rotation.
///
/// Integer samples are sRGB with straight alpha. Float samples are as in OpenEXR: they are linear,
/// and multiplied by alpha.
pub struct Frame {
    pub size: (u32, u32),
    /// How long an animation shows the frame. A page or a still image has no duration.
    pub milliseconds: Option<u32>,
    /// Strips of the full width, from the top down. Only a huge PNG has more than one.
    pub bands: Bands,
}

impl Frame {
    pub fn still(image: DynamicImage) -> Self {
        let size = (image.width(), image.height());
        Self { size, milliseconds: None, bands: Box::new(iter::once(Ok(image))) }
    }

    pub fn timed(image: DynamicImage, milliseconds: u32) -> Self {
        Self { milliseconds: Some(milliseconds), ..Self::still(image) }
    }

    pub fn into_image(mut self) -> Result<DynamicImage> {
        let image = self.bands.next().context("it has no pixels")??;
        let is_whole = image.height() == self.size.1;
        ensure!(is_whole, "its pixels take more than {MAX_FRAME_BYTES} bytes");
        Ok(image)
    }
}

pub fn only(frame: Frame) -> Frames {
    Box::new(iter::once(Ok(frame)))
}

/// Calls `next` for each frame, until it has no more or fails.
pub fn frames_from(mut next: impl FnMut() -> Result<Option<Frame>> + 'static) -> Frames {
    let mut has_ended = false;
    Box::new(iter::from_fn(move || {
        let frame = if has_ended { None } else { next().transpose() };
        has_ended = !matches!(frame, Some(Ok(_)));
        frame
    }))
}

pub fn of_animation(frames: image::Frames<'static>) -> Frames {
    Box::new(frames.map(|frame| {
        let frame = frame?;
        let (above, below) = frame.delay().numer_denom_ms();
        Ok(Frame::timed(frame.into_buffer().into(), above / below))
    }))
}

pub fn read_image(decoder: impl ImageDecoder) -> Result<DynamicImage> {
    check_size(decoder.dimensions(), decoder.color_type().bytes_per_pixel().into())?;
    Ok(DynamicImage::from_decoder(decoder)?)
}

pub fn check_size((width, height): (u32, u32), pixel_bytes: u64) -> Result<()> {
    let pixels = u64::from(width) * u64::from(height);
    let limit = MAX_FRAME_BYTES / pixel_bytes.max(1);
    ensure!(pixels > 0, "it claims {width} by {height} pixels");
    ensure!(pixels <= limit, "it claims {width} by {height} pixels; the limit is {limit} in all");
    Ok(())
}

pub fn check_canvas(size: (u32, u32)) -> Result<()> {
    check_size(size, MAX_FRAME_BYTES / MAX_CANVAS_PIXELS)
}

pub fn check_count(frames: u64) -> Result<()> {
    ensure!(frames <= MAX_FRAMES, "it has more than {MAX_FRAMES} frames or pages");
    Ok(())
}

pub fn size_facts((width, height): (u32, u32)) -> Facts {
    Facts { width: Some(width), height: Some(height), ..Facts::default() }
}

/// Counts an animation's frames and adds up their durations.
#[derive(Default)]
pub struct Timeline {
    frames: u64,
    milliseconds: u64,
}

impl Timeline {
    pub fn add(&mut self, milliseconds: u32) -> Result<()> {
        self.frames += 1;
        self.milliseconds += u64::from(milliseconds);
        check_count(self.frames)
    }

    pub fn facts(self, size: (u32, u32)) -> Result<Facts> {
        ensure!(self.frames > 0, "it has no frame");
        let milliseconds = (self.frames > 1).then_some(self.milliseconds);
        Ok(Facts { frames: Some(self.frames), milliseconds, ..size_facts(size) })
    }
}

/// Turns a float image into the integer form, in which light beyond white is clipped.
pub fn to_integers(image: DynamicImage) -> DynamicImage {
    if !is_float(&image) {
        return image;
    }
    let (has_alpha, mut floats) = (image.color().has_alpha(), image.into_rgba32f());
    for pixel in floats.pixels_mut() {
        let [colours @ .., alpha] = &mut pixel.0;
        for colour in colours {
            let light = if *alpha > 0.0 { *colour / *alpha } else { 0.0 };
            *colour = match light <= 0.003_130_8 {
                true => 12.92 * light,
                false => 1.055 * light.powf(1.0 / 2.4) - 0.055,
            };
        }
    }
    let floats = DynamicImage::from(floats);
    if has_alpha { floats.into_rgba16().into() } else { floats.into_rgb16().into() }
}

pub fn to_floats(image: DynamicImage) -> image::Rgba32FImage {
    let (was_float, mut floats) = (is_float(&image), image.into_rgba32f());
    for pixel in floats.pixels_mut().filter(|_| !was_float) {
        let [colours @ .., alpha] = &mut pixel.0;
        for colour in colours {
            *colour = *alpha
                * match *colour <= 0.040_45 {
                    true => *colour / 12.92,
                    false => ((*colour + 0.055) / 1.055).powf(2.4),
                };
        }
    }
    floats
}

pub fn is_float(image: &DynamicImage) -> bool {
    matches!(image, DynamicImage::ImageRgb32F(_) | DynamicImage::ImageRgba32F(_))
}

pub fn has_16_bits(image: &DynamicImage) -> bool {
    image.color().bytes_per_pixel() == 2 * image.color().channel_count()
}

/// Makes an image of grey or RGB samples, each with or without alpha.
pub fn of_bytes(size: (u32, u32), channels: usize, samples: Vec<u8>) -> Result<DynamicImage> {
    use image::ImageBuffer as Buffer;
    let image = match channels {
        1 => Buffer::from_raw(size.0, size.1, samples).map(DynamicImage::ImageLuma8),
        2 => Buffer::from_raw(size.0, size.1, samples).map(DynamicImage::ImageLumaA8),
        3 => Buffer::from_raw(size.0, size.1, samples).map(DynamicImage::ImageRgb8),
        _ => Buffer::from_raw(size.0, size.1, samples).map(DynamicImage::ImageRgba8),
    };
    image.context("some of its pixels are missing")
}

/// Does what [`of_bytes`] does, for samples of 16 bits.
pub fn of_words(size: (u32, u32), channels: usize, samples: Vec<u16>) -> Result<DynamicImage> {
    use image::ImageBuffer as Buffer;
    let image = match channels {
        1 => Buffer::from_raw(size.0, size.1, samples).map(DynamicImage::ImageLuma16),
        2 => Buffer::from_raw(size.0, size.1, samples).map(DynamicImage::ImageLumaA16),
        3 => Buffer::from_raw(size.0, size.1, samples).map(DynamicImage::ImageRgb16),
        _ => Buffer::from_raw(size.0, size.1, samples).map(DynamicImage::ImageRgba16),
    };
    image.context("some of its pixels are missing")
}

pub fn big_endian_words(bytes: &[u8]) -> Vec<u16> {
    bytes.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair)).collect()
}
