//! How much a project may store and fetch.

use stillmade_policy::INTERACTIVE;
use stillmade_protocol::worker::{Error, Failure, Object, Project, Traffic};

use crate::cause::Cause;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QuotaRule {
    /// The project must stay within its quota. A project that is already over its quota may still
    /// make changes that add nothing.
    Strict,
    /// A recovery point may exceed the quota, but only once and by one capture. Otherwise assets
    /// that carry over, or one crash after another, could fill the disk.
    RecoveryPoint,
}

impl QuotaRule {
    pub fn check(self, project: &Project, added_bytes: u64) -> Result<(), Error> {
        let (limit, stored) = (project.storage_quota_bytes, project.stored_bytes);
        let needed = stored + added_bytes;
        let fits = match self {
            Self::Strict => added_bytes == 0 || needed <= limit,
            Self::RecoveryPoint => {
                stored <= limit && needed <= limit.saturating_add(INTERACTIVE.outputs.total_bytes)
            }
        };
        if fits { Ok(()) } else { Err(Error::QuotaExceeded { limit, needed }) }
    }
}

/// What a job's output values count for in a quota.
pub fn value_bytes(outputs: &Object) -> u64 {
    outputs.values().map(|value| value.to_string().len() as u64).sum()
}

/// `taken` is what the project's fetches have used in the last 24 hours, and what they have reserved.
pub fn check_traffic(
    taken: [Traffic; 2],
    wanted: Traffic,
    allowance: Traffic,
) -> Result<(), Failure> {
    let [measured, reserved] = taken;
    for (unit, needed, used, limit) in [
        ("requests", wanted.requests, measured.requests + reserved.requests, allowance.requests),
        ("bytes", wanted.bytes, measured.bytes + reserved.bytes, allowance.bytes),
    ] {
        if used + needed > limit {
            let failure = Cause::AllowanceUsed.failure(format!(
                "the fetch could take {needed} {unit}, and {used} of the {limit} for 24 hours are \
                 used or reserved; wait, lower its limits, or have the admin raise the allowance"
            ));
            return Err(Failure { stage: Some("acquire".into()), ..failure });
        }
    }
    Ok(())
}
