//! Decodes untrusted files in full. It runs only in `linux-decode-offline/1`.
//!
//! Argument N is the media type of `/inputs/N`, from 0. The findings go to `/work/result.json`.
//! After a first argument `compare`, there are two images, and the finding is how they differ.

mod compare;
mod jpeg;
mod orientation;
mod png;
mod video;
mod wav;

use std::{
    env,
    error::Error,
    fs::{self, File},
    os::unix::fs::FileExt,
};

use stillmade_formats::{
    json,
    media::{Facts, Finding, MediaType},
};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let ["compare", first, second] = Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        let images = [
            (first.parse()?, &*fs::read("/inputs/0")?),
            (second.parse()?, &*fs::read("/inputs/1")?),
        ];
        return answer(&compare::compare(images).map_err(json::shorten));
    }
    let mut findings: Vec<Finding> = Vec::new();
    for (index, media_type) in arguments.iter().enumerate() {
        let found = decode(media_type.parse()?, &format!("/inputs/{index}"));
        findings.push(found.map_err(json::shorten));
    }
    answer(&findings)
}

fn answer(found: &impl serde::Serialize) -> Result<(), Box<dyn Error>> {
    Ok(fs::write("/work/result.json", serde_json::to_vec(found)?)?)
}

fn decode(claimed: MediaType, path: &str) -> Result<Facts, Box<dyn Error>> {
    use MediaType::*;
    let file = File::open(path)?;
    let mut head = [0; MediaType::SIGNATURE_BYTES];
    let length = file.read_at(&mut head, 0)?;
    let head = &head[..length];
    match (claimed, MediaType::of_content(head)) {
        (Text, None) => text(&fs::read(path)?).map_err(|error| other_format(head).unwrap_or(error)),
        (Json, None) => json(&fs::read(path)?),
        (Png, Some(Png)) => png::decode(&fs::read(path)?),
        (Jpeg, Some(Jpeg)) => jpeg::decode(&fs::read(path)?),
        (Wav, Some(Wav)) => wav::decode(file),
        (_, Some(found)) if claimed.is_video() && found.is_video() => video::decode(found, path),
        (_, Some(found)) => Err(format!("it is {found}").into()),
        (_, None) if head.is_empty() => Err("it is empty".into()),
        (_, None) => Err(other_format(head)
            .unwrap_or_else(|| format!("it does not start as {claimed} does").into())),
    }
}

/// Names a format that the worker does not read, such as a WebP image that was saved as `.jpg`.
fn other_format(head: &[u8]) -> Option<Box<dyn Error>> {
    let found = infer::get(head).filter(|it| it.matcher_type() != infer::MatcherType::App)?;
    Some(format!("it looks like {}, which the worker does not read", found.mime_type()).into())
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
        assert!(text("\u{feff}é\r\n".as_bytes()).is_ok());
        assert!(text(b"a\0b\0").unwrap_err().to_string().contains("UTF-16"));
        assert!(text(b"caf\xe9").unwrap_err().to_string().contains("UTF-8"));
    }
}
