//! Merges a backup's records into the live ones. No revision, receipt, revocation or request ID from
//! after the backup is forgotten.
//!
//! The merge walks through the backup's tables in the order of [`STEPS`], a few rows at a time, and
//! other writers come in between. Each batch brings whole records, and skips those that are there
//! already. A merge that is cut short therefore leaves a usable store, and can be repeated.

use std::{collections::HashSet, io, path::Path};

use serde_json::Value;
use stillmade_protocol::{
    Digest, Label,
    admin::Restored,
    worker::{Origin, Revision},
};

use super::{
    connection::Records,
    merge_steps::{MergeAction, MergeStep, STEPS, WORKER_RECORDS},
    placements::Setting,
    rows::RevisionRow,
};

/// Rows that are there already change nothing, so this limit is what ends their transactions.
const MAX_BATCHES_PER_TRANSACTION: usize = 16;

/// A merge under way. Its transactions need the backup attached to their connection.
pub(crate) struct Merge<'a> {
    /// The content that the backup's records hold and the store lacks.
    missing: &'a HashSet<Digest>,
    keep_newer: bool,
    steps: &'static [MergeStep],
    /// The key of the last row that the current step has merged.
    position: Value,
    /// Merging one of these again would undo whatever a host has saved in it since.
    merged_placements: HashSet<(Label, Label)>,
    pub restored: Restored,
}

impl Records<'_> {
    pub(crate) fn copy_to(&self, path: &Path) -> io::Result<()> {
        self.run("VACUUM INTO ?", [path])
    }

    /// SQLite attaches and detaches a database only outside a transaction.
    pub(crate) fn attach_backup(&self, path: &Path) -> io::Result<()> {
        self.run("ATTACH ? AS backup", [path])
    }

    pub(crate) fn detach_backup(&self) -> io::Result<()> {
        self.run("DETACH backup", ())
    }

    pub(crate) fn merge_worker_records(&self) -> io::Result<()> {
        WORKER_RECORDS.iter().try_for_each(|sql| self.run(sql, ()))
    }
}

impl<'a> Merge<'a> {
    /// Sorts and counts what the backup brings. That reads whole tables, so `records` must not be
    /// the writer's.
    pub fn new(
        records: &Records,
        missing: &'a HashSet<Digest>,
        keep_newer: bool,
    ) -> io::Result<Self> {
        // A revision whose number is taken gets the next free one, so the oldest must come first.
        let sorted = "CREATE TABLE backup.revisions_by_number AS
                      SELECT id, project FROM backup.revisions ORDER BY number";
        records.run(sorted, ())?;
        let count_new = |table: &str, key: &str| {
            let sql = format!(
                "SELECT count(*) FROM backup.{table} WHERE {key} NOT IN (SELECT {key} FROM main.{table})"
            );
            records.number(&sql, ())
        };
        let skipped = "SELECT json_quote(name) FROM backup.projects AS old
                       JOIN main.projects AS live USING (name) WHERE old.owner != live.owner";
        let restored = Restored {
            projects: count_new("projects", "name")?,
            receipts: count_new("receipts", "digest")?,
            revoked_grants: count_new("grants", "id")?,
            skipped_projects: records.all(skipped, ())?,
            ..Restored::default()
        };
        let (position, merged_placements) = (0.into(), HashSet::new());
        Ok(Self { missing, keep_newer, steps: STEPS, position, merged_placements, restored })
    }

    /// Does one transaction's share of the merge, and returns whether the merge is complete.
    pub fn advance(&mut self, records: &Records) -> io::Result<bool> {
        for _ in (0..MAX_BATCHES_PER_TRANSACTION).take_while(|_| !records.is_batch_full()) {
            let [step, later_steps @ ..] = self.steps else { break };
            let (table, (key, rows)) = (step.table, step.key_and_batch_rows());
            let last_key = format!(
                "SELECT json_quote(max(key)) FROM (
                     SELECT {key} AS key FROM backup.{table} WHERE {key} > ? ORDER BY {key} LIMIT ?)"
            );
            match records.one::<Value>(&last_key, (&self.position, rows))? {
                Some(last) => {
                    let keys = [std::mem::replace(&mut self.position, last.clone()), last];
                    self.merge_batch(records, step, &keys)?;
                }
                None => (self.steps, self.position) = (later_steps, 0.into()),
            }
        }
        Ok(self.steps.is_empty())
    }

    fn merge_batch(
        &mut self,
        records: &Records,
        step: &MergeStep,
        keys: &[Value; 2],
    ) -> io::Result<()> {
        match step.action {
            MergeAction::Run(statements) => {
                statements.iter().try_for_each(|sql| records.run(&step.with_batch(sql), keys))
            }
            MergeAction::AddRevisions => {
                let sql = "SELECT json_array(project, placement, json(body))
                           FROM owned CROSS JOIN backup.revisions USING (id, project)";
                for (project, name, row) in records.all(&step.with_batch(sql), keys)? {
                    self.add_revision(records, &project, &name, RevisionRow::into(row))?;
                }
                Ok(())
            }
            MergeAction::AddMissingPlacements | MergeAction::ReturnPlacements => {
                let sql = "SELECT json_array(owned.project, name, json(setting), json(body))
                           FROM owned LEFT JOIN backup.revisions ON id = revision";
                for (project, name, setting, current) in records.all(&step.with_batch(sql), keys)? {
                    let exists = records.placements().setting(&project, &name)?.is_some();
                    // Each placement is merged once: at once if it is missing, and otherwise
                    // after its history.
                    if exists == matches!(step.action, MergeAction::ReturnPlacements)
                        && self.merged_placements.insert((project.clone(), name.clone()))
                    {
                        let current = Option::<RevisionRow>::map(current, Revision::from);
                        self.merge_placement(records, &project, &name, setting, current)?;
                    }
                }
                Ok(())
            }
        }
    }

    fn merge_placement(
        &mut self,
        records: &Records,
        project: &Label,
        name: &Label,
        setting: Setting,
        backed_up: Option<Revision>,
    ) -> io::Result<()> {
        let revisions = records.revisions();
        let live = revisions.current(project, name)?;
        let wanted = backed_up.filter(|backed_up| {
            live.as_ref().is_none_or(|live| !self.keep_newer && live.saved != backed_up.saved)
        });
        if wanted.is_some() || records.placements().setting(project, name)?.is_none() {
            records.placements().put_setting(project, name, setting)?;
            let sql = "REPLACE INTO main.applied_inputs SELECT * FROM backup.applied_inputs
                       WHERE project = ? AND placement = ?";
            records.run(sql, (project, name))?;
        }
        let Some(wanted) = wanted else { return Ok(()) };
        self.add_revision(records, project, name, wanted.clone())?;
        let Some(wanted) = revisions.get(project, name, wanted.revision)? else { return Ok(()) };
        if live.is_none() {
            return revisions.set_current(project, name, &wanted, Origin::Backup);
        }
        // A damaged state never displaces a live one.
        let is_damaged = !self.missing.is_empty()
            && records.parts().held_by(wanted.revision)?.iter().any(|it| self.missing.contains(it));
        if !is_damaged {
            #[allow(clippy::disallowed_methods, reason = "the admin has asked for this merge")]
            revisions.repeat(project, name, wanted, Origin::Backup)?;
            self.restored.returned += 1;
        }
        Ok(())
    }

    fn add_revision(
        &mut self,
        records: &Records,
        project: &Label,
        name: &Label,
        mut revision: Revision,
    ) -> io::Result<()> {
        // The placement or the parts are missing only if the host has deleted them during the merge.
        let can_be_added = "SELECT 1 FROM main.placements WHERE project = ? AND name = ?
             AND NOT EXISTS (SELECT 1 FROM main.revisions WHERE id = ?3)
             AND NOT EXISTS (SELECT 1 FROM backup.part_uses
                             WHERE user = ?3 AND part NOT IN (SELECT id FROM main.parts))";
        if !records.exists(can_be_added, (project, name, revision.revision))? {
            return Ok(());
        }
        // The name may have been given to a new placement, which has used this number.
        let sql = "SELECT 1 FROM main.revisions WHERE project = ? AND placement = ? AND number = ?";
        if records.exists(sql, (project, name, revision.number))? {
            revision.number = records.revisions().next_number(project, name)?;
        }
        records.revisions().insert(project, name, &revision)?;
        self.restored.revisions += 1;
        let sql = "INSERT INTO main.part_uses SELECT * FROM backup.part_uses WHERE user = ?";
        records.run(sql, [revision.revision])
    }
}
