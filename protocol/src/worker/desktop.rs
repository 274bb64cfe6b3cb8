//! Desktop packages, their tools and documents, and running their actions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Connection, File, Object};
use crate::{Digest, ExecutionId, Label, RelativePath, RequestId, RevisionId};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListDesktopTools {}

#[derive(Debug, Serialize, Deserialize)]
pub struct DesktopTools {
    pub tools: Vec<DesktopTool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DesktopTool {
    pub tool: String,
    pub adapter_version: u32,
    pub action: String,
    pub arguments: BTreeMap<String, String>,
    pub results: BTreeMap<String, String>,
    pub runtime: String,
    pub extension: bool,
    pub obstacle: Option<String>,
    pub live_verified: bool,
    pub execution: Option<ExecutionId>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealDesktopPackage {
    pub definition: Option<Object>,
    pub archive: Option<Digest>,
    pub source: Option<Digest>,
    pub subdir: Option<RelativePath>,
    pub project: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImportDocument {
    pub project: Label,
    pub placement: Label,
    pub revision: Option<RevisionId>,
    pub tool: String,
    pub document: File,
    pub assets: Option<Vec<File>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Desktop {
    pub package: Digest,
    pub inputs: Option<Object>,
    pub connections: Option<BTreeMap<String, Connection>>,
    pub plan: PlanKind,
    pub preview: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PlanKind {
    Interactive,
    Local,
    Independent,
    Background,
}

/// The fields are exactly those of StillMade's contract.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DesktopReceipt {
    pub schema_version: u32,
    pub request_id: RequestId,
    pub package_digest: Digest,
    pub input_digest: Digest,
    pub output_digest: Digest,
    pub tool: String,
    pub adapter_version: u32,
    pub action: String,
    pub execution_id: ExecutionId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frames {
    pub done: u64,
    pub total: u64,
}
