//! The encodings and the byte reader that both directions of the filter use.

/// This is also the display's own limit on the clipboard.
pub const MAX_CLIPBOARD_BYTES: usize = 256 << 10;
pub const PIXEL_BYTES: u64 = 4;

pub const RAW: i32 = 0;
pub const COPY_RECT: i32 = 1;
pub const TIGHT: i32 = 7;
pub const ZRLE: i32 = 16;
pub const DESKTOP_SIZE: i32 = -223;
pub const LAST_RECT: i32 = -224;
pub const CURSOR: i32 = -239;
pub const EXTENDED_DESKTOP_SIZE: i32 = -308;
pub const ALPHA_CURSOR: i32 = 0x574d_5664;
pub const FENCE: i32 = -312;
pub const CONTINUOUS_UPDATES: i32 = -313;
pub const UNICODE_CLIPBOARD: i32 = 0xc0a1_e5ce_u32 as i32;

/// Whether a browser may ask for this encoding. The tuning ones set quality and compression.
pub fn is_allowed_encoding(encoding: i32) -> bool {
    let is_tuning = matches!(encoding, -32..=-23 | -256..=-247);
    is_tuning
        || [RAW, COPY_RECT, TIGHT, ZRLE, DESKTOP_SIZE, LAST_RECT, CURSOR, EXTENDED_DESKTOP_SIZE]
            .contains(&encoding)
        || [ALPHA_CURSOR, FENCE, CONTINUOUS_UPDATES, UNICODE_CLIPBOARD].contains(&encoding)
}

/// Why no message can be read from the bytes that have arrived.
#[derive(Debug, PartialEq, Eq)]
pub enum ParseError {
    Incomplete,
    Invalid(&'static str),
}

pub type Parsed<T> = Result<T, ParseError>;

/// Reads big-endian values from a buffer, starting at its first byte.
pub struct Cursor<'a> {
    bytes: &'a [u8],
    pub position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn take(&mut self, length: usize) -> Parsed<&'a [u8]> {
        let taken = self.bytes[self.position..].get(..length).ok_or(ParseError::Incomplete)?;
        self.position += length;
        Ok(taken)
    }

    pub fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("that many were taken"))
    }

    pub fn skip(&mut self, length: usize) -> Parsed<&mut Self> {
        self.take(length).map(|_| self)
    }

    pub fn u8(&mut self) -> Parsed<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Parsed<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Parsed<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i32(&mut self) -> Parsed<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn taken(&self) -> &'a [u8] {
        &self.bytes[..self.position]
    }
}
