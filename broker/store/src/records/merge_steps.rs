//! The SQL that copies each kind of record from a backup, and the order of the copying.

/// The first transaction copies the few records that describe the worker itself.
pub const WORKER_RECORDS: &[&str] = &[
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
    // A job that ends during the merge must continue the chain from the highest receipt.
    "INSERT OR IGNORE INTO main.receipts
     SELECT NULL, sequence, digest, envelope FROM backup.receipts
     ORDER BY sequence DESC, rowid DESC LIMIT 1",
    // Cursors jump by a billion, to get past any that the backup's store gave out after the backup.
    "INSERT INTO main.sqlite_sequence SELECT 'events', 0
     WHERE NOT EXISTS (SELECT 1 FROM main.sqlite_sequence WHERE name = 'events')",
    "UPDATE main.sqlite_sequence SET seq = 1 + max(seq, 1000000000 + (
         SELECT coalesce(max(seq), 0) FROM backup.sqlite_sequence WHERE name = 'events'))
     WHERE name = 'events'",
];

/// Takes one of the backup's tables through `action`, a few rows at a time.
pub struct MergeStep {
    pub table: &'static str,
    pub action: MergeAction,
}

pub enum MergeAction {
    Run(&'static [&'static str]),
    AddMissingPlacements,
    AddRevisions,
    ReturnPlacements,
}

const fn step(table: &'static str, statements: &'static [&'static str]) -> MergeStep {
    MergeStep { table, action: MergeAction::Run(statements) }
}

/// Revocations come first, and every other record comes after the records that it refers to.
#[rustfmt::skip]
pub const STEPS: &[MergeStep] = &[
    // Grants come back revoked, since nobody knows which were revoked after the backup.
    step("grants", &[
        "UPDATE main.grants AS live SET body = batch.body FROM batch WHERE batch.id = live.id
         AND live.body ->> 'revokedAt' IS NULL AND batch.body ->> 'revokedAt' NOT NULL",
        "INSERT OR IGNORE INTO main.grants SELECT id, project, json_set(body, '$.revokedAt',
             coalesce(body ->> 'revokedAt', strftime('%FT%TZ'))) FROM batch",
    ]),
    // Authoring grants come back revoked, since nobody knows what was spent after the backup.
    step("authoring_grants", &[
        "INSERT OR IGNORE INTO main.authoring_grants SELECT id, json_set(body, '$.revokedAt',
             coalesce(body ->> 'revokedAt', strftime('%FT%TZ'))) FROM batch",
    ]),
    step("withdrawals", &[
        "INSERT OR IGNORE INTO main.withdrawals SELECT * FROM batch",
        "DELETE FROM main.admissions WHERE package IN (SELECT package FROM batch)",
    ]),
    step("turns", &["INSERT OR IGNORE INTO main.turns SELECT id, body FROM batch"]),
    step("traffic", &["INSERT OR IGNORE INTO main.traffic SELECT * FROM batch"]),
    step("documents", &[
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds WHERE holder IN (
             SELECT kind || ' ' || digest FROM batch
             EXCEPT SELECT kind || ' ' || digest FROM batch JOIN main.documents USING (kind, digest))",
        "INSERT OR IGNORE INTO main.documents SELECT * FROM batch",
    ]),
    // Events do not come back, so every earlier cursor of a project that does has expired.
    step("projects", &[
        "INSERT OR IGNORE INTO main.projects SELECT batch.name, owner, storage_quota, slots, seq
         FROM batch JOIN main.sqlite_sequence AS counter ON counter.name = 'events'",
    ]),
    // Receipts come back in the chain's order, and are joined to their jobs later.
    step("receipts", &[
        "DELETE FROM main.receipts WHERE digest IN (SELECT digest FROM batch) AND +execution IS NULL",
        "INSERT OR IGNORE INTO main.receipts SELECT NULL, sequence, digest, envelope FROM batch",
    ]),
    step("parts", &[
        "INSERT OR IGNORE INTO main.parts SELECT id, project, 0 FROM owned WHERE users > 0",
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds
         WHERE holder IN (SELECT id FROM owned WHERE users > 0)",
    ]),
    // A placement appears together with its current revision, so that nobody opens it empty.
    MergeStep { table: "placements", action: MergeAction::AddMissingPlacements },
    MergeStep { table: "revisions_by_number", action: MergeAction::AddRevisions },
    MergeStep { table: "placements", action: MergeAction::ReturnPlacements },
    step("assets", &[
        "INSERT OR IGNORE INTO main.assets SELECT * FROM owned",
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds
         WHERE holder IN (SELECT id FROM owned)",
    ]),
    // A job appears together with its receipt and its result, so that it never seems to have expired.
    step("executions", &[
        // A request ID that both stores have used stays with the live store's job.
        "INSERT OR IGNORE INTO main.executions
         SELECT id, iif(request_id IN (SELECT request_id FROM main.executions), NULL, request_id),
                request_digest, project, placement, run, ended_at, warrant, bindings, NULL
         FROM batch WHERE ended_at NOT NULL",
        // A job that succeeded there, and that this store knows only as cut short, gets its real end.
        "UPDATE main.receipts AS live SET execution = NULL
         FROM owned CROSS JOIN backup.receipts AS old ON old.execution = id
                    CROSS JOIN backup.results USING (execution)
         WHERE live.execution = id AND live.digest != old.digest
           AND conclusion ->> 'outcome' = 'succeeded'",
        "DELETE FROM main.results WHERE execution IN (SELECT id FROM batch)
         AND NOT EXISTS (SELECT 1 FROM main.receipts WHERE execution = results.execution)",
        "UPDATE OR IGNORE main.receipts AS live SET execution = old.execution
         FROM batch CROSS JOIN main.executions AS job USING (id)
                    CROSS JOIN backup.receipts AS old ON old.execution = id
         WHERE live.digest = old.digest AND +live.execution IS NULL AND job.ended_at NOT NULL",
        "INSERT OR IGNORE INTO main.results SELECT old.* FROM owned
         CROSS JOIN backup.results AS old ON old.execution = id
         CROSS JOIN backup.receipts USING (execution) CROSS JOIN main.receipts USING (execution, digest)
         WHERE old.placement IS NULL OR EXISTS (
             SELECT 1 FROM main.placements WHERE (project, name) = (old.project, old.placement))",
        "UPDATE main.executions AS live SET request = owned.request
         FROM owned CROSS JOIN main.results ON execution = owned.id
         WHERE live.id = owned.id AND live.request IS NULL AND owned.request NOT NULL",
        "INSERT OR IGNORE INTO main.setups SELECT * FROM backup.setups
         WHERE execution IN (SELECT id FROM owned CROSS JOIN main.results ON execution = id)",
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds
         WHERE holder IN (SELECT id FROM owned CROSS JOIN main.results ON execution = id)",
    ]),
    step("dossiers", &[
        "INSERT OR IGNORE INTO main.dossiers SELECT * FROM batch",
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds
         WHERE holder IN (SELECT package FROM batch)",
    ]),
    step("admissions", &[
        "INSERT OR IGNORE INTO main.admissions SELECT * FROM batch
         WHERE package NOT IN (SELECT package FROM main.withdrawals)",
    ]),
    step("candidates", &[
        "INSERT OR IGNORE INTO main.candidates SELECT * FROM owned",
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds
         WHERE holder IN (SELECT id FROM owned JOIN main.candidates USING (id))",
    ]),
    // The jobs that had not ended come last, because the engine ends them right after the merge.
    step("executions", &[
        "INSERT OR IGNORE INTO main.executions
         SELECT id, iif(request_id IN (SELECT request_id FROM main.executions), NULL, request_id),
                request_digest, project, placement, run, ended_at, warrant, bindings, request
         FROM batch WHERE ended_at IS NULL",
    ]),
];

impl MergeStep {
    /// The column that orders the table, and how many rows make a batch. Each part has many holds.
    pub fn key_and_batch_rows(&self) -> (&'static str, u32) {
        if self.table == "parts" { ("id", 1) } else { ("rowid", 16) }
    }

    /// Defines two tables for `sql`. `batch` has the rows whose keys are above `?1` and at most `?2`.
    /// `owned` leaves out those of a project that has been deleted here, or has another owner here.
    pub fn with_batch(&self, sql: &str) -> String {
        let (table, (key, _)) = (self.table, self.key_and_batch_rows());
        format!(
            "WITH batch AS MATERIALIZED (
                 SELECT * FROM backup.{table} WHERE {key} > ?1 AND {key} <= ?2 ORDER BY {key}),
             owned AS MATERIALIZED (SELECT * FROM batch WHERE project IS NULL OR EXISTS (
                 SELECT 1 FROM backup.projects JOIN main.projects USING (name, owner)
                 WHERE name = project))
             {sql}"
        )
    }
}
