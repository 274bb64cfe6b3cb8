//! Jobs, from their submission to their end.

use std::io;

use serde::{Serialize, de::DeserializeOwned};
use stillmade_domain::Preconditions;
use stillmade_protocol::{
    Digest, ExecutionId, Label, RequestId, RunId,
    admin::UnknownJob,
    worker::{ListJobs, PAGE},
};
use stillmade_receipt::{Bindings, Layer};

use super::connection::{Records, queries};

queries!(jobs: Jobs);

impl Jobs<'_> {
    /// `parameters` is the request as it was sent. A checkpoint or a review has none.
    ///
    /// A layer is stored without its packages, which the blob with the layer's ID lists. SQLite
    /// rewrites a whole row at each update, and that list can be many times the size of the rest.
    pub fn add(
        &self,
        job: &Bindings,
        preconditions: Option<&Preconditions>,
        parameters: Option<&str>,
    ) -> io::Result<()> {
        let layer = job.layer_id().map(|id| Layer { id, packages: Vec::new() }.into());
        let job = &Bindings { layer, ..job.clone() };
        let Bindings { execution, request_id, request, project, placement, .. } = job;
        self.db.run(
            "INSERT INTO executions VALUES (?, ?, ?, ?, ?, NULL, NULL, ?, ?, ?)",
            (execution, request_id, request, project, placement, preconditions, job, parameters),
        )
    }

    /// The job that has this request ID, and the digest of its request.
    pub fn by_request(&self, id: &RequestId) -> io::Result<Option<(ExecutionId, Digest)>> {
        let sql = "SELECT json_array(id, request_digest) FROM executions WHERE request_id = ?";
        self.db.one(sql, [id])
    }

    pub fn bindings(&self, id: ExecutionId) -> io::Result<Option<Bindings>> {
        self.db.one("SELECT bindings FROM executions WHERE id = ?", [id])
    }

    pub fn parameters<P: DeserializeOwned>(&self, id: ExecutionId) -> io::Result<Option<P>> {
        self.db.one("SELECT request FROM executions WHERE id = ?", [id])
    }

    pub fn add_setup(&self, id: ExecutionId, setup: &impl Serialize) -> io::Result<()> {
        self.db.run("INSERT INTO setups VALUES (?, ?)", (id, setup))
    }

    pub fn setup<S: DeserializeOwned>(&self, id: ExecutionId) -> io::Result<Option<S>> {
        self.db.one("SELECT body FROM setups WHERE execution = ?", [id])
    }

    /// Forgets the job's parameters and its sandbox's files.
    pub fn forget_request(&self, id: ExecutionId) -> io::Result<()> {
        self.db.run("DELETE FROM setups WHERE execution = ?", [id])?;
        self.db.run("UPDATE executions SET request = NULL WHERE id = ?", [id])
    }

    /// Returns each job's number and bindings, newest first.
    pub fn list(&self, filter: &ListJobs) -> io::Result<Vec<(u64, Bindings)>> {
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
        self.db.all(&sql, (&filter.project, filter.before.unwrap_or(u64::MAX), PAGE))
    }

    pub fn preconditions(&self, id: ExecutionId) -> io::Result<Option<Preconditions>> {
        self.db.one("SELECT warrant FROM executions WHERE id = ?", [id])
    }

    pub fn set_preconditions(&self, id: ExecutionId, new: &Preconditions) -> io::Result<()> {
        self.db.run("UPDATE executions SET warrant = ? WHERE id = ?", (new, id))
    }

    /// The unfinished jobs of one project, with their preconditions.
    pub fn preconditions_in(
        &self,
        project: &Label,
    ) -> io::Result<Vec<(ExecutionId, Preconditions)>> {
        let sql = "SELECT json_array(id, json(warrant)) FROM executions
                   INDEXED BY unfinished_executions WHERE project = ? AND ended_at IS NULL";
        self.db.all(sql, [project])
    }

    /// The unfinished jobs of one project, or of the whole worker.
    pub fn unfinished(&self, project: Option<&Label>) -> io::Result<Vec<ExecutionId>> {
        let sql = "SELECT json_quote(id) FROM executions INDEXED BY unfinished_executions
                   WHERE ended_at IS NULL AND (?1 IS NULL OR project = ?1)";
        self.db.all(sql, [project])
    }

    pub fn unfinished_on(&self, runtime: Digest) -> io::Result<Vec<ExecutionId>> {
        let sql = "SELECT json_quote(id) FROM executions INDEXED BY unfinished_executions
                   WHERE ended_at IS NULL AND bindings ->> 'runtime' = ?";
        self.db.all(sql, [runtime])
    }

    /// Fails unless the job's last run is `previous`, so that nothing runs twice.
    pub fn dispatch(&self, id: ExecutionId, previous: Option<RunId>, run: RunId) -> io::Result<()> {
        let sql = "UPDATE executions SET run = ? WHERE id = ? AND run IS ? AND ended_at IS NULL";
        match self.db.execute(sql, (run, id, previous))? {
            1 => Ok(()),
            _ => Err(io::Error::other(format!("job {id} was dispatched before"))),
        }
    }

    pub fn last_run(&self, id: ExecutionId) -> io::Result<Option<RunId>> {
        self.db.one("SELECT json_quote(run) FROM executions WHERE id = ?", [id])
    }

    pub fn end(&self, id: ExecutionId) -> io::Result<()> {
        self.db.run("DELETE FROM claims WHERE execution = ?", [id])?;
        self.db.leases().set_holder(id, None)?;
        self.db
            .run("UPDATE executions SET ended_at = unixepoch(), warrant = NULL WHERE id = ?", [id])
    }

    pub fn add_unknown(&self, id: ExecutionId, reason: &str) -> io::Result<()> {
        self.db.run("INSERT INTO unknowns VALUES (?, ?)", (id, reason))
    }

    /// The jobs whose outcome is unknown, oldest first.
    pub fn unknown(&self) -> io::Result<Vec<UnknownJob>> {
        let sql = "SELECT json_object('execution', id, 'project', project,
                                      'placement', placement, 'reason', reason)
                   FROM unknowns CROSS JOIN executions ON id = execution ORDER BY unknowns.rowid";
        self.db.all(sql, ())
    }

    /// Returns whether the job's outcome was still unknown.
    pub fn remove_unknown(&self, id: ExecutionId) -> io::Result<bool> {
        Ok(self.db.execute("DELETE FROM unknowns WHERE execution = ?", [id])? > 0)
    }
}
