//! Authoring's candidates. The store keeps a candidate's body without reading it.

use std::io;

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use stillmade_protocol::{CandidateId, Label, RequestId, worker::PAGE};

use super::connection::{Records, queries};

/// The facts about a candidate that queries select by.
pub struct CandidateKeys<'a> {
    pub id: CandidateId,
    pub request_id: Option<&'a RequestId>,
    pub project: Option<&'a Label>,
    pub has_ended: bool,
}

queries!(candidates: Candidates);

impl Candidates<'_> {
    pub fn put(&self, keys: CandidateKeys, body: &impl Serialize) -> io::Result<()> {
        let sql = "INSERT INTO candidates VALUES (?1, ?2, ?3, iif(?4, unixepoch(), NULL), ?5)
                   ON CONFLICT (id) DO UPDATE SET ended_at = excluded.ended_at, body = ?5";
        self.db.run(sql, (keys.id, keys.request_id, keys.project, keys.has_ended, body))
    }

    pub fn get<T: DeserializeOwned>(&self, id: CandidateId) -> io::Result<Option<T>> {
        self.db.one("SELECT body FROM candidates WHERE id = ?", [id])
    }

    pub fn by_request<T: DeserializeOwned>(&self, id: &RequestId) -> io::Result<Option<T>> {
        self.db.one("SELECT body FROM candidates WHERE request_id = ?", [id])
    }

    /// Returns the `summary` field of each candidate, newest first.
    pub fn list<T: DeserializeOwned>(&self, before: Option<CandidateId>) -> io::Result<Vec<T>> {
        let sql = "SELECT body -> 'summary' FROM candidates
                   WHERE ?1 IS NULL OR rowid < (SELECT rowid FROM candidates WHERE id = ?1)
                   ORDER BY rowid DESC LIMIT ?2";
        self.db.all(sql, (before, PAGE))
    }

    pub fn unended(&self) -> io::Result<Vec<CandidateId>> {
        let sql = "SELECT json_quote(id) FROM candidates WHERE ended_at IS NULL ORDER BY rowid";
        self.db.all(sql, ())
    }

    pub fn delete(&self, id: CandidateId) -> io::Result<()> {
        self.db.run("DELETE FROM candidates WHERE id = ?", [id])
    }

    /// Returns whether no expired candidate is left.
    pub(crate) fn expire_batch(&self, cutoff: Timestamp) -> io::Result<bool> {
        let sql = "DELETE FROM candidates
                   WHERE id IN (SELECT id FROM candidates WHERE ended_at <= ? LIMIT 16)";
        self.db.delete_batch(sql, [cutoff.as_second()])
    }
}
