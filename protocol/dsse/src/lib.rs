//! Signs and verifies DSSE 1.0 (Dead Simple Signing Envelope) envelopes. A signature covers the
//! payload's exact bytes and the payload's type.
//!
//! `docs/glossary.md` defines the project's terms.

mod error;
mod key;

use base64::prelude::{BASE64_STANDARD, Engine};
use stillmade_protocol::worker::{Receipt, Signature};

pub use error::Error;
pub use key::{PublicKey, SigningKey};

/// A signed payload. Receipts and runtime manifests use the same envelope.
pub type Envelope = Receipt;

pub fn seal(key: &SigningKey, payload_type: &str, payload: &[u8]) -> Envelope {
    let sig = BASE64_STANDARD.encode(key.sign(&pre_authentication_encoding(payload_type, payload)));
    Envelope {
        payload_type: payload_type.into(),
        payload: BASE64_STANDARD.encode(payload),
        signatures: vec![Signature { keyid: key.public().id(), sig }],
    }
}

pub fn open_unverified(envelope: &Envelope) -> Result<Vec<u8>, Error> {
    decode(&envelope.payload)
}

/// Returns the payload, if one of the trusted keys has signed it as `payload_type`.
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

fn pre_authentication_encoding(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    let header = format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len());
    [header.as_bytes(), payload].concat()
}
