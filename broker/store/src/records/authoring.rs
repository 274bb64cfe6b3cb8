//! Candidates, and the grants and turns that pay for them. A candidate is kept without being read.

use std::io;

use serde::{Serialize, de::DeserializeOwned};
use stillmade_protocol::{
    CandidateId, GrantId, Label, RequestId, TurnId,
    worker::{AuthoringGrant, PAGE, Turn},
};

use super::Records;

/// What the records must know of a candidate.
pub struct CandidateKeys<'a> {
    pub id: CandidateId,
    pub request_id: Option<&'a RequestId>,
    pub project: Option<&'a Label>,
    pub has_ended: bool,
}

impl Records<'_> {
    pub fn put_authoring_grant(&self, grant: &AuthoringGrant) -> io::Result<()> {
        self.execute("REPLACE INTO authoring_grants VALUES (?, ?)", (grant.grant, grant)).map(drop)
    }

    pub fn authoring_grant(&self, id: GrantId) -> io::Result<Option<AuthoringGrant>> {
        self.one("SELECT body FROM authoring_grants WHERE id = ?", [id])
    }

    pub fn put_turn(&self, turn: &Turn) -> io::Result<()> {
        let sql = "INSERT INTO turns VALUES (?1, ?2) ON CONFLICT DO UPDATE SET body = ?2";
        self.execute(sql, (turn.turn, turn)).map(drop)
    }

    pub fn turn(&self, id: TurnId) -> io::Result<Option<Turn>> {
        self.one("SELECT body FROM turns WHERE id = ?", [id])
    }

    /// Oldest first.
    pub fn each_turn(&self, visit: impl FnMut(Turn) -> io::Result<()>) -> io::Result<()> {
        self.each("SELECT body FROM turns ORDER BY rowid", (), visit)
    }

    /// Newest first.
    pub fn turns(&self, before: Option<TurnId>) -> io::Result<Vec<Turn>> {
        let sql = "SELECT body FROM turns WHERE ?1 IS NULL OR rowid < (SELECT rowid FROM turns WHERE id = ?1)
                   ORDER BY rowid DESC LIMIT ?2";
        self.all(sql, (before, PAGE))
    }

    /// Oldest first.
    pub fn turns_of(&self, candidate: CandidateId) -> io::Result<Vec<Turn>> {
        self.all("SELECT body FROM turns WHERE candidate = ? ORDER BY rowid", [candidate])
    }

    /// Those of a source, under every address and tree that any turn has ever linked to it.
    pub fn turns_for(&self, repository: Option<&str>, git_tree: &str) -> io::Result<Vec<Turn>> {
        let sql = "WITH RECURSIVE names (name) AS (
                       VALUES (?), (?)
                       UNION SELECT git_tree FROM names JOIN turns ON repository = name
                       UNION SELECT repository FROM names JOIN turns ON git_tree = name)
                   SELECT body FROM turns WHERE git_tree IN (SELECT name FROM names) ORDER BY rowid";
        self.all(sql, (repository, git_tree))
    }

    /// Those whose cost is not known.
    pub fn open_turns(&self) -> io::Result<Vec<Turn>> {
        self.all("SELECT body FROM turns WHERE state IN ('reserved', 'unknown') ORDER BY rowid", ())
    }

    /// What all turns count for, then those of the account, and those of the grant.
    pub fn charges(&self, account: &Label, grant: GrantId) -> io::Result<[u64; 3]> {
        let sql = "SELECT json_array(coalesce(sum(charge), 0),
                              coalesce(sum(charge) FILTER (WHERE body ->> 'account' = ?), 0),
                              coalesce(sum(charge) FILTER (WHERE body ->> 'grant' = ?), 0))
                   FROM (SELECT body, body ->> 'chargedMicros' AS charge FROM turns)";
        Ok(self.one(sql, (account, grant))?.unwrap_or_default())
    }

    pub fn put_candidate(&self, keys: CandidateKeys, body: &impl Serialize) -> io::Result<()> {
        let sql = "INSERT INTO candidates VALUES (?1, ?2, ?3, iif(?4, unixepoch(), NULL), ?5)
                   ON CONFLICT (id) DO UPDATE SET ended_at = excluded.ended_at, body = ?5";
        let CandidateKeys { id, request_id, project, has_ended } = keys;
        self.execute(sql, (id, request_id, project, u8::from(has_ended), body)).map(drop)
    }

    pub fn candidate<T: DeserializeOwned>(&self, id: CandidateId) -> io::Result<Option<T>> {
        self.one("SELECT body FROM candidates WHERE id = ?", [id])
    }

    pub fn requested_candidate<T: DeserializeOwned>(
        &self,
        id: &RequestId,
    ) -> io::Result<Option<T>> {
        self.one("SELECT body FROM candidates WHERE request_id = ?", [id])
    }

    /// The `summary` of each, newest first.
    pub fn candidates<T: DeserializeOwned>(
        &self,
        before: Option<CandidateId>,
    ) -> io::Result<Vec<T>> {
        let sql = "SELECT body -> 'summary' FROM candidates
                   WHERE ?1 IS NULL OR rowid < (SELECT rowid FROM candidates WHERE id = ?1)
                   ORDER BY rowid DESC LIMIT ?2";
        self.all(sql, (before, PAGE))
    }

    pub fn unended_candidates(&self) -> io::Result<Vec<CandidateId>> {
        self.all("SELECT json_quote(id) FROM candidates WHERE ended_at IS NULL ORDER BY rowid", ())
    }

    pub fn delete_candidate(&self, id: CandidateId) -> io::Result<()> {
        self.execute("DELETE FROM candidates WHERE id = ?", [id]).map(drop)
    }
}
