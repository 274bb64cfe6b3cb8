//! Finds the Debian packages that a build needs.
//!
//! `scan` reads what a source asks for, `places` says which file would satisfy each need, and
//! `finder` looks that file up in Debian's index. A source's text only ever picks among the names in
//! the signed index.

mod finder;
mod places;
pub mod scan;
mod tables;

pub use finder::{Certainty, Finder};
pub use tables::SYSTEM_LIBRARIES;
