//! A runtime's release is one file, which holds a line with the signed manifest and then the
//! runtime's image.
//!
//! The manifest comes first, so that a release can be refused before its image is downloaded.
//!
//! `docs/glossary.md` defines the project's terms.

use std::{
    env::consts::ARCH,
    fs,
    io::{self, BufRead},
};

use serde::{Deserialize, Serialize};
use stillmade_dsse::{Envelope, PublicKey};
use stillmade_protocol::{Digest, Name, json, runtime::Refusal};

/// The `*.pem` files in this folder hold the keys that root trusts to sign releases.
pub const KEYS: &str = "/etc/stillmade/runtime-keys";
/// This limit is large enough for a manifest that lists tens of thousands of packages.
const MAX_HEADER_BYTES: u64 = 8 << 20;
const MAX_IMAGE_BYTES: u64 = 32 << 30;
/// The "v1" in this type is the version of the manifest's format.
const PAYLOAD_TYPE: &str = "application/vnd.stillmade.runtime.v1+json";

/// The signed description of a runtime. `docs/runtimes.md` describes each field.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub name: Name,
    pub architecture: String,
    pub digest: Digest,
    pub download_bytes: u64,
    pub disk_bytes: u64,
    pub probe: String,
    /// The signing time orders the releases of one runtime. A release without a time is older than
    /// any release that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_unix_seconds: Option<u64>,
    /// The Debian suite, packages and data of the runtime. These are for people to read, and no
    /// check here uses them.
    #[serde(flatten)]
    pub contents: serde_json::Map<String, serde_json::Value>,
}

/// A release's first line, which one of root's keys has signed.
pub struct Header {
    pub line: Vec<u8>,
    pub manifest: Manifest,
    pub key_id: Digest,
}

/// Why a release could not be used.
#[derive(Debug, thiserror::Error)]
pub enum ReleaseError {
    /// Reading or writing failed, and the release itself may be sound.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{}", .0.reason)]
    Refused(Refusal),
}

impl Manifest {
    pub fn check_platform(&self) -> Result<(), Refusal> {
        if self.architecture == architecture() {
            return Ok(());
        }
        let reason =
            format!("it is for {}, and this worker is {}", self.architecture, architecture());
        Err(Refusal::new("wrong-architecture", reason))
    }
}

impl Header {
    /// Reads and verifies a release's first line, and leaves `release` at the image's first byte.
    pub fn read(release: impl BufRead) -> Result<Self, ReleaseError> {
        let mut line = Vec::new();
        release.take(MAX_HEADER_BYTES).read_until(b'\n', &mut line)?;
        Self::verify(line, &trusted_keys()?).map_err(ReleaseError::Refused)
    }

    pub fn release_bytes(&self) -> u64 {
        self.line.len() as u64 + self.manifest.download_bytes
    }

    fn verify(line: Vec<u8>, trusted: &[PublicKey]) -> Result<Self, Refusal> {
        let malformed = |reason: &str| Refusal::new("not-a-release", reason);
        let envelope: Envelope = json::parse(&line).map_err(|_| {
            malformed("it does not start with a signed manifest; see stillmadectl runtime build")
        })?;
        let payload = stillmade_dsse::open(&envelope, PAYLOAD_TYPE, trusted).map_err(|it| {
            Refusal::new("bad-signature", format!("{it}; root's keys are in {KEYS}"))
        })?;
        let manifest: Manifest =
            json::parse(&payload).map_err(|it| malformed(&format!("its manifest: {it}")))?;
        if manifest.download_bytes > MAX_IMAGE_BYTES {
            return Err(malformed(&format!("its image is larger than {MAX_IMAGE_BYTES} bytes")));
        }
        let is_signer = |id: &Digest| envelope.signatures.iter().any(|it| it.keyid == *id);
        let key_id = trusted.iter().map(PublicKey::id).find(is_signer).expect("one has signed");
        Ok(Self { line, manifest, key_id })
    }
}

/// Returns Debian's name for this machine's architecture.
pub fn architecture() -> &'static str {
    match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

fn trusted_keys() -> io::Result<Vec<PublicKey>> {
    let mut keys = Vec::new();
    for entry in fs::read_dir(KEYS).map_err(|it| io::Error::other(format!("{KEYS}: {it}")))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "pem") {
            let parse = |text: String| PublicKey::all_from_pem(&text).map_err(io::Error::other);
            let named = |error| {
                io::Error::other(format!(
                    "{} must hold public keys, and be readable by all: {error}",
                    path.display()
                ))
            };
            keys.extend(fs::read_to_string(&path).and_then(parse).map_err(named)?);
        }
    }
    Ok(keys)
}
