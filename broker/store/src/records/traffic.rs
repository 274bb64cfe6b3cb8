//! The requests and bytes that count against each project's allowance.

use std::io;

use stillmade_protocol::{ExecutionId, Label, worker::Traffic};

use super::Records;

const WINDOW_SECONDS: u64 = 24 * 60 * 60;

impl Records<'_> {
    /// Adds to what the job has reserved already.
    pub fn reserve_traffic(
        &self,
        job: ExecutionId,
        project: Option<&Label>,
        most: Traffic,
    ) -> io::Result<()> {
        let sql = "DELETE FROM traffic WHERE project IS ? AND at <= unixepoch() - ?";
        self.execute(sql, (project, WINDOW_SECONDS))?;
        let sql =
            "INSERT INTO traffic VALUES (?, ?, unixepoch(), ?, ?, FALSE) ON CONFLICT DO UPDATE
                   SET requests = requests + excluded.requests, bytes = bytes + excluded.bytes";
        self.execute(sql, (job, project, most.requests, most.bytes)).map(drop)
    }

    pub fn shrink_reservation(&self, job: ExecutionId, used: Traffic) -> io::Result<()> {
        let sql = "UPDATE traffic SET requests = ?, bytes = ? WHERE execution = ?";
        self.execute(sql, (used.requests, used.bytes, job)).map(drop)
    }

    /// A job that has reserved nothing is charged nothing.
    pub fn settle_traffic(&self, job: ExecutionId, used: Traffic) -> io::Result<()> {
        let sql =
            "UPDATE traffic SET requests = ?, bytes = ?, is_measured = TRUE WHERE execution = ?";
        self.execute(sql, (used.requests, used.bytes, job)).map(drop)
    }

    /// What was measured in the last 24 hours, and what stays reserved.
    pub fn traffic(&self, project: Option<&Label>) -> io::Result<[Traffic; 2]> {
        let sql = "SELECT json_object('requests', coalesce(sum(requests), 0), 'bytes', coalesce(sum(bytes), 0))
                   FROM traffic WHERE project IS ? AND at > unixepoch() - ? AND is_measured = ?";
        let sum = |is_measured: u8| {
            io::Result::Ok(
                self.one(sql, (project, WINDOW_SECONDS, is_measured))?.unwrap_or_default(),
            )
        };
        Ok([sum(1)?, sum(0)?])
    }
}
