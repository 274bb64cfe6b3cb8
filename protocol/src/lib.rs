//! The messages that the worker's processes send to each other and to the journal. This crate makes
//! no decisions.
//!
//! `docs/glossary.md` defines the project's terms.

pub mod admin;
pub mod daemon;
mod digest;
mod identifier;
pub mod journal;
mod path;
pub mod runtime;
pub mod supervisor;
pub mod threads;
pub mod tree;
pub mod varlink;
pub mod worker;

pub use digest::{Digest, HashingWriter};
pub use identifier::{
    AssetId, CandidateId, CaptureId, DebName, ExecutionId, GrantId, Invalid, Label, Name,
    RequestId, RevisionId, RunId, TurnId,
};
pub use path::{RelativePath, in_counting_order};
pub use stillmade_formats::{binding, build, fetch, json, media};
