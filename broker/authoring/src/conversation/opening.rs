//! What the model is shown first: an inventory, the build files, and lines that look like hooks.

use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    RelativePath,
    tree::Entry,
    worker::{Error, PreflightReport},
};

use super::reading::{Reader, text_of};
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
pub struct Opening {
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

pub fn open(reader: &mut Reader, preflight: &PreflightReport) -> Result<Opening, Error> {
    let (files, share) = (reader.files, reader.budget / SHARE_PER_PART);
    let peripheral = pattern(
        r"(?i)(^|/)(\.\w+|tests?|examples?|samples?|demos?|docs?|help|po|fuzz\w*|bench\w*|contrib|vendor|extern(al)?s?|(third|3rd)[-_]?party|subprojects|icons)/",
    );
    let mut entries = Vec::from_iter(files.inventory.entries());
    entries.sort_by_cached_key(|it| {
        (peripheral.is_match(it.path.as_str()), it.path.folders().count())
    });

    let listing = entries.iter().map(|it| format!("{} {}", it.path, it.length));
    let inventory = take_fitting(listing, String::len, share, reader);
    for file in &preflight.inspected {
        reader.inspect_within(&file.path, 1..=usize::MAX, 2 * share / preflight.inspected.len())?;
    }
    entries.retain(|it| !peripheral.is_match(it.path.as_str()));
    let hooks = find_hooks(reader, &entries)?.into_iter();
    let likely_hooks =
        take_fitting(hooks, |it| it.path.as_str().len() + it.text.len(), share, reader);
    Ok(Opening { files_in_source: files.inventory.entries().len(), inventory, likely_hooks })
}

/// Takes items until they fill `room` bytes, and charges their size to the budget.
fn take_fitting<T>(
    items: impl Iterator<Item = T>,
    size: impl Fn(&T) -> usize,
    room: usize,
    reader: &mut Reader,
) -> Vec<T> {
    let end = reader.reading.used_bytes + room;
    let fits = |item: &T| {
        let used = reader.reading.used_bytes + size(item);
        (used <= end).then(|| reader.reading.used_bytes = used).is_some()
    };
    items.take_while(fits).collect()
}

/// Interleaves the kinds of hook, so that every kind is shown even if few lines fit.
fn find_hooks(reader: &Reader, entries: &[&Entry]) -> Result<Vec<Hook>, Error> {
    let is_code = pattern(r"\.(c|cc|cpp|cxx|h|hh|hpp|py|vala|rs|js|lua)(\.in)?\z");
    let definition = pattern(
        r"\A(?:\s*(?:def|fn|function)\s+|[A-Za-z_][\w:<>,()*& \t]*[ \t*&:]|\s+(?:virtual|static|void|bool)\b[\w:<>,*& \t]*[ \t*&])(\w+)\s*\(",
    );
    let (mut by_kind, mut scanned) = (KINDS.map(|_| Vec::new()), 0);
    for Entry { path, length, .. } in entries
        .iter()
        .filter(|it| it.length <= MAX_SCANNED_FILE_BYTES && is_code.is_match(it.path.as_str()))
    {
        scanned += length;
        if scanned > MAX_SCANNED_BYTES {
            break;
        }
        let (text, mut counts) = (text_of(reader.files, path)?.or_empty(), [0; KINDS.len()]);
        let is_public_header = path.as_str().contains(".h")
            && (path.folders().count() <= 1 || path.as_str().starts_with("include/"));
        for (line, text) in (1..)
            .zip(text.lines())
            .filter(|(_, it)| it.contains('(') && it.len() <= 4 * MAX_LINE_BYTES)
        {
            let Some(symbol) = definition.captures(text).map(|it| it[1].to_owned()) else {
                continue;
            };
            let lower = symbol.to_lowercase();
            let kind = KINDS
                .iter()
                .position(|(_, words)| words.iter().any(|it| lower.contains(it)))
                .expect("the last kind matches every name");
            if (KINDS[kind].0 != "api" || is_public_header)
                && counts[kind] < MAX_LINES_PER_FILE_AND_KIND
            {
                let text = text.trim();
                let text = text[..text.floor_char_boundary(MAX_LINE_BYTES)].into();
                let hook =
                    Hook { kind: KINDS[kind].0.into(), path: path.clone(), line, symbol, text };
                by_kind[kind].push(hook);
                counts[kind] += 1;
            }
        }
    }
    let mut ranked =
        Vec::from_iter(by_kind.into_iter().flat_map(|hooks| hooks.into_iter().enumerate()));
    ranked.sort_by_key(|(rank, _)| *rank);
    Ok(ranked.into_iter().map(|(_, hook)| hook).collect())
}
