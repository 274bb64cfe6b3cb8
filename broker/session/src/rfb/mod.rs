//! A filter for RFB 3.8, the protocol of VNC. It parses just enough to tell where each message ends
//! and what the message can do. There is no I/O here.
//!
//! A browser may use only one pixel size and the encodings in `wire`, so that the display's
//! messages can be delimited without decoding a pixel.

mod input;
mod output;
mod wire;

pub use input::{
    Input, InputReader, NO_SECURITY, PressTracker, Pressed, SET_DESKTOP_SIZE, SET_ENCODINGS,
    SHARED, UPDATE_REQUEST, VERSION,
};
pub use output::{BELL, CUT_TEXT as DISPLAY_CUT_TEXT, OutputFilter, UPDATE};
pub use wire::{EXTENDED_DESKTOP_SIZE, MAX_CLIPBOARD_BYTES, RAW};
