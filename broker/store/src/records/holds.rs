//! Holds keep stored bytes from being collected, and say whose quota the bytes count toward.

use std::{collections::BTreeMap, fmt::Display, io, sync::Arc};

use stillmade_protocol::{Digest, Label, worker::OutputFile};

use super::connection::{Records, queries};
use crate::pins::Pin;

/// A blob, a sealed tree or a source, with the size that it counts for in a quota.
#[derive(Clone, Copy)]
pub struct Hold {
    pub digest: Digest,
    pub bytes: u64,
}

/// A bare digest counts toward no quota.
impl From<Digest> for Hold {
    fn from(digest: Digest) -> Self {
        Self { digest, bytes: 0 }
    }
}

impl From<&OutputFile> for Hold {
    fn from(file: &OutputFile) -> Self {
        Self { digest: file.sha256, bytes: file.length }
    }
}

/// Content that has been found on disk and cannot be collected while this value lives. A hold can
/// only be added from one of these, so no transaction has to look at a file.
pub struct Pinned {
    pub(crate) holds: Vec<Hold>,
    /// A source is a record and no file, so a pin cannot keep it. The transaction looks again.
    pub(crate) sources: Vec<Digest>,
    pub(crate) pin: Arc<Pin>,
}

impl Pinned {
    pub fn holds(&self) -> &[Hold] {
        &self.holds
    }
}

queries!(holds: Holds);

impl Holds<'_> {
    /// The content counts toward the quota of `project`, if one is given.
    pub fn add(
        &self,
        holder: impl Display,
        project: Option<&Label>,
        content: &Pinned,
    ) -> io::Result<()> {
        for &source in &content.sources {
            if !self.db.documents().is_source(source)? {
                return Err(no_longer_stored(source));
            }
        }
        self.insert(&holder.to_string(), project, &content.holds, &content.pin)
    }

    pub(super) fn insert(
        &self,
        holder: &str,
        project: Option<&Label>,
        holds: &[Hold],
        pin: &Arc<Pin>,
    ) -> io::Result<()> {
        self.db.pins.borrow_mut().push(pin.clone());
        holds.iter().try_for_each(|&Hold { digest, bytes }| {
            let values = (holder, digest, project.filter(|_| bytes > 0), bytes);
            self.db.run("INSERT OR IGNORE INTO holds VALUES (?, ?, ?, ?)", values)
        })
    }

    pub fn release(&self, holder: impl Display) -> io::Result<()> {
        self.db.run("DELETE FROM holds WHERE holder = ?", [holder.to_string()])
    }

    /// How many more bytes the project would store with these holds.
    pub fn new_bytes(&self, project: &Label, holds: &[Hold]) -> io::Result<u64> {
        let sql = "SELECT NOT EXISTS (SELECT 1 FROM holds WHERE project = ? AND digest = ?)";
        let distinct: BTreeMap<_, _> = holds.iter().map(|hold| (hold.digest, hold.bytes)).collect();
        let added = |(digest, bytes)| Ok(bytes * self.db.number(sql, (project, digest))?);
        distinct.into_iter().map(added).sum()
    }

    pub(crate) fn contains(&self, digest: Digest) -> io::Result<bool> {
        let sql = "SELECT 1 FROM holds WHERE digest = ?1
                   UNION ALL SELECT 1 FROM documents WHERE tree = ?1";
        self.db.exists(sql, [digest])
    }

    /// Every blob and tree that the records refer to.
    pub(crate) fn all(&self) -> io::Result<Vec<Digest>> {
        let sql = "SELECT json_quote(digest) FROM holds
                   WHERE digest NOT IN (SELECT digest FROM documents WHERE kind = 'source')
                   UNION SELECT json_quote(tree) FROM documents";
        self.db.all(sql, ())
    }
}

pub(crate) fn no_longer_stored(digest: Digest) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("{digest} is no longer stored"))
}
