//! Decodes a JPEG in full.

use std::error::Error;

use exif::{In, Reader, Tag};
use jpeg_decoder::Decoder;
use stillmade_formats::media::Facts;

/// A progressive one takes nine bytes for each while it is decoded.
const MAX_PIXELS: usize = 100_000_000;

pub fn decode(bytes: &[u8]) -> Result<Facts, Box<dyn Error>> {
    let mut decoder = Decoder::new(bytes);
    decoder.read_info()?;
    let info = decoder.info().ok_or("it has no frame")?;
    if usize::from(info.width) * usize::from(info.height) > MAX_PIXELS {
        return Err(format!("it has more than {MAX_PIXELS} pixels").into());
    }
    decoder.decode().map_err(|error| match error {
        jpeg_decoder::Error::Io(_) => "it is truncated".into(),
        other => other.to_string(),
    })?;
    let exif = decoder.exif_data().and_then(|it| Reader::new().read_raw(it.into()).ok());
    let orientation =
        exif.and_then(|it| it.get_field(Tag::Orientation, In::PRIMARY)?.value.get_uint(0));
    let rotation = match orientation {
        Some(3 | 4) => 180,
        Some(5 | 6) => 90,
        Some(7 | 8) => 270,
        _ => 0,
    };
    let [width, height] = [info.width, info.height].map(|side| Some(side.into()));
    Ok(Facts { width, height, rotation: Some(rotation), ..Facts::default() })
}
