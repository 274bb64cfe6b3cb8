//! What keeps bytes from being collected, and whose quota they count toward.

use std::{collections::BTreeMap, fmt::Display, io};

use stillmade_protocol::{Digest, Label, worker::OutputFile};

use super::Records;

/// A blob, or a sealed tree or source.
#[derive(Clone, Copy)]
pub struct Hold {
    pub digest: Digest,
    pub bytes: u64,
}

/// For what counts toward no quota.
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

impl Records<'_> {
    /// Collection looks at the holds under the same lock, so what is here now will stay.
    pub fn hold(
        &self,
        holder: impl Display,
        project: Option<&Label>,
        holds: impl IntoIterator<Item: Into<Hold>>,
    ) -> io::Result<()> {
        let holder = holder.to_string();
        for Hold { digest, bytes } in holds.into_iter().map(Into::into) {
            self.expect_stored(digest)?;
            let values = (&holder, digest, project.filter(|_| bytes > 0), bytes);
            self.execute("INSERT OR IGNORE INTO holds VALUES (?, ?, ?, ?)", values)?;
        }
        Ok(())
    }

    pub fn release(&self, holder: impl Display) -> io::Result<()> {
        self.execute("DELETE FROM holds WHERE holder = ?", [holder.to_string()]).map(drop)
    }

    /// How much more the project would store with these files.
    pub fn new_bytes(&self, project: &Label, files: impl Iterator<Item = Hold>) -> io::Result<u64> {
        let sql = "SELECT NOT EXISTS (SELECT 1 FROM holds WHERE project = ? AND digest = ?)";
        let distinct: BTreeMap<_, _> = files.map(|file| (file.digest, file.bytes)).collect();
        distinct
            .iter()
            .map(|(digest, bytes)| Ok(bytes * self.number(sql, (project, digest))?))
            .sum()
    }

    pub(crate) fn is_held(&self, digest: Digest) -> io::Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM holds WHERE digest = ?1)
                       OR EXISTS (SELECT 1 FROM documents WHERE tree = ?1)";
        Ok(self.number(sql, [digest])? > 0)
    }

    /// Every blob and tree that the records refer to.
    pub(crate) fn held(&self) -> io::Result<Vec<Digest>> {
        let sql = "SELECT json_quote(digest) FROM holds
                   WHERE digest NOT IN (SELECT digest FROM documents WHERE kind = 'source')
                   UNION SELECT json_quote(tree) FROM documents";
        self.all(sql, ())
    }

    pub(crate) fn held_by(&self, holder: impl Display) -> io::Result<Vec<Digest>> {
        let sql = "SELECT json_quote(digest) FROM holds WHERE holder = ? ORDER BY digest";
        self.all(sql, [holder.to_string()])
    }

    pub fn is_stored(&self, digest: Digest) -> io::Result<bool> {
        let sql = "SELECT count(*) FROM documents WHERE kind = 'source' AND digest = ?";
        Ok(self.content.has(digest) || self.number(sql, [digest])? > 0)
    }

    pub(super) fn expect_stored(&self, digest: Digest) -> io::Result<()> {
        if self.is_stored(digest)? {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::NotFound, format!("{digest} is no longer stored")))
    }
}
