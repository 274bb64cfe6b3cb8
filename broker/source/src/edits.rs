//! Applies find-and-replace edits to a sealed source. Each edit is matched against the original
//! file, so the order of the edits does not matter.

use std::collections::BTreeMap;

use memchr::memmem;
use stillmade_protocol::{RelativePath, json, tree::Kind, worker::Edit};

use crate::{
    error::{EditFault::*, Error, UntrustedText},
    files::Files,
};

const MAX_EDITS: usize = 256;
const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Groups the edits by file, if they are within the limits.
pub fn by_file(edits: &[Edit]) -> Result<BTreeMap<&RelativePath, Vec<&Edit>>, json::Error> {
    if !(1..=MAX_EDITS).contains(&edits.len()) {
        return Err(json::Error::new("edits", format!("give 1 to {MAX_EDITS}")));
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, edit) in edits.iter().enumerate() {
        if edit.find.is_empty() || edit.find.len().max(edit.replace.len()) > MAX_TEXT_BYTES {
            let rule =
                format!("find is not empty, and each text has at most {MAX_TEXT_BYTES} bytes");
            return Err(json::Error::new(format!("edits[{index}]"), rule));
        }
        groups.entry(&edit.path).or_default().push(edit);
    }
    Ok(groups)
}

/// Returns the file's new content.
pub fn apply(files: &Files, path: &RelativePath, edits: &[&Edit]) -> Result<Vec<u8>, Error> {
    let refuse = |fault| Err(Error::BadEdit { path: UntrustedText::new(path.as_str()), fault });
    let Some(entry) = files.inventory.find(path.as_str()).filter(|it| it.kind == Kind::File) else {
        return refuse(EditUnmatched("the source has no such regular file".into()));
    };
    if edits.iter().any(|edit| edit.sha256 != entry.sha256) {
        return refuse(EditStale(format!("its SHA-256 is {}", entry.sha256)));
    }
    if entry.length > MAX_FILE_BYTES {
        return refuse(TooLarge(format!("it has more than {MAX_FILE_BYTES} bytes")));
    }
    let original = files.read(entry)?;
    let line = |offset: usize| 1 + memchr::memchr_iter(b'\n', &original[..offset]).count();

    let mut places = Vec::new();
    for Edit { find, replace, .. } in edits {
        let shown = UntrustedText::new(find);
        let Some(start) = memmem::find(&original, find.as_bytes()) else {
            let other_ends = if find.contains('\r') {
                find.replace('\r', "")
            } else {
                find.replace('\n', "\r\n")
            };
            let hint = memmem::find(&original, other_ends.as_bytes())
                .map_or("", |_| ", except with other line ends (CRLF or LF)");
            return refuse(EditUnmatched(format!("it does not hold {shown}{hint}")));
        };
        // Search again from the very next byte, because two matches can overlap.
        if let Some(gap) = memmem::find(&original[start + 1..], find.as_bytes()) {
            let lines = format!("lines {} and {}", line(start), line(start + 1 + gap));
            return refuse(EditAmbiguous(format!("{shown} is at {lines}; include more around it")));
        }
        places.push((start, start + find.len(), replace));
    }
    places.sort();
    let (mut edited, mut done) = (Vec::new(), 0);
    for (start, end, replace) in places {
        if start < done {
            return refuse(EditAmbiguous(format!("two edits overlap at line {}", line(start))));
        }
        edited.extend([&original[done..start], replace.as_bytes()].concat());
        done = end;
    }
    edited.extend(&original[done..]);
    Ok(edited)
}
