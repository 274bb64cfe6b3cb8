//! The spending ledger, which has one row for each request to a model.

use std::io;

use stillmade_protocol::{
    CandidateId, GrantId, Label, TurnId,
    worker::{PAGE, Turn},
};

use super::{
    connection::{Records, queries},
    rows::{Record, TurnRow},
};

queries!(turns: Turns);

impl Turns<'_> {
    pub fn put(&self, turn: &Turn) -> io::Result<()> {
        let sql = "INSERT INTO turns VALUES (?1, ?2) ON CONFLICT DO UPDATE SET body = ?2";
        self.db.run(sql, (turn.turn, turn.to_row()))
    }

    pub fn get(&self, id: TurnId) -> io::Result<Option<Turn>> {
        self.db.record("SELECT body FROM turns WHERE id = ?", [id])
    }

    /// Visits every turn, oldest first.
    pub fn each(&self, mut visit: impl FnMut(Turn) -> io::Result<()>) -> io::Result<()> {
        self.db.each("SELECT body FROM turns ORDER BY rowid", (), |row: TurnRow| visit(row.into()))
    }

    /// Returns a page of turns, newest first.
    pub fn list(&self, before: Option<TurnId>) -> io::Result<Vec<Turn>> {
        let sql = "SELECT body FROM turns
                   WHERE ?1 IS NULL OR rowid < (SELECT rowid FROM turns WHERE id = ?1)
                   ORDER BY rowid DESC LIMIT ?2";
        self.db.records(sql, (before, PAGE))
    }

    pub fn of_candidate(&self, candidate: CandidateId) -> io::Result<Vec<Turn>> {
        self.db.records("SELECT body FROM turns WHERE candidate = ? ORDER BY rowid", [candidate])
    }

    /// A source's turns, under every address and Git tree that any turn has linked to the source.
    pub fn of_source(&self, repository: Option<&str>, git_tree: &str) -> io::Result<Vec<Turn>> {
        let sql = "WITH RECURSIVE names (name) AS (
                       VALUES (?), (?)
                       UNION SELECT git_tree FROM names JOIN turns ON repository = name
                       UNION SELECT repository FROM names JOIN turns ON git_tree = name)
                   SELECT body FROM turns WHERE git_tree IN (SELECT name FROM names) ORDER BY rowid";
        self.db.records(sql, (repository, git_tree))
    }

    /// The turns whose cost is not known yet.
    pub fn unsettled(&self) -> io::Result<Vec<Turn>> {
        let sql = "SELECT body FROM turns WHERE state IN ('reserved', 'unknown') ORDER BY rowid";
        self.db.records(sql, ())
    }

    /// Returns the charge for all turns, for the account's turns, and for the grant's turns.
    pub fn charges(&self, account: &Label, grant: GrantId) -> io::Result<[u64; 3]> {
        let sql = "SELECT json_array(coalesce(sum(charge), 0),
                              coalesce(sum(charge) FILTER (WHERE body ->> 'account' = ?), 0),
                              coalesce(sum(charge) FILTER (WHERE body ->> 'grant' = ?), 0))
                   FROM (SELECT body, body ->> 'chargedMicros' AS charge FROM turns)";
        Ok(self.db.one(sql, (account, grant))?.unwrap_or_default())
    }
}
