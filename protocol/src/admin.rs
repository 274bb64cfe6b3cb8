//! The types of `io.stillmade.Admin`. The interface file documents each field.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::{
    Digest, ExecutionId, Label, Name, TurnId, json,
    varlink::{Empty, interface},
    worker::{self, Installation, InstalledRuntime, PlanReply, Submitted, Turn},
};

pub const SOCKET: &str = "/run/stillmade/admin.sock";

interface! {
    "io.stillmade.Admin", descriptors: 3,
    Collect -> Collected,
    Check -> Checked,
    Backup -> BackedUp,
    Restore -> Restored,
    ListUnknown -> UnknownJobs,
    Resolve -> Empty,
    Drain -> Drained,
    Resume -> Empty,
    Debug -> Debugging,
    AwaitDebug -> Debugged,
    RotateKey -> Rotated,
    RevokeKey -> Empty,
    PlanRuntime -> PlanReply,
    InstallRuntime -> Installation,
    RepairRuntime -> Installation,
    RemoveRuntime -> Empty,
    BlockRuntime -> Blocked,
    ListDependents -> Dependents,
    ListPredecessors -> Predecessors,
    Rebind -> Rebinding,
    AcceptTool -> Submitted,
    WithdrawPackage -> Empty,
    GetSpend -> Spend,
    SettleTurn -> Settled,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Collect {
    pub keep_results_seconds: Option<u32>,
    pub keep_uploads_seconds: Option<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Collected {
    pub results: u64,
    pub events: u64,
    pub blobs: u64,
    pub trees: u64,
    pub bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AcceptTool {
    pub tool: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WithdrawPackage {
    pub package: Digest,
    pub reason: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetSpend {
    pub before: Option<TurnId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Spend {
    pub totals: Vec<Total>,
    pub turns: Vec<Turn>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Total {
    pub scope: String,
    pub name: String,
    pub turns: u32,
    pub expense_micros: u64,
    pub charged_micros: u64,
    pub limit_micros: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SettleTurn {
    pub turn: TurnId,
    pub expense_micros: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Settled {
    pub turn: Turn,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checked {
    pub problems: Vec<String>,
    pub blobs: u64,
    pub trees: u64,
    pub revisions: u64,
    pub receipts: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backup {}

#[derive(Debug, Serialize, Deserialize)]
pub struct BackedUp {
    pub files: u64,
    pub bytes: u64,
    pub runtimes: Vec<Digest>,
    pub damaged: Vec<Digest>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Restore {
    pub keep_newer: Option<bool>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restored {
    pub projects: u64,
    pub revisions: u64,
    pub returned: u64,
    pub receipts: u64,
    pub revoked_grants: u64,
    pub missing_runtimes: Vec<Digest>,
    pub skipped_projects: Vec<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListUnknown {}

#[derive(Debug, Serialize, Deserialize)]
pub struct UnknownJobs {
    pub jobs: Vec<UnknownJob>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UnknownJob {
    pub execution: ExecutionId,
    pub project: Option<Label>,
    pub placement: Option<Label>,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resolve {
    pub execution: ExecutionId,
    pub force: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Drain {
    pub timeout_seconds: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Drained {
    pub remaining: usize,
    pub unsaved: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resume {}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Debug {
    pub execution: ExecutionId,
    pub command: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Debugging {
    pub commands: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AwaitDebug {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Debugged {
    pub status: u8,
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RotateKey {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Rotated {
    pub key: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevokeKey {
    pub key: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanRuntime {
    pub name: Option<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstallRuntime {
    pub name: Option<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RepairRuntime {
    pub runtime: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RemoveRuntime {
    pub runtime: String,
    pub despite_history: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BlockRuntime {
    pub runtime: String,
    pub reason: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Blocked {
    pub runtime: InstalledRuntime,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListDependents {
    pub runtime: String,
    pub skip: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Dependents {
    pub placements: Vec<Dependent>,
    pub packages: Vec<Digest>,
    pub jobs: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Dependent {
    pub project: Label,
    pub placement: Label,
    pub current: bool,
    pub revisions: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListPredecessors {
    pub name: Name,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Predecessors {
    pub runtimes: Vec<Digest>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rebind {
    pub project: Label,
    pub placement: Label,
    pub runtime: String,
    pub operation: Option<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rebinding {
    pub execution: ExecutionId,
    pub operation: Name,
    pub checks_state: bool,
}

#[derive(Debug, zlink::ReplyError)]
#[zlink(interface = "io.stillmade.Admin")]
pub enum Error {
    InvalidRequest { field: String, reason: String },
    RequestTooLarge { limit: u64 },
    BackupRefused { reason: String },
    StillUnknown { reason: String },
    NotFound { kind: String, name: String },
    RuntimeRefused { cause: String, reason: String },
    Refused { reason: String },
    DiskFull { reason: String },
    Fault { reason: String },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidRequest { field, reason } => {
                write!(f, "{}", json::Error::new(field, reason))
            }
            Self::RequestTooLarge { limit } => {
                write!(f, "the request is longer than {limit} bytes")
            }
            Self::BackupRefused { reason } => write!(f, "the backup cannot be used: {reason}"),
            Self::StillUnknown { reason } => {
                write!(
                    f,
                    "the job's processes may still exist: {reason}; if they are known to be gone, give --force"
                )
            }
            Self::NotFound { kind, name } => write!(f, "this worker has no {kind} {name:?}"),
            Self::RuntimeRefused { reason, .. }
            | Self::Refused { reason }
            | Self::DiskFull { reason }
            | Self::Fault { reason } => write!(f, "{reason}"),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        worker::Error::from(error).into()
    }
}

impl From<worker::Error> for Error {
    fn from(error: worker::Error) -> Self {
        use worker::Error::*;
        match error {
            InvalidRequest { field, reason } => Self::InvalidRequest { field, reason },
            NotFound { kind, name } => Self::NotFound { kind, name },
            RuntimeRefused { cause, reason } => Self::RuntimeRefused { cause, reason },
            DiskFull { .. } => Self::DiskFull { reason: error.to_string() },
            Fault { reason } => Self::Fault { reason },
            other => Self::Refused { reason: other.to_string() },
        }
    }
}
