//! Verifies and reads a suite's `InRelease` file, which has the signed hash of each of its indexes.

use std::{collections::HashMap, fs::File, io::BufReader, path::Path};

use deb822_fast::Paragraph;
use jiff::{Timestamp, fmt::rfc2822};
use pgp::composed::{CleartextSignedMessage, Deserializable, SignedPublicKey};
use stillmade_protocol::Digest;

pub struct Release {
    /// The address of the suite's folder on its mirror.
    pub url: String,
    pub date: Timestamp,
    /// Whether the mirror also serves each index under its hash, which no update can change.
    pub has_by_hash: bool,
    /// The digest and length of each index, by its path.
    pub indexes: HashMap<String, (Digest, u64)>,
}

impl Release {
    /// Returns the reason if the text is not the current, signed release of `suite`.
    pub fn verify(url: String, suite: &str, text: &str, keyring: &Path) -> Result<Self, String> {
        let (message, _) =
            CleartextSignedMessage::from_string(text).map_err(|_| "it is not a signed release")?;
        if !read_keys(keyring)?.iter().any(|key| has_signed(key, &message)) {
            return Err(format!("no key in {} has signed it", keyring.display()));
        }
        let signed = message.signed_text().replace("\r\n", "\n");
        let fields: Paragraph = signed.parse().map_err(|error| format!("{error}"))?;
        // A mirror could otherwise pass off another suite, or an old release, that the keys have signed.
        if fields.get("Codename") != Some(suite) {
            return Err(format!("it is not the release of {suite}"));
        }
        let time = |name| fields.get(name).map(parse_time).transpose();
        if let Some(end) = time("Valid-Until")?.filter(|end| *end < Timestamp::now()) {
            return Err(format!("it expired at {end}; check the mirror and this machine's clock"));
        }
        let index = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
            [digest, length, path] => {
                Some((path.into(), (digest.parse().ok()?, length.parse().ok()?)))
            }
            _ => None,
        };
        Ok(Self {
            url,
            date: time("Date")?.ok_or("it has no date")?,
            has_by_hash: fields.get("Acquire-By-Hash") == Some("yes"),
            indexes: fields.get("SHA256").unwrap_or_default().lines().filter_map(index).collect(),
        })
    }
}

fn read_keys(keyring: &Path) -> Result<Vec<SignedPublicKey>, String> {
    let unreadable = |error: &dyn ToString| {
        let advice = "install debian-archive-keyring, and restart stillmade-broker";
        format!("cannot read the keyring {}: {}; {advice}", keyring.display(), error.to_string())
    };
    let file = BufReader::new(File::open(keyring).map_err(|it| unreadable(&it))?);
    let (keys, _) = SignedPublicKey::from_reader_many_buf(file).map_err(|it| unreadable(&it))?;
    // A key of a kind that the library lacks only means that its signature does not count.
    Ok(keys.flatten().collect())
}

/// Root has put every key and subkey into the keyring, so each is trusted as it is.
fn has_signed(key: &SignedPublicKey, message: &CleartextSignedMessage) -> bool {
    message.verify(&key.primary_key).is_ok()
        || key.public_subkeys.iter().any(|it| message.verify(&it.key).is_ok())
}

/// Debian names the zone `UTC`, which RFC 2822 lacks.
fn parse_time(text: &str) -> Result<Timestamp, String> {
    let parsed = rfc2822::DateTimeParser::new().parse_timestamp(text.replace("UTC", "+0000"));
    parsed.map_err(|_| format!("{text:?} is not a date"))
}
