//! Getting a source, changing it, and looking into it.

use serde::{Deserialize, Serialize};

use crate::{Digest, Label, RelativePath, build::Requirement};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SealSource {
    pub bundle: Digest,
    pub commit: Option<String>,
    pub submodule_bundles: Option<Vec<Digest>>,
    pub without_submodules: Option<Vec<RelativePath>>,
    pub data: Option<Data>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Fetch {
    pub url: String,
    pub commit: Option<String>,
    pub without_submodules: Option<Vec<RelativePath>>,
    pub data: Option<Data>,
    pub max_requests: Option<u64>,
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Data {
    pub trees: Vec<RelativePath>,
    pub notices: Option<Vec<RelativePath>>,
    pub folder: RelativePath,
    pub variable: Option<String>,
    pub path: Option<RelativePath>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedSource {
    pub source: Digest,
    pub commit: String,
    pub tree: Digest,
    pub files: usize,
    pub submodules: Vec<Submodule>,
    pub missing: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submodule {
    pub path: RelativePath,
    pub url: Option<String>,
    pub commit: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetched {
    pub url: String,
    pub reference: Option<String>,
    pub sealed: SealedSource,
    pub traffic: Traffic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub requests: u64,
    pub bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GetAllowance {
    pub project: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allowance {
    pub limit: Traffic,
    pub measured: Traffic,
    pub reserved: Traffic,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EditSource {
    pub source: Digest,
    pub project: Option<Label>,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Edit {
    pub path: RelativePath,
    pub sha256: Digest,
    pub find: String,
    pub replace: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SealPreview {
    pub archive: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SealedPreview {
    pub preview: Digest,
    pub files: usize,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ComparePreview {
    pub preview: Digest,
    pub source: Digest,
    pub project: Option<Label>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Comparison {
    pub backed: bool,
    pub changed: Vec<RelativePath>,
    pub added: Vec<RelativePath>,
    pub omitted: Vec<RelativePath>,
    pub rewritten: Vec<RelativePath>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Preflight {
    pub source: Digest,
    pub project: Option<Label>,
    pub subdir: Option<RelativePath>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreflightReport {
    pub source: Digest,
    pub commit: Option<String>,
    pub route: Route,
    pub installable: bool,
    pub execution: String,
    pub inventory_complete: bool,
    pub inspected: Vec<Cited>,
    pub skipped: Vec<RelativePath>,
    pub browser_candidates: Vec<Clue>,
    pub native_requirements: Vec<Clue>,
    pub missing: Vec<Requirement>,
    pub licences: Vec<Cited>,
    pub next_actions: Vec<String>,
    pub support_gates: Vec<SupportGate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Route {
    TryBrowser,
    TryNative,
    InspectFurther,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cited {
    pub path: RelativePath,
    pub blob: String,
    pub sha256: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Clue {
    pub name: String,
    pub reason: String,
    pub next_action: String,
    pub file: Cited,
    pub line: usize,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SupportGate {
    pub name: String,
    pub description: String,
}
