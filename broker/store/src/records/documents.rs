//! The descriptions that make a sealed tree a source, a preview, a package or part of a layer.

use std::{io, time::Duration};

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use stillmade_protocol::Digest;

use super::connection::{Records, queries};

/// Selects the trees that can be sent or downloaded again, that no record holds, and that were
/// sealed at least `?1` seconds ago. If `?2` is a tree, only that tree is considered.
const UNUSED_SOURCE_TREES: &str = "
    SELECT tree FROM documents WHERE ?2 IS NULL OR tree = ?2 GROUP BY tree
    HAVING min(kind IN ('source', 'preview', 'deb', 'download', 'layer')
        AND sealed_at <= unixepoch() - ?1 AND NOT EXISTS (
        SELECT 1 FROM holds WHERE holds.digest IN (documents.digest, documents.tree)))";

#[derive(Clone, Copy)]
pub enum Document {
    Source,
    Package,
    DesktopPackage,
    Preview,
    /// The files of a Debian package, by the digest of its `.deb`.
    Deb,
    /// A file that a build pins, by the digest of its address, hash and path.
    Download,
    /// A finished package layer, by its ID. The document's tree has the layer's generated files.
    Layer,
    /// The layer on which a package runs, by the digest of the package and its runtime. The
    /// document's tree is the package.
    ChosenLayer,
}

impl Document {
    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Package => "package",
            Self::DesktopPackage => "desktop package",
            Self::Preview => "preview",
            Self::Deb => "deb",
            Self::Download => "download",
            Self::Layer => "layer",
            Self::ChosenLayer => "chosen layer",
        }
    }
}

queries!(documents: Documents);

impl Documents<'_> {
    pub(crate) fn add(
        &self,
        kind: Document,
        digest: Digest,
        tree: Digest,
        body: &impl Serialize,
    ) -> io::Result<()> {
        let sql = "REPLACE INTO documents VALUES (?, ?, ?, unixepoch(), ?)";
        self.db.run(sql, (kind.name(), digest, tree, body))
    }

    pub fn get<T: DeserializeOwned>(
        &self,
        kind: Document,
        digest: Digest,
    ) -> io::Result<Option<T>> {
        let sql = "SELECT body FROM documents WHERE kind = ? AND digest = ?";
        self.db.one(sql, (kind.name(), digest))
    }

    pub fn all<T: DeserializeOwned>(&self, kind: Document) -> io::Result<Vec<T>> {
        self.db.all("SELECT body FROM documents WHERE kind = ?", [kind.name()])
    }

    pub(crate) fn is_source(&self, digest: Digest) -> io::Result<bool> {
        self.db.exists("SELECT 1 FROM documents WHERE kind = 'source' AND digest = ?", [digest])
    }

    pub(crate) fn unused_source_trees(&self, age: Duration) -> io::Result<Vec<Digest>> {
        let sql = format!("SELECT json_quote(tree) FROM ({UNUSED_SOURCE_TREES})");
        self.db.all(&sql, (age.as_secs(), None::<Digest>))
    }

    /// Forgets the sources and previews of this tree, unless one has been used meanwhile.
    pub(crate) fn forget_unused_sources(&self, tree: Digest, age: Duration) -> io::Result<()> {
        let sql = format!("DELETE FROM documents WHERE tree IN ({UNUSED_SOURCE_TREES})");
        self.db.run(&sql, (age.as_secs(), tree))
    }

    /// Forgets old documents that nothing holds, with their review bases. Returns whether none is left.
    pub(crate) fn expire_batch(&self, cutoff: Timestamp) -> io::Result<bool> {
        let documents = "DELETE FROM documents WHERE rowid IN (
                             SELECT rowid FROM documents WHERE sealed_at <= ? AND NOT EXISTS (
                                 SELECT 1 FROM holds WHERE holds.digest IN (documents.digest, tree))
                             LIMIT 256)";
        let dossiers = "DELETE FROM dossiers WHERE package IN (SELECT package FROM dossiers
                            WHERE package NOT IN (SELECT digest FROM documents) LIMIT 16)";
        Ok(self.db.delete_batch(documents, [cutoff.as_second()])?
            && self.db.delete_batch(dossiers, ())?)
    }
}
