//! Parses the text at the start of a bundle, as gitformat-bundle(5) specifies it.

use std::{collections::BTreeMap, io::BufRead};

use gix_hash::{Kind, ObjectId};

use crate::{
    error::{Error, UntrustedText},
    limits::{self, MAX_HEADER_BYTES},
};

const SIGNATURES: [&[u8; 16]; 2] = [b"# v2 git bundle\n", b"# v3 git bundle\n"];

pub struct BundleHeader {
    pub hash: Kind,
    pub refs: BTreeMap<String, ObjectId>,
    /// Whether the bundle has prerequisites or a filter, so that objects may be absent by design.
    pub is_partial: bool,
    /// The header's length in bytes, which is also where the pack starts.
    pub length: u64,
}

impl BundleHeader {
    pub fn read(input: impl BufRead) -> Result<Self, Error> {
        let failed = Error::io("read the bundle");
        let mut input = input.take(SIGNATURES[0].len() as u64);
        let mut line = Vec::new();
        let length = input.read_until(b'\n', &mut line).map_err(failed)? as u64;
        if !SIGNATURES.iter().any(|signature| line == *signature) {
            return Err(Error::NotABundle("it lacks the signature of version 2 or 3"));
        }
        input.set_limit(MAX_HEADER_BYTES);
        let mut header =
            Self { hash: Kind::Sha1, refs: BTreeMap::new(), is_partial: false, length };
        loop {
            line.clear();
            header.length += input.read_until(b'\n', &mut line).map_err(failed)? as u64;
            limits::check(header.length, MAX_HEADER_BYTES, "bytes of refs")?;
            match line.strip_suffix(b"\n").ok_or(Error::NotABundle("its header is cut short"))? {
                b"" => return Ok(header),
                b"@object-format=sha1" if header.refs.is_empty() => header.hash = Kind::Sha1,
                b"@object-format=sha256" if header.refs.is_empty() => header.hash = Kind::Sha256,
                line if line.starts_with(b"-") || line.starts_with(b"@filter=") => {
                    header.is_partial = true;
                }
                [b'@', capability @ ..] => {
                    return Err(Error::UnsupportedFormat(UntrustedText::new(capability)));
                }
                line => {
                    let reference = parse_ref(line, header.hash);
                    header.refs.extend([reference.ok_or(Error::NotABundle("a ref is malformed"))?]);
                }
            }
        }
    }

    /// Returns an empty header, so that a bare pack can be read like a bundle.
    pub fn of_pack(is_sha256: bool) -> Self {
        let hash = if is_sha256 { Kind::Sha256 } else { Kind::Sha1 };
        Self { hash, refs: BTreeMap::new(), is_partial: false, length: 0 }
    }

    /// The header of a bundle whose only ref is HEAD.
    pub fn text_for(commit: ObjectId) -> String {
        format!("# v3 git bundle\n@object-format={}\n{commit} HEAD\n\n", commit.kind())
    }
}

fn parse_ref(line: &[u8], hash: Kind) -> Option<(String, ObjectId)> {
    let (id, rest) = line.split_at_checked(hash.len_in_hex())?;
    let name = String::from_utf8_lossy(rest.strip_prefix(b" ")?);
    Some((name.into(), ObjectId::from_hex(id).ok()?))
}
