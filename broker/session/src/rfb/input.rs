//! What a browser sends.

use std::{collections::BTreeSet, ops::RangeInclusive};

use stillmade_protocol::worker::Recording;

use super::{Cursor, Stop, is_followed};

/// The display's own limit on a text.
pub const MAX_CLIPBOARD_BYTES: usize = 256 << 10;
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
    /// It changes only what this browser is sent.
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
    /// How many of the handshake's three parts have come.
    greetings: u8,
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
        let input = match self.greetings {
            0 => expect(&mut cursor, VERSION, "only RFB 3.8 is spoken"),
            1 => expect(&mut cursor, &[NO_SECURITY], "the security type must be None"),
            // A client that is not shared would throw the others out.
            2 => cursor.u8().map(|_| Input::Viewing(vec![SHARED])),
            _ => message(&mut cursor),
        };
        match input {
            Err(Stop::Incomplete) => Ok(None),
            Err(Stop::Invalid(reason)) => Err(reason),
            Ok(input) => {
                self.start += cursor.position;
                self.greetings = self.greetings.saturating_add(1);
                Ok(Some(input))
            }
        }
    }
}

fn expect(cursor: &mut Cursor, bytes: &[u8], rule: &'static str) -> Result<Input, Stop> {
    match cursor.take(bytes.len())? == bytes {
        true => Ok(Input::Viewing(bytes.into())),
        false => Err(Stop::Invalid(rule)),
    }
}

fn message(cursor: &mut Cursor) -> Result<Input, Stop> {
    Ok(match cursor.u8()? {
        SET_PIXEL_FORMAT => match cursor.skip(3)?.array::<16>()? {
            [32, 24, _, 1, 0, 255, 0, 255, 0, 255, red, green, blue, ..]
                if [red, green, blue].iter().all(|shift| [0, 8, 16].contains(shift)) =>
            {
                Input::Viewing(cursor.taken().into())
            }
            _ => return Err(Stop::Invalid("pixels must be 24-bit true colour in 32 bits")),
        },
        SET_ENCODINGS => {
            let count = cursor.skip(1)?.u16()?;
            if count > MAX_ENCODINGS {
                return Err(Stop::Invalid("there are too many encodings"));
            }
            let mut encodings = (0..count).map(|_| cursor.i32()).collect::<Result<Vec<_>, _>>()?;
            encodings.retain(|encoding| is_followed(*encoding));
            let header = [[SET_ENCODINGS, 0], (encodings.len() as u16).to_be_bytes()].concat();
            let list = encodings.into_iter().flat_map(i32::to_be_bytes);
            Input::Viewing(header.into_iter().chain(list).collect())
        }
        UPDATE_REQUEST | CONTINUOUS_UPDATES => Input::Viewing(cursor.skip(9)?.taken().into()),
        KEY => Input::Key { is_down: cursor.u8()? != 0, symbol: cursor.skip(2)?.u32()? },
        POINTER => Input::Pointer { buttons: cursor.u8()?, position: cursor.array()? },
        CUT_TEXT => match cursor.skip(3)?.i32()?.unsigned_abs() as usize {
            length if length > MAX_CLIPBOARD_BYTES => {
                return Err(Stop::Invalid("the clipboard is too large"));
            }
            length => Input::Clipboard(cursor.skip(length)?.taken().into()),
        },
        FENCE => {
            let (flags, length) = (cursor.skip(3)?.u32()?, cursor.u8()?);
            cursor.skip(length.into())?;
            // A browser only answers these. Asking could change how the next message is read.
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
        _ => return Err(Stop::Invalid("the message's type is unknown")),
    })
}

/// From Shift_L to Hyper_R.
const MODIFIER_KEYS: RangeInclusive<u32> = 0xffe1..=0xffee;

const CONTROL_KEYS: [u32; 2] = [0xffe3, 0xffe4];
/// A close button lies within this many pixels of its window's top right corner.
const CLOSE_BUTTON_PIXELS: u16 = 48;

/// What is down, in the order of how much harm a pause would do. A modifier key does not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressed {
    #[default]
    Nothing,
    Key,
    Button,
}

/// The keys and buttons that one browser has down in the application.
#[derive(Default)]
pub struct Held {
    keys: BTreeSet<u32>,
    buttons: u8,
    position: [u8; 4],
}

impl Held {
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

    /// Whether it lets go of a key that the display would otherwise keep repeating.
    pub fn ends_repeat(&self, input: &Input) -> bool {
        matches!(input, Input::Key { is_down: false, symbol }
            if self.keys.contains(symbol) && !MODIFIER_KEYS.contains(symbol))
    }

    /// Whether it is Ctrl+Q, or a press where a maximized window has its close button.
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

    /// Whether it could change a document. Moving the pointer, letting a key go, or a modifier alone cannot.
    pub fn is_edit(&self, input: &Input) -> bool {
        match *input {
            Input::Key { is_down, symbol } => is_down && !MODIFIER_KEYS.contains(&symbol),
            Input::Pointer { buttons, .. } => buttons | self.buttons != 0,
            _ => false,
        }
    }

    /// Returns what the display is to be sent.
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

    /// Returns the messages that let everything go.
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

    /// What follows a handshake, which asks to be alone, when it comes one byte at a time.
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
        // Tight stays. Scan codes and extra buttons go, since their messages have other lengths.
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
        let mut held = Held::default();
        let typed =
            b"\x04\x01\0\0\0\0\xff\xe1\x04\x01\0\0\0\0\0A\x04\0\0\0\0\0\0A\x05\x01\0\x02\0\x03";
        let passed: Vec<_> =
            read(typed).unwrap().into_iter().flat_map(|it| held.pass(it)).collect();
        assert_eq!(passed, typed);
        assert_eq!(held.release(), b"\x04\0\0\0\0\0\xff\xe1\x05\0\0\x02\0\x03");
        assert_eq!(held.release(), b"");
    }
}
