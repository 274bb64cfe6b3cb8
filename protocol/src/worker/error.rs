//! The messages and constructors of the interface's errors.

use std::{fmt, io};

use super::generated::{Error, Failure};
use crate::{json, runtime::Refusal};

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
            Self::StaleRevision { current: Some(current) } => {
                write!(
                    f,
                    "the request is for another revision than the placement's current one, {current}"
                )
            }
            Self::StaleRevision { current: None } => {
                write!(f, "the request names a revision, and the placement has none")
            }
            Self::PlacementBlocked { execution } => {
                write!(
                    f,
                    "job {execution} may still be running there; as root, run stillmadectl resolve {execution}"
                )
            }
            Self::ResultSuperseded { execution, reason } => {
                write!(f, "the result of job {execution} no longer holds: its {reason} changed")
            }
            Self::ResultExpired { execution, .. } => {
                write!(f, "the result of job {execution} is no longer kept; its receipt is")
            }
            Self::CursorExpired { oldest } => write!(
                f,
                "the events up to {oldest} are gone; read the project again, and go on from there"
            ),
            Self::QuotaExceeded { limit, needed } => {
                write!(
                    f,
                    "the project would store {needed} bytes, and its quota is {limit}; delete revisions, assets or results, or raise it"
                )
            }
            Self::DiskFull { reason } => {
                write!(
                    f,
                    "{reason}; free some space, as with stillmadectl gc, and try again; stillmadectl status says how much"
                )
            }
            Self::DesktopExecutionRequired { code, reason } => write!(f, "{code}: {reason}"),
            Self::ToolUnavailable { tool, reason } => write!(f, "{tool} cannot run here: {reason}"),
            Self::Busy { reason } => write!(f, "{reason}; try again later"),
            Self::SourceRefused { reason, .. }
            | Self::IdentityMismatch { reason, .. }
            | Self::GrantRefused { reason, .. }
            | Self::StateMismatch { reason }
            | Self::PlacementChanged { reason }
            | Self::CheckpointFailed { reason, .. }
            | Self::SessionRefused { reason, .. }
            | Self::NotAdmitted { reason, .. }
            | Self::AuthoringRefused { reason, .. }
            | Self::RuntimeRefused { reason, .. }
            | Self::LayerRefused { reason, .. }
            | Self::Fault { reason } => write!(f, "{reason}"),
        }
    }
}

impl Error {
    pub fn not_found(kind: &str, name: impl fmt::Display) -> Self {
        Self::NotFound { kind: kind.into(), name: json::shorten(name) }
    }

    pub fn session(cause: &str, reason: impl fmt::Display) -> Self {
        Self::SessionRefused { cause: cause.into(), reason: reason.to_string() }
    }

    pub fn needs_development(reason: impl fmt::Display) -> Self {
        let reason = format!("{reason}, and the request is not marked as development");
        Self::NotAdmitted { cause: "not-admitted".into(), reason }
    }

    pub fn authoring(cause: &str, reason: impl fmt::Display) -> Self {
        Self::AuthoringRefused { cause: cause.into(), reason: reason.to_string() }
    }

    pub fn desktop_required(reason: &str) -> Self {
        let code = "DESKTOP_EXECUTION_REQUIRED".into();
        Self::DesktopExecutionRequired { code, reason: reason.into() }
    }

    pub fn of_checkpoint(Failure { cause, message, .. }: Failure) -> Self {
        Self::CheckpointFailed { cause, reason: message }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { cause, reason }: Refusal) -> Self {
        Self::RuntimeRefused { cause, reason }
    }
}

/// The broker opens no file that a caller names, so an I/O error is never the caller's fault.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let reason = format!("the worker's storage failed: {error}");
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull { reason },
            _ => Self::Fault { reason: reason + "; see stillmadectl doctor and stillmadectl fsck" },
        }
    }
}
