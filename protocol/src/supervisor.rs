//! The types of `io.stillmade.Supervisor`. The interface file documents each field.

use std::fmt;

use serde::{Deserialize, Serialize};
use stillmade_policy::{Ceilings, Limits, layout::TreeMount};

use crate::{
    CaptureId, Digest, ExecutionId, RelativePath, RunId, json,
    runtime::Refusal as Refused,
    tree::Entry,
    varlink::{Empty, interface},
    worker::{OutputFile, Usage},
};

pub const SOCKET: &str = "/run/stillmade/supervisor.sock";

interface! {
    "io.stillmade.Supervisor", descriptors: 4,
    Prepare -> Prepared,
    Stage -> Staged,
    Release -> Released,
    Wait -> Progress,
    Capture -> Captured,
    CopyFiles -> Empty,
    Resume -> Empty,
    Stop -> Stopped,
    Report -> Fences,
    TrimCache -> Trimmed,
    SealRuntime -> SealedRuntime,
    RemoveRuntime -> Empty,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prepare {
    pub execution: ExecutionId,
    pub profile: String,
    pub runtime: Digest,
    pub ceilings: Option<Ceilings>,
    /// In the middle of an upgrade, the supervisor may be one that refuses this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fresh: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Prepared {
    pub run: RunId,
    pub roles: Vec<Role>,
    pub channels: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Role {
    pub name: String,
    pub uid: u32,
    pub stdout: usize,
    pub stderr: usize,
    pub stdin: Option<usize>,
    pub proxy: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub mount: TreeMount,
    pub tree: Digest,
    pub entries: Vec<Entry>,
    pub offset: Option<u64>,
    pub last: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Staged {
    pub staged: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Release {
    pub commands: Vec<Command>,
    pub timeout_seconds: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    pub arguments: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Released {
    pub limits: Limits,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wait {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub command: usize,
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub cause: Cause,
    pub code: Option<i32>,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Exited,
    Signaled,
    NotStarted,
    Memory,
    Tasks,
    Scratch,
    Inodes,
    Wall,
    GateLost,
    DisplayLost,
    Stopping,
    Fault,
}

impl Ending {
    pub fn new(cause: Cause) -> Self {
        Self { cause, code: None, detail: None }
    }

    pub fn with_code(cause: Cause, code: i32) -> Self {
        Self { code: Some(code), ..Self::new(cause) }
    }

    pub fn with_detail(cause: Cause, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..Self::new(cause) }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Capture {
    pub files: Vec<Wanted>,
    pub room_bytes: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CopyFiles {
    pub capture: CaptureId,
    pub files: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Wanted {
    pub path: RelativePath,
    pub max_bytes: Option<u64>,
    pub optional: Option<bool>,
    pub folder: Option<bool>,
    pub max_files: Option<u64>,
    pub changed: Option<Period>,
}

/// In microseconds of Unix time, with both ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Period {
    pub start: i64,
    pub end: i64,
}

impl Wanted {
    /// The most files that one capture takes from the folders that have a limit of their own.
    pub const MAX_FOLDER_FILES: u64 = 10_000;

    pub fn file(path: RelativePath) -> Self {
        Self { path, max_bytes: None, optional: None, folder: None, max_files: None, changed: None }
    }

    /// What a folder holds may be of any age.
    pub fn changed_within(self, period: Option<Period>) -> Self {
        Self { changed: period.filter(|_| self.folder != Some(true)), ..self }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Captured {
    pub capture: CaptureId,
    pub files: Vec<OutputFile>,
    pub appended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Refusal {
    #[error("does not exist")]
    Missing,
    #[error("is a symbolic link or lies behind one; name the file itself")]
    Link,
    #[error("is not a regular file")]
    NotRegular,
    #[error("lies outside the job's scratch")]
    OutsideScratch,
    #[error("is the same file as another output")]
    Aliased,
    #[error("is too large")]
    TooLarge,
    #[error("is one file too many")]
    TooMany,
    #[error("holds a name that is not UTF-8, or a path that is too long")]
    BadName,
    #[error("was not written for this request")]
    ChangedEarlier,
    #[error("was still being written after the acknowledgement")]
    ChangedLater,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resume {
    pub capture: CaptureId,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    pub early: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stopped {
    pub usage: Option<Usage>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fences {
    pub fences: Vec<Fence>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fence {
    pub run: RunId,
    pub execution: Option<ExecutionId>,
    pub obstacle: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TrimCache {
    pub bytes: Option<u64>,
    pub idle_seconds: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trimmed {
    pub freed_bytes: u64,
    pub staged_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealRuntime {}

#[derive(Debug, Serialize, Deserialize)]
pub struct SealedRuntime {
    pub runtime: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoveRuntime {
    pub runtime: Digest,
}

#[derive(Debug, zlink::ReplyError)]
#[zlink(interface = "io.stillmade.Supervisor")]
pub enum Error {
    InvalidRequest { field: String, reason: String },
    RequestTooLarge { limit: u64 },
    OutOfOrder { phase: String },
    Busy { profile: String },
    PolicyMismatch { reason: String },
    TreeMismatch { reason: String },
    OutputRefused { path: RelativePath, refusal: Refusal },
    Ended { ending: Ending },
    StillFenced { reason: String },
    RuntimeRefused { cause: String, reason: String },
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
            Self::OutOfOrder { phase } => {
                write!(f, "the call does not fit the run's phase, which is {phase}")
            }
            Self::Busy { profile } => write!(f, "no slot of {profile} is free"),
            Self::PolicyMismatch { reason } => {
                write!(f, "the sandbox differs from its profile: {reason}")
            }
            Self::TreeMismatch { reason } => {
                write!(f, "a tree does not match its inventory: {reason}")
            }
            Self::OutputRefused { path, refusal } => write!(f, "the output {path:?} {refusal}"),
            Self::Ended { ending } => {
                write!(f, "the run was killed ({})", serde_json::json!(ending.cause))
            }
            Self::StillFenced { reason } => write!(f, "the run could not be seen empty: {reason}"),
            Self::RuntimeRefused { reason, .. }
            | Self::DiskFull { reason }
            | Self::Fault { reason } => write!(f, "{reason}"),
        }
    }
}

/// Checks commands against what `execve` and one message can carry.
pub fn check_commands(commands: &[Vec<String>]) -> Result<(), String> {
    const MAX_COMMANDS: usize = 16;
    const MAX_ARGUMENTS: usize = 16_384;
    /// Linux's `MAX_ARG_STRLEN`, less the terminator.
    const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
    const MAX_TOTAL_BYTES: usize = 512 << 10;

    let arguments = || commands.iter().flatten();
    if !(1..=MAX_COMMANDS).contains(&commands.len()) {
        Err(format!("a run has 1 to {MAX_COMMANDS} commands"))
    } else if commands.iter().any(|command| command.first().is_none_or(String::is_empty)) {
        Err("a command must start with a program".into())
    } else if arguments().any(|argument| argument.contains('\0')) {
        Err("an argument cannot contain a NUL".into())
    } else if arguments().any(|argument| argument.len() > MAX_ARGUMENT_BYTES) {
        Err(format!("an argument has at most {MAX_ARGUMENT_BYTES} bytes; pass a file instead"))
    } else if arguments().count() > MAX_ARGUMENTS {
        Err(format!("there are more than {MAX_ARGUMENTS} arguments"))
    } else if arguments().map(String::len).sum::<usize>() > MAX_TOTAL_BYTES {
        Err(format!("the arguments have more than {MAX_TOTAL_BYTES} bytes; pass a file instead"))
    } else {
        Ok(())
    }
}

impl From<Refused> for Error {
    fn from(Refused { cause, reason }: Refused) -> Self {
        Self::RuntimeRefused { cause, reason }
    }
}
