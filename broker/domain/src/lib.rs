//! The broker's rules, as types and pure decisions. Nothing here does I/O or reads a clock.

mod cause;
mod job_error;

pub use cause::Cause;
pub use job_error::JobError;
