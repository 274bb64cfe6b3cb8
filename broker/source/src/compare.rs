//! Compares an archive with a verified Git tree. Only the Git tree is ever built.

use stillmade_protocol::{RelativePath, tree::Entry, worker::Comparison};

use crate::{error::Error, files::Files};

const MAX_LISTED: usize = 1000;
/// Export rules rewrite only text, so a larger file that differs has been changed.
const MAX_REWRITTEN_BYTES: u64 = 16 << 20;

pub fn compare(archive: &Files, git: &Files) -> Result<Comparison, Error> {
    let mut found = Comparison::default();
    let note = |list: &mut Vec<RelativePath>, entry: &Entry| {
        list.extend((list.len() < MAX_LISTED).then(|| entry.path.clone()));
    };
    for entry in archive.inventory.entries() {
        match git.inventory.find(entry.path.as_str()) {
            None => note(&mut found.added, entry),
            Some(original) if original.sha256 == entry.sha256 => {}
            Some(original)
                if original.length.max(entry.length) <= MAX_REWRITTEN_BYTES
                    && is_export_of(&archive.read(entry)?, &git.read(original)?) =>
            {
                note(&mut found.rewritten, entry)
            }
            Some(_) => note(&mut found.changed, entry),
        }
    }
    let is_absent = |entry: &&Entry| archive.inventory.find(entry.path.as_str()).is_none();
    git.inventory.entries().iter().filter(is_absent).for_each(|it| note(&mut found.omitted, it));
    Ok(Comparison { backed: found.changed.is_empty() && found.added.is_empty(), ..found })
}

/// Whether line ends and `$Format:…$` placeholders explain every difference.
fn is_export_of(exported: &[u8], original: &[u8]) -> bool {
    // Map each byte to its own character, because a lossy UTF-8 conversion would make different
    // bytes equal.
    let text = |bytes: &[u8]| String::from_iter(bytes.iter().copied().map(char::from));
    let [exported, original] = [exported, original].map(|it| text(it).replace("\r\n", "\n"));
    let mut pieces = original.split("$Format:");
    let Some(mut rest) = exported.strip_prefix(pieces.next().unwrap_or_default()) else {
        return false;
    };
    let mut literals: Vec<_> =
        pieces.map(|it| it.split_once('$').map_or(it, |(_, after)| after)).collect();
    let Some(last) = literals.pop() else { return rest.is_empty() };
    literals.iter().all(|it| rest.split_once(it).map(|(_, after)| rest = after).is_some())
        && rest.ends_with(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_line_ends_and_placeholders_may_differ() {
        let original = b"a $Format:%H$ b $Format:%d$\nc\n";
        assert!(is_export_of(b"a 12ab b (tag)\r\nc\r\n", original));
        for changed in [&b"x 12ab b \nc\n"[..], b"a 12ab\nc\n", b"a 12ab b \nc\nmore"] {
            assert!(!is_export_of(changed, original));
        }
        assert!(!is_export_of(b"\x80", b"\x90"));
        assert!(is_export_of(b"a\r\n", b"a\n") && !is_export_of(b"a\nb", b"a\n"));
    }
}
