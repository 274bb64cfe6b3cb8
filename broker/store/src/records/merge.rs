//! Merges a backup's records into the live ones. It only adds, so nothing that has happened since
//! the backup is forgotten.

use std::{io, path::Path};

use jiff::Timestamp;
use stillmade_protocol::{
    Label, RevisionId,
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
                     + (SELECT min(position) FROM main.keys), id, public_key, revoked_at
     FROM backup.keys",
    "UPDATE main.keys AS live SET revoked_at = (SELECT revoked_at FROM backup.keys WHERE id = live.id)
     WHERE revoked_at IS NULL",
    // They rank below this worker's own, so no name comes to select an image that is not here.
    "INSERT OR IGNORE INTO main.runtimes
     SELECT digest, json_set(body, '$.rank', (body ->> 'rank') - 1
                - (SELECT max(body ->> 'rank') FROM backup.runtimes)
                + (SELECT coalesce(min(body ->> 'rank'), 0) FROM main.runtimes)), manifest
     FROM backup.runtimes",
    "UPDATE main.runtimes AS live SET body = json_set(live.body, '$.blocked', old.body ->> 'blocked')
     FROM backup.runtimes AS old WHERE old.digest = live.digest AND live.body ->> 'blocked' IS NULL",
    "INSERT OR IGNORE INTO main.documents SELECT * FROM backup.documents",
    // A request ID that both stores have used stays with the live one's job.
    "INSERT OR IGNORE INTO main.executions
     SELECT id, iif(request_id IN (SELECT request_id FROM main.executions), NULL, request_id),
            request_digest, project, placement, run, ended_at, warrant, bindings, request
     FROM backup.executions",
];

/// Jobs that succeeded where the backup was made, and that this store knows only as cut short.
const OVERRULED: &str = "SELECT execution FROM backup.results JOIN backup.receipts USING (execution)
                         WHERE conclusion ->> 'outcome' = 'succeeded'
                           AND digest NOT IN (SELECT digest FROM main.receipts WHERE execution NOT NULL)";

const LAST: &[&str] = &[
    "INSERT OR IGNORE INTO main.assets SELECT * FROM backup.assets",
    "INSERT OR IGNORE INTO main.traffic SELECT * FROM backup.traffic",
    "INSERT OR IGNORE INTO main.dossiers SELECT * FROM backup.dossiers",
    "INSERT OR IGNORE INTO main.withdrawals SELECT * FROM backup.withdrawals",
    "INSERT OR IGNORE INTO main.admissions SELECT * FROM backup.admissions",
    "DELETE FROM main.admissions WHERE package IN (SELECT package FROM main.withdrawals)",
    // What was spent under one after the backup is something that only its own store knew.
    "INSERT OR IGNORE INTO main.authoring_grants SELECT id, json_set(body, '$.revokedAt',
         coalesce(body ->> 'revokedAt', strftime('%FT%TZ'))) FROM backup.authoring_grants",
    "INSERT OR IGNORE INTO main.turns SELECT id, body FROM backup.turns ORDER BY rowid",
    "INSERT OR IGNORE INTO main.candidates SELECT * FROM backup.candidates ORDER BY rowid",
    "INSERT OR IGNORE INTO main.results SELECT * FROM backup.results WHERE execution IN (
         SELECT execution FROM backup.receipts JOIN main.receipts USING (execution, digest))",
    "INSERT OR IGNORE INTO main.setups SELECT * FROM backup.setups
     WHERE execution IN (SELECT execution FROM main.results)",
    "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds WHERE holder IN (
         SELECT id FROM backup.revisions UNION SELECT id FROM backup.assets
         UNION SELECT package FROM main.dossiers UNION SELECT id FROM main.candidates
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
        // The backup's records are a copy. Dropping a project there drops all that it has.
        let sql = "DELETE FROM backup.projects AS old
                   WHERE owner != (SELECT owner FROM main.projects WHERE name = old.name)
                   RETURNING json_quote(name)";
        restored.skipped_projects = self.all(sql, ())?;
        FIRST.iter().try_for_each(|sql| self.execute(sql, ()).map(drop))?;
        restored.receipts = self.merge_receipts()?;
        restored.projects = self.merge_projects()?;

        // Whether one was revoked after the backup is something that only its own store knew.
        let sql = "INSERT OR IGNORE INTO main.grants SELECT id, project,
                       json_set(body, '$.revokedAt', coalesce(body ->> 'revokedAt', ?)) FROM backup.grants";
        restored.revoked_grants = self.execute(sql, [Timestamp::now()])?;
        let sql = "UPDATE main.grants AS live SET body = old.body FROM backup.grants AS old
                   WHERE old.id = live.id AND live.body ->> 'revokedAt' IS NULL
                     AND old.body ->> 'revokedAt' NOT NULL";
        self.execute(sql, ())?;

        let sql = "SELECT json_array(placements.project, name, json(setting), json(body))
                   FROM backup.placements LEFT JOIN backup.revisions ON id = revision";
        for (project, name, setting, current) in self.all(sql, ())? {
            self.merge_placement(&project, &name, setting, current, keep_newer, &mut restored)?;
        }
        LAST.iter().try_for_each(|sql| self.execute(sql, ()).map(drop))?;
        Ok(restored)
    }

    /// Every receipt comes back, even one for a job that has another here.
    fn merge_receipts(&self) -> io::Result<u64> {
        let count = || self.number("SELECT count(*) FROM main.receipts", ());
        let before = count()?;
        for sql in [
            &format!("DELETE FROM main.results WHERE execution IN ({OVERRULED})"),
            &format!("UPDATE main.receipts SET execution = NULL WHERE execution IN ({OVERRULED})"),
            "DELETE FROM main.receipts
             WHERE execution IS NULL AND digest IN (SELECT digest FROM backup.receipts)",
            "INSERT OR IGNORE INTO main.receipts SELECT * FROM backup.receipts
             WHERE execution IN (SELECT id FROM main.executions WHERE ended_at NOT NULL)",
            "INSERT OR IGNORE INTO main.receipts
             SELECT NULL, sequence, digest, envelope FROM backup.receipts",
        ] {
            self.execute(sql, ())?;
        }
        Ok(count()? - before)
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

    fn is_whole(&self, revision: RevisionId) -> io::Result<bool> {
        let sql = "SELECT json_quote(digest) FROM backup.holds WHERE holder = ?";
        Ok(self.all(sql, [revision])?.into_iter().all(|digest| self.content.has(digest)))
    }

    #[allow(clippy::disallowed_methods, reason = "the ledger has asked for this merge")]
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
            // A backup leaves a damaged package out, and that must not keep the rest from returning.
            self.put_setting_unchecked(project, name, setting)?;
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
                self.set_current_revision(project, name, &backed_up, Origin::Backup)?
            }
            (Some(backed_up), Some(_)) if !self.is_whole(backed_up.revision)? => {}
            (Some(backed_up), Some(_)) => {
                self.add_revision(project, name, backed_up.saved, Origin::Backup, None)?;
                restored.returned += 1;
            }
        }
        Ok(())
    }
}
