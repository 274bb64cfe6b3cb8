//! The types of `io.stillmade.Admin`. The interface file documents each field.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::{
    Digest, ExecutionId, Label, json,
    varlink::{Empty, interface},
    worker,
};

pub const SOCKET: &str = "/run/stillmade/admin.sock";

interface! {
    "io.stillmade.Admin", descriptors: 1,
    Collect -> Collected,
    Check -> Checked,
    Backup -> BackedUp,
    Restore -> Restored,
    ListUnknown -> UnknownJobs,
    Resolve -> Empty,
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

#[derive(Debug, zlink::ReplyError)]
#[zlink(interface = "io.stillmade.Admin")]
pub enum Error {
    InvalidRequest { field: String, reason: String },
    RequestTooLarge { limit: u64 },
    BackupRefused { reason: String },
    StillUnknown { reason: String },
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
                write!(f, "the job's processes may still exist: {reason}")
            }
            Self::DiskFull { reason } | Self::Fault { reason } => write!(f, "{reason}"),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match worker::Error::from(error) {
            worker::Error::DiskFull { reason } => Self::DiskFull { reason },
            other => Self::Fault { reason: other.to_string() },
        }
    }
}
