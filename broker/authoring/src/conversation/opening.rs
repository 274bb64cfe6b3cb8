//! What the model is shown first: an inventory, the build files, and lines that look like hooks.

use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    RelativePath,
    tree::Entry,
    worker::{Error, PreflightReport},
};

use super::reading::{SourceReader, text_of};
use crate::pattern::pattern;

/// Each part of the opening may use the budget divided by this number.
const SHARE_PER_PART: usize = 8;
const MAX_SCANNED_BYTES: u64 = 16 << 20;
const MAX_SCANNED_FILE_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: usize = 160;
const MAX_LINES_PER_FILE_AND_KIND: usize = 12;

/// Each kind of hook, and the words that mark a function's name as that kind. Any other function of a
/// public header is `api`.
const KINDS: [(&str, &[&str]); 4] = [
    ("save", &["save", "serializ"]),
    ("export", &["export", "render", "write_to", "writeto", "encode"]),
    ("start-up", &["main", "startup", "activate", "plugin", "script", "open", "load"]),
    ("api", &[""]),
];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceOverview {
    pub files_in_source: usize,
    /// The paths nearest to the root, each followed by its size.
    pub inventory: Vec<String>,
    pub likely_hooks: Vec<Hook>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Hook {
    kind: String,
    path: RelativePath,
    line: usize,
    symbol: String,
    text: String,
}

pub fn open(
    reader: &mut SourceReader,
    preflight: &PreflightReport,
) -> Result<SourceOverview, Error> {
    let (files, share) = (reader.files, reader.budget / SHARE_PER_PART);
    let peripheral = pattern(
        r"(?i)(^|/)(\.\w+|tests?|examples?|samples?|demos?|docs?|help|po|fuzz\w*|bench\w*|contrib|vendor|extern(al)?s?|(third|3rd)[-_]?party|subprojects|icons)/",
    );
    let mut entries = Vec::from_iter(files.inventory.entries());
    entries.sort_by_cached_key(|it| {
        (peripheral.is_match(it.path.as_str()), it.path.folders().count())
    });

    let listing = entries.iter().map(|it| format!("{} {}", it.path, it.length));
    let inventory = reader.take_fitting(listing, String::len, share);
    for file in &preflight.inspected {
        reader.inspect_within(&file.path, 1..=usize::MAX, 2 * share / preflight.inspected.len())?;
    }
    entries.retain(|it| !peripheral.is_match(it.path.as_str()));
    let hooks = find_hooks(reader, &entries)?;
    let likely_hooks =
        reader.take_fitting(hooks, |it| it.path.as_str().len() + it.text.len(), share);
    Ok(SourceOverview { files_in_source: files.inventory.entries().len(), inventory, likely_hooks })
}

/// Interleaves the kinds of hook, so that every kind is shown even if few lines fit.
fn find_hooks(reader: &SourceReader, entries: &[&Entry]) -> Result<Vec<Hook>, Error> {
    let is_code = pattern(r"\.(c|cc|cpp|cxx|h|hh|hpp|py|vala|rs|js|lua)(\.in)?\z");
    let definition = pattern(
        r"\A(?:\s*(?:def|fn|function)\s+|[A-Za-z_][\w:<>,()*& \t]*[ \t*&:]|\s+(?:virtual|static|void|bool)\b[\w:<>,*& \t]*[ \t*&])(\w+)\s*\(",
    );
    let is_scanned =
        |it: &&&Entry| it.length <= MAX_SCANNED_FILE_BYTES && is_code.is_match(it.path.as_str());
    // Each hook is listed with its position among the hooks of its kind.
    let (mut hooks, mut totals, mut scanned) = (Vec::new(), [0; KINDS.len()], 0);
    for Entry { path, length, .. } in entries.iter().filter(is_scanned) {
        scanned += length;
        if scanned > MAX_SCANNED_BYTES {
            break;
        }
        let (text, before) = (text_of(reader.files, path)?.or_empty(), totals);
        let is_public_header = path.as_str().contains(".h")
            && (path.folders().count() <= 1 || path.as_str().starts_with("include/"));
        let could_define = |it: &str| it.contains('(') && it.len() <= 4 * MAX_LINE_BYTES;
        for (line, text) in (1..).zip(text.lines()).filter(|(_, it)| could_define(it)) {
            let Some(found) = definition.captures(text) else { continue };
            let (symbol, index) = (found[1].to_owned(), kind_of(&found[1]));
            let has_room = totals[index] - before[index] < MAX_LINES_PER_FILE_AND_KIND;
            let (kind, text) = (KINDS[index].0.to_owned(), text.trim());
            if has_room && (kind != "api" || is_public_header) {
                let text = text[..text.floor_char_boundary(MAX_LINE_BYTES)].into();
                let hook = Hook { kind, path: path.clone(), line, symbol, text };
                hooks.push(((totals[index], index), hook));
                totals[index] += 1;
            }
        }
    }
    hooks.sort_by_key(|(rank, _)| *rank);
    Ok(hooks.into_iter().map(|(_, hook)| hook).collect())
}

/// Returns the index in [`KINDS`] of a function's kind.
fn kind_of(symbol: &str) -> usize {
    let lower = symbol.to_lowercase();
    let found = KINDS.iter().position(|(_, words)| words.iter().any(|it| lower.contains(it)));
    found.expect("the last kind matches every name")
}
