//! Sessions, and who may watch and edit them. A session is a job, and has that job's ID.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stillmade_policy::Ceilings;

use super::{Failure, Identities, Revision};
use crate::{Digest, ExecutionId, GrantId, Label, Name, RequestId, RevisionId};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PrepareSession {
    pub project: Label,
    pub placement: Label,
    pub draft_only: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OpenSession {
    pub request_id: Option<RequestId>,
    pub project: Label,
    pub placement: Label,
    pub revision: Option<RevisionId>,
    pub actor: Label,
    pub grant: GrantId,
    pub draft_only: Option<bool>,
    pub identities: Option<Identities>,
    pub timeout_seconds: Option<u64>,
    pub idle_seconds: Option<u32>,
    pub ceilings: Option<Ceilings>,
    pub record: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SessionOpened {
    pub session: ExecutionId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub session: ExecutionId,
    pub project: Label,
    pub placement: Label,
    pub package: Digest,
    pub application: Name,
    pub state: SessionState,
    pub exports: Vec<Name>,
    pub lease: Option<Lease>,
    pub viewers: Vec<Viewer>,
    pub unsaved: bool,
    pub at_risk: bool,
    pub recovery_point_at: Option<Timestamp>,
    pub recovery_failure: Option<Failure>,
    pub revision: Option<Revision>,
    pub failure: Option<Failure>,
    pub requests_left: u32,
    pub ends_at: Option<Timestamp>,
    pub ending: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SessionState {
    #[default]
    Queued,
    Starting,
    Running,
    Saving,
    Exporting,
    Ended,
}

impl fmt::Display for SessionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub actor: Label,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Viewer {
    pub actor: Label,
    pub role: ViewerRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ViewerRole {
    Viewer,
    Editor,
}

impl fmt::Display for ViewerRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetSession {
    pub session: ExecutionId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SessionReply {
    pub session: Session,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListSessions {
    pub project: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sessions {
    pub sessions: Vec<Session>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SaveSession {
    pub session: ExecutionId,
    pub actor: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExportSession {
    pub request_id: Option<RequestId>,
    pub session: ExecutionId,
    pub actor: Option<Label>,
    pub operation: Option<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CloseSession {
    pub session: ExecutionId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreateToken {
    pub session: ExecutionId,
    pub actor: Label,
    pub role: ViewerRole,
    pub seconds: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub token: String,
    pub page: String,
    pub expires_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevokeViewer {
    pub session: ExecutionId,
    pub actor: Label,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AcquireLease {
    pub session: ExecutionId,
    pub actor: Label,
    pub seconds: Option<u32>,
    pub take_over: Option<bool>,
    pub force: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RenewLease {
    pub session: ExecutionId,
    pub actor: Label,
    pub seconds: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReleaseLease {
    pub session: ExecutionId,
    pub actor: Label,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LeaseReply {
    pub lease: Lease,
}
