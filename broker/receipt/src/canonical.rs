//! Canonical JSON, so that equal values always have the same bytes and the same digest.

use serde::Serialize;
use stillmade_protocol::Digest;

/// Serialises a value as RFC 8785 specifies. That format rounds large integers, but
/// `protocol::json` has already refused those.
pub fn canonical(value: &impl Serialize) -> Vec<u8> {
    serde_json_canonicalizer::to_vec(value).expect("keys are strings and numbers are finite")
}

pub fn digest(value: &impl Serialize) -> Digest {
    Digest::of(canonical(value))
}
