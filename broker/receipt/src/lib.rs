//! A receipt is an in-toto statement about one job, in a DSSE envelope that the worker signs.

mod chain;
mod envelope;
mod source;
mod statement;

use serde::Serialize;
use stillmade_protocol::Digest;

pub use chain::{Audit, Findings};
pub use envelope::{Verified, read_unverified, sign, verify};
pub use source::{Dependency, EditedFile, Edits, Private, Source};
pub use statement::{Bindings, BuildFile, Claim, Document, Link, Predicate, Recovered, Statement};
pub use stillmade_dsse::{Error, PublicKey, SigningKey};

/// Serialises a value as RFC 8785 specifies. That format rounds large integers, but
/// `protocol::json` has already refused those.
pub fn canonical(value: &impl Serialize) -> Vec<u8> {
    serde_json_canonicalizer::to_vec(value).expect("keys are strings and numbers are finite")
}

pub fn digest(value: &impl Serialize) -> Digest {
    Digest::of(canonical(value))
}
