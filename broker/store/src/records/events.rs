//! What has happened in each project, in order.

use std::io;

use jiff::Timestamp;
use stillmade_protocol::{
    Label,
    worker::{Event, PAGE},
};

use super::{
    connection::{BATCH_ROWS, Records, queries},
    rows::Record,
};

queries!(events: Events);

impl Events<'_> {
    /// A job can outlast its project. Such a job's events reach only the journal.
    pub fn add(&self, project: &Label, event: Event) -> io::Result<()> {
        let sql = "INSERT INTO events (project, body) SELECT name, ? FROM projects WHERE name = ?";
        self.db.run(sql, (event.to_row(), project))?;
        self.db.events.borrow_mut().push((project.clone(), event));
        Ok(())
    }

    pub fn list(&self, project: &Label, after: u64) -> io::Result<Vec<Event>> {
        let sql = "SELECT json_set(body, '$.cursor', cursor) FROM events
                   WHERE project = ? AND cursor > ? ORDER BY cursor LIMIT ?";
        self.db.records(sql, (project, after, PAGE))
    }

    /// The lowest cursor after which none of the project's events is missing.
    pub fn oldest_cursor(&self, project: &Label) -> io::Result<Option<u64>> {
        self.db.one("SELECT events_floor FROM projects WHERE name = ?", [project])
    }

    pub fn contains(&self, project: &Label, cursor: u64) -> io::Result<bool> {
        self.db.exists("SELECT 1 FROM events WHERE cursor = ? AND project = ?", (cursor, project))
    }

    /// Deletes at most a batch of the project's oldest events, and returns how many.
    pub(crate) fn expire_batch(&self, project: &Label, cutoff: Timestamp) -> io::Result<u64> {
        let sql = "SELECT max(cursor) FROM (SELECT cursor, body FROM events WHERE project = ?
                                            ORDER BY cursor LIMIT ?)
                   WHERE unixepoch(body ->> 'at') <= ?";
        let floor = self.db.one::<u64>(sql, (project, BATCH_ROWS, cutoff.as_second()))?;
        let Some(floor) = floor else { return Ok(0) };
        self.db.run("UPDATE projects SET events_floor = ? WHERE name = ?", (floor, project))?;
        self.db.execute("DELETE FROM events WHERE project = ? AND cursor <= ?", (project, floor))
    }
}
