//! The types of `io.stillmade.Admin`, which are generated from its `.varlink` file.

use std::{fmt, io};

use crate::{json, worker};

include!(concat!(env!("OUT_DIR"), "/admin.rs"));

pub const SOCKET: &str = "/run/stillmade/admin.sock";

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
