//! The queries behind collection, checking and backup.

use std::{io, path::Path, time::Duration};

use jiff::Timestamp;
use stillmade_protocol::{
    Digest, ExecutionId,
    worker::{Receipt, Revision},
};

use super::{Head, Records};

/// Each names the rows that break one rule.
const RULES: &[&str] = &[
    "SELECT 'the database: ' || integrity_check AS fault FROM pragma_integrity_check
     WHERE integrity_check != 'ok'",
    "SELECT format('a row of %s refers to a missing row of %s', \"table\", parent) AS fault
     FROM pragma_foreign_key_check",
    "SELECT format('job %s has an end without a receipt, or a receipt without an end', id) AS fault
     FROM executions WHERE (ended_at NOT NULL) != EXISTS (SELECT 1 FROM receipts WHERE execution = id)",
    "SELECT format('placement %Q of %Q has lost its current revision', name, project) AS fault
     FROM placements WHERE revision NOT IN (SELECT id FROM revisions) AND revision NOT NULL",
    "SELECT format('asset %s does not hold its bytes', id) AS fault FROM assets
     WHERE NOT EXISTS (SELECT 1 FROM holds WHERE holder = id AND digest = body ->> 'sha256')",
    "SELECT format('the result of job %s does not hold %Q', execution, value ->> 'path') AS fault
     FROM results, json_each(conclusion, '$.files')
     WHERE NOT EXISTS (SELECT 1 FROM holds WHERE holder = execution AND digest = value ->> 'sha256')",
    "SELECT format('the bytes that project %Q stores are miscounted', project) AS fault
     FROM usage FULL JOIN counted_usage USING (project) WHERE usage.bytes IS NOT counted_usage.bytes",
];

/// The trees of sources and previews that no record holds, and that were sealed `?1` seconds ago.
const UNUSED_SOURCE_TREES: &str = "
    SELECT tree FROM documents WHERE ?2 IS NULL OR tree = ?2 GROUP BY tree
    HAVING min(kind IN ('source', 'preview') AND sealed_at <= unixepoch() - ?1 AND NOT EXISTS (
        SELECT 1 FROM holds WHERE holds.digest IN (documents.digest, documents.tree)))";

impl Records<'_> {
    pub(crate) fn unused_source_trees(&self, age: Duration) -> io::Result<Vec<Digest>> {
        let sql = format!("SELECT json_quote(tree) FROM ({UNUSED_SOURCE_TREES})");
        self.all(&sql, (age.as_secs(), None::<Digest>))
    }

    /// Forgets the sources and previews of this tree, if it is still one of the unused.
    pub(crate) fn forget_unused_sources(&self, tree: Digest, age: Duration) -> io::Result<()> {
        let sql = format!("DELETE FROM documents WHERE tree IN ({UNUSED_SOURCE_TREES})");
        self.execute(&sql, (age.as_secs(), tree)).map(drop)
    }

    /// Expires up to `most` results whose IDs follow `after`, and returns those IDs. The last of
    /// each operation in a placement stays, and so does an unknown one.
    pub(crate) fn expire_results(
        &self,
        cutoff: Timestamp,
        after: Option<&str>,
        most: u64,
    ) -> io::Result<Vec<String>> {
        let sql = "DELETE FROM results WHERE execution IN (
                       SELECT id FROM results CROSS JOIN executions ON id = execution
                       WHERE ended_at <= ? AND execution > coalesce(?, '')
                         AND id NOT IN (SELECT execution FROM applied_inputs WHERE execution NOT NULL)
                         AND id NOT IN (SELECT execution FROM unknowns)
                       ORDER BY execution LIMIT ?)
                   RETURNING json_quote(execution)";
        self.all(sql, (cutoff.as_second(), after, most))
    }

    pub(crate) fn expire_events(&self, cutoff: Timestamp) -> io::Result<u64> {
        let sql = "UPDATE projects SET events_floor = coalesce(
                       (SELECT max(cursor) FROM events
                        WHERE project = name AND unixepoch(body ->> 'at') <= ?), events_floor)";
        self.execute(sql, [cutoff.as_second()])?;
        let sql = "DELETE FROM events
                   WHERE cursor <= (SELECT events_floor FROM projects WHERE name = project)";
        self.execute(sql, ())
    }

    /// Forgets the candidates that have ended, and the sources and packages that nothing uses.
    pub(crate) fn expire_documents(&self, cutoff: Timestamp) -> io::Result<()> {
        let sql = "DELETE FROM holds WHERE holder IN (
                       SELECT id FROM grants WHERE unixepoch(body ->> 'expiresAt') < unixepoch())";
        self.execute(sql, ())?;
        self.execute("DELETE FROM candidates WHERE ended_at <= ?", [cutoff.as_second()])?;
        let sql = "DELETE FROM documents WHERE sealed_at <= ? AND NOT EXISTS (
                       SELECT 1 FROM holds WHERE holds.digest IN (documents.digest, tree))";
        self.execute(sql, [cutoff.as_second()])?;
        self.execute("DELETE FROM dossiers WHERE package NOT IN (SELECT digest FROM documents)", ())
            .map(drop)
    }

    pub(crate) fn broken_rules(&self) -> io::Result<Vec<String>> {
        let mut faults = Vec::new();
        for rule in RULES {
            faults.append(
                &mut self.all(&format!("SELECT json_quote(fault) FROM ({rule}) LIMIT 1000"), ())?,
            );
        }
        Ok(faults)
    }

    pub(crate) fn each_revision(
        &self,
        visit: impl FnMut(Revision) -> io::Result<()>,
    ) -> io::Result<()> {
        self.each("SELECT body FROM revisions", (), visit)
    }

    pub fn each_receipt(
        &self,
        visit: impl FnMut((Option<ExecutionId>, Head, Receipt)) -> io::Result<()>,
    ) -> io::Result<()> {
        let sql =
            "SELECT json_array(execution, json_object('sequence', sequence, 'digest', digest),
                                     json(envelope)) FROM receipts";
        self.each(sql, (), visit)
    }

    pub fn sequence_of(&self, receipt: Digest) -> io::Result<Option<u64>> {
        self.one("SELECT sequence FROM receipts WHERE digest = ?", [receipt])
    }

    /// Those that the placements' current revisions are bound to.
    pub fn bound_runtimes(&self) -> io::Result<Vec<Digest>> {
        self.all(
            "SELECT DISTINCT body -> 'runtime' FROM placements JOIN revisions ON id = revision",
            (),
        )
    }

    pub(crate) fn copy_to(&self, path: &Path) -> io::Result<()> {
        self.execute("VACUUM INTO ?", [path]).map(drop)
    }
}
