//! What a bundle and a repository have in common.

use gix_hash::{ObjectId, Prefix};
use gix_object::Kind;

use crate::error::{Error, Names, Object};

pub trait Objects {
    fn hash(&self) -> gix_hash::Kind;

    /// The target of the ref with exactly this name.
    fn reference(&self, name: &str) -> Result<Option<ObjectId>, Error>;

    fn reference_names(&self) -> Names;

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

pub fn check_kind(object: &Object, found: Kind, expected: Kind) -> Result<(), Error> {
    if found != expected {
        return Err(object.corrupt(format!("a {found} stands in place of a {expected}")));
    }
    Ok(())
}
