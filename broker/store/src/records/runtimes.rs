//! The versions of runtimes that this worker has, or has had.

use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    Digest, ExecutionId, Name,
    admin::Dependent,
    worker::{Object, PAGE},
};

use super::Records;

#[derive(Clone, Serialize, Deserialize)]
pub struct Runtime {
    pub digest: Digest,
    pub name: Name,
    pub phase: Phase,
    pub since: Timestamp,
    /// A name selects its enabled version with the highest. A clock could go back.
    pub rank: i64,
    pub blocked: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// Only its probe may run.
    Installing,
    Enabled,
    Removed,
}

impl Records<'_> {
    pub fn put_runtime(&self, runtime: &Runtime, manifest: Option<&Object>) -> io::Result<()> {
        let sql = "INSERT INTO runtimes VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET body = ?2, manifest = coalesce(?3, manifest)";
        self.execute(sql, (runtime.digest, runtime, manifest)).map(drop)
    }

    /// By name, and newest first.
    pub fn runtimes(&self) -> io::Result<Vec<Runtime>> {
        let mut runtimes: Vec<Runtime> = self.all("SELECT body FROM runtimes", ())?;
        runtimes.sort_by(|a, b| (&a.name, b.rank).cmp(&(&b.name, a.rank)));
        Ok(runtimes)
    }

    pub fn runtime(&self, digest: Digest) -> io::Result<Option<Runtime>> {
        self.one("SELECT body FROM runtimes WHERE digest = ?", [digest])
    }

    pub fn runtime_of(&self, job: ExecutionId) -> io::Result<Option<Runtime>> {
        let sql = "SELECT body FROM executions JOIN runtimes ON digest = bindings ->> 'runtime'
                   WHERE id = ?";
        self.one(sql, [job])
    }

    pub fn manifest(&self, digest: Digest) -> io::Result<Option<Object>> {
        Ok(self.one("SELECT manifest FROM runtimes WHERE digest = ?", [digest])?.flatten())
    }

    /// Those that have not ended.
    pub fn jobs_on(&self, runtime: Digest) -> io::Result<Vec<ExecutionId>> {
        let sql = "SELECT json_quote(id) FROM executions INDEXED BY unfinished_executions
                   WHERE ended_at IS NULL AND bindings ->> 'runtime' = ?";
        self.all(sql, [runtime])
    }

    pub fn packages_naming(&self, runtime: Digest, name: Option<&Name>) -> io::Result<Vec<Digest>> {
        let sql = "SELECT json_quote(digest) FROM documents
                   WHERE kind = 'package' AND body ->> 'runtime' IN (?, ?) ORDER BY digest";
        self.all(sql, (runtime, name))
    }

    /// How many revisions are bound to a runtime: current ones, and all.
    pub fn revisions_on(&self, runtime: Digest) -> io::Result<(u64, u64)> {
        let sql = "SELECT json_array(count(name), count(*)) FROM revisions LEFT JOIN placements
                       ON (placements.project, name, revision) = (revisions.project, placement, id)
                   WHERE body ->> 'runtime' = ?";
        Ok(self.one(sql, [runtime])?.unwrap_or_default())
    }

    pub fn dependents(&self, runtime: Digest, skip: u64) -> io::Result<Vec<Dependent>> {
        let sql = "SELECT json_object('project', placements.project, 'placement', name,
                       'current', json(iif(max(id = revision), 'true', 'false')), 'revisions', count(*))
                   FROM revisions JOIN placements
                       ON (placements.project, name) = (revisions.project, placement)
                   WHERE body ->> 'runtime' = ?
                   GROUP BY placements.project, name ORDER BY placements.project, name
                   LIMIT ? OFFSET ?";
        self.all(sql, (runtime, PAGE, skip))
    }
}
