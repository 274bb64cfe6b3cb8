//! Reads and writes an adapter's plan on disk. The plan's code goes in separate files, so that a
//! person can edit it.

use std::{fs, path::Path};

use serde_json::Value;
use stillmade_protocol::{RelativePath, json, varlink::MAX_REQUEST_BYTES, worker::Object};

use crate::{
    destination::save_text,
    error::{AtPath, Result},
    input::{inside, read_text},
    output::{Output, pretty},
};

const PLAN_FILE: &str = "plan.json";
const FILES_FOLDER: &str = "files";

pub fn read(file: &Path) -> Result<Object> {
    let mut plan: Object =
        json::parse(read_text(file, MAX_REQUEST_BYTES as u64)?.as_bytes()).at_path(file)?;
    for (path, entry) in files_of(&mut plan).filter(|(_, it)| !it.contains_key("text")) {
        let local = inside(&file.with_file_name(FILES_FOLDER), path.as_ref())?;
        entry.insert("text".into(), read_text(&local, MAX_REQUEST_BYTES as u64)?.into());
    }
    Ok(plan)
}

pub fn write(plan: &Object, folder: &Path, output: Output) -> Result<()> {
    let mut plan = plan.clone();
    for (path, entry) in files_of(&mut plan) {
        // The model may have chosen paths that clash. A text that cannot be written as a file stays
        // in the plan.
        if entry.get("text").and_then(Value::as_str).is_some_and(|text| {
            replace(&folder.join(FILES_FOLDER).join(path), Some(text), output).is_ok()
        }) {
            entry.remove("text");
        }
    }
    replace(&folder.join(PLAN_FILE), Some(&(pretty(&plan) + "\n")), output)
}

/// Writes `text` to `path`, or leaves no file there for `None`. A person may have edited the
/// existing file, so a file that differs is kept under the name that `cp --backup` would give it.
pub fn replace(path: &Path, text: Option<&str>, output: Output) -> Result<()> {
    if path.is_file() && read_text(path, MAX_REQUEST_BYTES as u64).ok().as_deref() != text {
        let mut names = (1..).map(|number| path.with_added_extension(format!("~{number}~")));
        let backup = names.find(|it| !it.exists()).expect("there is no last name");
        fs::rename(path, &backup).at_path(path)?;
        output.note(format!("The earlier {} is now {}", path.display(), backup.display()));
    }
    text.map_or(Ok(()), |text| save_text(path, text))
}

/// Returns the plan's well-formed file entries. Malformed entries are left for the worker to
/// report.
fn files_of(plan: &mut Object) -> impl Iterator<Item = (RelativePath, &mut Object)> {
    let entries = plan
        .get_mut("files")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut);
    entries.filter_map(|entry| Some((entry.get("path")?.as_str()?.parse().ok()?, entry)))
}
