//! Resolves a commit ID, branch or tag to a commit.

use gix_hash::{ObjectId, Prefix};
use gix_object::{CommitRefIter, Kind, TagRefIter};

use crate::{
    error::{Error, GitObject, UntrustedText},
    limits::{MAX_PARSED_BYTES, MAX_TAG_DEPTH},
    objects::ObjectStore,
};

/// The IDs of the commit that `revision` names, and of its tree.
pub fn resolve(
    objects: &mut impl ObjectStore,
    revision: &str,
) -> Result<(ObjectId, ObjectId), Error> {
    let mut id = match &candidates(objects, revision)?[..] {
        [] => {
            let refs = objects.reference_names();
            return Err(Error::UnknownRevision { revision: UntrustedText::new(revision), refs });
        }
        [(_, id), rest @ ..] if rest.iter().all(|(_, other)| other == id) => *id,
        all => {
            let (revision, names) = (UntrustedText::new(revision), all.iter().map(|it| &it.0));
            return Err(Error::AmbiguousRevision { revision, candidates: names.collect() });
        }
    };
    for _ in 0..=MAX_TAG_DEPTH {
        let object = GitObject::new(id, "");
        match objects.read(&object, MAX_PARSED_BYTES)? {
            (Kind::Commit, bytes) => return Ok((id, tree_of(&object, &bytes)?)),
            (Kind::Tag, bytes) => {
                let target = TagRefIter::from_bytes(&bytes, id.kind()).target_id();
                id = target.map_err(|_| object.corrupt("the tag names no object"))?;
            }
            (kind, _) => return Err(Error::NotACommit(kind)),
        }
    }
    Err(Error::TooLarge { limit: MAX_TAG_DEPTH, unit: "nested tags" })
}

pub fn tree_of(commit: &GitObject, bytes: &[u8]) -> Result<ObjectId, Error> {
    let tree = CommitRefIter::from_bytes(bytes, commit.id.kind()).tree_id();
    tree.map_err(|_| commit.corrupt("the commit names no tree"))
}

/// Returns every object that `revision` could mean, each with an unambiguous name.
fn candidates(
    objects: &impl ObjectStore,
    revision: &str,
) -> Result<Vec<(String, ObjectId)>, Error> {
    let full_length = objects.hash().len_in_hex();
    let prefix = Prefix::from_hex(revision).ok().filter(|_| revision.len() <= full_length);
    let mut found = Vec::new();
    // A ref that is named like a full ID must never stand in for that commit.
    if prefix.is_none() || revision.len() < full_length {
        let names = if revision == "HEAD" || revision.starts_with("refs/") {
            vec![revision.into()]
        } else {
            ["", "tags/", "heads/", "remotes/"].map(|kind| format!("refs/{kind}{revision}")).into()
        };
        for name in names {
            found.extend(objects.reference(&name)?.map(|id| (name, id)));
        }
    }
    if let Some(prefix) = prefix.filter(|_| found.is_empty()) {
        found.extend(objects.revisions_with(prefix)?.into_iter().map(|id| (id.to_string(), id)));
    }
    Ok(found)
}
