//! The host's approvals: job grants, and the authoring grants that pay for a model's turns.

use std::io;

use jiff::Timestamp;
use stillmade_protocol::{
    GrantId, Label,
    worker::{AuthoringGrant, Grant, PAGE},
};

use super::{
    connection::{Records, queries},
    rows::Record,
};

/// Both kinds of grant expire in the same way, and their random IDs cannot collide.
const TABLES: [&str; 2] = ["grants", "authoring_grants"];

queries!(grants: Grants);

impl Grants<'_> {
    pub fn put(&self, grant: &Grant) -> io::Result<()> {
        self.db.run(
            "REPLACE INTO grants VALUES (?, ?, ?)",
            (grant.grant, &grant.project, grant.to_row()),
        )
    }

    pub fn get(&self, id: GrantId) -> io::Result<Option<Grant>> {
        self.db.record("SELECT body FROM grants WHERE id = ?", [id])
    }

    pub fn put_authoring(&self, grant: &AuthoringGrant) -> io::Result<()> {
        self.db.run("REPLACE INTO authoring_grants VALUES (?, ?)", (grant.grant, grant.to_row()))
    }

    pub fn get_authoring(&self, id: GrantId) -> io::Result<Option<AuthoringGrant>> {
        self.db.record("SELECT body FROM authoring_grants WHERE id = ?", [id])
    }

    /// Returns at most one page of the project's grants that have not been revoked.
    pub fn unrevoked(&self, project: &Label) -> io::Result<Vec<Grant>> {
        let sql =
            "SELECT body FROM grants WHERE project = ? AND body ->> 'revokedAt' IS NULL LIMIT ?";
        self.db.records(sql, (project, PAGE))
    }

    /// The grants of both kinds that are neither revoked nor marked as expired, with their expiry.
    pub fn in_force(&self) -> io::Result<Vec<(GrantId, Timestamp)>> {
        let mut grants = Vec::new();
        for table in TABLES {
            let sql = format!(
                "SELECT json_array(id, body ->> 'expiresAt') FROM {table}
                 WHERE body ->> 'revokedAt' IS NULL AND body ->> 'expired' IS NULL"
            );
            grants.append(&mut self.db.all(&sql, ())?);
        }
        Ok(grants)
    }

    /// Rewriting the grant would lose this mark, but only a revocation does that.
    pub fn mark_expired(&self, grant: GrantId) -> io::Result<()> {
        TABLES.iter().try_for_each(|table| {
            let sql =
                format!("UPDATE {table} SET body = json_set(body, '$.expired', 1) WHERE id = ?");
            self.db.run(&sql, [grant])
        })
    }

    pub fn is_marked_expired(&self, grant: GrantId) -> io::Result<bool> {
        let sql = "SELECT 1 FROM grants WHERE id = ?1 AND body ->> 'expired'
                   UNION ALL SELECT 1 FROM authoring_grants WHERE id = ?1 AND body ->> 'expired'";
        self.db.exists(sql, [grant])
    }

    /// The expired grants that still keep a package or a source from being collected.
    pub(crate) fn expired_with_holds(&self) -> io::Result<Vec<GrantId>> {
        let sql = "SELECT json_quote(id) FROM grants
                   WHERE unixepoch(body ->> 'expiresAt') < unixepoch()
                     AND EXISTS (SELECT 1 FROM holds WHERE holder = id)";
        self.db.all(sql, ())
    }
}
