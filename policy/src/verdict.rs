//! Compares what the kernel reports with a profile. The inputs are the kernel's own texts.

mod limits;
mod mounts;
mod process;

pub use limits::{LimitFiles, SERVICE_LIMITS, limits};
pub use mounts::{MountTables, mounts, surplus_mounts};
pub use process::{JOINABLE, NAMESPACES, Namespace, Powers, Process, process};

/// How a sandbox differs from its profile.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(String);

/// Proof that a gate is alone, unprivileged and in namespaces of its own. Entering those
/// namespaces requires it, or a mount meant for the job could land on the worker.
#[must_use]
pub struct Isolated(());

/// Proof that an isolated gate sees the allowed mounts and no other. Releasing it requires this.
#[must_use]
pub struct Enclosed(());

fn expect(what: &str, found: &str, wanted: &str) -> Result<(), Mismatch> {
    if found == wanted {
        return Ok(());
    }
    Err(Mismatch(format!("{what} is {found:?}, not {wanted:?}")))
}
