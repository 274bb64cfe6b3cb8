//! The chain of signed receipts.

use std::io;

use serde::Deserialize;
use stillmade_protocol::{
    Digest, ExecutionId,
    worker::{PAGE, Receipt},
};

use super::connection::{Records, queries};

/// A page ends after this many bytes, so that even the largest receipts fit in one reply.
const PAGE_BYTES: u64 = 8 << 20;

/// A receipt's number in the chain, and its digest.
#[derive(Clone, Copy, Deserialize)]
pub struct ChainPosition {
    pub sequence: u64,
    pub digest: Digest,
}

queries!(receipts: Receipts);

impl Receipts<'_> {
    /// Fails if the job has a receipt already, so that no job ends twice.
    pub fn add(&self, job: ExecutionId, at: ChainPosition, receipt: &Receipt) -> io::Result<()> {
        let values = (job, at.sequence, at.digest, receipt);
        self.db.run("INSERT INTO receipts VALUES (?, ?, ?, ?)", values)
    }

    pub fn head(&self) -> io::Result<Option<ChainPosition>> {
        let sql = "SELECT json_array(sequence, digest) FROM receipts
                   ORDER BY sequence DESC, rowid DESC LIMIT 1";
        self.db.one(sql, ())
    }

    pub fn of_job(&self, job: ExecutionId) -> io::Result<Option<Receipt>> {
        self.db.one("SELECT envelope FROM receipts WHERE execution = ?", [job])
    }

    pub fn digest_of_job(&self, job: ExecutionId) -> io::Result<Option<Digest>> {
        self.db.one("SELECT json_quote(digest) FROM receipts WHERE execution = ?", [job])
    }

    pub fn get(&self, digest: Digest) -> io::Result<Option<Receipt>> {
        self.db.one("SELECT envelope FROM receipts WHERE digest = ?", [digest])
    }

    pub fn sequence_of(&self, digest: Digest) -> io::Result<Option<u64>> {
        self.db.one("SELECT sequence FROM receipts WHERE digest = ?", [digest])
    }

    /// Returns a page of receipts, each with the cursor that continues after it.
    pub fn list(&self, cursor: u64) -> io::Result<Vec<(u64, Receipt)>> {
        let sql = "SELECT json_array(place, json(envelope)) FROM (
                       SELECT *, sum(length(envelope)) OVER (ORDER BY place) - length(envelope) AS before
                       FROM (SELECT rowid AS place, envelope FROM receipts WHERE rowid > ?
                             ORDER BY rowid LIMIT ?))
                   WHERE before < ? ORDER BY place";
        self.db.all(sql, (cursor, PAGE, PAGE_BYTES))
    }

    pub fn each(
        &self,
        visit: impl FnMut((Option<ExecutionId>, ChainPosition, Receipt)) -> io::Result<()>,
    ) -> io::Result<()> {
        let sql = "SELECT json_array(execution, json_array(sequence, digest), json(envelope))
                   FROM receipts";
        self.db.each(sql, (), visit)
    }
}
