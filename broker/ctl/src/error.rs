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
pub enum ExitStatus {
    Success = 0,
    Failed = 1,
    Refused = 2,
    Fault = 3,
}

impl From<Outcome> for ExitStatus {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Success,
            Outcome::Failed | Outcome::Cancelled => Self::Failed,
            Outcome::Interrupted | Outcome::Faulted | Outcome::Unknown => Self::Fault,
        }
    }
}

pub type Result<T, E = CommandError> = std::result::Result<T, E>;

/// An error that ends the command, with the exit status to end it with.
pub struct CommandError {
    pub status: ExitStatus,
    pub message: String,
    /// What `--json` prints: the varlink error or the failed job, if there is one.
    error: Option<Box<Value>>,
    pub execution: Option<ExecutionId>,
}

impl CommandError {
    pub fn new(status: ExitStatus, message: impl Display) -> Self {
        Self { status, message: message.to_string(), error: None, execution: None }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(ExitStatus::Refused, message)
    }

    pub fn fault(message: impl Display) -> Self {
        Self::new(ExitStatus::Fault, message)
    }

    /// Refuses the request because of a problem with one of the caller's files.
    pub fn at(path: &Path, problem: impl Display) -> Self {
        Self::refused(format!("{}: {problem}", path.display()))
    }

    /// Marks an error that came after a job was submitted. The request was not refused, and the
    /// caller needs the job's ID to find the result.
    pub fn after_submitting(self, execution: ExecutionId) -> Self {
        let message = format!("job {execution} was submitted, but: {}", self.message);
        Self { status: ExitStatus::Fault, message, execution: Some(execution), ..self }
    }

    fn of_error(error: impl Display + Serialize, status: ExitStatus) -> Self {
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

    pub fn report(self, output: Output) -> ExitStatus {
        let name = match self.status {
            ExitStatus::Success | ExitStatus::Failed => "Failed",
            ExitStatus::Refused => "Refused",
            ExitStatus::Fault => "Fault",
        };
        let mut document = self.error.map_or(json!({"error": name}), |error| *error);
        self.execution.iter().for_each(|execution| document["execution"] = json!(execution));
        document["message"] = self.message.as_str().into();
        output.document(&document);
        output.note(format!("stillmadectl: {}", self.message));
        self.status
    }
}

pub trait AtPath<T> {
    /// Turns an error into a refusal that names the file, as [`CommandError::at`] does.
    fn at_path(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> AtPath<T> for Result<T, E> {
    fn at_path(self, path: &Path) -> Result<T> {
        self.map_err(|error| CommandError::at(path, error))
    }
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Fault { .. } | Error::DiskFull { .. } => ExitStatus::Fault,
            Error::CheckpointFailed { .. } => ExitStatus::Failed,
            _ => ExitStatus::Refused,
        };
        let advice = match &error {
            Error::NotFound { kind, name } if kind == "runtime" && name == "base" => {
                "; as root, run stillmadectl setup"
            }
            Error::NotFound { kind, .. } if kind == "runtime" => {
                "; see stillmadectl runtime list. To add one, as root, run stillmadectl runtime build NAME and then stillmadectl runtime install NAME"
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
        Self { message, ..Self::of_error(error, status) }.advise(
            "not-admitted",
            "see stillmadectl package status PACKAGE, or give --development",
        )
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
impl From<stillmade_source::Error> for CommandError {
    fn from(error: stillmade_source::Error) -> Self {
        if !error.is_worker_fault() {
            return Error::from(error).into();
        }
        Self::at(&std::env::temp_dir(), format!("{error}; set TMPDIR to a folder with more room"))
    }
}

impl From<admin::Error> for CommandError {
    fn from(error: admin::Error) -> Self {
        use admin::Error::{DiskFull, Fault, StillUnknown};
        let is_fault = matches!(error, Fault { .. } | DiskFull { .. } | StillUnknown { .. });
        Self::of_error(error, if is_fault { ExitStatus::Fault } else { ExitStatus::Refused })
    }
}

impl<E: Into<CommandError>> From<CallError<E>> for CommandError {
    fn from(error: CallError<E>) -> Self {
        match error {
            CallError::Refused(error) => error.into(),
            CallError::Lost(error) => broker_lost(error),
        }
    }
}

pub fn broker_lost(error: io::Error) -> CommandError {
    CommandError::fault(format!(
        "lost the broker: {error}; see stillmadectl doctor, and journalctl -u stillmade-broker"
    ))
}
