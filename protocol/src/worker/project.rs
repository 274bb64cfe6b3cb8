//! Projects, with their assets, grants and events.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::OutputFile;
use crate::{
    AssetId, Digest, ExecutionId, GrantId, Label, Name, RelativePath, RevisionId,
    media::{Facts, MediaType},
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Project {
    pub project: Label,
    pub owner: Label,
    pub storage_quota_bytes: u64,
    pub slots: u32,
    pub stored_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PutProject {
    pub project: Label,
    pub owner: Label,
    pub storage_quota_bytes: Option<u64>,
    pub slots: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetProject {
    pub project: Label,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProjectReply {
    pub project: Project,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListProjects {
    pub after: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Projects {
    pub projects: Vec<Project>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeleteProject {
    pub project: Label,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Asset {
    pub asset: AssetId,
    pub owner: Option<Label>,
    pub mime_type: MediaType,
    pub sha256: Digest,
    pub bytes: u64,
    #[serde(flatten)]
    pub facts: Facts,
    pub execution: ExecutionId,
    pub port: Name,
}

impl Asset {
    /// As a port of the type image, audio or video has it.
    pub fn value(&self) -> Value {
        let Self { asset, mime_type, sha256, bytes, facts, .. } = self;
        let kind = mime_type.to_string().split('/').next().map(String::from);
        let mut value = json!({
            "kind": kind, "asset": asset, "mimeType": mime_type, "bytes": bytes, "sha256": sha256,
        });
        let facts = json!(facts);
        let known = facts.as_object().into_iter().flatten().filter(|(_, fact)| !fact.is_null());
        known.for_each(|(name, fact)| value[name] = fact.clone());
        value
    }

    pub fn file(&self, path: RelativePath) -> OutputFile {
        OutputFile { path, sha256: self.sha256, length: self.bytes, executable: false }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetAsset {
    pub project: Label,
    pub asset: AssetId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AssetReply {
    pub asset: Asset,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListAssets {
    pub project: Label,
    pub after: Option<AssetId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Assets {
    pub assets: Vec<Asset>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeleteAsset {
    pub project: Label,
    pub asset: AssetId,
}

/// What a job would do, in the form in which the host approves it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Terms {
    pub package: Option<Digest>,
    pub source: Option<Digest>,
    pub build: Option<Digest>,
    pub runtime: Digest,
    pub profile: String,
    pub inputs: Digest,
    pub document: Option<Digest>,
    pub export_contract: Digest,
    pub permissions: Vec<Permission>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Permission {
    #[serde(rename = "asset.read")]
    AssetRead,
    #[serde(rename = "asset.write")]
    AssetWrite,
    #[serde(rename = "state.write")]
    StateWrite,
    #[serde(rename = "clipboard")]
    Clipboard,
    #[serde(rename = "native.tools")]
    NativeTools,
    #[serde(rename = "development")]
    Development,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TermsReply {
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub grant: GrantId,
    pub project: Label,
    pub actor: Label,
    pub terms: Terms,
    pub expires_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CreateGrant {
    pub project: Label,
    pub actor: Label,
    pub terms: Terms,
    pub expires_at: Timestamp,
    pub development: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetGrant {
    pub grant: GrantId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GrantReply {
    pub grant: Grant,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevokeGrant {
    pub grant: GrantId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Revoked {
    pub stopped: Vec<ExecutionId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub cursor: u64,
    pub event: EventKind,
    pub at: Timestamp,
    pub placement: Option<Label>,
    pub execution: Option<ExecutionId>,
    pub actor: Option<Label>,
    pub revision: Option<RevisionId>,
    pub grant: Option<GrantId>,
    pub asset: Option<AssetId>,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    Revision,
    RevisionDeleted,
    Outputs,
    AssetDeleted,
    JobEnded,
    LeaseTaken,
    LeaseReleased,
    SessionOpened,
    InputsApplied,
    SessionEnded,
    PlacementDeleted,
    Unknown,
    Resolved,
    GrantCreated,
    GrantRevoked,
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Event {
    /// The store gives it its cursor.
    pub fn new(event: EventKind, placement: Option<&Label>) -> Self {
        Self {
            cursor: 0,
            event,
            at: Timestamp::now(),
            placement: placement.cloned(),
            execution: None,
            actor: None,
            revision: None,
            grant: None,
            asset: None,
            detail: None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Events {
    pub project: Label,
    pub after: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EventPage {
    pub events: Vec<Event>,
    pub cursor: u64,
}
