//! One entry of a commit's tree.

use gix_hash::ObjectId;
use gix_object::{Kind, tree::EntryKind};
use stillmade_protocol::RelativePath;

use crate::error::GitObject;

/// A file, link or folder, or a submodule's commit.
pub struct Node {
    pub path: RelativePath,
    pub kind: EntryKind,
    pub id: ObjectId,
}

impl Node {
    pub fn object(&self) -> GitObject {
        GitObject::new(self.id, self.path.as_str())
    }

    pub fn object_kind(&self) -> Kind {
        match self.kind {
            EntryKind::Tree => Kind::Tree,
            EntryKind::Commit => Kind::Commit,
            EntryKind::Blob | EntryKind::BlobExecutable | EntryKind::Link => Kind::Blob,
        }
    }
}
