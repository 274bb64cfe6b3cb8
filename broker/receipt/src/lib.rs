//! A receipt is an in-toto statement about one job, in a DSSE envelope that the worker signs.
//!
//! `docs/glossary.md` defines the project's terms.

mod canonical;
mod chain;
mod envelope;
mod source;
mod statement;

pub use canonical::{canonical, digest};
pub use chain::{Audit, Findings};
pub use envelope::{Verified, read_unverified, sign, verify};
pub use source::{Dependency, EditedFile, Edits, Private, Source};
pub use statement::{
    Bindings, BuildFile, Claim, Document, Layer, Link, Predicate, Recovered, Statement,
};
pub use stillmade_dsse::{Error, PublicKey, SigningKey};
