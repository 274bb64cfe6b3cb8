//! A plan on disk, with its code in files of their own, where a person can edit it.

use std::path::Path;

use serde_json::Value;
use stillmade_protocol::{RelativePath, json, varlink::MAX_REQUEST_BYTES, worker::Object};

use crate::{
    input::{inside, read_text},
    job::save_text,
    output::pretty,
    stop::Stop,
};

const PLAN_FILE: &str = "plan.json";
const FILES_FOLDER: &str = "files";

pub fn read(file: &Path) -> Result<Object, Stop> {
    let mut plan: Object = json::parse(read_text(file, MAX_REQUEST_BYTES as u64)?.as_bytes())
        .map_err(Stop::at(file))?;
    for (path, entry) in files_of(&mut plan).filter(|(_, it)| !it.contains_key("text")) {
        let local = inside(&file.with_file_name(FILES_FOLDER), path.as_ref())?;
        entry.insert("text".into(), read_text(&local, MAX_REQUEST_BYTES as u64)?.into());
    }
    Ok(plan)
}

pub fn write(plan: &Object, folder: &Path) -> Result<(), Stop> {
    let mut plan = plan.clone();
    for (path, entry) in files_of(&mut plan) {
        // A model's paths may clash with each other. Such a text stays in the plan.
        if entry
            .get("text")
            .and_then(Value::as_str)
            .is_some_and(|text| save_text(&folder.join(FILES_FOLDER).join(path), text).is_ok())
        {
            entry.remove("text");
        }
    }
    save_text(&folder.join(PLAN_FILE), &(pretty(&plan) + "\n"))
}

/// The worker names whatever is wrong with the others.
fn files_of(plan: &mut Object) -> impl Iterator<Item = (RelativePath, &mut Object)> {
    let entries = plan
        .get_mut("files")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut);
    entries.filter_map(|entry| Some((entry.get("path")?.as_str()?.parse().ok()?, entry)))
}
