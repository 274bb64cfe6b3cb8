//! Reads and writes an adapter's plan on disk. The plan's code goes in separate files, so that a
//! person can edit it.

use std::{fs, path::Path};

use serde_json::Value;
use stillmade_protocol::{RelativePath, worker::Object};

use crate::{
    destination,
    error::{AtPath, Result},
    input::{MAX_FILE_BYTES, inside, read_json, read_text},
    output::{note, pretty},
};

const PLAN_FILE: &str = "plan.json";
const FILES_FOLDER: &str = "files";

pub fn read(file: &Path) -> Result<Object> {
    let mut plan: Object = read_json(file, MAX_FILE_BYTES)?;
    for (path, entry) in files_of(&mut plan).filter(|(_, it)| !it.contains_key("text")) {
        let local = inside(&file.with_file_name(FILES_FOLDER), path.as_ref())?;
        entry.insert("text".into(), read_text(&local, MAX_FILE_BYTES)?.into());
    }
    Ok(plan)
}

pub fn write(plan: &Object, folder: &Path) -> Result<()> {
    let mut plan = plan.clone();
    for (path, entry) in files_of(&mut plan) {
        // The model may have chosen paths that clash. A text that cannot be written as a file stays
        // in the plan.
        let text = entry.get("text").and_then(Value::as_str);
        if text.is_some() && replace(&folder.join(FILES_FOLDER).join(path), text).is_ok() {
            entry.remove("text");
        }
    }
    replace(&folder.join(PLAN_FILE), Some(&pretty(&plan)))
}

/// Writes `text` to `path`, or leaves no file there for `None`. A person may have edited the
/// existing file, so a file that differs is kept under the name that `cp --backup` would give it.
pub fn replace(path: &Path, text: Option<&str>) -> Result<()> {
    if path.is_file() && read_text(path, MAX_FILE_BYTES).ok().as_deref() != text {
        let mut names = (1..).map(|number| path.with_added_extension(format!("~{number}~")));
        let backup = names.find(|it| !it.exists()).expect("there is no last name");
        fs::rename(path, &backup).at_path(path)?;
        note!("The earlier {} is now {}", path.display(), backup.display());
    }
    text.map_or(Ok(()), |text| destination::save(path, text))
}

/// Returns the plan's well-formed file entries. Malformed entries are left for the worker to
/// report.
fn files_of(plan: &mut Object) -> impl Iterator<Item = (RelativePath, &mut Object)> {
    let files = plan.get_mut("files").and_then(Value::as_array_mut);
    let entries = files.into_iter().flatten().filter_map(Value::as_object_mut);
    entries.filter_map(|entry| Some((entry.get("path")?.as_str()?.parse().ok()?, entry)))
}
