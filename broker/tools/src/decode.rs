//! Decodes untrusted files in full. It runs only in `linux-decode-offline/1`.
//!
//! Argument N is the media type of `/inputs/N`, from 0. The findings go to `/work/result.json`.

mod image;

use std::{env, error::Error, fs};

use stillmade_formats::{
    json,
    media::{Facts, Finding, MediaType},
};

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
        MediaType::Png => image::png(bytes),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_may_have_a_bom_but_not_be_utf_16() {
        assert!(decode(MediaType::Text, "\u{feff}é\r\n".as_bytes()).is_ok());
        assert!(decode(MediaType::Text, b"a\0b\0").unwrap_err().contains("UTF-16"));
        assert!(decode(MediaType::Text, b"caf\xe9").unwrap_err().contains("UTF-8"));
    }
}
