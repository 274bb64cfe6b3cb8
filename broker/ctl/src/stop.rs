//! Exit statuses, and the errors that end a command early.

use std::{fmt::Display, io, path::Path};

use serde_json::{Value, json};
use stillmade_protocol::{
    varlink::CallError,
    worker::{Error, Outcome},
};

use crate::output::Output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    Failed = 1,
    Refused = 2,
    Fault = 3,
}

impl From<Outcome> for Status {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Success,
            Outcome::Failed | Outcome::Cancelled => Self::Failed,
            Outcome::Interrupted | Outcome::Faulted | Outcome::Unknown => Self::Fault,
        }
    }
}

pub struct Stop {
    pub status: Status,
    pub message: String,
    /// The varlink error, where the fault has one.
    error: Option<Box<Error>>,
}

impl Stop {
    pub fn new(status: Status, message: impl Display) -> Self {
        Self { status, message: message.to_string(), error: None }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(Status::Refused, message)
    }

    /// For a fault in one of the caller's own files.
    pub fn at<E: Display>(path: &Path) -> impl Fn(E) -> Self {
        move |error| Self::refused(format!("{}: {error}", path.display()))
    }

    pub fn report(self, output: Output) -> Status {
        let name = match self.status {
            Status::Success | Status::Failed => "Failed",
            Status::Refused => "Refused",
            Status::Fault => "Fault",
        };
        let mut document: Value = self.error.map_or(json!({"error": name}), |error| json!(error));
        document["message"] = self.message.as_str().into();
        output.document(&document);
        output.note(format!("stillmadectl: {}", self.message));
        self.status
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        let status =
            if matches!(error, Error::Fault { .. }) { Status::Fault } else { Status::Refused };
        Self { status, message: error.to_string(), error: Some(error.into()) }
    }
}

impl From<CallError<Error>> for Stop {
    fn from(error: CallError<Error>) -> Self {
        match error {
            CallError::Refused(error) => error.into(),
            CallError::Lost(error) => lost(error),
        }
    }
}

pub fn lost(error: io::Error) -> Stop {
    Stop::new(
        Status::Fault,
        format!("lost the broker: {error}; see journalctl -u stillmade-broker"),
    )
}
