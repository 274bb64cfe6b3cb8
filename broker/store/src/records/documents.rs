//! What makes a sealed tree a source or a package.

use std::io;

use serde::{Serialize, de::DeserializeOwned};
use stillmade_protocol::Digest;

use super::Records;

#[derive(Clone, Copy)]
pub enum Document {
    Source,
    Package,
    DesktopPackage,
    Preview,
}

impl Document {
    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Package => "package",
            Self::DesktopPackage => "desktop package",
            Self::Preview => "preview",
        }
    }
}

impl Records<'_> {
    pub fn add_document(
        &self,
        kind: Document,
        digest: Digest,
        tree: Digest,
        body: &impl Serialize,
    ) -> io::Result<()> {
        self.expect_stored(tree)?;
        let sql = "REPLACE INTO documents VALUES (?, ?, ?, unixepoch(), ?)";
        self.execute(sql, (kind.name(), digest, tree, body)).map(drop)
    }

    pub fn document<T: DeserializeOwned>(
        &self,
        kind: Document,
        digest: Digest,
    ) -> io::Result<Option<T>> {
        self.one("SELECT body FROM documents WHERE kind = ? AND digest = ?", (kind.name(), digest))
    }
}
