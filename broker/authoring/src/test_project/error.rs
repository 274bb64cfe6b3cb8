//! Tells a fault of the package under test from a fault of the worker.

use std::fmt::Display;

use stillmade_domain::Cause;
use stillmade_jobs::FIND_HIDDEN_STAGE;
use stillmade_protocol::worker::{Error, Failure};

use crate::client::FinishedJob;

pub enum TestError {
    Package(TestFinding),
    /// The worker or the request is at fault, so nothing was learned about the package.
    Worker(Error),
}

pub struct TestFinding {
    /// The cause of the job's failure, if a job failed.
    pub cause: Option<Cause>,
    /// The detail goes into a signed report, so it never quotes the package's output.
    pub detail: String,
    pub evidence: Option<String>,
}

impl From<Error> for TestError {
    fn from(error: Error) -> Self {
        Self::Worker(error)
    }
}

impl TestError {
    pub fn package(detail: impl Display) -> Self {
        Self::Package(TestFinding { cause: None, detail: detail.to_string(), evidence: None })
    }

    pub fn with_evidence(detail: impl Display, evidence: String) -> Self {
        Self::Package(TestFinding {
            cause: None,
            detail: detail.to_string(),
            evidence: Some(evidence),
        })
    }

    pub(super) fn of_job(what: &str, failure: &Failure, ended: &FinishedJob) -> Self {
        // The stage that hides files fails only if the baseline names a path that does not exist.
        if failure.stage.as_deref() == Some(FIND_HIDDEN_STAGE) && failure.cause == Cause::ExitStatus
        {
            let reason = ended.conclusion.stderr.text.trim().trim_start_matches("stillmade: ");
            return Error::invalid("baseline.program", reason).into();
        }
        Self::of_failure(what, &failure.cause, ended.evidence())
    }

    pub(super) fn of_failure(what: &str, cause: &str, evidence: String) -> Self {
        let detail = format!("{what} failed ({cause})");
        Self::Package(TestFinding { cause: cause.parse().ok(), detail, evidence: Some(evidence) })
    }
}

/// Blames the package unless `condition` holds.
pub fn ensure(condition: bool, detail: impl Display) -> Result<(), TestError> {
    if condition { Ok(()) } else { Err(TestError::package(detail)) }
}

/// Checks that the worker refused a request, in the way that `is_expected` recognises.
pub fn ensure_refused<T>(
    result: Result<T, Error>,
    is_expected: fn(&Error) -> bool,
    detail: &str,
) -> Result<(), TestError> {
    match result {
        Err(error) if !is_expected(&error) => Err(error.into()),
        result => ensure(result.is_err(), detail),
    }
}

/// Says whether a step that may fail has succeeded. Only a fault of the worker is an error.
pub fn succeeded<T>(result: Result<T, TestError>) -> Result<bool, TestError> {
    match result {
        Err(error @ TestError::Worker(_)) => Err(error),
        result => Ok(result.is_ok()),
    }
}
