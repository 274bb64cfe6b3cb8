//! A broker's right to drive a job.

use stillmade_protocol::ExecutionId;

/// Each transaction that changes a job first checks its claim. Once a claim of a higher epoch has
/// been recorded, the earlier owner can neither dispatch the job nor have anything accepted for it.
#[derive(Clone, Debug)]
pub struct JobClaim {
    pub execution: ExecutionId,
    /// A name that the broker chooses at random each time it starts.
    pub owner: String,
    pub epoch: u64,
}
