//! Compares two images by what they show, whatever their encoding.

use std::{error::Error, io::Cursor};

use png::Transformations;
use stillmade_formats::media::{Difference, MediaType};

use crate::jpeg;

/// Both are in memory at once.
const MAX_PIXELS: usize = 1 << 26;

struct Image {
    size: (usize, usize),
    channels: usize,
    samples: Vec<u8>,
}

pub fn compare(images: [(MediaType, &[u8]); 2]) -> Result<Difference, Box<dyn Error>> {
    let [first, second] = images.map(|(media_type, bytes)| match media_type {
        MediaType::Png => read_png(bytes),
        MediaType::Jpeg => read_jpeg(bytes),
        other => Err(format!("{other} is no image").into()),
    });
    let (first, second) = (first?, second?);
    let pixels = first.size.0 * first.size.1;
    let different = match first.size == second.size {
        true => first.colours().zip(second.colours()).filter(|(a, b)| a != b).count(),
        false => pixels,
    };
    Ok(Difference {
        pixels: pixels as u64,
        different: different as u64,
        same_size: first.size == second.size,
    })
}

impl Image {
    fn colours(&self) -> impl Iterator<Item = [u8; 4]> {
        self.samples.chunks_exact(self.channels).map(|pixel| match *pixel {
            [_, 0] | [_, _, _, 0] => [0; 4],
            [grey] => [grey, grey, grey, 255],
            [grey, alpha] => [grey, grey, grey, alpha],
            [red, green, blue] => [red, green, blue, 255],
            _ => pixel.try_into().expect("a pixel has at most four samples"),
        })
    }
}

fn bounded(size: (usize, usize)) -> Result<(usize, usize), String> {
    match size.0.saturating_mul(size.1) {
        ..=MAX_PIXELS => Ok(size),
        _ => Err(format!("an image of more than {MAX_PIXELS} pixels cannot be compared")),
    }
}

fn read_png(bytes: &[u8]) -> Result<Image, Box<dyn Error>> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(Transformations::normalize_to_color8());
    let mut reader = decoder.read_info()?;
    let size = bounded((reader.info().width as usize, reader.info().height as usize))?;
    let channels = reader.output_color_type().0.samples();
    let mut samples = vec![0; size.0 * size.1 * channels];
    reader.next_frame(&mut samples)?;
    Ok(Image { size, channels, samples })
}

fn read_jpeg(bytes: &[u8]) -> Result<Image, Box<dyn Error>> {
    let (width, height) = jpeg::read(bytes, None)?;
    let size = bounded((width as usize, height as usize))?;
    let mut samples = vec![0; size.0 * size.1 * 3];
    jpeg::read(bytes, Some(&mut samples))?;
    Ok(Image { size, channels: 3, samples })
}

#[test]
fn only_what_is_seen_counts() {
    let png = |width, colour, samples: &[u8]| {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, width, 2 / width);
        encoder.set_color(colour);
        encoder.write_header().unwrap().write_image_data(samples).unwrap();
        bytes
    };
    let different =
        |a: &[u8], b: &[u8]| compare([(MediaType::Png, a), (MediaType::Png, b)]).unwrap().different;
    let grey = png(2, png::ColorType::GrayscaleAlpha, &[7, 255, 9, 0]);
    assert_eq!(different(&grey, &png(2, png::ColorType::Rgba, &[7, 7, 7, 255, 1, 2, 3, 0])), 0);
    assert_eq!(different(&grey, &png(2, png::ColorType::Rgb, &[7, 7, 7, 9, 9, 9])), 1);
    assert_eq!(different(&grey, &png(1, png::ColorType::GrayscaleAlpha, &[7, 255, 9, 0])), 2);
}
