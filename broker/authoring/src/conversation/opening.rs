//! What the model is shown first: an inventory, the start of the build files, and the README.

use serde::{Deserialize, Serialize};
use stillmade_protocol::worker::{Error, PreflightReport};

use super::reading::SourceReader;
use crate::pattern::pattern;

/// The build files may use the budget divided by this number, and so may the README. The inventory gets
/// half of that.
const SHARE_PER_PART: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceOverview {
    pub files_in_source: usize,
    /// The paths nearest to the root, each followed by its size.
    pub inventory: Vec<String>,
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
    let inventory = reader.take_fitting(listing, String::len, share / 2);
    for file in &preflight.inspected {
        reader.inspect_within(&file.path, 1..=usize::MAX, share / preflight.inspected.len())?;
    }
    let is_readme = pattern(r"(?i)\Areadme(\.(md|markdown|rst|txt|adoc|org))?\z");
    if let Some(readme) = entries.iter().find(|it| is_readme.is_match(it.path.as_str())) {
        reader.inspect_within(&readme.path, 1..=usize::MAX, share)?;
    }
    Ok(SourceOverview { files_in_source: files.inventory.entries().len(), inventory })
}
