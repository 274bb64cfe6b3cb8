//! What ended jobs have returned. A result expires, while its job and its receipt stay.

use std::io;

use jiff::Timestamp;
use stillmade_domain::quota::value_bytes;
use stillmade_protocol::{Digest, ExecutionId, worker::Conclusion};

use super::connection::{Records, queries};

/// Selects the results that ended by `?1` and may expire. The last result of each operation in a
/// placement stays, and so does a result whose outcome is unknown.
const EXPIRED: &str = "
    SELECT id FROM results CROSS JOIN executions ON id = execution WHERE ended_at <= ?1
      AND id NOT IN (SELECT execution FROM applied_inputs WHERE execution NOT NULL)
      AND id NOT IN (SELECT execution FROM unknowns)";

queries!(results: Results);

impl Results<'_> {
    /// If the job's project or placement has been deleted, the result belongs to neither.
    pub fn add(&self, job: ExecutionId, conclusion: &Conclusion) -> io::Result<()> {
        let sql = "INSERT INTO results SELECT id, projects.name, placements.name, ?, ?
                   FROM executions LEFT JOIN projects ON projects.name = executions.project
                   LEFT JOIN placements
                       ON (placements.project, placements.name) = (executions.project, placement)
                   WHERE id = ?";
        self.db.run(sql, (conclusion, value_bytes(&conclusion.outputs), job))
    }

    pub fn get(&self, job: ExecutionId) -> io::Result<Option<Conclusion>> {
        self.db.one("SELECT conclusion FROM results WHERE execution = ?", [job])
    }

    /// Lists the latest jobs that ran a program and succeeded, each with its package if it had one.
    pub fn latest_runs(&self, count: usize) -> io::Result<Vec<(ExecutionId, Option<Digest>)>> {
        let sql = "SELECT json_array(id, bindings ->> 'package') FROM results
                   CROSS JOIN executions ON id = execution
                   WHERE bindings ->> 'claim' = 'run' AND conclusion ->> 'outcome' = 'succeeded'
                   ORDER BY results.rowid DESC LIMIT ?";
        self.db.all(sql, [count])
    }

    pub fn delete(&self, job: ExecutionId) -> io::Result<()> {
        self.db.run("DELETE FROM results WHERE execution = ?", [job])
    }

    /// The job whose result answers requests with this cache key.
    pub fn cached(&self, key: Digest) -> io::Result<Option<ExecutionId>> {
        self.db.one("SELECT json_quote(execution) FROM cached WHERE key = ?", [key])
    }

    pub fn cache(&self, key: Digest, job: ExecutionId) -> io::Result<()> {
        self.db.run("REPLACE INTO cached VALUES (?, ?)", (key, job))
    }

    /// The job in which a desktop tool passed its acceptance check.
    pub fn tool_acceptance(&self, subject: Digest) -> io::Result<Option<ExecutionId>> {
        self.db.one("SELECT json_quote(execution) FROM acceptances WHERE subject = ?", [subject])
    }

    pub fn set_tool_acceptance(&self, subject: Digest, job: Option<ExecutionId>) -> io::Result<()> {
        match job {
            Some(job) => self.db.run("REPLACE INTO acceptances VALUES (?, ?)", (subject, job)),
            None => self.db.run("DELETE FROM acceptances WHERE subject = ?", [subject]),
        }
    }

    pub(crate) fn expired(&self, cutoff: Timestamp) -> io::Result<Vec<ExecutionId>> {
        self.db.all(&format!("SELECT json_quote(id) FROM ({EXPIRED})"), [cutoff.as_second()])
    }

    /// Deletes results from the end of `expired` until the batch is full, and returns how many.
    /// Each is looked at again, since the list may be out of date.
    pub(crate) fn expire_batch(
        &self,
        expired: &mut Vec<ExecutionId>,
        cutoff: Timestamp,
    ) -> io::Result<u64> {
        let sql = format!("DELETE FROM results WHERE execution IN ({EXPIRED} AND id = ?2)");
        let mut count = 0;
        while let Some(job) = expired.pop_if(|_| !self.db.is_batch_full()) {
            count += self.db.execute(&sql, (cutoff.as_second(), job))?;
        }
        Ok(count)
    }
}
