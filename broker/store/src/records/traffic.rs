//! The requests and bytes of Git traffic that count against each project's allowance.

use std::io;

use stillmade_protocol::{ExecutionId, Label, worker::Traffic};

use super::connection::{Records, queries};

const WINDOW_SECONDS: u64 = 24 * 60 * 60;

queries!(traffic: TrafficRecords);

impl TrafficRecords<'_> {
    /// Adds to what the job has reserved already.
    pub fn reserve(
        &self,
        job: ExecutionId,
        project: Option<&Label>,
        most: Traffic,
    ) -> io::Result<()> {
        let sql = "DELETE FROM traffic WHERE project IS ? AND at <= unixepoch() - ?";
        self.db.run(sql, (project, WINDOW_SECONDS))?;
        let sql =
            "INSERT INTO traffic VALUES (?, ?, unixepoch(), ?, ?, FALSE) ON CONFLICT DO UPDATE
                   SET requests = requests + excluded.requests, bytes = bytes + excluded.bytes";
        self.db.run(sql, (job, project, most.requests, most.bytes))
    }

    /// Replaces the job's reservation with what it has used. `is_final` marks that as measured.
    pub fn set_used(&self, job: ExecutionId, used: Traffic, is_final: bool) -> io::Result<()> {
        let sql = "UPDATE traffic SET requests = ?, bytes = ?, is_measured = ? WHERE execution = ?";
        self.db.run(sql, (used.requests, used.bytes, is_final, job))
    }

    /// Returns what was measured in the last 24 hours, and then what is still reserved.
    pub fn totals(&self, project: Option<&Label>) -> io::Result<[Traffic; 2]> {
        let sql = "SELECT json_object('requests', coalesce(sum(requests), 0), 'bytes', coalesce(sum(bytes), 0))
                   FROM traffic WHERE project IS ? AND at > unixepoch() - ? AND is_measured = ?";
        let sum = |is_measured| self.db.one(sql, (project, WINDOW_SECONDS, is_measured));
        Ok([sum(true)?, sum(false)?].map(Option::unwrap_or_default))
    }
}
