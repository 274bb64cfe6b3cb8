//! Signs a statement into a DSSE envelope, and reads the statement back.

use stillmade_dsse::{Error, PublicKey, SigningKey, open, open_unverified, seal};
use stillmade_protocol::{Digest, json, worker::Receipt};

use crate::{
    canonical::canonical,
    statement::{PREDICATE_TYPE, Statement},
};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

pub struct Verified {
    pub statement: Statement,
    /// The statement's digest, which the next receipt names as `previous`.
    pub digest: Digest,
}

/// Returns the signed receipt and the statement's digest.
pub fn sign(key: &SigningKey, statement: &Statement) -> (Receipt, Digest) {
    let payload = canonical(statement);
    (seal(key, PAYLOAD_TYPE, &payload), Digest::of(payload))
}

/// Checks the signature before parsing the payload, so that only signed bytes reach the parser.
pub fn verify(receipt: &Receipt, trusted: &[PublicKey]) -> Result<Verified, Error> {
    parse(&open(receipt, PAYLOAD_TYPE, trusted)?)
}

/// Reads a receipt without checking its signature. The caller must have another reason to trust the
/// receipt.
pub fn read_unverified(receipt: &Receipt) -> Result<Verified, Error> {
    parse(&open_unverified(receipt)?)
}

fn parse(payload: &[u8]) -> Result<Verified, Error> {
    let statement: Statement =
        json::parse(payload).map_err(|error| Error::Malformed(error.to_string()))?;
    if statement.predicate_type != PREDICATE_TYPE {
        return Err(Error::Malformed(format!("its predicate is {:?}", statement.predicate_type)));
    }
    Ok(Verified { statement, digest: Digest::of(payload) })
}
