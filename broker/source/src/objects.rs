//! One interface to Git objects and refs, whether they are in a bundle or a local repository.

use gix_hash::{ObjectId, Prefix};
use gix_object::Kind;

use crate::error::{Error, GitObject, RefNames};

pub trait ObjectStore {
    fn hash(&self) -> gix_hash::Kind;

    /// The target of the ref with exactly this name.
    fn reference(&self, name: &str) -> Result<Option<ObjectId>, Error>;

    fn reference_names(&self) -> RefNames;

    fn has(&self, id: ObjectId) -> bool;

    /// Returns the commits and tags whose IDs start with `prefix`.
    fn revisions_with(&self, prefix: Prefix) -> Result<Vec<ObjectId>, Error>;

    /// Reads an object of at most `limit` bytes. The content has been checked against the object's
    /// ID.
    fn read(&mut self, object: &GitObject, limit: u64) -> Result<(Kind, Vec<u8>), Error>;

    fn read_as(&mut self, object: &GitObject, kind: Kind, limit: u64) -> Result<Vec<u8>, Error> {
        // Git treats the empty tree as present even where it is not stored.
        if kind == Kind::Tree && object.id.is_empty_tree() {
            return Ok(Vec::new());
        }
        let (found, bytes) = self.read(object, limit)?;
        check_kind(object, found, kind)?;
        Ok(bytes)
    }
}

/// Searches the top repository and then its submodules. Refs come only from the top repository.
impl<T: ObjectStore> ObjectStore for Vec<T> {
    fn hash(&self) -> gix_hash::Kind {
        self[0].hash()
    }

    fn reference(&self, name: &str) -> Result<Option<ObjectId>, Error> {
        self[0].reference(name)
    }

    fn reference_names(&self) -> RefNames {
        self[0].reference_names()
    }

    fn has(&self, id: ObjectId) -> bool {
        self.iter().any(|objects| objects.has(id))
    }

    fn revisions_with(&self, prefix: Prefix) -> Result<Vec<ObjectId>, Error> {
        self[0].revisions_with(prefix)
    }

    fn read(&mut self, object: &GitObject, limit: u64) -> Result<(Kind, Vec<u8>), Error> {
        let index = find_store(self, object.id);
        self[index].read(object, limit)
    }
}

/// Returns the index of the store that has the object. If none has it, returns 0, so that the first
/// store reports why the object is missing.
pub fn find_store(all: &[impl ObjectStore], id: ObjectId) -> usize {
    all.iter().position(|objects| all.len() == 1 || objects.has(id)).unwrap_or(0)
}

pub fn check_kind(object: &GitObject, found: Kind, expected: Kind) -> Result<(), Error> {
    if found != expected {
        return Err(object.corrupt(format!("a {found} stands in place of a {expected}")));
    }
    Ok(())
}
