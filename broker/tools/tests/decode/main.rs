//! Gives orders to the `decode` program, on the files in `tests/samples` and on generated ones.
//!
//! The ignored tests need FFmpeg 7, Poppler and librsvg. `cargo test -- --include-ignored` runs
//! them.

// Clippy allows this only inside test functions, and not in their helpers.
#![allow(clippy::unwrap_used)]

mod comparing;
mod converting;
mod drawings;
mod making;
mod models;
mod reading;
mod sounds;
mod support;
mod videos;
