//! Merges a backup's records into the live ones. It only adds, so nothing that has happened since
//! the backup is forgotten.

use std::{io, path::Path};

use jiff::Timestamp;
use stillmade_protocol::{
    Label,
    admin::Restored,
    worker::{Origin, Revision},
};

use super::{Records, Setting};

/// How far cursors jump, to get past any that the backup's store gave out after the backup.
const CURSOR_GAP: u64 = 1_000_000_000;

const FIRST: &[&str] = &[
    // They sort before this worker's own, the last of which signs.
    "INSERT OR IGNORE INTO main.keys
     SELECT position - (SELECT max(position) FROM backup.keys) - 1
                     + (SELECT min(position) FROM main.keys), id, public_key FROM backup.keys",
    "INSERT OR IGNORE INTO main.documents SELECT * FROM backup.documents",
    // A request ID that both stores have used stays with the live one's job.
    "INSERT OR IGNORE INTO main.executions
     SELECT id, iif(request_id IN (SELECT request_id FROM main.executions), NULL, request_id),
            request_digest, project, placement, run, ended_at, warrant, bindings, request
     FROM backup.executions",
];

const LAST: &[&str] = &[
    "INSERT OR IGNORE INTO main.assets SELECT * FROM backup.assets",
    "INSERT OR IGNORE INTO main.results SELECT * FROM backup.results WHERE execution IN (
         SELECT execution FROM backup.receipts JOIN main.receipts USING (execution, digest))",
    "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds WHERE holder IN (
         SELECT id FROM backup.revisions UNION SELECT id FROM backup.assets
         UNION SELECT execution FROM backup.results JOIN main.results USING (execution))",
];

impl Records<'_> {
    /// SQLite attaches only outside a transaction.
    pub(crate) fn with_backup<T>(
        &self,
        path: &Path,
        work: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        self.execute("ATTACH ? AS backup", [path])?;
        let result = work();
        self.execute("DETACH backup", ())?;
        result
    }

    pub(crate) fn merge(&self, keep_newer: bool) -> io::Result<Restored> {
        let mut restored = Restored::default();
        FIRST.iter().try_for_each(|sql| self.execute(sql, ()).map(drop))?;
        let sql = "INSERT OR IGNORE INTO main.receipts SELECT * FROM backup.receipts
                   WHERE execution IN (SELECT id FROM main.executions WHERE ended_at NOT NULL)";
        restored.receipts = self.execute(sql, ())?;
        restored.projects = self.merge_projects()?;

        // Whether one was revoked after the backup is something that only its own store knew.
        let sql = "INSERT OR IGNORE INTO main.grants SELECT id, project,
                       json_set(body, '$.revokedAt', coalesce(body ->> 'revokedAt', ?)) FROM backup.grants";
        restored.revoked_grants = self.execute(sql, [Timestamp::now()])?;

        let sql = "SELECT json_array(placements.project, name, json(setting), json(body))
                   FROM backup.placements LEFT JOIN backup.revisions ON id = revision";
        for (project, name, setting, current) in self.all(sql, ())? {
            self.merge_placement(&project, &name, setting, current, keep_newer, &mut restored)?;
        }
        LAST.iter().try_for_each(|sql| self.execute(sql, ()).map(drop))?;
        Ok(restored)
    }

    /// Events do not come back, so every earlier cursor of a project that does has expired.
    fn merge_projects(&self) -> io::Result<u64> {
        let last = |store| {
            self.number(
                &format!("SELECT seq FROM {store}.sqlite_sequence WHERE name = 'events'"),
                (),
            )
        };
        let floor = last("main")?.max(last("backup")? + CURSOR_GAP) + 1;
        self.execute("DELETE FROM main.sqlite_sequence WHERE name = 'events'", ())?;
        self.execute("INSERT INTO main.sqlite_sequence VALUES ('events', ?)", [floor])?;
        let sql = "INSERT OR IGNORE INTO main.projects
                   SELECT name, owner, storage_quota, slots, ? FROM backup.projects";
        self.execute(sql, [floor])
    }

    fn merge_placement(
        &self,
        project: &Label,
        name: &Label,
        setting: Setting,
        backed_up: Option<Revision>,
        keep_newer: bool,
        restored: &mut Restored,
    ) -> io::Result<()> {
        let live = self.current_revision(project, name)?;
        let differs = backed_up.as_ref().is_some_and(|backed_up| {
            live.as_ref().is_none_or(|live| !keep_newer && live.saved != backed_up.saved)
        });
        if differs || self.setting(project, name)?.is_none() {
            self.put_setting(project, name, setting)?;
            let sql = "REPLACE INTO main.applied_inputs SELECT * FROM backup.applied_inputs
                       WHERE project = ? AND placement = ?";
            self.execute(sql, (project, name))?;
        }
        let sql = "SELECT body FROM backup.revisions WHERE project = ? AND placement = ?
                   AND id NOT IN (SELECT id FROM main.revisions) ORDER BY number";
        for mut revision in self.all::<Revision>(sql, (project, name))? {
            // The name may have been given to a new placement since.
            let sql = "SELECT count(*) FROM main.revisions
                       WHERE project = ? AND placement = ? AND number = ?";
            if self.number(sql, (project, name, revision.number))? > 0 {
                revision.number = self.next_number(project, name)?;
            }
            self.insert_revision(project, name, &revision)?;
            restored.revisions += 1;
        }
        match (backed_up.filter(|_| differs), live) {
            (None, _) => {}
            (Some(backed_up), None) => {
                self.set_current_revision(project, name, backed_up.revision)?
            }
            (Some(backed_up), Some(_)) => {
                self.add_revision(project, name, backed_up.saved, Origin::Backup, None)?;
                restored.returned += 1;
            }
        }
        Ok(())
    }
}
