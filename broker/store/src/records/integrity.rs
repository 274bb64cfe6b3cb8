//! The rules that the records must keep among themselves, which `fsck` checks.

use std::io;

use super::connection::Records;

/// Each query describes the rows that break one rule.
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
    "SELECT format('the revisions that use part %s are miscounted', id) AS fault
     FROM parts FULL JOIN (SELECT part AS id, count(*) AS uses FROM part_uses GROUP BY part) USING (id)
     WHERE users IS NOT coalesce(uses, 0)",
];

impl Records<'_> {
    pub(crate) fn broken_rules(&self) -> io::Result<Vec<String>> {
        let mut faults = Vec::new();
        for rule in RULES {
            let sql = format!("SELECT json_quote(fault) FROM ({rule}) LIMIT 1000");
            faults.append(&mut self.all(&sql, ())?);
        }
        Ok(faults)
    }
}
