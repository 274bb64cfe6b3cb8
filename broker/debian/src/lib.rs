//! Reads a Debian archive from its mirrors. Nothing is believed unless one of root's keys has signed
//! it, or has signed its hash.
//!
//! Start at [`Archive`]. Its calls block, and its indexes are kept on disk between them.
//!
//! `docs/glossary.md` defines the project's terms.

mod archive;
mod cache;
pub mod deb;
mod error;
mod files;
mod packages;
mod release;
mod resolve;

pub use archive::Archive;
pub use error::Error;
pub use files::{FileIndex, short_path};
pub use packages::{Package, PackageIndex};
pub use resolve::{Installed, System};
