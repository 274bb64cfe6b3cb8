//! Merges a backup's records into the live ones. It only adds, so nothing that has happened since
//! the backup is forgotten.

use std::{collections::HashSet, io, path::Path};

use jiff::Timestamp;
use stillmade_protocol::{
    Digest, Label,
    admin::Restored,
    worker::{Origin, Revision},
};

use super::{connection::Records, placements::Setting};

/// How far cursors jump, to get past any that the backup's store gave out after the backup.
const CURSOR_GAP: u64 = 1_000_000_000;

const BEFORE_PLACEMENTS: &[&str] = &[
    // The backup's keys sort before this worker's own, because the last key is the one that signs.
    "INSERT OR IGNORE INTO main.keys
     SELECT position - (SELECT max(position) FROM backup.keys) - 1
                     + (SELECT min(position) FROM main.keys), id, public_key, revoked_at
     FROM backup.keys",
    "UPDATE main.keys AS live SET revoked_at = (SELECT revoked_at FROM backup.keys WHERE id = live.id)
     WHERE revoked_at IS NULL",
    // The backup's runtimes rank below this worker's own, so that no name selects a missing image.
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
    "INSERT OR IGNORE INTO main.parts SELECT id, project, 0 FROM backup.parts WHERE users > 0",
    "INSERT OR IGNORE INTO main.holds SELECT holds.* FROM backup.holds
     JOIN backup.parts ON id = holder WHERE users > 0",
    "INSERT OR IGNORE INTO main.part_uses SELECT * FROM backup.part_uses",
];

/// Jobs that succeeded where the backup was made, and that this store knows only as cut short.
const OVERRULED: &str = "SELECT execution FROM backup.results JOIN backup.receipts USING (execution)
                         WHERE conclusion ->> 'outcome' = 'succeeded'
                           AND digest NOT IN (SELECT digest FROM main.receipts WHERE execution NOT NULL)";

const AFTER_PLACEMENTS: &[&str] = &[
    "INSERT OR IGNORE INTO main.assets SELECT * FROM backup.assets",
    "INSERT OR IGNORE INTO main.traffic SELECT * FROM backup.traffic",
    "INSERT OR IGNORE INTO main.dossiers SELECT * FROM backup.dossiers",
    "INSERT OR IGNORE INTO main.withdrawals SELECT * FROM backup.withdrawals",
    "INSERT OR IGNORE INTO main.admissions SELECT * FROM backup.admissions",
    "DELETE FROM main.admissions WHERE package IN (SELECT package FROM main.withdrawals)",
    // Authoring grants come back revoked, since nobody knows what was spent after the backup.
    "INSERT OR IGNORE INTO main.authoring_grants SELECT id, json_set(body, '$.revokedAt',
         coalesce(body ->> 'revokedAt', strftime('%FT%TZ'))) FROM backup.authoring_grants",
    "INSERT OR IGNORE INTO main.turns SELECT id, body FROM backup.turns ORDER BY rowid",
    "INSERT OR IGNORE INTO main.candidates SELECT * FROM backup.candidates ORDER BY rowid",
    "INSERT OR IGNORE INTO main.results SELECT * FROM backup.results WHERE execution IN (
         SELECT execution FROM backup.receipts JOIN main.receipts USING (execution, digest))",
    "INSERT OR IGNORE INTO main.setups SELECT * FROM backup.setups
     WHERE execution IN (SELECT execution FROM main.results)",
    "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds WHERE holder IN (
         SELECT id FROM backup.assets UNION SELECT package FROM main.dossiers
         UNION SELECT id FROM main.candidates
         UNION SELECT execution FROM backup.results JOIN main.results USING (execution))",
];

struct BackedUpPlacement {
    project: Label,
    name: Label,
    setting: Setting,
    current: Option<Revision>,
}

impl Records<'_> {
    pub(crate) fn copy_to(&self, path: &Path) -> io::Result<()> {
        self.run("VACUUM INTO ?", [path])
    }

    /// `missing` is the content that the backup's records hold and the store lacks.
    pub(crate) fn merge(
        &self,
        backup: &Path,
        missing: &HashSet<Digest>,
        keep_newer: bool,
    ) -> io::Result<Restored> {
        // SQLite attaches a database only outside a transaction.
        self.run("ATTACH ? AS backup", [backup])?;
        let restored = self.write(|records| records.merge_attached(missing, keep_newer));
        self.run("DETACH backup", ()).and(restored)
    }

    fn merge_attached(&self, missing: &HashSet<Digest>, keep_newer: bool) -> io::Result<Restored> {
        let mut restored = Restored::default();
        // The backup's records are a copy. Dropping a project there drops all that it has.
        let sql = "DELETE FROM backup.projects AS old
                   WHERE owner != (SELECT owner FROM main.projects WHERE name = old.name)
                   RETURNING json_quote(name)";
        restored.skipped_projects = self.all(sql, ())?;
        // A recovery point belongs to a session of the other store, and does not come back.
        self.run("DELETE FROM backup.recovery_points", ())?;
        BEFORE_PLACEMENTS.iter().try_for_each(|sql| self.run(sql, ()))?;
        restored.receipts = self.merge_receipts()?;
        restored.projects = self.merge_projects()?;

        // Grants come back revoked, since nobody knows which were revoked after the backup.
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
            let backed_up = BackedUpPlacement { project, name, setting, current };
            self.merge_placement(backed_up, missing, keep_newer, &mut restored)?;
        }
        AFTER_PLACEMENTS.iter().try_for_each(|sql| self.run(sql, ()))?;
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

    fn merge_placement(
        &self,
        backed_up: BackedUpPlacement,
        missing: &HashSet<Digest>,
        keep_newer: bool,
        restored: &mut Restored,
    ) -> io::Result<()> {
        let BackedUpPlacement { ref project, ref name, setting, current } = backed_up;
        let revisions = self.revisions();
        let live = revisions.current(project, name)?;
        let wanted = current.filter(|backed_up| {
            live.as_ref().is_none_or(|live| !keep_newer && live.saved != backed_up.saved)
        });
        if wanted.is_some() || self.placements().setting(project, name)?.is_none() {
            self.placements().put_setting(project, name, setting)?;
            let sql = "REPLACE INTO main.applied_inputs SELECT * FROM backup.applied_inputs
                       WHERE project = ? AND placement = ?";
            self.run(sql, (project, name))?;
        }
        let sql = "SELECT body FROM backup.revisions WHERE project = ? AND placement = ?
                   AND id NOT IN (SELECT id FROM main.revisions) ORDER BY number";
        for mut revision in self.all::<Revision>(sql, (project, name))? {
            // The name may have been given to a new placement, which has used this number.
            let sql =
                "SELECT 1 FROM main.revisions WHERE project = ? AND placement = ? AND number = ?";
            if self.exists(sql, (project, name, revision.number))? {
                revision.number = revisions.next_number(project, name)?;
            }
            revisions.insert(project, name, &revision)?;
            restored.revisions += 1;
        }
        let Some(wanted) = wanted else { return Ok(()) };
        if live.is_none() {
            return revisions.set_current(project, name, &wanted, Origin::Backup);
        }
        // A damaged state never displaces a live one.
        if !self.parts().held_by(wanted.revision)?.iter().any(|it| missing.contains(it)) {
            #[allow(clippy::disallowed_methods, reason = "the engine has asked for this merge")]
            revisions.repeat(project, name, wanted, Origin::Backup)?;
            restored.returned += 1;
        }
        Ok(())
    }
}
