//! Distinguishes a Git host that is limiting downloads for now from one that refuses them for good.
//!
//! GitHub throttles anonymous downloads of public repositories in two ways. It answers 401, exactly
//! as for a private repository; or it answers 200, and puts an error into Git's own stream.

use std::io::{self, Read};

use stillmade_domain::Cause;
use stillmade_protocol::worker::Failure;

/// The most of an answer that is read before any of it is relayed. An error message fits in it.
const PREVIEW_BYTES: usize = 1024;
/// Each of Git's packets starts with its own length, in this many hexadecimal digits.
const LENGTH_DIGITS: usize = 4;

const PHRASES: [&str; 5] =
    ["temporarily limiting", "rate limit", "too many requests", "retry later", "try again later"];

/// Reads the start of an answer. Only the first packet is awaited, because a Git host can take
/// minutes to prepare a pack, and Git gives up on a proxy that stays silent.
pub fn preview(body: &mut impl Read) -> io::Result<Vec<u8>> {
    let (mut start, mut filled) = (vec![0; PREVIEW_BYTES], 0);
    while filled < packet_length(&start[..filled]).unwrap_or(PREVIEW_BYTES).min(PREVIEW_BYTES) {
        match body.read(&mut start[filled..])? {
            0 => break,
            length => filled += length,
        }
    }
    start.truncate(filled);
    Ok(start)
}

pub fn is_mentioned_in(message: &[u8]) -> bool {
    let message = String::from_utf8_lossy(message).to_lowercase();
    PHRASES.iter().any(|phrase| message.contains(phrase))
}

/// Whether the start of a Git stream has an error packet that asks the client to come back later.
pub fn is_reported_in_stream(mut stream: &[u8]) -> bool {
    const ERROR_BAND: &[u8] = b"\x03";
    while let Some(length) = packet_length(stream) {
        let (packet, rest) = stream.split_at(length.min(stream.len()));
        let packet = &packet[LENGTH_DIGITS..];
        if packet.starts_with(b"ERR ") || packet.starts_with(ERROR_BAND) {
            return is_mentioned_in(packet);
        }
        stream = rest;
    }
    false
}

/// A Git packet starts with its length in four hexadecimal digits, which count themselves. A length
/// below four therefore denotes a marker, which has no content.
fn packet_length(stream: &[u8]) -> Option<usize> {
    let digits = str::from_utf8(stream.get(..LENGTH_DIGITS)?).ok()?;
    Some(usize::from_str_radix(digits, 16).ok()?.max(LENGTH_DIGITS))
}

pub fn failure(would_token_help: bool) -> Failure {
    let advice = match would_token_help {
        true => ", or have the admin give the host a token under [[sources.public]]",
        false => "",
    };
    let message = format!("the host is limiting downloads; try again later{advice}");
    Failure { retryable: true, ..Cause::HostThrottled.failure(message) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_packet_counts() {
        let stream = |packet: &str| format!("000dpackfile\n0001{:04x}{packet}", packet.len() + 4);
        for (packet, expected) in [
            ("ERR GitHub is temporarily limiting some unauthenticated downloads", true),
            ("\x03Rate limit exceeded", true),
            ("ERR upload-pack: not our ref", false),
            ("\x01a file about a rate limit", false),
        ] {
            assert_eq!(is_reported_in_stream(stream(packet).as_bytes()), expected, "{packet}");
        }
        assert!(!is_reported_in_stream(b"ffffcut") && !is_reported_in_stream(b"PACK rate limit"));
    }
}
