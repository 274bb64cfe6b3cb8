//! SHA-256 digests, by which the worker names all content.

use std::{fmt, io, str::FromStr};

use sha2::{Digest as _, Sha256};

use crate::identifier::{Invalid, serde_as_text};

/// A SHA-256 hash, written as 64 lowercase hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut bytes = [0; 32];
        match hex::decode_to_slice(text, &mut bytes) {
            Ok(()) => Ok(Self(bytes)),
            Err(_) => Err(Invalid("expected a SHA-256 digest of 64 hexadecimal digits".into())),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

serde_as_text!(Digest);

/// Hashes exactly the bytes that the inner writer accepts, so the digest describes the copy even if
/// the source changes meanwhile.
pub struct HashingWriter<W> {
    inner: W,
    hasher: Sha256,
}

impl<W: io::Write> HashingWriter<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hasher: Sha256::new() }
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.inner
    }

    pub fn digest(self) -> Digest {
        self.finish().1
    }

    pub fn finish(self) -> (W, Digest) {
        (self.inner, Digest(self.hasher.finalize().into()))
    }

    /// Copies exactly `length` bytes and returns their digest. A shorter source is an error.
    pub fn copy(mut self, mut source: impl io::Read, length: u64) -> io::Result<Digest> {
        const BUFFER_BYTES: u64 = 256 << 10;
        let mut buffer = vec![0; length.min(BUFFER_BYTES) as usize];
        let mut remaining = length;
        while remaining > 0 {
            let chunk = &mut buffer[..remaining.min(BUFFER_BYTES) as usize];
            source.read_exact(chunk)?;
            io::Write::write_all(&mut self, chunk)?;
            remaining -= chunk.len() as u64;
        }
        Ok(self.digest())
    }
}

impl<W: io::Write> io::Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_takes_the_stated_length_and_no_less() {
        let mut copy = Vec::new();
        let digest = HashingWriter::new(&mut copy).copy(&b"abcdef"[..], 3).unwrap();
        assert_eq!(copy, b"abc");
        // This is the digest of "abc" that NIST publishes as an example of SHA-256.
        assert_eq!(
            digest.to_string(),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        );
        assert!(HashingWriter::new(io::sink()).copy(&b"ab"[..], 3).is_err());
    }
}
