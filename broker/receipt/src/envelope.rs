//! DSSE 1.0: the signature covers the payload's exact bytes and its type.

use base64::prelude::{BASE64_STANDARD, Engine};
use stillmade_protocol::{
    Digest, json,
    worker::{Receipt, Signature},
};

use crate::{PublicKey, SigningKey, Statement, statement::PREDICATE_TYPE};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not an Ed25519 private key in PKCS #8")]
    PrivateKey,
    #[error("it does not hold Ed25519 public keys in PEM form")]
    PublicKey,
    #[error("it is not a StillMade receipt: {0}")]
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
    let sig = BASE64_STANDARD.encode(key.sign(&pre_authentication_encoding(&payload)));
    let receipt = Receipt {
        payload_type: PAYLOAD_TYPE.into(),
        payload: BASE64_STANDARD.encode(&payload),
        signatures: vec![Signature { keyid: key.public().id(), sig }],
    };
    (receipt, Digest::of(payload))
}

/// The payload is not parsed until a trusted key has vouched for it.
pub fn verify(receipt: &Receipt, trusted: &[PublicKey]) -> Result<Verified, Error> {
    if receipt.payload_type != PAYLOAD_TYPE {
        return Err(Error::Malformed("its payload is of another type".into()));
    }
    let decode =
        |text| BASE64_STANDARD.decode(text).map_err(|error| Error::Malformed(error.to_string()));
    let payload = decode(&receipt.payload)?;
    let (key, signature) = trusted
        .iter()
        .find_map(|key| Some((key, receipt.signatures.iter().find(|it| it.keyid == key.id())?)))
        .ok_or(Error::UnknownKey)?;
    if !key.signed(&pre_authentication_encoding(&payload), &decode(&signature.sig)?) {
        return Err(Error::BadSignature);
    }
    let statement: Statement =
        json::parse(&payload).map_err(|error| Error::Malformed(error.to_string()))?;
    if statement.predicate_type != PREDICATE_TYPE {
        return Err(Error::Malformed(format!("its predicate is {:?}", statement.predicate_type)));
    }
    Ok(Verified { statement, digest: Digest::of(payload) })
}

fn pre_authentication_encoding(payload: &[u8]) -> Vec<u8> {
    let header = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len());
    [header.as_bytes(), payload].concat()
}
