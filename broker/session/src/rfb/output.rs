//! Filters the messages that the display sends. An application can change the display's own
//! clipboard settings, so the clipboard permission is enforced here.

use super::wire::{ParseError::*, *};

pub const UPDATE: u8 = 0;
pub const BELL: u8 = 2;
pub const CUT_TEXT: u8 = 3;
const END_OF_CONTINUOUS_UPDATES: u8 = 150;
const FENCE: u8 = 248;

/// The filter buffers at most one incomplete header, and never a message's body.
#[derive(Default)]
pub struct OutputFilter {
    expected: Expected,
    unread: Vec<u8>,
    body_bytes: u64,
    drops_body: bool,
}

#[derive(Clone, Copy, Default)]
enum Expected {
    #[default]
    Version,
    SecurityTypes,
    SecurityResult,
    Screen,
    /// The next message starts after this many more rectangles.
    Message(u16),
}

/// Describes the bytes that follow a header.
struct Body {
    bytes: u64,
    is_clipboard: bool,
    then: Expected,
}

impl OutputFilter {
    /// Returns the bytes to send to the browser.
    pub fn pass(&mut self, bytes: &[u8], with_clipboard: bool) -> Result<Vec<u8>, &'static str> {
        let joined;
        let mut rest = bytes;
        if !self.unread.is_empty() {
            joined = [&std::mem::take(&mut self.unread), bytes].concat();
            rest = &joined;
        }
        let mut passed = Vec::with_capacity(rest.len());
        while !rest.is_empty() {
            let mut length = self.body_bytes.min(rest.len() as u64) as usize;
            self.body_bytes -= length as u64;
            if length == 0 {
                let mut cursor = Cursor::new(rest);
                let body = match header(self.expected, &mut cursor) {
                    Ok(body) => body,
                    Err(Incomplete) => break,
                    Err(Invalid(reason)) => return Err(reason),
                };
                let may_pass = with_clipboard && body.bytes <= MAX_CLIPBOARD_BYTES as u64;
                self.drops_body = body.is_clipboard && !may_pass;
                (self.expected, self.body_bytes, length) = (body.then, body.bytes, cursor.position);
            }
            if !self.drops_body {
                passed.extend_from_slice(&rest[..length]);
            }
            rest = &rest[length..];
        }
        self.unread = rest.into();
        Ok(passed)
    }
}

fn header(expected: Expected, cursor: &mut Cursor) -> Parsed<Body> {
    use Expected::*;
    let (bytes, then) = match expected {
        Version => (12, SecurityTypes),
        SecurityTypes => (cursor.u8()?.into(), SecurityResult),
        SecurityResult => (4, Screen),
        Screen => (cursor.skip(20)?.u32()?.into(), Message(0)),
        Message(0) => match cursor.u8()? {
            UPDATE => (0, Message(cursor.skip(1)?.u16()?)),
            BELL | END_OF_CONTINUOUS_UPDATES => (0, expected),
            FENCE => (cursor.skip(7)?.u8()?.into(), expected),
            CUT_TEXT => {
                let bytes = cursor.skip(3)?.i32()?.unsigned_abs().into();
                return Ok(Body { bytes, is_clipboard: true, then: expected });
            }
            _ => return Err(Invalid("the display sent an unknown message")),
        },
        Message(rectangles) => {
            let (width, height) = (cursor.skip(4)?.u16()?.into(), cursor.u16()?.into());
            match cursor.i32()? {
                LAST_RECT => (0, Message(0)),
                encoding => (rectangle(encoding, width, height, cursor)?, Message(rectangles - 1)),
            }
        }
    };
    Ok(Body { bytes, is_clipboard: false, then })
}

fn rectangle(encoding: i32, width: u64, height: u64, cursor: &mut Cursor) -> Parsed<u64> {
    let pixel_bytes = width * height * PIXEL_BYTES;
    Ok(match encoding {
        RAW => pixel_bytes,
        COPY_RECT => 4,
        TIGHT => tight(width, height, cursor)?,
        ZRLE => cursor.u32()?.into(),
        DESKTOP_SIZE => 0,
        EXTENDED_DESKTOP_SIZE => 3 + 16 * u64::from(cursor.u8()?),
        CURSOR => pixel_bytes + width.div_ceil(8) * height,
        // A cursor without alpha has two masks.
        ALPHA_CURSOR => 1 + pixel_bytes * if cursor.u8()? == 0 { 2 } else { 1 },
        _ => return Err(Invalid("the display used an encoding that was not asked for")),
    })
}

fn tight(width: u64, height: u64, cursor: &mut Cursor) -> Parsed<u64> {
    const COLOUR_BYTES: u64 = 3;
    const FILL: u8 = 8;
    const JPEG: u8 = 9;
    const HAS_FILTER: u8 = 4;
    const PALETTE: u8 = 1;
    const SMALLEST_COMPRESSED: u64 = 12;

    let row_bytes = match cursor.u8()? >> 4 {
        FILL => return Ok(COLOUR_BYTES),
        JPEG => return compact_length(cursor),
        10.. => return Err(Invalid("the display used an unknown kind of Tight")),
        basic if basic & HAS_FILTER != 0 && cursor.u8()? == PALETTE => {
            let colours = u64::from(cursor.u8()?) + 1;
            cursor.skip((colours * COLOUR_BYTES) as usize)?;
            if colours <= 2 { width.div_ceil(8) } else { width }
        }
        _ => width * COLOUR_BYTES,
    };
    match row_bytes * height {
        bytes if bytes < SMALLEST_COMPRESSED => Ok(bytes),
        _ => compact_length(cursor),
    }
}

fn compact_length(cursor: &mut Cursor) -> Parsed<u64> {
    let mut length = 0;
    for shift in [0, 7] {
        let byte = u64::from(cursor.u8()?);
        length |= (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(length);
        }
    }
    Ok(length | u64::from(cursor.u8()?) << 14)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIPBOARD: &[u8] = b"\x03\0\0\0\0\0\0\x04text";

    /// Builds a display's output whose pixels look like clipboard messages, with `clipboard`
    /// between its other messages.
    fn stream(clipboard: &[u8]) -> Vec<u8> {
        let rectangle = |width: u8, encoding: i32, body: &[&[u8]]| {
            [&[0, 0, 0, 0, 0, width, 0, 1][..], &encoding.to_be_bytes(), &body.concat()].concat()
        };
        [
            &b"RFB 003.008\n\x01\x01\0\0\0\0"[..],
            &[0; 20],
            b"\0\0\0\x01X",
            clipboard,
            b"\0\0\xff\xff",
            &rectangle(3, RAW, &[CLIPBOARD]),
            &rectangle(9, TIGHT, &[b"\x80\x03\0\0"]),
            &rectangle(9, TIGHT, &[b"\x90\x90\x01", &CLIPBOARD.repeat(12)]),
            &rectangle(9, TIGHT, &[b"\x40\x01\x01\x03\0\0\x03\0\0", b"\x03\0"]),
            &rectangle(9, TIGHT, &[b"\x00\x0c", CLIPBOARD]),
            &rectangle(3, CURSOR, &[CLIPBOARD, b"\x03"]),
            &rectangle(3, ALPHA_CURSOR, &[b"\x01\0", CLIPBOARD]),
            &rectangle(0, LAST_RECT, &[]),
            clipboard,
            b"\xf8\0\0\0\x80\0\0\0\x01\x03\x02",
        ]
        .concat()
    }

    #[test]
    fn only_the_clipboard_is_taken_out_however_the_bytes_are_cut() {
        for (chunk_bytes, with_clipboard) in [(1, false), (7, false), (4096, false), (5, true)] {
            let (mut filter, sent) = (OutputFilter::default(), stream(CLIPBOARD));
            let passed: Vec<_> = sent
                .chunks(chunk_bytes)
                .flat_map(|it| filter.pass(it, with_clipboard).unwrap())
                .collect();
            assert_eq!(passed, stream(if with_clipboard { CLIPBOARD } else { b"" }));
        }
    }

    #[test]
    fn what_cannot_be_followed_is_not_passed_on() {
        assert!(OutputFilter::default().pass(&stream(b"\x01\0\0\0\0\0"), true).is_err());
    }
}
