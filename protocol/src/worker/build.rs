//! Asking for a build, and what is known of one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::File;
use crate::{
    Digest, ExecutionId, Label, Name, RelativePath,
    build::{Binary, Requirement},
};

/// The artifact that holds an install tree.
pub const INSTALL_FILE: &str = "install.tar";
/// The compiled glue program: an artifact, and a file at the top of its package.
pub const GLUE_FILE: &str = "glue";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Build {
    pub source: Digest,
    pub subdir: Option<RelativePath>,
    pub system: Option<System>,
    pub generator: Option<Generator>,
    pub definitions: Option<BTreeMap<String, String>>,
    pub targets: Option<Vec<String>>,
    pub test: Option<bool>,
    pub artifacts: Option<Vec<RelativePath>>,
    pub source_artifacts: Option<Vec<RelativePath>>,
    pub install: Option<bool>,
    pub dependencies: Option<Vec<Dependency>>,
    pub data: Option<Vec<Digest>>,
    pub data_files: Option<Vec<RelativePath>>,
    pub without: Option<Vec<String>>,
    pub probe: Option<bool>,
    pub large: Option<bool>,
    pub runtime: Option<String>,
    pub target_runtime: Option<String>,
    pub cache: Option<CacheUse>,
}

impl Build {
    pub fn of(source: Digest) -> Self {
        serde_json::from_value(serde_json::json!({"source": source})).expect("the rest is optional")
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Glue {
    pub build: Digest,
    pub files: Vec<File>,
    pub libraries: Option<Vec<String>>,
    pub target_runtime: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum System {
    Cmake,
    Meson,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Generator {
    Ninja,
    Make,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CacheUse {
    #[default]
    Reuse,
    Refresh,
    Check,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Dependency {
    pub name: Name,
    pub build: Option<Digest>,
    pub source: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildReport {
    pub features: Vec<Feature>,
    pub probe: bool,
    pub probe_reasons: Vec<String>,
    pub target_runtime: Digest,
    pub checked: bool,
    pub binaries: Vec<Binary>,
    pub missing: Vec<Requirement>,
    pub tree: Option<Digest>,
    pub environment: BTreeMap<String, String>,
    pub differences: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Feature {
    pub kind: String,
    pub name: String,
    pub found: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GetBuild {
    pub execution: ExecutionId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubmittedBuild {
    pub project: Option<Label>,
    pub build: Build,
}
