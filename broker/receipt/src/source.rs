//! Records where a source came from. A source's ID is the digest of this record, so fields that do
//! not apply are omitted, and adding an optional field changes no existing ID.

use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    Digest, Label, Name, RelativePath,
    build::Requirement,
    worker::{Data, Submodule},
};

/// A verified commit and its sealed files.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub commit: String,
    pub git_tree: String,
    pub tree: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub submodules: Vec<Submodule>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<Requirement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private: Option<Private>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Data>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edits: Option<Edits>,
}

/// A dependency that a build used. `build` is the digest of the receipt for the dependency's own
/// build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dependency {
    pub name: Name,
    pub source: Source,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<Digest>,
}

/// Marks a source that was fetched with a private token. Only `project` may use the source, or only
/// jobs outside any project if `project` is `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Private {
    pub project: Option<Label>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Edits {
    pub original: Digest,
    pub original_tree: Digest,
    pub patch: Digest,
    pub files: Vec<EditedFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EditedFile {
    pub path: RelativePath,
    pub original: Digest,
    pub derived: Digest,
}
