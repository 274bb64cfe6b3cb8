//! Decodes untrusted files in full. It runs only in `linux-decode-offline/1`.
//!
//! Argument N is the media type of `/inputs/N`, from 0. The findings go to `/work/result.json`.

use std::{env, error::Error, fs, io::Cursor};

use png::{DecodeOptions, Decoder, Limits, Transformations};
use stillmade_formats::{
    json,
    media::{Facts, Finding, MediaType},
};

const MAX_SIDE_PIXELS: u32 = 65_535;
/// 16,384 squared. Rows are decoded one at a time, so this bounds time and not memory.
const MAX_PIXELS: u64 = 1 << 28;
const MAX_DECODER_BYTES: usize = 128 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let mut findings = Vec::new();
    for (index, media_type) in env::args().skip(1).enumerate() {
        findings.push(decode(media_type.parse()?, &fs::read(format!("/inputs/{index}"))?));
    }
    Ok(fs::write("/work/result.json", serde_json::to_vec(&findings)?)?)
}

fn decode(media_type: MediaType, bytes: &[u8]) -> Finding {
    let found = match media_type {
        MediaType::Text => text(bytes),
        MediaType::Json => json(bytes),
        MediaType::Png => png(bytes),
    };
    found.map_err(json::shorten)
}

fn text(bytes: &[u8]) -> Result<Facts, Box<dyn Error>> {
    match str::from_utf8(bytes).map_err(|error| format!("not UTF-8: {error}"))?.find('\0') {
        Some(offset) => Err(format!("byte {offset} is a NUL, so it is binary or UTF-16").into()),
        None => Ok(Facts::default()),
    }
}

fn json(bytes: &[u8]) -> Result<Facts, Box<dyn Error>> {
    json::parse::<serde_json::Value>(bytes)?;
    Ok(Facts::default())
}

fn png(bytes: &[u8]) -> Result<Facts, Box<dyn Error>> {
    let mut options = DecodeOptions::default();
    options.set_ignore_adler32(false);
    options.set_skip_ancillary_crc_failures(false);
    // These can inflate past any limit, and hold no pixel. Their checksums are still compared.
    options.set_ignore_text_chunk(true);
    options.set_ignore_iccp_chunk(true);
    let mut decoder = Decoder::new_with_options(Cursor::new(bytes), options);
    decoder.set_limits(Limits { bytes: MAX_DECODER_BYTES });
    decoder.set_transformations(Transformations::EXPAND);

    let (width, height) = decoder.read_header_info()?.size();
    if width.max(height) > MAX_SIDE_PIXELS || u64::from(width) * u64::from(height) > MAX_PIXELS {
        let limit = format!("{MAX_SIDE_PIXELS} on a side and {MAX_PIXELS} in all");
        return Err(format!("it claims {width} by {height} pixels; the limit is {limit}").into());
    }
    let mut reader = decoder.read_info()?;
    if reader.info().animation_control.is_some() {
        // Its still image need not be one of its frames, so two viewers could show different ones.
        return Err("it is animated; save one frame".into());
    }
    while reader.next_interlaced_row()?.is_some() {}
    reader.finish()?;
    Ok(Facts { width: Some(width), height: Some(height) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(frames: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, 3, 2);
        encoder.add_text_chunk("Title".into(), "fixture".into()).unwrap();
        if frames > 1 {
            encoder.set_animated(frames, 0).unwrap();
        }
        let mut writer = encoder.write_header().unwrap();
        (0..frames).for_each(|_| writer.write_image_data(&[1, 2, 3, 4, 5, 6]).unwrap());
        writer.finish().unwrap();
        bytes
    }

    #[test]
    fn any_cut_or_changed_byte_of_a_png_is_refused() {
        let whole = image(1);
        assert_eq!(decode(MediaType::Png, &whole), Ok(Facts { width: Some(3), height: Some(2) }));
        for offset in 0..whole.len() {
            let mut changed = whole.clone();
            changed[offset] ^= 1;
            assert!(decode(MediaType::Png, &changed).is_err(), "changed at {offset}");
            assert!(decode(MediaType::Png, &whole[..offset]).is_err(), "cut at {offset}");
        }
    }

    #[test]
    fn an_animation_is_refused() {
        assert!(decode(MediaType::Png, &image(2)).unwrap_err().contains("animated"));
    }

    #[test]
    fn text_may_have_a_bom_but_not_be_utf_16() {
        assert!(decode(MediaType::Text, "\u{feff}é\r\n".as_bytes()).is_ok());
        assert!(decode(MediaType::Text, b"a\0b\0").unwrap_err().contains("UTF-16"));
        assert!(decode(MediaType::Text, b"caf\xe9").unwrap_err().contains("UTF-8"));
    }
}
