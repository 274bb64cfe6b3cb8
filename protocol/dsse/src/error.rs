//! Why a key or an envelope is refused.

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
