//! Every change to jobs, projects, grants, runtimes and admissions, and the reads that check them.
//!
//! These functions block, and know nothing of sandboxes or timers, so a test can play any order of
//! events. A function that takes the store runs its own transaction. One that takes the records is a
//! step of its caller's.

pub mod accept;
pub mod admissions;
pub mod audit;
pub mod grants;
pub mod lookup;
pub mod placements;
pub mod preconditions;
pub mod projects;
mod recovery;
pub mod results;
pub mod revisions;
pub mod runtimes;
pub mod signer;
mod storage;
pub mod submit;
