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

/// Takes one of the backup's tables through `action`, which knows the current rows as `batch`.
pub struct MergeStep {
    pub table: &'static str,
    scope: Scope,
    pub action: MergeAction,
}

#[derive(Clone, Copy)]
enum Scope {
    AllRows,
    /// Skips the rows of a project that has been deleted here, or that has another owner here.
    SameOwner,
}

pub enum MergeAction {
    Run(&'static [&'static str]),
    AddMissingPlacements,
    AddRevisions,
    ReturnPlacements,
}

const fn step(table: &'static str, scope: Scope, statements: &'static [&'static str]) -> MergeStep {
    MergeStep { table, scope, action: MergeAction::Run(statements) }
}

/// Revocations come first, and every other record comes after the records that it refers to.
#[rustfmt::skip]
pub const STEPS: &[MergeStep] = &[
    // Grants come back revoked, since nobody knows which were revoked after the backup.
    step("grants", Scope::AllRows, &[
        "UPDATE main.grants AS live SET body = batch.body FROM batch WHERE batch.id = live.id
         AND live.body ->> 'revokedAt' IS NULL AND batch.body ->> 'revokedAt' NOT NULL",
        "INSERT OR IGNORE INTO main.grants SELECT id, project, json_set(body, '$.revokedAt',
             coalesce(body ->> 'revokedAt', strftime('%FT%TZ'))) FROM batch",
    ]),
    // Authoring grants come back revoked, since nobody knows what was spent after the backup.
    step("authoring_grants", Scope::AllRows, &[
        "INSERT OR IGNORE INTO main.authoring_grants SELECT id, json_set(body, '$.revokedAt',
             coalesce(body ->> 'revokedAt', strftime('%FT%TZ'))) FROM batch",
    ]),
    step("withdrawals", Scope::AllRows, &[
        "INSERT OR IGNORE INTO main.withdrawals SELECT * FROM batch",
        "DELETE FROM main.admissions WHERE package IN (SELECT package FROM batch)",
    ]),
    step("turns", Scope::AllRows, &["INSERT OR IGNORE INTO main.turns SELECT id, body FROM batch"]),
    step("traffic", Scope::AllRows, &["INSERT OR IGNORE INTO main.traffic SELECT * FROM batch"]),
    step("documents", Scope::AllRows, &["INSERT OR IGNORE INTO main.documents SELECT * FROM batch"]),
    // Events do not come back, so every earlier cursor of a project that does has expired.
    step("projects", Scope::AllRows, &[
        "INSERT OR IGNORE INTO main.projects SELECT batch.name, owner, storage_quota, slots, seq
         FROM batch JOIN main.sqlite_sequence AS counter ON counter.name = 'events'",
    ]),
    // Every receipt comes back with its job, even if the job has another receipt here.
    step("receipts", Scope::AllRows, &[
        // A request ID that both stores have used stays with the live store's job.
        "INSERT OR IGNORE INTO main.executions
         SELECT id, iif(request_id IN (SELECT request_id FROM main.executions), NULL, request_id),
                request_digest, project, placement, run, ended_at, warrant, bindings, NULL
         FROM backup.executions WHERE id IN (SELECT execution FROM batch) ORDER BY rowid",
        // A job that succeeded there, and that this store knows only as cut short, gets its real end.
        "UPDATE main.receipts AS live SET execution = NULL
         FROM batch JOIN backup.results USING (execution)
         WHERE batch.execution = live.execution AND batch.digest != live.digest
           AND conclusion ->> 'outcome' = 'succeeded'",
        "DELETE FROM main.results WHERE execution IN (SELECT execution FROM batch)
         AND NOT EXISTS (SELECT 1 FROM main.receipts WHERE execution = results.execution)",
        "DELETE FROM main.receipts WHERE digest IN (SELECT digest FROM batch) AND +execution IS NULL",
        "INSERT OR IGNORE INTO main.receipts SELECT (
             SELECT id FROM main.executions WHERE id = batch.execution AND ended_at NOT NULL
             AND NOT EXISTS (SELECT 1 FROM main.receipts WHERE execution = id)
         ), sequence, digest, envelope FROM batch",
    ]),
    step("parts", Scope::SameOwner, &[
        "INSERT OR IGNORE INTO main.parts SELECT id, project, 0 FROM batch WHERE users > 0",
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds
         WHERE holder IN (SELECT id FROM batch WHERE users > 0)",
    ]),
    // A placement appears together with its current revision, so that nobody opens it empty.
    MergeStep { table: "placements", scope: Scope::SameOwner, action: MergeAction::AddMissingPlacements },
    MergeStep { table: "revisions", scope: Scope::SameOwner, action: MergeAction::AddRevisions },
    MergeStep { table: "placements", scope: Scope::SameOwner, action: MergeAction::ReturnPlacements },
    step("assets", Scope::SameOwner, &[
        "INSERT OR IGNORE INTO main.assets SELECT * FROM batch",
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds
         WHERE holder IN (SELECT id FROM batch)",
    ]),
    step("results", Scope::SameOwner, &[
        "INSERT OR IGNORE INTO main.results SELECT batch.* FROM batch
         CROSS JOIN backup.receipts USING (execution) CROSS JOIN main.receipts USING (execution, digest)
         WHERE placement IS NULL OR EXISTS (
             SELECT 1 FROM main.placements WHERE (project, name) = (batch.project, batch.placement))",
        "UPDATE main.executions AS live
         SET request = (SELECT request FROM backup.executions WHERE id = live.id)
         WHERE id IN (SELECT execution FROM batch JOIN main.results USING (execution)) AND request IS NULL",
        "INSERT OR IGNORE INTO main.setups SELECT * FROM backup.setups
         WHERE execution IN (SELECT execution FROM batch JOIN main.results USING (execution))",
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds
         WHERE holder IN (SELECT execution FROM batch JOIN main.results USING (execution))",
    ]),
    step("dossiers", Scope::AllRows, &[
        "INSERT OR IGNORE INTO main.dossiers SELECT * FROM batch",
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds
         WHERE holder IN (SELECT package FROM batch)",
    ]),
    step("admissions", Scope::AllRows, &[
        "INSERT OR IGNORE INTO main.admissions SELECT * FROM batch
         WHERE package NOT IN (SELECT package FROM main.withdrawals)",
    ]),
    step("candidates", Scope::SameOwner, &[
        "INSERT OR IGNORE INTO main.candidates SELECT * FROM batch",
        "INSERT OR IGNORE INTO main.holds SELECT * FROM backup.holds
         WHERE holder IN (SELECT id FROM batch JOIN main.candidates USING (id))",
    ]),
    // The jobs that had not ended come last, because the engine ends them right after the merge.
    step("executions", Scope::AllRows, &[
        "INSERT OR IGNORE INTO main.executions
         SELECT id, iif(request_id IN (SELECT request_id FROM main.executions), NULL, request_id),
                request_digest, project, placement, run, ended_at, warrant, bindings, request
         FROM batch",
    ]),
];

impl MergeStep {
    /// The column that orders the table, and how many rows make a batch. Each part has many holds.
    pub fn key_and_batch_rows(&self) -> (&'static str, u32) {
        if self.table == "parts" { ("id", 1) } else { ("rowid", 16) }
    }

    /// Defines `batch` for `sql`, as the rows whose keys are above `?1` and at most `?2`.
    pub fn with_batch(&self, sql: &str) -> String {
        let (table, (key, _)) = (self.table, self.key_and_batch_rows());
        let in_scope = match self.scope {
            Scope::AllRows => "TRUE",
            Scope::SameOwner => {
                "project IS NULL OR EXISTS (SELECT 1 FROM backup.projects
                     JOIN main.projects USING (name, owner) WHERE name = project)"
            }
        };
        format!(
            "WITH batch AS MATERIALIZED (SELECT * FROM backup.{table}
                 WHERE {key} > ?1 AND {key} <= ?2 AND ({in_scope}) ORDER BY {key}) {sql}"
        )
    }
}
