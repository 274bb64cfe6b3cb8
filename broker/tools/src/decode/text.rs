//! Checks that a file is UTF-8 text.

use std::fs;

use anyhow::{Result, anyhow, bail};
use stillmade_formats::media::{Facts, MediaType};

use crate::decoder::{Content, Decoder, Parts, hash, other_format};

pub const DECODER: Decoder =
    Decoder { decode, has_signature: false, content: Content::Parts(parts) };

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let bytes = fs::read(path)?;
    check(&bytes).map_err(|error| other_format(&bytes).unwrap_or(error))
}

fn parts(path: &str) -> Result<Parts> {
    let text = fs::read_to_string(path)?;
    let lines = text.strip_prefix('\u{feff}').unwrap_or(&text).lines();
    Ok(Parts { name: "lines", hashes: lines.map(hash).collect() })
}

fn check(bytes: &[u8]) -> Result<Facts> {
    match str::from_utf8(bytes).map_err(|error| anyhow!("not UTF-8: {error}"))?.find('\0') {
        Some(offset) => bail!("byte {offset} is a NUL, so it is binary or UTF-16"),
        None => Ok(Facts::default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_may_have_a_bom_but_not_be_utf_16() {
        assert!(check("\u{feff}é\r\n".as_bytes()).is_ok());
        assert!(check(b"a\0b\0").unwrap_err().to_string().contains("UTF-16"));
        assert!(check(b"caf\xe9").unwrap_err().to_string().contains("UTF-8"));
    }
}
