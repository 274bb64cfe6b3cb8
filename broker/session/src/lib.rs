//! Sessions: jobs that run an application with its own interface, which people edit in a browser.
//!
//! - `registry` opens sessions, finds them, and closes an idle one when another owner waits.
//! - `session` and `access` answer the host's calls, and `lifetimes` says when a session must end.
//! - `driver` decides what a session does next, and `application` does it: a save, an export or a
//!   recovery point. Each of those asks the application through its `adapter`.
//! - `web` serves the page. `relay` connects each browser to the display, through the `rfb` filter.
//! - `recorder` notes an editor's input, and `player` replays that input for a review.
//! - `shared` is the state that all of these read and change, under one lock. Its rules are in
//!   `lease`, `viewers` and `recovery`, which do no I/O.
//!
//! `docs/glossary.md` defines the project's terms.

mod access;
mod adapter;
mod application;
mod driver;
mod lease;
mod lifetimes;
mod notices;
mod player;
mod recorder;
mod recovery;
mod registry;
mod relay;
pub mod reply;
pub mod rfb;
mod session;
mod shared;
mod viewers;
pub mod web;

pub use crate::{lifetimes::CloseReason, registry::Sessions, session::Session};
