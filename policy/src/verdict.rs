//! Checks that a sandbox matches its profile. The inputs are the kernel's own reports, because
//! systemd silently skips settings that it cannot apply.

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

/// Proof that a gate is alone, unprivileged and in its own namespaces. The supervisor needs this
/// proof to enter those namespaces, because a mount meant for the job could otherwise land on the
/// worker.
#[must_use]
pub struct Isolated(());

/// Proof that an isolated gate sees the allowed mounts and no others. Releasing a gate requires
/// this proof.
#[must_use]
pub struct Enclosed(());

fn expect(what: &str, found: &str, wanted: &str) -> Result<(), Mismatch> {
    if found == wanted {
        return Ok(());
    }
    Err(Mismatch(format!("{what} is {found:?}, not {wanted:?}")))
}
