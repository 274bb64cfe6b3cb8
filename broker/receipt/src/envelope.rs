//! DSSE 1.0: the signature covers the payload's exact bytes and its type.

use base64::prelude::{BASE64_STANDARD, Engine};
use stillmade_protocol::{
    Digest, json,
    worker::{Receipt, Signature},
};

use crate::{PublicKey, SigningKey, Statement, statement::PREDICATE_TYPE};

/// A receipt is one kind, and a runtime's manifest another.
pub type Envelope = Receipt;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not an Ed25519 private key in PKCS #8")]
    PrivateKey,
    #[error("it does not hold Ed25519 public keys in PEM form")]
    PublicKey,
    #[error("it is malformed: {0}")]
    Malformed(String),
    #[error("it is not signed by a trusted key")]
    UnknownKey,
    #[error("its signature does not match; it was changed after signing")]
    BadSignature,
}

pub struct Verified {
    pub statement: Statement,
    /// What the next receipt names as `previous`.
    pub digest: Digest,
}

/// Also returns the statement's digest.
pub fn sign(key: &SigningKey, statement: &Statement) -> (Receipt, Digest) {
    let payload = crate::canonical(statement);
    let sig =
        BASE64_STANDARD.encode(key.sign(&pre_authentication_encoding(PAYLOAD_TYPE, &payload)));
    let receipt = Receipt {
        payload_type: PAYLOAD_TYPE.into(),
        payload: BASE64_STANDARD.encode(&payload),
        signatures: vec![Signature { keyid: key.public().id(), sig }],
    };
    (receipt, Digest::of(payload))
}

/// The payload is not parsed until a trusted key has vouched for it.
pub fn verify(receipt: &Receipt, trusted: &[PublicKey]) -> Result<Verified, Error> {
    parse(&open(receipt, PAYLOAD_TYPE, trusted)?)
}

/// For a receipt that something other than its signature vouches for.
pub fn read_unverified(receipt: &Receipt) -> Result<Verified, Error> {
    parse(&decode(&receipt.payload)?)
}

/// Returns the payload, if one of the keys has signed it as this type.
pub fn open(
    envelope: &Envelope,
    payload_type: &str,
    trusted: &[PublicKey],
) -> Result<Vec<u8>, Error> {
    if envelope.payload_type != payload_type {
        return Err(Error::Malformed("its payload is of another type".into()));
    }
    let payload = decode(&envelope.payload)?;
    let (key, signature) = trusted
        .iter()
        .find_map(|key| Some((key, envelope.signatures.iter().find(|it| it.keyid == key.id())?)))
        .ok_or(Error::UnknownKey)?;
    match key.signed(&pre_authentication_encoding(payload_type, &payload), &decode(&signature.sig)?)
    {
        true => Ok(payload),
        false => Err(Error::BadSignature),
    }
}

fn decode(text: &str) -> Result<Vec<u8>, Error> {
    BASE64_STANDARD.decode(text).map_err(|error| Error::Malformed(error.to_string()))
}

fn parse(payload: &[u8]) -> Result<Verified, Error> {
    let statement: Statement =
        json::parse(payload).map_err(|error| Error::Malformed(error.to_string()))?;
    if statement.predicate_type != PREDICATE_TYPE {
        return Err(Error::Malformed(format!("its predicate is {:?}", statement.predicate_type)));
    }
    Ok(Verified { statement, digest: Digest::of(payload) })
}

fn pre_authentication_encoding(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    let header = format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len());
    [header.as_bytes(), payload].concat()
}
