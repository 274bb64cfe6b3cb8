//! Just enough of RFB 3.8 to tell where each message ends and what it can do. There is no I/O here.
//!
//! A browser is held to one pixel size and to the encodings below, so that the display's side can
//! be followed without decoding a pixel.

mod input;
mod output;

pub use input::{
    Held, Input, InputReader, MAX_CLIPBOARD_BYTES, NO_SECURITY, Pressed, SET_DESKTOP_SIZE,
    SET_ENCODINGS, SHARED, UPDATE_REQUEST, VERSION,
};
pub use output::{BELL, CUT_TEXT as DISPLAY_CUT_TEXT, OutputFilter, UPDATE};

const PIXEL_BYTES: u64 = 4;

pub const RAW: i32 = 0;
const COPY_RECT: i32 = 1;
const TIGHT: i32 = 7;
const ZRLE: i32 = 16;
const DESKTOP_SIZE: i32 = -223;
const LAST_RECT: i32 = -224;
const CURSOR: i32 = -239;
pub const EXTENDED_DESKTOP_SIZE: i32 = -308;
const ALPHA_CURSOR: i32 = 0x574d_5664;
const FENCE: i32 = -312;
const CONTINUOUS_UPDATES: i32 = -313;
const UNICODE_CLIPBOARD: i32 = 0xc0a1_e5ce_u32 as i32;

fn is_followed(encoding: i32) -> bool {
    let is_tuning = matches!(encoding, -32..=-23 | -256..=-247);
    is_tuning
        || [RAW, COPY_RECT, TIGHT, ZRLE, DESKTOP_SIZE, LAST_RECT, CURSOR, EXTENDED_DESKTOP_SIZE]
            .contains(&encoding)
        || [ALPHA_CURSOR, FENCE, CONTINUOUS_UPDATES, UNICODE_CLIPBOARD].contains(&encoding)
}

/// Why the bytes so far give no message.
#[derive(Debug, PartialEq, Eq)]
enum Stop {
    Incomplete,
    Invalid(&'static str),
}

/// Reads from the start of a buffer.
struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Stop> {
        let taken = self.bytes[self.position..].get(..length).ok_or(Stop::Incomplete)?;
        self.position += length;
        Ok(taken)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Stop> {
        Ok(self.take(N)?.try_into().expect("that many were taken"))
    }

    fn skip(&mut self, length: usize) -> Result<&mut Self, Stop> {
        self.take(length).map(|_| self)
    }

    fn u8(&mut self) -> Result<u8, Stop> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Result<u16, Stop> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32, Stop> {
        self.array().map(u32::from_be_bytes)
    }

    fn i32(&mut self) -> Result<i32, Stop> {
        self.array().map(i32::from_be_bytes)
    }

    fn taken(&self) -> &'a [u8] {
        &self.bytes[..self.position]
    }
}
