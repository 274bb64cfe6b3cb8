//! Placements, with the package and the inputs that the host has set in each.

use std::io;

use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    Digest, ExecutionId, Label, Name,
    worker::{Object, PAGE, Placement},
};

use super::connection::{Records, queries};

/// Which package a placement has, and whether the host has it open.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub package: Option<Digest>,
    pub open: bool,
}

/// An operation's inputs, checked and with their defaults filled in.
#[derive(Clone, Serialize, Deserialize)]
pub struct AppliedInputs {
    pub operation: Name,
    pub digest: Digest,
    pub inputs: Object,
}

queries!(placements: Placements);

impl Placements<'_> {
    pub fn setting(&self, project: &Label, name: &Label) -> io::Result<Option<Setting>> {
        let sql = "SELECT setting FROM placements WHERE project = ? AND name = ?";
        self.db.one(sql, (project, name))
    }

    /// Creates the placement if it is new. Changing the package forgets the applied inputs. The
    /// caller must have pinned the package, unless a record holds it already.
    pub fn put_setting(&self, project: &Label, name: &Label, setting: Setting) -> io::Result<()> {
        let before = self.setting(project, name)?.and_then(|it| it.package);
        let sql = "INSERT INTO placements VALUES (?1, ?2, NULL, ?3)
                   ON CONFLICT DO UPDATE SET setting = ?3";
        self.db.run(sql, (project, name, setting))?;
        if before != setting.package {
            let sql = "DELETE FROM applied_inputs WHERE project = ? AND placement = ?";
            self.db.run(sql, (project, name))?;
            let holder = serde_json::to_string(&(project, name))?;
            self.db.holds().release(&holder)?;
            let sql = "INSERT INTO holds SELECT ?1, ?2, NULL, 0 WHERE ?2 NOT NULL";
            self.db.run(sql, (holder, setting.package))?;
        }
        Ok(())
    }

    pub fn get(&self, project: &Label, name: &Label) -> io::Result<Option<Placement>> {
        let Some(Setting { package, open }) = self.setting(project, name)? else {
            return Ok(None);
        };
        // The oldest running job has the lease, because a session is older than its exports.
        let lease = "SELECT json_quote(id) FROM executions INDEXED BY unfinished_executions
                     WHERE project = ? AND placement = ? AND ended_at IS NULL AND run NOT NULL
                     ORDER BY rowid LIMIT 1";
        Ok(Some(Placement {
            project: project.clone(),
            placement: name.clone(),
            package,
            open,
            revision: self.db.revisions().current(project, name)?,
            lease: self.db.one(lease, (project, name))?,
            blocked_by: self.blocker(project, name)?,
        }))
    }

    /// A job whose outcome is unknown blocks its placement.
    pub fn blocker(&self, project: &Label, name: &Label) -> io::Result<Option<ExecutionId>> {
        let sql = "SELECT json_quote(id) FROM unknowns CROSS JOIN executions ON id = execution
                   WHERE project = ? AND placement = ?";
        self.db.one(sql, (project, name))
    }

    pub fn list(&self, project: &Label, after: Option<&Label>) -> io::Result<Vec<Placement>> {
        let sql = "SELECT json_quote(name) FROM placements
                   WHERE project = ? AND name > coalesce(?, '') ORDER BY name LIMIT ?";
        let names: Vec<Label> = self.db.all(sql, (project, after, PAGE))?;
        names.iter().filter_map(|name| self.get(project, name).transpose()).collect()
    }

    /// Deletes a batch of the placement's records, and returns whether the placement is gone. The
    /// current revision goes last, so a deletion that a crash cuts short leaves a usable placement.
    pub fn delete_batch(&self, project: &Label, name: &Label) -> io::Result<bool> {
        let results = "DELETE FROM results WHERE rowid IN (
                           SELECT rowid FROM results WHERE project = ? AND placement = ? LIMIT 1)";
        let history = "DELETE FROM revisions WHERE id IN (
                           SELECT id FROM revisions JOIN placements
                               ON (placements.project, name) = (revisions.project, placement)
                           WHERE revisions.project = ? AND placement = ? AND id IS NOT revision
                           ORDER BY number LIMIT 1)";
        let place = (project, name);
        let is_empty =
            self.db.delete_batch(results, place)? && self.db.delete_batch(history, place)?;
        if is_empty {
            self.db.run("DELETE FROM placements WHERE project = ? AND name = ?", place)?;
        }
        Ok(is_empty)
    }

    pub fn inputs(
        &self,
        project: &Label,
        name: &Label,
        operation: &Name,
    ) -> io::Result<Option<Object>> {
        let sql = "SELECT inputs FROM applied_inputs
                   WHERE project = ? AND placement = ? AND operation = ?";
        self.db.one(sql, (project, name, operation))
    }

    pub fn inputs_digest(
        &self,
        project: &Label,
        name: &Label,
        operation: &Name,
    ) -> io::Result<Option<Digest>> {
        let sql = "SELECT json_quote(digest) FROM applied_inputs
                   WHERE project = ? AND placement = ? AND operation = ?";
        self.db.one(sql, (project, name, operation))
    }

    pub fn apply_inputs(
        &self,
        project: &Label,
        name: &Label,
        AppliedInputs { operation, digest, inputs }: &AppliedInputs,
        accepted_job: Option<ExecutionId>,
    ) -> io::Result<()> {
        // The last accepted job stays named, because its result holds again if its inputs return.
        let sql = "INSERT INTO applied_inputs VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
                   SET digest = ?4, execution = coalesce(?5, execution), inputs = ?6";
        self.db.run(sql, (project, name, operation, digest, accepted_job, inputs))
    }
}
