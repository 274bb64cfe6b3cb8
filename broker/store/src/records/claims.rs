//! Which broker drives each unfinished job.

use std::io;

use serde::Deserialize;
use stillmade_domain::JobClaim;
use stillmade_protocol::RunId;
use stillmade_receipt::Bindings;

use super::connection::{Records, queries};

/// An unfinished job that another broker left, or that a backup brought.
#[derive(Deserialize)]
pub struct OrphanedJob {
    pub bindings: Bindings,
    pub last_run: Option<RunId>,
    /// The epoch of the last claim on the job, or 0 if the job has none.
    pub epoch: u64,
}

queries!(claims: Claims);

impl Claims<'_> {
    /// Returns whether `claim` is the job's claim, after letting it replace one of a lower epoch.
    /// A job that has ended cannot be claimed.
    #[must_use = "whoever has lost the claim must change nothing about the job"]
    pub fn assert(&self, claim: &JobClaim) -> io::Result<bool> {
        let values = (claim.execution, &claim.owner, claim.epoch);
        let sql = "INSERT INTO claims
                   SELECT id, ?2, ?3 FROM executions WHERE id = ?1 AND ended_at IS NULL
                   ON CONFLICT DO UPDATE SET owner = ?2, epoch = ?3 WHERE epoch < ?3";
        self.db.run(sql, values)?;
        let sql = "SELECT 1 FROM claims WHERE execution = ? AND owner = ? AND epoch = ?";
        self.db.exists(sql, values)
    }

    /// The unfinished jobs that `owner` has no claim on, oldest first.
    pub fn not_owned_by(&self, owner: &str) -> io::Result<Vec<OrphanedJob>> {
        let sql = "SELECT json_object('bindings', json(bindings), 'last_run', run,
                                      'epoch', coalesce(epoch, 0))
                   FROM executions INDEXED BY unfinished_executions
                   LEFT JOIN claims ON execution = id
                   WHERE ended_at IS NULL AND owner IS NOT ? ORDER BY executions.rowid";
        self.db.all(sql, [owner])
    }
}
