//! Asking for a job, and what comes of it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use stillmade_policy::Ceilings;

use super::{
    Asset, Build, BuildReport, Desktop, DesktopReceipt, Fetch, Fetched, File, Frames, Glue, Object,
    ReviewReport, Revision,
};
use crate::{
    Digest, ExecutionId, GrantId, Label, Name, RelativePath, RequestId, RevisionId,
    build::Requirement, media::MediaType,
};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Submit {
    pub request_id: Option<RequestId>,
    pub project: Option<Label>,
    pub placement: Option<Label>,
    pub revision: Option<RevisionId>,
    pub actor: Option<Label>,
    pub grant: Option<GrantId>,
    pub development: Option<bool>,
    pub identities: Option<Identities>,
    pub timeout_seconds: Option<u64>,
    pub ceilings: Option<Ceilings>,
    pub exec: Option<Exec>,
    pub build: Option<Build>,
    pub run: Option<Run>,
    pub media: Option<ImportMedia>,
    pub fetch: Option<Fetch>,
    pub glue: Option<Glue>,
    pub desktop: Option<Desktop>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prepare {
    pub project: Option<Label>,
    pub placement: Option<Label>,
    pub exec: Option<Exec>,
    pub build: Option<Build>,
    pub run: Option<Run>,
    pub glue: Option<Glue>,
    pub desktop: Option<Desktop>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Execute {
    pub request_id: Option<RequestId>,
    pub project: Label,
    pub placement: Label,
    pub revision: Option<RevisionId>,
    pub actor: Label,
    pub grant: GrantId,
    pub operation: Option<Name>,
    pub identities: Option<Identities>,
    pub timeout_seconds: Option<u64>,
    pub ceilings: Option<Ceilings>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identities {
    pub package: Option<Digest>,
    pub source: Option<Digest>,
    pub build: Option<Digest>,
    pub runtime: Option<Digest>,
    pub profile: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    pub command: Vec<String>,
    pub files: Option<Vec<File>>,
    pub outputs: Option<Vec<RelativePath>>,
    pub runtime: Option<String>,
    /// As a null, it would make a repeated request differ from one that an earlier release sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fresh: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub package: Digest,
    pub operation: Option<Name>,
    pub inputs: Option<Object>,
    pub connections: Option<BTreeMap<String, Connection>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    pub execution: ExecutionId,
    pub port: Name,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Media {
    pub blob: Digest,
    pub mime_type: MediaType,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ImportMedia {
    pub blob: Digest,
    pub mime_type: Option<MediaType>,
}

impl From<Media> for ImportMedia {
    fn from(Media { blob, mime_type }: Media) -> Self {
        Self { blob, mime_type: Some(mime_type) }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submitted {
    pub execution: ExecutionId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Follow {
    pub execution: ExecutionId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Update {
    pub job: Job,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetJob {
    pub execution: ExecutionId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    pub execution: ExecutionId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeleteResult {
    pub execution: ExecutionId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Cancelled {
    pub job: Job,
    pub accepted: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    pub execution: ExecutionId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpointed {
    pub revision: Revision,
    pub receipt: Receipt,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobReply {
    pub job: Job,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub execution: ExecutionId,
    pub state: State,
    pub stage: Option<String>,
    pub progress: Option<Frames>,
    pub result: Option<JobResult>,
    pub superseded: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Queued,
    Running,
    Ended,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobResult {
    #[serde(flatten)]
    pub conclusion: Conclusion,
    pub receipt: Receipt,
}

/// What a receipt attests.
#[derive(Debug, Serialize, Deserialize)]
pub struct Conclusion {
    pub outcome: Outcome,
    pub failure: Option<Failure>,
    pub outputs: Object,
    pub files: Vec<OutputFile>,
    pub assets: Vec<Asset>,
    pub revision: Option<Revision>,
    pub stdout: Log,
    pub stderr: Log,
    pub usage: Option<Usage>,
    #[serde(flatten)]
    pub findings: Findings,
}

/// What the worker itself has established about a job's products.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub fetched: Option<Fetched>,
    pub report: Option<BuildReport>,
    pub cached_from: Option<Digest>,
    pub desktop_receipt: Option<DesktopReceipt>,
    pub review: Option<ReviewReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Succeeded,
    Failed,
    Cancelled,
    Interrupted,
    Faulted,
    Unknown,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub cause: String,
    pub message: String,
    pub stage: Option<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub path: Option<RelativePath>,
    pub line: Option<u32>,
    pub missing: Option<Vec<Requirement>>,
    pub code: Option<String>,
    pub recovered: Option<Box<Revision>>,
    pub retryable: bool,
}

impl Failure {
    pub fn new(cause: &str, message: impl fmt::Display) -> Self {
        Self { cause: cause.into(), message: message.to_string(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFile {
    pub path: RelativePath,
    pub sha256: Digest,
    pub length: u64,
    pub executable: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Log {
    pub text: String,
    pub length: u64,
    pub truncated: bool,
    pub binary: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub wall_milliseconds: u64,
    pub cpu_milliseconds: u64,
    pub peak_memory_bytes: u64,
    pub peak_tasks: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub payload_type: String,
    pub payload: String,
    pub signatures: Vec<Signature>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    pub keyid: Digest,
    pub sig: String,
}

/// A repeated request ID is held to the digest of its first request, which may predate an upgrade.
#[test]
fn a_request_is_sent_as_earlier_releases_sent_it() {
    let sent = serde_json::json!({
        "requestId": null, "project": null, "placement": null, "revision": null, "actor": null,
        "grant": null, "development": null, "identities": null, "timeoutSeconds": null,
        "ceilings": null, "build": null, "run": null, "media": null, "fetch": null, "glue": null,
        "desktop": null,
        "exec": {"command": ["true"], "files": null, "outputs": null, "runtime": null},
    });
    let request: Submit = serde_json::from_value(sent.clone()).unwrap();
    assert_eq!(serde_json::json!(request), sent);
}
