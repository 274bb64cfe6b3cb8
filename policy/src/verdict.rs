//! Checks that a sandbox matches its profile. The inputs are the kernel's own reports, because
//! systemd silently skips settings that it cannot apply.

mod limits;
mod mismatch;
mod mounts;
mod process;

pub use limits::{LimitFiles, SERVICE_LIMITS, limits};
pub use mismatch::Mismatch;
pub use mounts::{Enclosed, MountTables, mounts, surplus_mounts};
pub use process::{Isolated, JOINABLE, NAMESPACES, Namespace, Powers, Process, process};
