//! Verifies a Git commit and seals its tree.
//!
//! A client turns a folder into a bundle with [`bundle_folder`], and the broker turns a bundle
//! into a sealed tree with [`seal`]. Both find the commit in `revision` and check it in `walk`.

mod bundle;
mod error;
mod header;
pub mod limits;
mod links;
mod objects;
mod pack;
mod repository;
mod revision;
mod seal;
mod walk;

pub use bundle::bundle_folder;
pub use error::Error;
pub use seal::seal;

/// A verified commit. Both IDs are full, in lowercase hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub id: String,
    pub tree: String,
}
