//! Turns every failure into an error of the supervisor's varlink interface, naming the step that
//! failed.

use std::{fmt::Display, io};

use stillmade_policy::verdict::Mismatch;
use stillmade_protocol::journal;
pub use stillmade_protocol::supervisor::Error;
use tracing::error;

pub type Result<T> = std::result::Result<T, Error>;

pub trait Context<T> {
    /// Turns an error into a fault with the message "cannot STEP: ERROR".
    fn context(self, step: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, step: impl Display) -> Result<T> {
        self.map_err(|error| Error::Fault { reason: format!("cannot {step}: {error}") })
    }
}

/// Classifies a failed write. A full disk has its own error, because a later attempt can succeed.
pub fn storage(step: impl Display, error: io::Error) -> Error {
    let reason = format!("cannot {step}: {error}");
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::DiskFull { reason },
        _ => Error::Fault { reason },
    }
}

pub fn mismatch(mismatch: Mismatch) -> Error {
    let reason = mismatch.to_string();
    error!(
        message_id = journal::POLICY_MISMATCH,
        stillmade_reason = reason,
        "The sandbox differs from its profile: {reason}",
    );
    Error::PolicyMismatch { reason }
}

/// Runs disk work on a thread, because every run's deadline depends on a responsive event loop.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("finish work on a thread")?
}
