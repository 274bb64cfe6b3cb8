//! Jobs, with their results and receipts. Bindings and warrants are kept without being read.

use std::io;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use stillmade_protocol::{
    Digest, ExecutionId, Label, RequestId, RunId,
    admin::UnknownJob,
    worker::{Conclusion, JobResult, ListJobs, Object, PAGE, Receipt},
};

use super::Records;

/// A job as it was submitted.
pub struct Execution<'a, B, W> {
    pub id: ExecutionId,
    pub request_id: Option<&'a RequestId>,
    pub request_digest: Digest,
    pub project: Option<&'a Label>,
    pub placement: Option<&'a Label>,
    pub warrant: Option<&'a W>,
    pub bindings: &'a B,
    pub request: Option<&'a str>,
}

#[derive(Deserialize)]
pub struct Unfinished<B> {
    pub bindings: B,
    pub run: Option<RunId>,
}

/// A receipt's place in the chain.
#[derive(Clone, Copy, Deserialize)]
pub struct Head {
    pub sequence: u64,
    pub digest: Digest,
}

/// What a job's output values count for in a quota.
pub fn value_bytes(outputs: &Object) -> u64 {
    outputs.values().map(|value| value.to_string().len() as u64).sum()
}

impl Records<'_> {
    /// The job that has this request ID, and the digest of its request.
    pub fn request(&self, id: &RequestId) -> io::Result<Option<(ExecutionId, Digest)>> {
        self.one("SELECT json_array(id, request_digest) FROM executions WHERE request_id = ?", [id])
    }

    pub fn add_execution(&self, job: Execution<impl Serialize, impl Serialize>) -> io::Result<()> {
        let Execution { id, request_id, request_digest, project, placement, .. } = job;
        let Execution { warrant, bindings, request, .. } = job;
        self.execute(
            "INSERT INTO executions VALUES (?, ?, ?, ?, ?, NULL, NULL, ?, ?, ?)",
            (id, request_id, request_digest, project, placement, warrant, bindings, request),
        )
        .map(drop)
    }

    pub fn bindings<B: DeserializeOwned>(&self, id: ExecutionId) -> io::Result<Option<B>> {
        self.one("SELECT bindings FROM executions WHERE id = ?", [id])
    }

    /// The parameters that it was submitted with.
    pub fn parameters<P: DeserializeOwned>(&self, id: ExecutionId) -> io::Result<Option<P>> {
        Ok(self.one("SELECT request FROM executions WHERE id = ?", [id])?.flatten())
    }

    pub fn cached(&self, key: Digest) -> io::Result<Option<ExecutionId>> {
        self.one("SELECT json_quote(execution) FROM cached WHERE key = ?", [key])
    }

    /// For as long as the job's result is kept.
    pub fn cache(&self, key: Digest, id: ExecutionId) -> io::Result<()> {
        self.execute("REPLACE INTO cached VALUES (?, ?)", (key, id)).map(drop)
    }

    pub fn acceptance(&self, subject: Digest) -> io::Result<Option<ExecutionId>> {
        self.one("SELECT json_quote(execution) FROM acceptances WHERE subject = ?", [subject])
    }

    pub fn set_acceptance(&self, subject: Digest, passed: Option<ExecutionId>) -> io::Result<()> {
        match passed {
            Some(id) => self.execute("REPLACE INTO acceptances VALUES (?, ?)", (subject, id)),
            None => self.execute("DELETE FROM acceptances WHERE subject = ?", [subject]),
        }
        .map(drop)
    }

    pub fn receipt_digest(&self, id: ExecutionId) -> io::Result<Option<Digest>> {
        self.one("SELECT json_quote(digest) FROM receipts WHERE execution = ?", [id])
    }

    pub fn add_setup(&self, id: ExecutionId, setup: &impl Serialize) -> io::Result<()> {
        self.execute("INSERT INTO setups VALUES (?, ?)", (id, setup)).map(drop)
    }

    /// Forgets what the job was asked and given.
    pub fn forget_request(&self, id: ExecutionId) -> io::Result<()> {
        self.execute("DELETE FROM setups WHERE execution = ?", [id])?;
        self.execute("UPDATE executions SET request = NULL WHERE id = ?", [id]).map(drop)
    }

    pub fn setup<S: DeserializeOwned>(&self, id: ExecutionId) -> io::Result<Option<S>> {
        self.one("SELECT body FROM setups WHERE execution = ?", [id])
    }

    /// Each job's number and bindings, newest first.
    pub fn jobs<B: DeserializeOwned>(&self, filter: &ListJobs) -> io::Result<Vec<(u64, B)>> {
        // Each case has its own text, so that SQLite can use that case's index.
        let scope = if filter.project.is_some() { "project = ?1" } else { "?1 IS NULL" };
        let active = match filter.active {
            Some(true) => "INDEXED BY unfinished_executions WHERE ended_at IS NULL AND",
            _ => "WHERE",
        };
        let sql = format!(
            "SELECT json_array(rowid, json(bindings)) FROM executions
             {active} {scope} AND rowid < ?2 ORDER BY rowid DESC LIMIT ?3"
        );
        self.all(&sql, (&filter.project, filter.before.unwrap_or(u64::MAX), PAGE))
    }

    /// Each with its cursor. A page of the largest receipts still fits in a reply.
    pub fn receipts_after(&self, cursor: u64) -> io::Result<Vec<(u64, Receipt)>> {
        const PAGE_BYTES: u64 = 8 << 20;
        let sql = "SELECT json_array(place, json(envelope)) FROM (
                       SELECT *, sum(length(envelope)) OVER (ORDER BY place) - length(envelope) AS before
                       FROM (SELECT rowid AS place, envelope FROM receipts WHERE rowid > ?
                             ORDER BY rowid LIMIT ?))
                   WHERE before < ? ORDER BY place";
        self.all(sql, (cursor, PAGE, PAGE_BYTES))
    }

    pub fn warrant<W: DeserializeOwned>(&self, id: ExecutionId) -> io::Result<Option<W>> {
        Ok(self.one("SELECT warrant FROM executions WHERE id = ?", [id])?.flatten())
    }

    pub fn set_warrant(&self, id: ExecutionId, warrant: &impl Serialize) -> io::Result<()> {
        self.execute("UPDATE executions SET warrant = ? WHERE id = ?", (warrant, id)).map(drop)
    }

    /// In one project, or anywhere.
    pub fn unfinished_in(&self, project: Option<&Label>) -> io::Result<Vec<ExecutionId>> {
        let sql = "SELECT json_quote(id) FROM executions INDEXED BY unfinished_executions
                   WHERE ended_at IS NULL AND (?1 IS NULL OR project = ?1)";
        self.all(sql, [project])
    }

    /// Of each job in the project that has not ended.
    pub fn warrants<W: DeserializeOwned>(
        &self,
        project: &Label,
    ) -> io::Result<Vec<(ExecutionId, W)>> {
        let sql = "SELECT json_array(id, json(warrant)) FROM executions
                   INDEXED BY unfinished_executions WHERE project = ? AND ended_at IS NULL";
        self.all(sql, [project])
    }

    /// Fails unless the job's last run is `previous`, so that nothing runs twice.
    pub fn dispatch(&self, id: ExecutionId, previous: Option<RunId>, run: RunId) -> io::Result<()> {
        let sql = "UPDATE executions SET run = ? WHERE id = ? AND run IS ? AND ended_at IS NULL";
        match self.execute(sql, (run, id, previous))? {
            1 => Ok(()),
            _ => Err(io::Error::other(format!("job {id} was dispatched before"))),
        }
    }

    pub fn last_run(&self, id: ExecutionId) -> io::Result<Option<RunId>> {
        Ok(self.one("SELECT json_quote(run) FROM executions WHERE id = ?", [id])?.flatten())
    }

    /// Oldest first.
    pub fn unfinished<B: DeserializeOwned>(&self) -> io::Result<Vec<Unfinished<B>>> {
        let sql = "SELECT json_object('bindings', json(bindings), 'run', run) FROM executions
                   INDEXED BY unfinished_executions WHERE ended_at IS NULL ORDER BY rowid";
        self.all(sql, ())
    }

    pub fn head(&self) -> io::Result<Option<Head>> {
        let sql = "SELECT json_object('sequence', sequence, 'digest', digest) FROM receipts
                   ORDER BY sequence DESC, rowid DESC LIMIT 1";
        self.one(sql, ())
    }

    /// A job that has ended cannot end again. If its project or placement has been deleted, its
    /// result belongs to neither.
    pub fn end(&self, id: ExecutionId, result: &JobResult, head: Head) -> io::Result<()> {
        let values = (id, head.sequence, head.digest, &result.receipt);
        self.execute("INSERT INTO receipts VALUES (?, ?, ?, ?)", values)?;
        let sql =
            "INSERT INTO results SELECT id, projects.name, placements.name, ?, ? FROM executions
                   LEFT JOIN projects ON projects.name = executions.project
                   LEFT JOIN placements
                       ON (placements.project, placements.name) = (executions.project, placement)
                   WHERE id = ?";
        self.execute(sql, (&result.conclusion, value_bytes(&result.conclusion.outputs), id))?;
        let sql = "UPDATE executions SET ended_at = unixepoch(), warrant = NULL WHERE id = ?";
        self.execute(sql, [id]).map(drop)
    }

    pub fn receipt(&self, id: ExecutionId) -> io::Result<Option<Receipt>> {
        self.one("SELECT envelope FROM receipts WHERE execution = ?", [id])
    }

    pub fn receipt_by_digest(&self, digest: Digest) -> io::Result<Option<Receipt>> {
        self.one("SELECT envelope FROM receipts WHERE digest = ?", [digest])
    }

    pub fn conclusion(&self, id: ExecutionId) -> io::Result<Option<Conclusion>> {
        self.one("SELECT conclusion FROM results WHERE execution = ?", [id])
    }

    pub fn expire_result(&self, id: ExecutionId) -> io::Result<()> {
        self.execute("DELETE FROM results WHERE execution = ?", [id]).map(drop)
    }

    pub fn add_unknown(&self, id: ExecutionId, reason: &str) -> io::Result<()> {
        self.execute("INSERT INTO unknowns VALUES (?, ?)", (id, reason)).map(drop)
    }

    /// Oldest first.
    pub fn unknowns(&self) -> io::Result<Vec<UnknownJob>> {
        let sql = "SELECT json_object('execution', id, 'project', project,
                                      'placement', placement, 'reason', reason)
                   FROM unknowns CROSS JOIN executions ON id = execution ORDER BY unknowns.rowid";
        self.all(sql, ())
    }

    pub fn remove_unknown(&self, id: ExecutionId) -> io::Result<bool> {
        Ok(self.execute("DELETE FROM unknowns WHERE execution = ?", [id])? > 0)
    }
}
