//! Reads the downloads that `cmake_downloads.py` has listed in a round's log. CMake computes most
//! addresses, so the build files themselves do not tell. The log is as untrusted as they are.

use serde::Deserialize;

use super::{Pins, Project};

const LINE_START: &str = "-- stillmade: download ";
const MAX_LINES: usize = 256;

#[derive(Deserialize)]
#[serde(untagged)]
enum Wanted {
    /// CMake looks for the file at `path`, which is below `/work`.
    File { urls: Vec<String>, hash: Option<String>, path: String },
    /// Only what FetchContent declares has a `name`.
    Repository { repository: String, name: Option<String>, revision: Option<String> },
}

pub fn add(project: Project, log: &str, pins: &mut Pins) {
    let lines = log.lines().filter_map(|it| it.strip_prefix(LINE_START)).take(MAX_LINES);
    for wanted in lines.filter_map(|it| serde_json::from_str(it).ok()) {
        match wanted {
            Wanted::File { urls, hash, path } => {
                let urls = Vec::from_iter(urls.iter().map(String::as_str));
                pins.add_file(project.config, &urls, hash.as_deref(), &format!("_work/{path}"));
            }
            Wanted::Repository { repository, name: Some(name), revision } => {
                pins.add_repository(&name, &repository, revision.as_deref());
            }
            Wanted::Repository { repository, .. } => {
                pins.refuse(&repository, "the worker fetches no repository for ExternalProject");
            }
        }
    }
}
