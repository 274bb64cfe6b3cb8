//! The broker's rules, as types and pure decisions. Nothing here does I/O or reads a clock.
//!
//! `docs/glossary.md` defines the project's terms.

pub mod backlog;
mod cause;
mod claim;
mod job_error;
mod preconditions;
pub mod queue;
pub mod quota;
mod runtime;

pub use cause::Cause;
pub use claim::{Editor, JobClaim};
pub use job_error::JobError;
pub use preconditions::{CurrentState, Preconditions, grant_expired};
pub use runtime::{InstallPhase, RuntimeVersion};
