//! Recognises a file's type by its first bytes.

use std::io::{self, Read};

use super::MediaType::{self, *};

/// Every binary format's header has a byte within this many that plain text does not have.
const HEADER_BYTES: usize = 64;

impl MediaType {
    /// How much of a file [`Self::of_content`] needs.
    pub const SIGNATURE_BYTES: usize = 4096;

    /// Returns the format that a file's first bytes announce. Text, JSON, CSV, glTF, OBJ and binary
    /// STL have no signature. The result only chooses a decoder, and proves nothing about the rest
    /// of the file.
    pub fn of_content(head: &[u8]) -> Option<Self> {
        of_binary(head).or_else(|| of_text(head))
    }

    /// Reads the start of a file, and passes those bytes to [`Self::of_content`].
    pub fn of_file(file: impl Read) -> io::Result<Option<Self>> {
        let mut head = Vec::new();
        file.take(Self::SIGNATURE_BYTES as u64).read_to_end(&mut head)?;
        Ok(Self::of_content(&head))
    }

    /// Whether a file of this type can also be valid text. Its signature then does not disprove a
    /// claim that the file is text.
    pub fn can_be_text(self) -> bool {
        matches!(self, Text | Json | Csv | Pnm | Pgm | Pbm | Svg | Pdf | Gltf | Obj | Stl)
    }
}

fn of_binary(head: &[u8]) -> Option<MediaType> {
    let word = |index: usize| head.get(4 * index..4 * index + 4).unwrap_or_default();
    let header = &head[..head.len().min(HEADER_BYTES)];
    // Plain text can spell a signature by chance. For example, "The free…" has "free" where a
    // QuickTime file does. Text has no byte below the tab character, while a media file either
    // starts with a byte that is not ASCII, or has a zero or other low byte in its header.
    if header.iter().all(|byte| *byte >= b'\t') && word(0).is_ascii() {
        return None;
    }
    Some(match (word(0), word(1), word(2)) {
        (b"\x89PNG", ..) => png_or_apng(head),
        ([0xFF, 0xD8, 0xFF, _], ..) => Jpeg,
        (b"GIF8", [b'7' | b'9', b'a', ..], _) => Gif,
        (b"RIFF", _, b"WEBP") => WebP,
        (b"II*\0" | b"MM\0*" | b"II+\0" | b"MM\0+", ..) => Tiff,
        (b"v/1\x01", ..) => Exr,
        ([b'B', b'M', ..], ..) if is_bitmap_header(head) => Bmp,
        (b"RIFF" | b"RIFX" | b"RF64" | b"BW64", _, b"WAVE") => Wav,
        (b"fLaC", ..) => Flac,
        (b"OggS", ..) => Ogg,
        ([b'I', b'D', b'3', 2..=4], ..) => behind_id3_tag(head),
        // These bits are the start of a frame of MPEG audio, and the number of layer III.
        ([0xFF, second, ..], ..) if second & 0xE6 == 0xE2 => Mp3,
        (b"\x1A\x45\xDF\xA3", ..) if header.windows(4).any(|it| it == b"webm") => WebM,
        (b"\x1A\x45\xDF\xA3", ..) => Mkv,
        (_, b"ftyp", brand) => return of_brand(brand, header),
        // An old QuickTime file has no "ftyp" box, and starts with one of these boxes instead.
        (_, b"moov" | b"mdat" | b"wide" | b"free" | b"skip" | b"pnot", _) => Mov,
        (b"glTF", ..) => Glb,
        (b"\0\x01\0\0" | b"true", [0, 1..=255, ..], _) => Ttf,
        (b"OTTO", ..) => Otf,
        (b"ttcf", ..) => Ttc,
        (b"wOFF", ..) => Woff,
        (b"wOF2", ..) => Woff2,
        _ => return None,
    })
}

/// An animation's chunk comes before the pixels. Behind a long colour profile it is out of sight,
/// and only the decoder finds it.
fn png_or_apng(head: &[u8]) -> MediaType {
    let mut rest = head.get(8..).unwrap_or_default();
    while let Some((length, chunk)) = rest.split_first_chunk() {
        match chunk.get(..4) {
            Some(b"acTL") => return Apng,
            Some(b"IDAT") => break,
            _ => rest = chunk.get(8 + u32::from_be_bytes(*length) as usize..).unwrap_or_default(),
        }
    }
    Png
}

/// Two letters say little, so the length of the second header must also be one that BMP defines.
fn is_bitmap_header(head: &[u8]) -> bool {
    matches!(head.get(14..18), Some([12 | 40 | 52 | 56 | 64 | 108 | 124, 0, 0, 0]))
}

/// The tag belongs to MP3, but some programs also put it before FLAC.
fn behind_id3_tag(head: &[u8]) -> MediaType {
    let length = head.iter().skip(6).take(4).fold(0, |sum, byte| sum << 7 | usize::from(*byte));
    if head.get(10 + length..).is_some_and(|it| it.starts_with(b"fLaC")) { Flac } else { Mp3 }
}

fn of_brand(brand: &[u8], header: &[u8]) -> Option<MediaType> {
    let is_avif = header.chunks(4).any(|it| matches!(it, b"avif" | b"avis"));
    match brand {
        b"avif" | b"avis" => Some(Avif),
        // Files of these brands have MP4's structure, but hold photographs.
        b"crx " | b"heic" | b"heix" | b"mif1" | b"msf1" => is_avif.then_some(Avif),
        b"qt  " => Some(Mov),
        _ => Some(Mp4),
    }
}

fn of_text(head: &[u8]) -> Option<MediaType> {
    match head {
        [b'%', b'P', b'D', b'F', b'-', b'1' | b'2', b'.', ..] => Some(Pdf),
        [b'P', digit @ b'1'..=b'6', b' ' | b'\t' | b'\r' | b'\n', rest @ ..] => {
            // The digits 1 to 3 stand for text, and 4 to 6 for the same kinds in binary.
            let kind = [Pbm, Pgm, Pnm][usize::from(digit - b'1') % 3];
            starts_with_two_numbers(&String::from_utf8_lossy(rest)).then_some(kind)
        }
        [b's', b'o', b'l', b'i', b'd', ..] => {
            let text = String::from_utf8_lossy(head);
            text.split_once('\n')?.1.trim_start().starts_with("facet normal").then_some(Stl)
        }
        _ => {
            // Keeping only ASCII drops a byte order mark, and the zeros of UTF-16.
            let ascii = head.iter().filter(|byte| (1..128).contains(*byte));
            let text = String::from_iter(ascii.map(|byte| char::from(*byte)));
            (root_element(&text)?.rsplit(':').next() == Some("svg")).then_some(Svg)
        }
    }
}

fn starts_with_two_numbers(text: &str) -> bool {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
    let words = lines.flat_map(str::split_ascii_whitespace).take(2);
    words.filter(|word| word.parse::<u32>().is_ok()).count() == 2
}

/// Returns the name of an XML document's root, which its DOCTYPE also gives.
fn root_element(mut text: &str) -> Option<&str> {
    loop {
        let tag = text.trim_start().strip_prefix('<')?;
        text = match tag.as_bytes() {
            [b'?', ..] => tag.split_once("?>")?.1,
            [b'!', b'-', b'-', ..] => tag.split_once("-->")?.1,
            _ => {
                let name = tag.strip_prefix("!DOCTYPE").map_or(tag, str::trim_start);
                return name.split(|it: char| it.is_whitespace() || ">/[".contains(it)).next();
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_only_resembles_a_signature_has_no_type() {
        let texts = ["The free text", "GIF89a is old", "BMW,Audi", "P1 is first", "ID3 tags"];
        let more = ["true", "OTTO", "solid ground\nis good", "<html><svg/></html>", "<svgs/>"];
        for text in texts.into_iter().chain(more) {
            assert_eq!(MediaType::of_content(text.as_bytes()), None, "{text}");
        }
        assert_eq!(MediaType::of_content(b"\xFF\xFEa\0,\0b\0"), None);
    }

    #[test]
    fn an_svg_is_found_behind_its_prologue() {
        let text = "\u{feff}<?xml version='1.0'?>\r\n<!-- <b> -->\n<svg:svg/>";
        let wide = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!([text.as_bytes(), &wide].map(MediaType::of_content), [Some(Svg); 2]);
    }
}
