//! The types of `io.stillmade.Worker`. The interface file documents each field.

use std::{collections::BTreeMap, fmt, io};

use serde::{Deserialize, Serialize};
use stillmade_policy::{Limits, OutputLimits};

use crate::{Digest, ExecutionId, Name, RelativePath, RequestId, json, varlink::interface};

pub const SOCKET: &str = "/run/stillmade/worker.sock";
pub const MAX_BLOB_BYTES: u64 = 4 << 30;

pub type Object = serde_json::Map<String, serde_json::Value>;

interface! {
    "io.stillmade.Worker", descriptors: 0,
    Describe -> Description,
    ListKeys -> Keys,
    PutBlob -> Stored,
    GetBlob -> BlobPart,
    Upload -> Uploaded,
    Download -> Downloading,
    SealSource -> SealedSource,
    SealPackage -> SealedPackage,
    Submit -> Submitted,
    Follow -> Update,
    GetJob -> JobReply,
    Cancel -> JobReply,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Describe {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub version: String,
    pub profiles: Vec<Profile>,
    pub runtimes: Vec<Runtime>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub slots: usize,
    pub limits: Limits,
    pub outputs: OutputLimits,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Runtime {
    pub name: Name,
    pub digest: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListKeys {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Keys {
    pub keys: Vec<Key>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    pub key_id: Digest,
    pub public_key: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PutBlob {
    pub base64: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stored {
    pub blob: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetBlob {
    pub blob: Digest,
    pub offset: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BlobPart {
    pub base64: String,
    pub length: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub length: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Uploaded {
    pub blob: Option<Digest>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Download {
    pub blob: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Downloading {
    pub length: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealSource {
    pub bundle: Digest,
    pub commit: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SealedSource {
    pub source: Digest,
    pub commit: String,
    pub tree: Digest,
    pub files: usize,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealPackage {
    pub manifest: Object,
    pub files: Vec<File>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SealedPackage {
    pub package: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: RelativePath,
    pub executable: Option<bool>,
    pub text: Option<String>,
    pub base64: Option<String>,
    pub blob: Option<Digest>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Submit {
    pub request_id: Option<RequestId>,
    pub project: Option<String>,
    pub placement: Option<String>,
    pub revision: Option<String>,
    pub grant: Option<String>,
    pub timeout_seconds: Option<u64>,
    pub exec: Option<Exec>,
    pub build: Option<Build>,
    pub run: Option<Run>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    pub command: Vec<String>,
    pub files: Option<Vec<File>>,
    pub outputs: Option<Vec<RelativePath>>,
    pub runtime: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Build {
    pub source: Digest,
    pub subdir: Option<RelativePath>,
    pub definitions: Option<BTreeMap<String, String>>,
    pub targets: Option<Vec<String>>,
    pub test: Option<bool>,
    pub artifacts: Vec<RelativePath>,
    pub runtime: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub package: Digest,
    pub operation: Option<Name>,
    pub inputs: Option<Object>,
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
pub struct JobReply {
    pub job: Job,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub execution: ExecutionId,
    pub state: State,
    pub stage: Option<String>,
    pub result: Option<JobResult>,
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
    pub stdout: Log,
    pub stderr: Log,
    pub usage: Option<Usage>,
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
    pub code: Option<String>,
}

impl Failure {
    pub fn new(cause: &'static str, message: impl fmt::Display) -> Self {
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

#[derive(Debug, zlink::ReplyError)]
#[zlink(interface = "io.stillmade.Worker")]
pub enum Error {
    InvalidRequest { field: String, reason: String },
    RequestTooLarge { limit: u64 },
    Unsupported { field: String },
    NotFound { kind: String, name: String },
    RequestConflict { execution: ExecutionId },
    SourceRefused { cause: String, path: Option<String>, reason: String },
    Busy { reason: String },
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
            Self::Unsupported { field } => write!(f, "this release does not support {field}"),
            Self::NotFound { kind, name } => write!(f, "this worker has no {kind} {name:?}"),
            Self::RequestConflict { execution } => {
                write!(f, "the request ID belongs to job {execution}, which had other parameters")
            }
            Self::SourceRefused { reason, .. } => write!(f, "{reason}"),
            Self::Busy { reason } => write!(f, "{reason}; try again later"),
            Self::Fault { reason } => write!(f, "{reason}"),
        }
    }
}

impl Error {
    pub fn not_found(kind: &str, name: impl fmt::Display) -> Self {
        Self::NotFound { kind: kind.into(), name: json::shorten(name) }
    }
}

/// The broker opens no file that a caller names, so failed I/O is always its own.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Fault { reason: format!("the worker's storage failed: {error}") }
    }
}
