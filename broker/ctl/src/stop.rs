//! Exit statuses, and the errors that end a command early.

use std::{fmt::Display, io, path::Path};

use serde::Serialize;
use serde_json::{Value, json};
use stillmade_protocol::{
    ExecutionId, admin,
    varlink::CallError,
    worker::{Error, Outcome},
};

use crate::output::Output;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
    /// What `--json` prints: the varlink error or the failed job, if there is one.
    error: Option<Box<Value>>,
    pub execution: Option<ExecutionId>,
}

impl Stop {
    pub fn new(status: Status, message: impl Display) -> Self {
        Self { status, message: message.to_string(), error: None, execution: None }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(Status::Refused, message)
    }

    /// Refuses the request because of a problem with one of the caller's files.
    pub fn at<E: Display>(path: &Path) -> impl Fn(E) -> Self {
        move |error| Self::refused(format!("{}: {error}", path.display()))
    }

    /// Marks an error that came after a job was submitted. The request was not refused, and the
    /// caller needs the job's ID to find the result.
    pub fn after_submitting(self, execution: ExecutionId) -> Self {
        let message = format!("job {execution} was submitted, but: {}", self.message);
        Self { status: Status::Fault, message, execution: Some(execution), ..self }
    }

    fn of_error(error: impl Display + Serialize, status: Status) -> Self {
        Self { error: Some(json!(error).into()), ..Self::new(status, error) }
    }

    /// Reports a job that did not succeed. `--json` prints `job` as the document.
    pub fn of_job(outcome: Outcome, message: String, job: &impl Serialize) -> Self {
        Self { error: Some(json!(job).into()), ..Self::new(outcome.into(), message) }
    }

    /// Whether this is a varlink error with the given `cause`.
    pub fn has_cause(&self, cause: &str) -> bool {
        self.error.as_ref().is_some_and(|error| error["parameters"]["cause"] == cause)
    }

    /// Appends `advice` to the message, if this is a varlink error with the given `cause`.
    pub fn advise(mut self, cause: &str, advice: &str) -> Self {
        if self.has_cause(cause) {
            self.message += &format!("; {advice}");
        }
        self
    }

    pub fn report(self, output: Output) -> Status {
        let name = match self.status {
            Status::Success | Status::Failed => "Failed",
            Status::Refused => "Refused",
            Status::Fault => "Fault",
        };
        let mut document = self.error.map_or(json!({"error": name}), |error| *error);
        self.execution.iter().for_each(|execution| document["execution"] = json!(execution));
        document["message"] = self.message.as_str().into();
        output.document(&document);
        output.note(format!("stillmadectl: {}", self.message));
        self.status
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Fault { .. } | Error::DiskFull { .. } => Status::Fault,
            Error::CheckpointFailed { .. } => Status::Failed,
            _ => Status::Refused,
        };
        let advice = match &error {
            Error::NotFound { kind, name } if kind == "runtime" && name == "base" => {
                "; as root, run stillmadectl setup"
            }
            Error::NotFound { kind, .. } if kind == "runtime" => {
                "; see stillmadectl runtime list. Root adds one with runtime build and runtime install"
            }
            Error::NotFound { kind, .. } if kind == "stored build" => {
                "; build it once without --check"
            }
            _ => "",
        };
        let message = match &error {
            Error::InvalidRequest { field, reason } if let Some(flag) = flag_of(field) => {
                format!("{flag}: {reason}")
            }
            _ => format!("{error}{advice}"),
        };
        Self { message, ..Self::of_error(error, status) }
            .advise("not-admitted", "see stillmadectl package status, or give --development")
    }
}

/// Returns the option that sets a request's field, for the fields that have the same option in
/// every command.
fn flag_of(field: &str) -> Option<&'static str> {
    match field {
        "timeoutSeconds" => Some("--timeout"),
        "idleSeconds" => Some("--idle"),
        _ => None,
    }
}

/// Converts an error from a source that `stillmadectl` reads itself. Only temporary files are
/// written then, so an I/O error points at the temporary folder.
impl From<stillmade_source::Error> for Stop {
    fn from(error: stillmade_source::Error) -> Self {
        if !error.is_worker_fault() {
            return Error::from(error).into();
        }
        Self::at(&std::env::temp_dir())(format!("{error}; set TMPDIR to a folder with more room"))
    }
}

impl From<admin::Error> for Stop {
    fn from(error: admin::Error) -> Self {
        use admin::Error::{DiskFull, Fault, StillUnknown};
        let is_fault = matches!(error, Fault { .. } | DiskFull { .. } | StillUnknown { .. });
        Self::of_error(error, if is_fault { Status::Fault } else { Status::Refused })
    }
}

impl<E: Into<Stop>> From<CallError<E>> for Stop {
    fn from(error: CallError<E>) -> Self {
        match error {
            CallError::Refused(error) => error.into(),
            CallError::Lost(error) => lost(error),
        }
    }
}

pub fn lost(error: io::Error) -> Stop {
    Stop::new(
        Status::Fault,
        format!(
            "lost the broker: {error}; see stillmadectl doctor, and journalctl -u stillmade-broker"
        ),
    )
}
