//! Projects, with their owners and quotas.

use std::io;

use jiff::Timestamp;
use stillmade_protocol::{
    Label,
    worker::{PAGE, Project},
};

use super::connection::{BATCH_ROWS, Records, queries};

queries!(projects: Projects);

impl Projects<'_> {
    pub fn put(&self, name: &Label, owner: &Label, quota_bytes: u64, slots: u32) -> io::Result<()> {
        let sql = "INSERT INTO projects VALUES (?1, ?2, ?3, ?4, 0)
                   ON CONFLICT DO UPDATE SET owner = ?2, storage_quota = ?3, slots = ?4";
        self.db.run(sql, (name, owner, quota_bytes, slots))
    }

    pub fn get(&self, name: &Label) -> io::Result<Option<Project>> {
        let sql = "SELECT json_object('project', name, 'owner', owner, 'slots', slots,
                              'storageQuotaBytes', storage_quota, 'storedBytes', coalesce(bytes, 0))
                   FROM projects LEFT JOIN usage ON project = name WHERE name = ?";
        self.db.one(sql, [name])
    }

    pub fn names(&self, after: Option<&Label>) -> io::Result<Vec<Label>> {
        let sql = "SELECT json_quote(name) FROM projects
                   WHERE name > coalesce(?, '') ORDER BY name LIMIT ?";
        self.db.all(sql, (after, PAGE))
    }

    /// Deletes a batch of the project's records, and returns whether the project is gone.
    pub fn delete_batch(&self, name: &Label) -> io::Result<bool> {
        for table in ["results", "assets", "candidates"] {
            let sql = format!(
                "DELETE FROM {table} WHERE rowid IN (
                     SELECT rowid FROM {table} WHERE project = ? LIMIT 1)"
            );
            if !self.db.delete_batch(&sql, [name])? {
                return Ok(false);
            }
        }
        let first_placement = "SELECT json_quote(name) FROM placements WHERE project = ? LIMIT 1";
        while let Some(placement) = self.db.one(first_placement, [name])? {
            if !self.db.placements().delete_batch(name, &placement)? {
                return Ok(false);
            }
        }
        if self.db.events().expire_batch(name, Timestamp::MAX)? == BATCH_ROWS {
            return Ok(false);
        }
        let sql =
            "DELETE FROM documents WHERE kind = 'source' AND body ->> '$.private.project' = ?";
        self.db.run(sql, [name])?;
        self.db.run("DELETE FROM projects WHERE name = ?", [name]).map(|()| true)
    }
}
