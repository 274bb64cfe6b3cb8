//! Compares two images by what they show, whatever their encoding.

use stillmade_formats::media::Difference;

use crate::decoder::Image;

pub fn compare(first: &Image, second: &Image) -> Difference {
    let pixels = first.size.0 * first.size.1;
    let different = match first.size == second.size {
        true => first.colours().zip(second.colours()).filter(|(a, b)| a != b).count(),
        false => pixels,
    };
    Difference {
        pixels: pixels as u64,
        different: different as u64,
        same_size: first.size == second.size,
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_seen_counts() {
        let png = |width, colour, samples: &[u8]| {
            let mut bytes = Vec::new();
            let mut encoder = png::Encoder::new(&mut bytes, width, 2 / width);
            encoder.set_color(colour);
            encoder.write_header().unwrap().write_image_data(samples).unwrap();
            bytes
        };
        let pixels = |bytes: &[u8]| crate::png::DECODER.pixels.unwrap()(bytes).unwrap();
        let different = |a: &[u8], b: &[u8]| compare(&pixels(a), &pixels(b)).different;
        let grey = png(2, png::ColorType::GrayscaleAlpha, &[7, 255, 9, 0]);
        assert_eq!(different(&grey, &png(2, png::ColorType::Rgba, &[7, 7, 7, 255, 1, 2, 3, 0])), 0);
        assert_eq!(different(&grey, &png(2, png::ColorType::Rgb, &[7, 7, 7, 9, 9, 9])), 1);
        assert_eq!(different(&grey, &png(1, png::ColorType::GrayscaleAlpha, &[7, 255, 9, 0])), 2);
    }
}
