//! How a stored picture is to be shown. Exif and a video's display matrix both come down to this.

use exif::{Exif, In, Reader, Tag};
use image::DynamicImage;
use stillmade_formats::media::Facts;

/// The picture is first turned, and the result is then mirrored from left to right.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Orientation {
    clockwise_degrees: u32,
    is_mirrored: bool,
}

impl Orientation {
    /// Editors that remove a thumbnail or a location often leave a pointer to it behind. So this
    /// reader keeps every field that it can read.
    pub fn exif_reader() -> Reader {
        let mut reader = Reader::new();
        reader.continue_on_error(true);
        reader
    }

    pub fn from_exif(read: Result<Exif, exif::Error>) -> Option<Self> {
        let exif = read.or_else(|error| error.distill_partial_result(drop)).ok()?;
        Self::from_tag(exif.get_field(Tag::Orientation, In::PRIMARY)?.value.get_uint(0)?)
    }

    /// Reads Exif data as a PNG or a WebP file holds it.
    pub fn from_exif_bytes(exif: &[u8]) -> Option<Self> {
        // Converters often copy this prefix from a JPEG, though it does not belong elsewhere.
        let exif = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
        Self::from_exif(Self::exif_reader().read_raw(exif.into()))
    }

    /// Takes the value of the orientation tag of TIFF and Exif.
    pub fn from_tag(value: u32) -> Option<Self> {
        let clockwise_degrees = match value {
            1 | 2 => 0,
            3 | 4 => 180,
            5 | 6 => 90,
            7 | 8 => 270,
            _ => return None,
        };
        Some(Self { clockwise_degrees, is_mirrored: matches!(value, 2 | 4 | 5 | 7) })
    }

    /// Takes ffprobe's text, which has three rows of the form `00000000: a b u`. The matrix shows
    /// the point (x, y) at (ax + cy, bx + dy).
    pub fn from_display_matrix(text: &str) -> Option<Self> {
        let numbers = text.split_whitespace().filter_map(|word| word.parse::<f64>().ok());
        let [a, b, _, c, d, ..] = Vec::from_iter(numbers)[..] else { return None };
        // FFmpeg's own angle ignores this, and so calls a mirrored video upside down.
        let is_mirrored = a * d < b * c;
        let angle = b.atan2(if is_mirrored { -a } else { a }).to_degrees();
        Some(Self { clockwise_degrees: angle.round().rem_euclid(360.0) as u32, is_mirrored })
    }

    /// Takes AVIF's properties `irot` and `imir`. The first counts anticlockwise quarter turns. The
    /// second is 0 to exchange top and bottom, and 1 to exchange left and right.
    pub fn from_avif(rotation: Option<u64>, mirror: Option<u64>) -> Self {
        let flip = if mirror.is_some_and(|it| it & 1 == 0) { 2 } else { 0 };
        let quarters = (4 - rotation.unwrap_or(0) % 4 + flip) % 4;
        Self { clockwise_degrees: 90 * quarters as u32, is_mirrored: mirror.is_some() }
    }

    pub fn show(self, stored: DynamicImage) -> DynamicImage {
        use image::metadata::Orientation::*;
        let turn = match self.clockwise_degrees {
            90 => Rotate90,
            180 => Rotate180,
            270 => Rotate270,
            _ => NoTransforms,
        };
        let mut image = stored;
        image.apply_orientation(turn);
        image.apply_orientation(if self.is_mirrored { FlipHorizontal } else { NoTransforms });
        image
    }

    pub fn add_to(self, facts: Facts) -> Facts {
        let mirrored = self.is_mirrored.then_some(true);
        Facts { rotation: Some(self.clockwise_degrees), mirrored, ..facts }
    }
}
