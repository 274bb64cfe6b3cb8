//! Exit statuses, and the errors that end a command early.

use std::{env, fmt::Display, path::Path};

use serde::Serialize;
use serde_json::{Value, json};
use stillmade_protocol::{
    Digest, ExecutionId, admin,
    runtime::how_to_add,
    varlink::CallError,
    worker::{DRAINING, Error, Outcome},
};

use crate::{
    output::{self, note},
    shell::this_command,
};

/// Returns from the function with a refusal, whose message is written as for `format!`.
macro_rules! refuse {
    ($($format:tt)*) => { return Err($crate::error::CommandError::refused(format!($($format)*))) };
}

pub(crate) use refuse;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExitStatus {
    Success = 0,
    Failed = 1,
    Refused = 2,
    Fault = 3,
}

impl ExitStatus {
    pub fn success_if(has_passed: bool) -> Self {
        if has_passed { Self::Success } else { Self::Failed }
    }

    /// Keeps a worker's fault, and replaces any other status with `other`.
    pub fn fault_or(self, other: Self) -> Self {
        if self == Self::Fault { self } else { other }
    }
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
    document: Option<Box<Value>>,
    /// The job that was submitted before the error, and that may still be running.
    pub execution: Option<ExecutionId>,
    pub is_connection_lost: bool,
}

impl CommandError {
    pub fn new(status: ExitStatus, message: impl Display) -> Self {
        let message = message.to_string();
        Self { status, message, document: None, execution: None, is_connection_lost: false }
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
        let message = format!(
            "job {execution} was submitted, but: {}. To see its logs, run: stillmadectl logs --follow {execution}",
            self.message
        );
        Self { status: ExitStatus::Fault, message, execution: Some(execution), ..self }
    }

    pub fn with_status(self, status: ExitStatus) -> Self {
        Self { status, ..self }
    }

    /// Sets what `--json` prints for this error.
    pub fn with_document(self, document: &impl Serialize) -> Self {
        Self { document: Some(json!(document).into()), ..self }
    }

    /// Whether this is the host interface's error with the given name, such as `NotFound`.
    pub fn is(&self, name: &str) -> bool {
        let name = format!("io.stillmade.Worker.{name}");
        self.document.as_ref().is_some_and(|error| error["error"] == name)
    }

    /// Whether this is a varlink error with the given `cause`.
    pub fn has_cause(&self, cause: impl Display) -> bool {
        let cause = cause.to_string();
        self.document.as_ref().is_some_and(|error| error["parameters"]["cause"] == cause)
    }

    /// Appends `advice` to the message, if this is a varlink error with the given `cause`.
    pub fn advise(mut self, cause: &str, advice: &str) -> Self {
        if self.has_cause(cause) {
            self.message += &format!("; {advice}");
        }
        self
    }

    pub fn report(self) -> ExitStatus {
        let name = match self.status {
            ExitStatus::Success | ExitStatus::Failed => "Failed",
            ExitStatus::Refused => "Refused",
            ExitStatus::Fault => "Fault",
        };
        let mut document = self.document.map_or(json!({"error": name}), |error| *error);
        self.execution.iter().for_each(|execution| document["execution"] = json!(execution));
        document["message"] = self.message.as_str().into();
        output::document(&document);
        note!("stillmadectl: {}", self.message);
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
        Self::new(status, explain(&error)).with_document(&error)
    }
}

/// Words the worker's error for a user of the command line.
fn explain(error: &Error) -> String {
    match error {
        // Only these two fields have the same option in every command.
        Error::InvalidRequest { field, reason } if field == "timeoutSeconds" => {
            format!("--timeout: {reason}")
        }
        Error::InvalidRequest { field, reason } if field == "idleSeconds" => {
            format!("--idle: {reason}")
        }
        Error::InvalidRequest { reason, .. } if reason.ends_with("as the subdir") => {
            format!("{error}, with --subdir")
        }
        Error::NotFound { kind, name } if kind == "runtime" && name == "base" => {
            format!("{error}; as root, run stillmadectl setup")
        }
        Error::NotFound { kind, name } if kind == "runtime" && name.parse::<Digest>().is_err() => {
            format!(
                "{error}; see stillmadectl runtime list. A job that only lacks Debian packages can name them with --with, or in its manifest. To add the runtime itself, {}",
                how_to_add(name)
            )
        }
        Error::NotFound { kind, .. } if kind == "runtime" => {
            format!("{error}; see stillmadectl runtime list")
        }
        Error::NotFound { kind, .. } if kind == "receipt" => {
            format!("{error}. If it is a project's build, name that project with --project")
        }
        Error::NotFound { kind, .. } if kind == "stored build" => {
            format!("{error}; build it once without --check")
        }
        Error::Busy { reason } if reason == DRAINING => {
            format!("{error}. To take jobs again, as root, run: stillmadectl drain --resume")
        }
        Error::Busy { .. } => {
            format!("{error}. To see the worker's load, run: stillmadectl status")
        }
        _ => error.to_string(),
    }
}

/// Converts an error from a source that `stillmadectl` reads itself. Only temporary files are
/// written then, so an I/O error points at the temporary folder.
impl From<stillmade_source::Error> for CommandError {
    fn from(error: stillmade_source::Error) -> Self {
        if !error.is_worker_fault() {
            return Error::from(error).into();
        }
        let advice =
            format!("to use a folder with more room, run: TMPDIR=FOLDER {}", this_command());
        Self::at(&env::temp_dir(), format!("{error}; {advice}"))
    }
}

impl From<admin::Error> for CommandError {
    fn from(error: admin::Error) -> Self {
        use admin::Error::{DiskFull, Fault, StillUnknown};
        let is_fault = matches!(error, Fault { .. } | DiskFull { .. } | StillUnknown { .. });
        let status = if is_fault { ExitStatus::Fault } else { ExitStatus::Refused };
        Self::new(status, &error).with_document(&error)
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

pub fn broker_lost(reason: impl Display) -> CommandError {
    let message = format!(
        "lost the broker: {reason}; see stillmadectl doctor, and journalctl -u stillmade-broker"
    );
    CommandError { is_connection_lost: true, ..CommandError::fault(message) }
}
