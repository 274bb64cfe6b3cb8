//! Parses the messages that a browser sends, and tracks the keys and buttons that it presses.

use std::{collections::BTreeSet, ops::RangeInclusive};

use stillmade_protocol::worker::Recording;

use super::wire::{Cursor, MAX_CLIPBOARD_BYTES, ParseError::*, Parsed, is_allowed_encoding};

const MAX_ENCODINGS: u16 = 256;
const MAX_HELD_KEYS: usize = 128;

pub const VERSION: &[u8] = b"RFB 003.008\n";
pub const NO_SECURITY: u8 = 1;
pub const SHARED: u8 = 1;
const FENCE_REQUEST: u32 = 1 << 31;

const SET_PIXEL_FORMAT: u8 = 0;
pub const SET_ENCODINGS: u8 = 2;
pub const UPDATE_REQUEST: u8 = 3;
const KEY: u8 = 4;
const POINTER: u8 = 5;
const CUT_TEXT: u8 = 6;
const CONTINUOUS_UPDATES: u8 = 150;
const FENCE: u8 = 248;
pub const SET_DESKTOP_SIZE: u8 = 251;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// A message that changes only what this browser is sent, so any viewer may send it.
    Viewing(Vec<u8>),
    Key {
        is_down: bool,
        symbol: u32,
    },
    Pointer {
        buttons: u8,
        position: [u8; 4],
    },
    Resize(Vec<u8>),
    Clipboard(Vec<u8>),
    Ignored,
}

#[derive(Default)]
pub struct InputReader {
    /// How many of the handshake's three parts have arrived.
    handshake_parts: u8,
    buffer: Vec<u8>,
    start: usize,
}

impl InputReader {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
    }

    pub fn next_input(&mut self) -> Result<Option<Input>, &'static str> {
        let mut cursor = Cursor::new(&self.buffer[self.start..]);
        let input = match self.handshake_parts {
            0 => expect(&mut cursor, VERSION, "only RFB 3.8 is spoken"),
            1 => expect(&mut cursor, &[NO_SECURITY], "the security type must be None"),
            // The shared flag is always set, or the display would disconnect the other browsers.
            2 => cursor.u8().map(|_| Input::Viewing(vec![SHARED])),
            _ => message(&mut cursor),
        };
        match input {
            Err(Incomplete) => Ok(None),
            Err(Invalid(reason)) => Err(reason),
            Ok(input) => {
                self.start += cursor.position;
                self.handshake_parts = self.handshake_parts.saturating_add(1);
                Ok(Some(input))
            }
        }
    }
}

fn expect(cursor: &mut Cursor, bytes: &[u8], rule: &'static str) -> Parsed<Input> {
    match cursor.take(bytes.len())? == bytes {
        true => Ok(Input::Viewing(bytes.into())),
        false => Err(Invalid(rule)),
    }
}

fn message(cursor: &mut Cursor) -> Parsed<Input> {
    Ok(match cursor.u8()? {
        SET_PIXEL_FORMAT => match cursor.skip(3)?.array::<16>()? {
            [32, 24, _, 1, 0, 255, 0, 255, 0, 255, red, green, blue, ..]
                if [red, green, blue].iter().all(|shift| [0, 8, 16].contains(shift)) =>
            {
                Input::Viewing(cursor.taken().into())
            }
            _ => return Err(Invalid("pixels must be 24-bit true colour in 32 bits")),
        },
        SET_ENCODINGS => {
            let count = cursor.skip(1)?.u16()?;
            if count > MAX_ENCODINGS {
                return Err(Invalid("there are too many encodings"));
            }
            let mut encodings = (0..count).map(|_| cursor.i32()).collect::<Result<Vec<_>, _>>()?;
            encodings.retain(|encoding| is_allowed_encoding(*encoding));
            let header = [[SET_ENCODINGS, 0], (encodings.len() as u16).to_be_bytes()].concat();
            let list = encodings.into_iter().flat_map(i32::to_be_bytes);
            Input::Viewing(header.into_iter().chain(list).collect())
        }
        UPDATE_REQUEST | CONTINUOUS_UPDATES => Input::Viewing(cursor.skip(9)?.taken().into()),
        KEY => Input::Key { is_down: cursor.u8()? != 0, symbol: cursor.skip(2)?.u32()? },
        POINTER => Input::Pointer { buttons: cursor.u8()?, position: cursor.array()? },
        CUT_TEXT => match cursor.skip(3)?.i32()?.unsigned_abs() as usize {
            length if length > MAX_CLIPBOARD_BYTES => {
                return Err(Invalid("the clipboard is too large"));
            }
            length => Input::Clipboard(cursor.skip(length)?.taken().into()),
        },
        FENCE => {
            let (flags, length) = (cursor.skip(3)?.u32()?, cursor.u8()?);
            cursor.skip(length.into())?;
            // A browser may only answer a fence. Requesting one could change how the next message
            // is read.
            if flags & FENCE_REQUEST == 0 {
                Input::Viewing(cursor.taken().into())
            } else {
                Input::Ignored
            }
        }
        SET_DESKTOP_SIZE => {
            let (sides, screens) = ([cursor.skip(1)?.u16()?, cursor.u16()?], cursor.u8()?);
            cursor.skip(1 + 16 * usize::from(screens))?;
            let fits = sides.iter().all(|side| (1..=Recording::MAX_SCREEN_SIDE).contains(side));
            if fits { Input::Resize(cursor.taken().into()) } else { Input::Ignored }
        }
        _ => return Err(Invalid("the message's type is unknown")),
    })
}

/// The modifiers' keysyms run from Shift_L to Hyper_R.
const MODIFIER_KEYS: RangeInclusive<u32> = 0xffe1..=0xffee;

const CONTROL_KEYS: [u32; 2] = [0xffe3, 0xffe4];
/// A close button lies within this many pixels of its window's top right corner.
const CLOSE_BUTTON_PIXELS: u16 = 48;

/// What the editor is pressing, ordered by how much harm pausing the input would do. Modifier keys
/// do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressed {
    #[default]
    Nothing,
    Key,
    Button,
}

/// The keys and buttons that one browser has down in the application.
#[derive(Default)]
pub struct PressTracker {
    keys: BTreeSet<u32>,
    buttons: u8,
    position: [u8; 4],
}

impl PressTracker {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.buttons == 0
    }

    pub fn pressed(&self) -> Pressed {
        if self.buttons != 0 {
            Pressed::Button
        } else if self.keys.iter().any(|key| !MODIFIER_KEYS.contains(key)) {
            Pressed::Key
        } else {
            Pressed::Nothing
        }
    }

    /// Whether `input` releases a key that the display would otherwise keep repeating.
    pub fn ends_repeat(&self, input: &Input) -> bool {
        matches!(input, Input::Key { is_down: false, symbol }
            if self.keys.contains(symbol) && !MODIFIER_KEYS.contains(symbol))
    }

    /// Whether `input` is Ctrl+Q, or a press where a maximized window has its close button.
    pub fn may_quit(&self, input: &Input, screen_width: u16) -> bool {
        match *input {
            Input::Key { is_down, symbol } => {
                is_down
                    && [b'q', b'Q'].map(u32::from).contains(&symbol)
                    && CONTROL_KEYS.iter().any(|key| self.keys.contains(key))
            }
            Input::Pointer { buttons, position: [x0, x1, y0, y1] } => {
                let [x, y] = [[x0, x1], [y0, y1]].map(u16::from_be_bytes);
                (self.buttons, buttons) == (0, 1)
                    && screen_width.saturating_sub(x).max(y) < CLOSE_BUTTON_PIXELS
            }
            _ => false,
        }
    }

    /// Whether `input` could change a document. Moving the pointer, releasing a key and pressing a
    /// modifier cannot.
    pub fn is_edit(&self, input: &Input) -> bool {
        match *input {
            Input::Key { is_down, symbol } => is_down && !MODIFIER_KEYS.contains(&symbol),
            Input::Pointer { buttons, .. } => buttons | self.buttons != 0,
            _ => false,
        }
    }

    /// Records `input`, and returns the bytes to send to the display.
    pub fn pass(&mut self, input: Input) -> Vec<u8> {
        match input {
            Input::Viewing(bytes) | Input::Resize(bytes) | Input::Clipboard(bytes) => bytes,
            Input::Key { is_down: true, .. } if self.keys.len() == MAX_HELD_KEYS => Vec::new(),
            Input::Key { is_down, symbol } => {
                let _ = if is_down { self.keys.insert(symbol) } else { self.keys.remove(&symbol) };
                [[KEY, is_down.into(), 0, 0], symbol.to_be_bytes()].concat()
            }
            Input::Pointer { buttons, position } => {
                (self.buttons, self.position) = (buttons, position);
                [&[POINTER, buttons][..], &position].concat()
            }
            Input::Ignored => Vec::new(),
        }
    }

    /// Returns the messages that release every key and button.
    pub fn release(&mut self) -> Vec<u8> {
        let keys =
            self.keys.clone().into_iter().map(|symbol| Input::Key { is_down: false, symbol });
        let pointer =
            (self.buttons != 0).then_some(Input::Pointer { buttons: 0, position: self.position });
        keys.chain(pointer).flat_map(|input| self.pass(input)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses `messages` one byte at a time, after a handshake that asks for exclusive access.
    fn read(messages: &[u8]) -> Result<Vec<Input>, &'static str> {
        let (mut reader, mut inputs) = (InputReader::default(), Vec::new());
        for byte in [VERSION, &[NO_SECURITY, 0], messages].concat() {
            reader.push(&[byte]);
            inputs.extend(reader.next_input()?);
        }
        assert_eq!(inputs[2], Input::Viewing(vec![SHARED]));
        Ok(inputs.split_off(3))
    }

    #[test]
    fn input_cannot_hide_in_what_a_viewer_may_send() {
        let key = b"\x04\x01\0\0\0\0\0a";
        let in_clipboard = [&b"\x06\0\0\0\xff\xff\xff\xf8"[..], key].concat();
        assert_eq!(read(&in_clipboard), Ok(vec![Input::Clipboard(in_clipboard.clone())]));
        // Tight is kept. Scan codes and extra buttons are removed, since their messages have other
        // lengths.
        let encodings = b"\x02\0\0\x03\xff\xff\xfe\xfe\0\0\0\x07\xff\xff\xfe\xc4";
        assert_eq!(read(encodings), Ok(vec![Input::Viewing(b"\x02\0\0\x01\0\0\0\x07".into())]));
        assert!(read(b"\xff\0\0\x01\0\0\0a\0\0\0\x1e").is_err());
    }

    #[test]
    fn sizes_are_refused_before_their_bytes_come() {
        assert!(read(b"\x06\0\0\0\x7f\xff\xff\xff").is_err());
        assert!(read(b"\x02\0\xff\xff").is_err());
        assert_eq!(read(b"\xfb\0\x20\0\x01\0\0\0"), Ok(vec![Input::Ignored]));
    }

    #[test]
    fn exactly_what_is_down_is_let_go() {
        let mut held = PressTracker::default();
        let typed =
            b"\x04\x01\0\0\0\0\xff\xe1\x04\x01\0\0\0\0\0A\x04\0\0\0\0\0\0A\x05\x01\0\x02\0\x03";
        let passed: Vec<_> =
            read(typed).unwrap().into_iter().flat_map(|it| held.pass(it)).collect();
        assert_eq!(passed, typed);
        assert_eq!(held.release(), b"\x04\0\0\0\0\0\xff\xe1\x05\0\0\x02\0\x03");
        assert_eq!(held.release(), b"");
    }
}
