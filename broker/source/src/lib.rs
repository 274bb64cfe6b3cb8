//! Verifies a Git commit and seals its files: writes them out with an inventory of their hashes.
//! Nothing in this crate runs a program.
//!
//! A client turns a folder into a bundle with [`bundle_folder`], and the broker turns bundles or
//! fetched packs into a sealed tree with [`seal`]. Both find the commit with `revision` and check
//! its tree with `walk`, so a commit gives the same tree, under the same limits, however it
//! arrives.
//!
//! `docs/glossary.md` defines the project's terms.

pub mod archive;
mod bundle;
mod compare;
pub mod data;
pub mod edits;
mod error;
mod files;
mod header;
pub mod limits;
mod links;
mod node;
mod objects;
mod pack;
pub mod preflight;
mod repository;
mod revision;
mod scratch;
mod seal;
pub mod submodules;
mod url;
mod walk;

pub use bundle::{bundle_folder, origin_of};
pub use compare::compare;
pub use error::Error;
pub use files::Files;
pub use links::Links;
pub use scratch::Scratch;
pub use seal::{Commit, Container, Sealed, lacking_blobs, seal};
pub use url::Url;
pub use walk::Choice;
