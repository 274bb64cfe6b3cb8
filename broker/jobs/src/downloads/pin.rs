//! The hash by which a project pins a file.

use std::{
    fmt::{self, Display},
    io::{self, Read},
    str::FromStr,
};

use sha2::Digest;

/// Each algorithm comes with the number of hexadecimal digits in its hashes.
const ALGORITHMS: [(&str, usize); 5] =
    [("sha256", 64), ("sha384", 96), ("sha512", 128), ("sha1", 40), ("md5", 32)];

#[derive(Debug, PartialEq)]
pub struct Pin {
    algorithm: &'static str,
    digits: String,
}

impl Pin {
    pub fn is_sha256(&self) -> bool {
        self.algorithm == "sha256"
    }

    pub fn is_weak(&self) -> bool {
        matches!(self.algorithm, "sha1" | "md5")
    }

    /// Hashes `bytes` with this pin's algorithm.
    pub fn of(&self, bytes: impl Read) -> io::Result<Self> {
        let digits = match self.algorithm {
            "sha256" => digits::<sha2::Sha256>(bytes),
            "sha384" => digits::<sha2::Sha384>(bytes),
            "sha512" => digits::<sha2::Sha512>(bytes),
            "sha1" => digits::<sha1::Sha1>(bytes),
            _ => digits::<md5::Md5>(bytes),
        };
        Ok(Self { algorithm: self.algorithm, digits: digits? })
    }
}

fn digits<Hasher: Digest>(mut bytes: impl Read) -> io::Result<String> {
    let (mut hasher, mut chunk) = (Hasher::new(), vec![0; 64 << 10]);
    loop {
        match bytes.read(&mut chunk)? {
            0 => return Ok(hasher.finalize().iter().map(|it| format!("{it:02x}")).collect()),
            length => hasher.update(&chunk[..length]),
        }
    }
}

impl FromStr for Pin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, digits) = text.split_once(':').unwrap_or_default();
        let is_hex = digits.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
        match ALGORITHMS.iter().find(|it| is_hex && **it == (name, digits.len())) {
            Some((algorithm, _)) => Ok(Self { algorithm, digits: digits.into() }),
            None => Err(format!(
                "a hash is one of {}, then ':' and its hexadecimal digits in small letters",
                ALGORITHMS.map(|it| it.0).join(", ")
            )),
        }
    }
}

impl Display for Pin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.algorithm, self.digits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_algorithm_gives_its_published_hash() {
        let starts = ["ba7816bf", "cb00753f", "ddaf35a1", "a9993e36", "90015098"];
        for ((name, length), start) in ALGORITHMS.into_iter().zip(starts) {
            let pin: Pin = format!("{name}:{}", "0".repeat(length)).parse().unwrap();
            let actual = pin.of(&b"abc"[..]).unwrap();
            assert!(actual.digits.starts_with(start) && actual.digits.len() == length, "{actual}");
        }
        for bad in ["", "sha256:", "md5:00", "crc32:00000000", &"0".repeat(64)] {
            assert!(bad.parse::<Pin>().is_err(), "{bad:?}");
        }
    }
}
