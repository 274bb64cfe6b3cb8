//! Keeps the start and the end of a stream of any length, as text.

use std::collections::VecDeque;

use stillmade_protocol::worker::Log;

const HEAD_BYTES: usize = 256 << 10;
const TAIL_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct LogBuffer {
    /// The text of the head so far. It only grows, so followers can read it by position.
    head: String,
    head_bytes: usize,
    /// The bytes after `head`: a character that is not whole yet, or the tail.
    rest: VecDeque<u8>,
    length: u64,
    binary: bool,
}

impl LogBuffer {
    pub fn head(&self) -> &str {
        &self.head
    }

    /// Returns whether the head has grown.
    pub fn push(&mut self, bytes: &[u8]) -> bool {
        self.length += bytes.len() as u64;
        let room = (HEAD_BYTES - self.head_bytes).min(bytes.len());
        let (for_head, for_tail) = bytes.split_at(room);
        if room > 0 {
            self.head_bytes += room;
            self.rest.extend(for_head);
            let pending = self.rest.make_contiguous();
            let whole = pending.len() - unfinished_character(pending);
            self.binary |= append_text(&mut self.head, &pending[..whole]);
            self.rest.drain(..whole);
        }
        self.rest.extend(for_tail);
        self.rest.drain(..self.rest.len().saturating_sub(TAIL_BYTES + char::MAX_LEN_UTF8));
        room > 0
    }

    pub fn to_log(&self) -> Log {
        let mut tail: Vec<u8> = self.rest.iter().copied().collect();
        let mut text = self.head.clone();
        let truncated = self.length > (HEAD_BYTES + TAIL_BYTES) as u64;
        if truncated {
            tail.drain(..tail.len() - TAIL_BYTES);
            let is_continuation = |byte: &&u8| **byte & 0xC0 == 0x80;
            tail.drain(
                ..tail.iter().take(char::MAX_LEN_UTF8 - 1).take_while(is_continuation).count(),
            );
            text +=
                &format!("\n[stillmade: output cut here; it had {} bytes in all]\n", self.length);
        }
        let binary = append_text(&mut text, &tail) || self.binary;
        Log { text, length: self.length, truncated, binary }
    }
}

/// How many bytes at the end could be the start of a character.
fn unfinished_character(bytes: &[u8]) -> usize {
    let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
        last.len()
    } else {
        0
    }
}

/// Returns whether anything was replaced. NUL is, because systemd's varlink refuses it in text.
fn append_text(text: &mut String, bytes: &[u8]) -> bool {
    let clean = String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}");
    text.push_str(&clean);
    clean.as_bytes() != bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(bytes: &[u8], chunk_bytes: usize) -> Log {
        let mut buffer = LogBuffer::default();
        for chunk in bytes.chunks(chunk_bytes) {
            buffer.push(chunk);
        }
        let log = buffer.to_log();
        assert!(log.text.starts_with(buffer.head()));
        log
    }

    #[test]
    fn text_within_the_bound_is_kept_whole_however_it_arrives() {
        let text = "€".repeat((HEAD_BYTES + TAIL_BYTES) / 3);
        for chunk_bytes in [1, 7, 65_536, usize::MAX] {
            let log = log(text.as_bytes(), chunk_bytes);
            assert!(log.text == text && !log.binary && !log.truncated, "{chunk_bytes}");
        }
    }

    #[test]
    fn a_cut_is_marked_and_splits_no_character() {
        let text = format!("first {} last", "€".repeat(1 << 20));
        let log = log(text.as_bytes(), 4096);
        assert!(log.truncated && !log.binary && log.length == text.len() as u64);
        assert!(log.text.starts_with("first €") && log.text.ends_with("€ last"));
        assert!(
            log.text.contains("€\n[stillmade: output cut here; it had 3145739 bytes in all]\n€")
        );
        assert!(log.text.len() < HEAD_BYTES + TAIL_BYTES + 100);
    }

    #[test]
    fn binary_bytes_are_replaced_and_marked() {
        for bytes in [&b"a\0"[..], b"a\xff", b"a\xe2\x82"] {
            let log = log(bytes, 1);
            assert_eq!((log.text.as_str(), log.binary), ("a\u{fffd}", true));
        }
    }
}
