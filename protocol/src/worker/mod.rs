//! The types of `io.stillmade.Worker`. Most of them are generated from its `.varlink` file.

mod dollars;
mod error;
mod generated;
mod impls;
mod recording;
mod variants;
mod vocabulary;

pub use self::{
    dollars::Dollars,
    generated::*,
    recording::Gesture,
    variants::variant_names,
    vocabulary::{EventKind, Permission},
};

pub const SOCKET: &str = "/run/stillmade/worker.sock";
pub const MAX_BLOB_BYTES: u64 = 4 << 30;

/// A method that returns a list puts at most this many entries in one reply.
pub const PAGE: usize = 256;

/// The name of the artifact that holds a build's install tree.
pub const INSTALL_FILE: &str = "install.tar";
/// The name of a compiled glue program, both as an artifact and at the top of a package.
pub const GLUE_FILE: &str = "glue";
/// The reason of [`Error::Busy`] while the admin lets no new job in.
pub const DRAINING: &str = "the worker is draining";

/// The Rust form of varlink's `object`.
pub type Object = serde_json::Map<String, serde_json::Value>;
/// The stage in which a job waits for its layer. Its progress then counts bytes of Debian packages.
pub const PACKAGES_STAGE: &str = "packages";
