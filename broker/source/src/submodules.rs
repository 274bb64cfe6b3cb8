//! Parses `.gitmodules`, which gives each submodule's name and URL. A submodule's commit comes only
//! from the Git tree.

use std::collections::BTreeMap;

use gix_config::file::{Metadata, SectionRef};
use stillmade_protocol::{
    build::{Need, Requirement},
    worker::Submodule,
};

pub const FILE: &str = ".gitmodules";
pub const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub struct Declaration {
    pub name: String,
    pub url: Option<String>,
    /// Whether the submodule has `update = none`, which makes Git skip it by default.
    pub is_skipped: bool,
}

/// Returns the declared submodules by path, or `None` if the text is malformed.
pub fn parse(bytes: &[u8]) -> Option<BTreeMap<String, Declaration>> {
    let file = gix_config::File::from_bytes_no_includes(bytes, Metadata::api(), Default::default());
    let file = file.ok()?;
    // A submodule's keys may be spread over several sections.
    let declare = |section: SectionRef| {
        let name = section.header().subsection_name()?;
        let value = |key| file.string_by("submodule", Some(name), key).map(|it| it.to_string());
        let is_skipped = value("update").is_some_and(|it| it == "none");
        let path = section.value("path")?.to_string();
        let path = path.trim_start_matches("./").trim_end_matches('/').into();
        Some((path, Declaration { name: name.to_string(), url: value("url"), is_skipped }))
    };
    Some(file.sections_by_name("submodule").into_iter().flatten().filter_map(declare).collect())
}

pub fn requirement(Submodule { path, url, commit }: &Submodule) -> Requirement {
    let origin =
        url.as_ref().map_or(format!(", which {FILE} gives no URL for"), |it| format!(" of {it}"));
    Requirement::new(Need::Submodule, path).with(format!("commit {commit}{origin}"))
}
