//! Ed25519 keys, in the forms that OpenSSL also reads.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{
    rand::SystemRandom,
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};
use stillmade_protocol::{Digest, worker::Key};

use crate::error::Error;

/// An Ed25519 `SubjectPublicKeyInfo` is these bytes and the key (RFC 8410).
const SPKI_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const PEM_BEGIN: &str = "-----BEGIN PUBLIC KEY-----";
const PEM_END: &str = "-----END PUBLIC KEY-----";

pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    /// Returns a new key as PKCS #8.
    pub fn generate() -> Vec<u8> {
        let document = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new());
        document.expect("the kernel supplies random bytes").as_ref().into()
    }

    pub fn from_pkcs8(der: &[u8]) -> Result<Self, Error> {
        Ed25519KeyPair::from_pkcs8(der).map(Self).map_err(|_| Error::PrivateKey)
    }

    pub fn public(&self) -> PublicKey {
        PublicKey([SPKI_PREFIX, self.0.public_key().as_ref()].concat())
    }

    /// Returns the public key in the form that `ListKeys` uses.
    pub fn to_listed(&self) -> Key {
        Key { key_id: self.public().id(), public_key: self.public().to_pem() }
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.0.sign(message).as_ref().into()
    }
}

/// A public key, held as a `SubjectPublicKeyInfo` in DER form.
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    /// Reads every key in a PEM file, which must have at least one.
    pub fn all_from_pem(text: &str) -> Result<Vec<Self>, Error> {
        let key = |block: &str| {
            let body: String = block.split_once(PEM_END)?.0.split_whitespace().collect();
            let der = BASE64_STANDARD.decode(body).ok()?;
            (der.strip_prefix(SPKI_PREFIX)?.len() == 32).then_some(Self(der))
        };
        let keys: Option<Vec<_>> = text.split(PEM_BEGIN).skip(1).map(key).collect();
        keys.filter(|keys| !keys.is_empty()).ok_or(Error::PublicKey)
    }

    pub fn to_pem(&self) -> String {
        format!("{PEM_BEGIN}\n{}\n{PEM_END}\n", BASE64_STANDARD.encode(&self.0))
    }

    pub fn id(&self) -> Digest {
        Digest::of(&self.0)
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, &self.0[SPKI_PREFIX.len()..]);
        key.verify(message, signature).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_file_survives_windows() {
        let key = SigningKey::from_pkcs8(&SigningKey::generate()).unwrap().public();
        let saved = format!("\u{feff}{}", key.to_pem().repeat(2).replace('\n', "\r\n"));
        let ids: Vec<_> =
            PublicKey::all_from_pem(&saved).unwrap().iter().map(PublicKey::id).collect();
        assert_eq!(ids, [key.id(); 2]);
    }

    #[test]
    fn anything_else_is_not_a_key() {
        for text in ["", "ssh-ed25519 AAAA", &format!("{PEM_BEGIN}\nAAAA\n{PEM_END}")] {
            assert!(PublicKey::all_from_pem(text).is_err(), "{text}");
        }
    }
}
