//! Runtimes, and installing them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Object;
use crate::{Digest, Name};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstalledRuntime {
    pub name: Name,
    pub digest: Digest,
    pub current: bool,
    pub blocked: Option<String>,
    pub bytes: Option<u64>,
    pub installed_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListRuntimes {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Runtimes {
    pub runtimes: Vec<InstalledRuntime>,
    pub approved: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetRuntime {
    pub runtime: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RuntimeDetails {
    pub runtime: InstalledRuntime,
    pub manifest: Option<Object>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanRuntime {
    pub name: Name,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PlanReply {
    pub plan: RuntimePlan,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimePlan {
    pub name: Name,
    pub digest: Digest,
    pub architecture: String,
    pub installed: bool,
    pub download_bytes: u64,
    pub disk_bytes: u64,
    pub needed_bytes: u64,
    pub free_bytes: u64,
    pub obstacle: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstallRuntime {
    pub name: Name,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RepairRuntime {
    pub runtime: String,
}

#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    pub stage: Option<String>,
    pub remaining_bytes: Option<u64>,
    pub runtime: Option<InstalledRuntime>,
    pub written: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoveRuntime {
    pub runtime: String,
}
