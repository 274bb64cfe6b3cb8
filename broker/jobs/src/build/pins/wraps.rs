//! Reads Meson's wraps. Meson finds each file, and each repository's folder, in its package cache.

use stillmade_protocol::worker::{Conclusion, Error};

use super::{Pins, Project};

const DECLINED: &str = "ERROR: Automatic wrap-based subproject downloading";
const MAX_WRAPS: usize = 256;

struct Wrap {
    name: String,
    text: String,
}

/// Adds the wrap for which the round failed. If the failure does not show which, adds them all.
pub fn add(project: Project, round: &Conclusion, pins: &mut Pins) -> Result<(), Error> {
    let Some(failure) = round.failure.as_ref().filter(|_| round.stdout.text.contains(DECLINED))
    else {
        return Ok(());
    };
    let (folder, mut wraps) = (project.path_of("subprojects"), Vec::new());
    let paths = project.files.inventory.entries().iter().map(|it| &it.path);
    for path in paths.filter(|it| it.split().0 == folder).take(MAX_WRAPS) {
        if let Some(name) = path.split().1.strip_suffix(".wrap") {
            wraps.extend(project.read(path.as_str())?.map(|text| Wrap { name: name.into(), text }));
        }
    }
    let build_file =
        failure.path.as_ref().map(|it| project.read(it.as_str())).transpose()?.flatten();
    let line =
        failure.line.and_then(|it| build_file.as_ref()?.lines().nth((it as usize).checked_sub(1)?));
    let missing = failure.missing.iter().flatten().map(|it| it.name.as_str());
    let names = Vec::from_iter(missing.chain(line.into_iter().flat_map(|it| it.split('\''))));
    let is_named = |wrap: &Wrap| names.iter().any(|name| wrap.provides(name));
    if wraps.iter().any(is_named) {
        wraps.retain(is_named);
    }
    for wrap in wraps {
        wrap.add(project, pins);
    }
    Ok(())
}

impl Wrap {
    fn value(&self, key: &str) -> Option<&str> {
        let mut pairs = self.text.lines().filter_map(|it| it.split_once('='));
        pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
    }

    fn provides(&self, name: &str) -> bool {
        let provided = self.text.split_once("[provide]").unwrap_or_default().1;
        let mut words = provided.split([' ', ',', '=', '\r', '\n']).filter(|it| !it.is_empty());
        self.name == name || words.any(|it| it == name)
    }

    fn add(&self, project: Project, pins: &mut Pins) {
        match self.value("url") {
            Some(url) if self.text.contains("[wrap-git]") => {
                let folder = self.value("directory").unwrap_or(&self.name);
                pins.add_repository(folder, url, self.value("revision"));
            }
            Some(url) => pins.refuse(url, "the worker fetches only Git repositories"),
            None => {}
        }
        for part in ["source", "patch"] {
            let value = |key| self.value(&format!("{part}_{key}"));
            let urls = Vec::from_iter(["url", "fallback_url"].into_iter().filter_map(value));
            let hash = value("hash").map(|it| format!("sha256:{it}"));
            let name = value("filename").unwrap_or_default();
            pins.add_file(project.config, &urls, hash.as_deref(), name);
        }
    }
}
