//! The outcome and cause of whatever keeps a job from succeeding.

use std::{fmt::Display, io};

use stillmade_protocol::{
    supervisor,
    varlink::CallError,
    worker::{Error, Failure, Outcome},
};

use crate::cause::Cause;

#[derive(Clone, Debug)]
pub struct JobError {
    pub outcome: Outcome,
    pub failure: Failure,
}

impl JobError {
    pub fn new(outcome: Outcome, cause: Cause, message: impl Display) -> Self {
        let retryable = matches!(outcome, Outcome::Interrupted | Outcome::Faulted);
        Self { outcome, failure: Failure { retryable, ..cause.failure(message) } }
    }

    pub fn cancelled() -> Self {
        Self::new(Outcome::Cancelled, Cause::Cancelled, "the job was cancelled")
    }

    /// Whether the host asked for the job to stop. The outcome does not tell, because a lost grant
    /// or a conflict also ends a job as cancelled.
    pub fn is_cancellation(&self) -> bool {
        self.failure.cause == Cause::Cancelled
    }

    pub fn fault(message: impl Display) -> Self {
        Self::new(Outcome::Faulted, Cause::WorkerFault, message)
    }

    pub fn broker_restarted() -> Self {
        let message = "the broker stopped before the job ended; its result was not accepted";
        Self::new(Outcome::Interrupted, Cause::BrokerRestarted, message)
    }

    /// This error is not retryable, because the job may have been accepted after the backup.
    pub fn restored_unfinished() -> Self {
        let message =
            "the job had not ended when the backup was made; a later one may have its result";
        Self { outcome: Outcome::Interrupted, failure: Cause::RestoredUnfinished.failure(message) }
    }

    pub fn supervisor_lost() -> Self {
        let message = "the supervisor stopped before the job ended; its result was not accepted";
        Self::new(Outcome::Interrupted, Cause::SupervisorLost, message)
    }

    pub fn end_not_observed(reason: impl Display) -> Self {
        let message =
            format!("the job's processes may still exist: {reason}; see stillmadectl resolve");
        Self::new(Outcome::Unknown, Cause::EndNotObserved, message)
    }
}

impl From<Failure> for JobError {
    fn from(failure: Failure) -> Self {
        // A capture reports the worker's faults as failures, because a session goes on after them.
        let outcome = match failure.cause.parse() {
            Ok(Cause::DiskFull | Cause::StorageFault) => Outcome::Faulted,
            _ => Outcome::Failed,
        };
        Self { outcome, failure }
    }
}

impl From<io::Error> for JobError {
    fn from(error: io::Error) -> Self {
        Error::from(error).into()
    }
}

/// Whatever would have refused a job at submission ends the job if it happens later.
impl From<Error> for JobError {
    fn from(error: Error) -> Self {
        let (outcome, cause) = match &error {
            Error::GrantRefused { cause, .. }
            | Error::RuntimeRefused { cause, .. }
            | Error::NotAdmitted { cause, .. } => {
                return Self { outcome: Outcome::Cancelled, failure: Failure::new(cause, &error) };
            }
            Error::LayerRefused { cause, .. } => {
                let retryable =
                    *cause == Cause::MirrorUnreachable || *cause == Cause::MirrorMismatch;
                return Failure { retryable, ..Failure::new(cause, &error) }.into();
            }
            Error::StaleRevision { .. } => (Outcome::Cancelled, Cause::StaleRevision),
            Error::PlacementChanged { .. } => (Outcome::Cancelled, Cause::PlacementChanged),
            Error::PlacementBlocked { .. } => (Outcome::Cancelled, Cause::PlacementBlocked),
            Error::QuotaExceeded { .. } => (Outcome::Failed, Cause::StorageQuota),
            Error::DiskFull { .. } => (Outcome::Faulted, Cause::DiskFull),
            Error::Fault { .. } => (Outcome::Faulted, Cause::StorageFault),
            _ => (Outcome::Faulted, Cause::WorkerFault),
        };
        Self::new(outcome, cause, &error)
    }
}

impl From<CallError<supervisor::Error>> for JobError {
    fn from(error: CallError<supervisor::Error>) -> Self {
        use supervisor::Error::{DiskFull, PolicyMismatch, TreeMismatch};
        let cause = match error {
            CallError::Lost(_) => return Self::supervisor_lost(),
            CallError::Refused(PolicyMismatch { .. }) => Cause::PolicyMismatch,
            CallError::Refused(TreeMismatch { .. }) => Cause::StorageFault,
            CallError::Refused(DiskFull { .. }) => Cause::DiskFull,
            CallError::Refused(_) => Cause::WorkerFault,
        };
        Self::new(Outcome::Faulted, cause, error)
    }
}
