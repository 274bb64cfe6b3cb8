//! What a bundle and a repository have in common.

use gix_hash::{ObjectId, Prefix};
use gix_object::Kind;

use crate::error::{Error, Names, Object};

pub trait Objects {
    fn hash(&self) -> gix_hash::Kind;

    /// The target of the ref with exactly this name.
    fn reference(&self, name: &str) -> Result<Option<ObjectId>, Error>;

    fn reference_names(&self) -> Names;

    fn has(&self, id: ObjectId) -> bool;

    /// The commits and tags whose IDs start so.
    fn revisions_with(&self, prefix: Prefix) -> Result<Vec<ObjectId>, Error>;

    /// An object of at most `limit` bytes, whose content is known to have its ID as its hash.
    fn read(&mut self, object: &Object, limit: u64) -> Result<(Kind, Vec<u8>), Error>;

    fn read_as(&mut self, object: &Object, kind: Kind, limit: u64) -> Result<Vec<u8>, Error> {
        // Git knows this object without storing it.
        if kind == Kind::Tree && object.id.is_empty_tree() {
            return Ok(Vec::new());
        }
        let (found, bytes) = self.read(object, limit)?;
        check_kind(object, found, kind)?;
        Ok(bytes)
    }
}

/// A repository's objects, and then its submodules'. Only the first has refs.
impl<T: Objects> Objects for Vec<T> {
    fn hash(&self) -> gix_hash::Kind {
        self[0].hash()
    }

    fn reference(&self, name: &str) -> Result<Option<ObjectId>, Error> {
        self[0].reference(name)
    }

    fn reference_names(&self) -> Names {
        self[0].reference_names()
    }

    fn has(&self, id: ObjectId) -> bool {
        self.iter().any(|objects| objects.has(id))
    }

    fn revisions_with(&self, prefix: Prefix) -> Result<Vec<ObjectId>, Error> {
        self[0].revisions_with(prefix)
    }

    fn read(&mut self, object: &Object, limit: u64) -> Result<(Kind, Vec<u8>), Error> {
        let holder = holder(self, object.id);
        self[holder].read(object, limit)
    }
}

/// If none has the object, the first is asked, and says why it does not.
pub fn holder(all: &[impl Objects], id: ObjectId) -> usize {
    all.iter().position(|objects| all.len() == 1 || objects.has(id)).unwrap_or(0)
}

pub fn check_kind(object: &Object, found: Kind, expected: Kind) -> Result<(), Error> {
    if found != expected {
        return Err(object.corrupt(format!("a {found} stands in place of a {expected}")));
    }
    Ok(())
}
