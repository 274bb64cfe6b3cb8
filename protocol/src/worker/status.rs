//! What the worker is doing, and what it has done.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Outcome, Receipt, State};
use crate::{Digest, ExecutionId, Label, RequestId};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetStatus {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub draining: bool,
    pub profiles: Vec<Load>,
    pub unknown: usize,
    pub receipts: u64,
    pub head: Option<Digest>,
    pub storage: Storage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub profile: String,
    pub slots: usize,
    pub queued: usize,
    pub running: usize,
    pub outcomes: Vec<Tally>,
    pub latency: Vec<Bucket>,
    pub total_milliseconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tally {
    pub outcome: Outcome,
    pub cause: Option<String>,
    pub jobs: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bucket {
    pub milliseconds: u64,
    pub jobs: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Storage {
    pub records: u64,
    pub blobs: u64,
    pub trees: u64,
    pub runtimes: u64,
    pub staged: Option<u64>,
    pub reserved: u64,
    pub free: u64,
    pub lacking: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListJobs {
    pub project: Option<Label>,
    pub active: Option<bool>,
    pub before: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Jobs {
    pub jobs: Vec<JobSummary>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobSummary {
    pub execution: ExecutionId,
    pub number: u64,
    pub state: State,
    pub stage: Option<String>,
    pub outcome: Option<Outcome>,
    pub cause: Option<String>,
    pub submitted_at: Timestamp,
    pub profile: String,
    pub request_id: Option<RequestId>,
    pub project: Option<Label>,
    pub placement: Option<Label>,
    pub actor: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListReceipts {
    pub cursor: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Receipts {
    pub receipts: Vec<Receipt>,
    pub cursor: u64,
}
