//! Projects, with their assets, grants and events.

use std::io;

use jiff::Timestamp;
use stillmade_protocol::{
    AssetId, GrantId, Label,
    worker::{Asset, Event, Grant, PAGE, Project},
};

use super::{Hold, Records};

/// Both kinds of grant expire in the same way, and their random IDs cannot collide.
const GRANT_TABLES: [&str; 2] = ["grants", "authoring_grants"];

impl Records<'_> {
    pub fn put_project(
        &self,
        name: &Label,
        owner: &Label,
        quota: u64,
        slots: u32,
    ) -> io::Result<()> {
        let sql = "INSERT INTO projects VALUES (?1, ?2, ?3, ?4, 0)
                   ON CONFLICT DO UPDATE SET owner = ?2, storage_quota = ?3, slots = ?4";
        self.execute(sql, (name, owner, quota, slots)).map(drop)
    }

    pub fn project(&self, name: &Label) -> io::Result<Option<Project>> {
        let sql = "SELECT json_object('project', name, 'owner', owner, 'slots', slots,
                              'storageQuotaBytes', storage_quota, 'storedBytes', coalesce(bytes, 0))
                   FROM projects LEFT JOIN usage ON project = name WHERE name = ?";
        self.one(sql, [name])
    }

    pub fn project_names(&self, after: Option<&Label>) -> io::Result<Vec<Label>> {
        let sql = "SELECT json_quote(name) FROM projects
                   WHERE name > coalesce(?, '') ORDER BY name LIMIT ?";
        self.all(sql, (after, PAGE))
    }

    pub fn delete_project(&self, name: &Label) -> io::Result<()> {
        let sql =
            "DELETE FROM documents WHERE kind = 'source' AND body ->> '$.private.project' = ?";
        self.execute(sql, [name])?;
        self.execute("DELETE FROM projects WHERE name = ?", [name]).map(drop)
    }

    pub fn add_asset(&self, project: Option<&Label>, asset: &Asset) -> io::Result<()> {
        let values = (asset.asset, project, asset.execution, asset);
        self.execute("INSERT INTO assets VALUES (?, ?, ?, ?)", values)?;
        self.hold(asset.asset, project, [Hold { digest: asset.sha256, bytes: asset.bytes }])
    }

    /// The owner is the project's owner now, whoever that was when the asset was made.
    pub fn asset(&self, project: Option<&Label>, id: AssetId) -> io::Result<Option<Asset>> {
        let sql = "SELECT json_set(body, '$.owner', owner) FROM assets
                   LEFT JOIN projects ON name = project WHERE id = ? AND project IS ?";
        self.one(sql, (id, project))
    }

    pub fn assets(&self, project: &Label, after: Option<AssetId>) -> io::Result<Vec<Asset>> {
        let sql =
            "SELECT json_set(body, '$.owner', owner) FROM assets JOIN projects ON name = project
                   WHERE project = ? AND id > coalesce(?, '') ORDER BY id LIMIT ?";
        self.all(sql, (project, after, PAGE))
    }

    pub fn delete_asset(&self, id: AssetId) -> io::Result<()> {
        self.execute("DELETE FROM assets WHERE id = ?", [id]).map(drop)
    }

    pub fn put_grant(&self, grant: &Grant) -> io::Result<()> {
        let values = (grant.grant, &grant.project, grant);
        self.execute("REPLACE INTO grants VALUES (?, ?, ?)", values).map(drop)
    }

    pub fn grant(&self, id: GrantId) -> io::Result<Option<Grant>> {
        self.one("SELECT body FROM grants WHERE id = ?", [id])
    }

    pub fn unrevoked_grants(&self, project: &Label) -> io::Result<Vec<Grant>> {
        self.all(
            "SELECT body FROM grants WHERE project = ? AND body ->> 'revokedAt' IS NULL",
            [project],
        )
    }

    /// The grants of both kinds that are neither revoked nor marked as expired, with their expiry.
    pub fn live_grants(&self) -> io::Result<Vec<(GrantId, Timestamp)>> {
        let mut grants = Vec::new();
        for table in GRANT_TABLES {
            let sql = format!(
                "SELECT json_array(id, body ->> 'expiresAt') FROM {table}
                 WHERE body ->> 'revokedAt' IS NULL AND body ->> 'expired' IS NULL"
            );
            grants.append(&mut self.all(&sql, ())?);
        }
        Ok(grants)
    }

    /// The mark is no field of the grant itself. Only a revocation rewrites the record without it.
    pub fn mark_expired(&self, grant: GrantId) -> io::Result<()> {
        GRANT_TABLES.iter().try_for_each(|table| {
            let sql =
                format!("UPDATE {table} SET body = json_set(body, '$.expired', 1) WHERE id = ?");
            self.execute(&sql, [grant]).map(drop)
        })
    }

    pub fn is_marked_expired(&self, grant: GrantId) -> io::Result<bool> {
        let sql = "SELECT body ->> 'expired' FROM grants WHERE id = ?1
                   UNION ALL SELECT body ->> 'expired' FROM authoring_grants WHERE id = ?1";
        Ok(self.number(sql, [grant])? != 0)
    }

    /// A job can outlast its deleted project. Its events then go nowhere.
    pub fn add_event(&self, project: &Label, event: Event) -> io::Result<()> {
        let sql = "INSERT INTO events (project, body) SELECT name, ? FROM projects WHERE name = ?";
        self.execute(sql, (&event, project))?;
        self.events.borrow_mut().push((project.clone(), event));
        Ok(())
    }

    pub fn events(&self, project: &Label, after: u64) -> io::Result<Vec<Event>> {
        let sql = "SELECT json_set(body, '$.cursor', cursor) FROM events
                   WHERE project = ? AND cursor > ? ORDER BY cursor LIMIT ?";
        self.all(sql, (project, after, PAGE))
    }

    /// The lowest cursor from which none of the project's events is missing.
    pub fn oldest_cursor(&self, project: &Label) -> io::Result<Option<u64>> {
        self.one("SELECT events_floor FROM projects WHERE name = ?", [project])
    }

    pub fn has_event(&self, project: &Label, cursor: u64) -> io::Result<bool> {
        let sql = "SELECT count(*) FROM events WHERE cursor = ? AND project = ?";
        Ok(self.number(sql, (cursor, project))? > 0)
    }
}
