//! Placements, and the revisions of their state.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Connection, File, Object, OutputFile};
use crate::{Digest, ExecutionId, Label, Name, RevisionId};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub project: Label,
    pub placement: Label,
    pub package: Option<Digest>,
    pub open: bool,
    pub revision: Option<Revision>,
    pub lease: Option<ExecutionId>,
    pub blocked_by: Option<ExecutionId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub revision: RevisionId,
    pub number: u64,
    pub parent: Option<RevisionId>,
    pub origin: Origin,
    pub execution: Option<ExecutionId>,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub saved: Saved,
}

/// A revision's content, and what it is bound to. A copy or a return keeps all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    pub state: Digest,
    pub files: u64,
    pub bytes: u64,
    pub application: Name,
    pub schema_version: u32,
    pub package: Digest,
    pub runtime: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Execution,
    Checkpoint,
    Migration,
    Import,
    Restore,
    Copy,
    Backup,
    Upgrade,
    Recovery,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Open {
    pub project: Label,
    pub placement: Label,
    pub package: Digest,
    pub development: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub placement: Placement,
    pub migration: Option<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApplyInputs {
    pub project: Label,
    pub placement: Label,
    pub operation: Option<Name>,
    pub inputs: Option<Object>,
    pub connections: Option<BTreeMap<String, Connection>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    pub project: Label,
    pub placement: Label,
    pub revision: RevisionId,
    pub to: RevisionId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dispose {
    pub project: Label,
    pub placement: Label,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetPlacement {
    pub project: Label,
    pub placement: Label,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PlacementReply {
    pub placement: Placement,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListPlacements {
    pub project: Label,
    pub after: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Placements {
    pub placements: Vec<Placement>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CopyPlacement {
    pub project: Label,
    pub placement: Label,
    pub revision: Option<RevisionId>,
    pub to_project: Option<Label>,
    pub to_placement: Label,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeletePlacement {
    pub project: Label,
    pub placement: Label,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ImportRevision {
    pub project: Label,
    pub placement: Label,
    pub revision: Option<RevisionId>,
    pub package: Digest,
    pub schema_version: Option<u32>,
    pub files: Vec<File>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RevisionReply {
    pub revision: Revision,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetRevision {
    pub project: Label,
    pub placement: Label,
    pub revision: RevisionId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RevisionFiles {
    pub revision: Revision,
    pub files: Vec<OutputFile>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListRevisions {
    pub project: Label,
    pub placement: Label,
    pub before: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Revisions {
    pub revisions: Vec<Revision>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeleteRevision {
    pub project: Label,
    pub placement: Label,
    pub revision: RevisionId,
}
