//! Lets saved states share the holds on the files that they have in common.
//!
//! A state can have 10,000 files, of which a save changes a few. So its inventory is cut into parts,
//! each of which holds a run of files and is named by them. A revision only lists its parts, and a
//! save writes only the parts that are new.

use std::{fmt::Display, io, sync::Arc};

use stillmade_protocol::{Digest, Label};

use super::{
    connection::{BATCH_ROWS, Records, queries},
    holds::Hold,
};
use crate::pins::Pin;

pub struct Part {
    pub(crate) id: Digest,
    is_charged: bool,
    pub holds: Vec<Hold>,
}

/// The parts of one state, whose files have been found on disk and are pinned.
pub struct StateParts {
    pub(crate) project: Label,
    pub(crate) parts: Vec<Part>,
    /// This pins the parts' IDs too, so that a part which is written early is not removed as
    /// unused.
    pub(crate) pin: Arc<Pin>,
}

impl Part {
    /// A charged part counts toward the project's quota.
    pub(crate) fn new(project: &Label, is_charged: bool, holds: &[Hold]) -> Self {
        let files: String =
            holds.iter().map(|it| format!("{} {}\n", it.digest, it.bytes)).collect();
        let id = Digest::of(format!("{is_charged}\n{files}{project}"));
        Self { id, is_charged, holds: holds.into() }
    }
}

/// Cuts after each file whose digest ends in one of two bytes, which is about every 128th file. The
/// cuts depend on the content alone, so adding or changing a file changes only the part around it.
pub(crate) fn split(files: &[Hold]) -> impl Iterator<Item = &[Hold]> {
    let ends_part = |file: &Hold| ["00", "80"].contains(&&file.digest.to_string()[62..]);
    files.split_inclusive(ends_part).flat_map(|run| run.chunks(BATCH_ROWS as usize))
}

queries!(parts: Parts);

impl Parts<'_> {
    /// The state's holds that do not count toward the project's quota yet.
    pub fn uncharged_holds(&self, state: &StateParts) -> io::Result<Vec<Hold>> {
        let mut holds = Vec::new();
        for part in &state.parts {
            if !part.is_charged || !self.contains(part.id)? {
                holds.extend(&part.holds);
            }
        }
        Ok(holds)
    }

    /// The new parts that must be written beforehand, so that the transaction which uses the state
    /// has at most one batch of holds left to write.
    pub fn to_write_early<'s>(&self, state: &'s StateParts) -> io::Result<Vec<&'s Part>> {
        let (mut early, mut rows) = (Vec::new(), 0);
        for part in &state.parts {
            if !self.contains(part.id)? {
                rows += part.holds.len() as u64;
                early.extend((rows > BATCH_ROWS).then_some(part));
            }
        }
        Ok(early)
    }

    pub(super) fn add_user(&self, user: impl Display, state: &StateParts) -> io::Result<()> {
        state.parts.iter().try_for_each(|part| {
            self.write(state, part)?;
            self.db
                .run("INSERT OR IGNORE INTO part_uses VALUES (?, ?)", (user.to_string(), part.id))
        })
    }

    fn contains(&self, part: Digest) -> io::Result<bool> {
        self.db.exists("SELECT 1 FROM parts WHERE id = ?", [part])
    }

    /// The digests that a revision or a recovery point holds through its parts, in order.
    pub(crate) fn held_by(&self, user: impl Display) -> io::Result<Vec<Digest>> {
        let sql = "SELECT json_quote(digest) FROM part_uses JOIN holds ON holder = part
                   WHERE user = ? ORDER BY digest";
        self.db.all(sql, [user.to_string()])
    }

    /// The IDs of the parts that nothing uses, in one project or in all.
    pub(crate) fn unused(&self, project: Option<&Label>) -> io::Result<Vec<String>> {
        let sql = "SELECT json_quote(id) FROM parts INDEXED BY unused_parts
                   WHERE users = 0 AND (?1 IS NULL OR project = ?1)";
        self.db.all(sql, [project])
    }

    /// Releases parts from the end of `unused` until the batch is full, and returns the digests that
    /// they held. Only a part that a migration made is too large to go in one step.
    pub(crate) fn release_batch(&self, unused: &mut Vec<String>) -> io::Result<Vec<Digest>> {
        let release = "DELETE FROM holds WHERE holder = ?1 AND digest IN (
                           SELECT digest FROM parts JOIN holds ON holder = id
                           WHERE id = ?1 AND users = 0 LIMIT ?2)
                       RETURNING json_quote(digest)";
        let forget = "DELETE FROM parts WHERE id = ? AND users = 0
                      AND NOT EXISTS (SELECT 1 FROM holds WHERE holder = id)";
        let mut released = Vec::new();
        while let Some(part) = unused.last().filter(|_| !self.db.is_batch_full()) {
            let digests: Vec<Digest> = self.db.all(release, (part, BATCH_ROWS))?;
            self.db.run(forget, [part])?;
            unused.pop_if(|_| digests.len() < BATCH_ROWS as usize);
            released.extend(digests);
        }
        Ok(released)
    }

    pub fn write(&self, state: &StateParts, part: &Part) -> io::Result<()> {
        let sql = "INSERT OR IGNORE INTO parts VALUES (?, ?, 0)";
        if self.db.execute(sql, (part.id, &state.project))? == 0 {
            return Ok(());
        }
        let charged_to = part.is_charged.then_some(&state.project);
        self.db.holds().insert(&part.id.to_string(), charged_to, &part.holds, &state.pin)
    }
}
