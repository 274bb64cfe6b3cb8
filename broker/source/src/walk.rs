//! Lists a commit's tree, and refuses what may not be sealed.

use std::collections::{BTreeMap, HashSet};

use gix_hash::ObjectId;
use gix_object::{Kind, TreeRefIter, tree::EntryKind};
use stillmade_protocol::{
    RelativePath,
    tree::{MAX_LINK_BYTES, MAX_NODES, MAX_PATH_TOTAL_BYTES},
};

use crate::{
    error::{Error, Object, Text},
    limits::{Budget, MAX_PARSED_BYTES},
    links,
    objects::Objects,
};

const SUBMODULE_MODE: u16 = 0o160000;

/// A file, link or folder.
pub struct Node {
    pub path: RelativePath,
    pub kind: EntryKind,
    pub id: ObjectId,
}

impl Node {
    pub fn object(&self) -> Object {
        Object::new(self.id, self.path.as_str())
    }
}

/// Every node below `root`, in path order. It reads trees and links but no file, so a tree that
/// expands hugely is refused before any content moves.
pub fn list(objects: &mut impl Objects, root: ObjectId) -> Result<Vec<Node>, Error> {
    let mut node_count = Budget::new(MAX_NODES, "files and folders");
    let mut path_bytes = Budget::new(MAX_PATH_TOTAL_BYTES, "bytes of paths and link targets");
    let mut nodes = Vec::new();
    let mut folders = vec![(String::new(), root)];
    while let Some((folder, id)) = folders.pop() {
        let tree = Object::new(id, &folder);
        let bytes = objects.read_as(&tree, Kind::Tree, MAX_PARSED_BYTES)?;
        let mut names = HashSet::new();
        for entry in TreeRefIter::from_bytes(&bytes, id.kind()) {
            let entry = entry.map_err(|_| tree.corrupt("the tree is malformed"))?;
            let path = join(&folder, entry.filename)?;
            node_count.spend(1)?;
            path_bytes.spend(path.as_str().len() as u64)?;
            let node = Node { path, kind: entry.mode.kind(), id: entry.oid.into() };
            let path = node.path.as_str();
            if !names.insert(entry.filename) {
                return Err(Error::BadPath { path: Text::new(path), fault: "is given twice" });
            }
            match node.kind {
                EntryKind::Tree => folders.push((path.into(), node.id)),
                EntryKind::Commit if entry.mode.value() == SUBMODULE_MODE => {
                    return Err(Error::Submodule(Text::new(path)));
                }
                EntryKind::Commit => return Err(node.object().corrupt("its mode is unknown")),
                EntryKind::Blob | EntryKind::BlobExecutable | EntryKind::Link => {}
            }
            nodes.push(node);
        }
    }
    nodes.sort_unstable_by(|a, b| a.path.cmp(&b.path));

    let mut targets = BTreeMap::new();
    for link in nodes.iter().filter(|node| node.kind == EntryKind::Link) {
        let target = objects.read_as(&link.object(), Kind::Blob, MAX_LINK_BYTES)?;
        path_bytes.spend(target.len() as u64)?;
        targets.insert(link.path.as_str().as_bytes(), target);
    }
    links::check(&targets)?;
    Ok(nodes)
}

fn join(folder: &str, name: &[u8]) -> Result<RelativePath, Error> {
    let path = [folder.as_bytes(), if folder.is_empty() { b"" } else { b"/" }, name].concat();
    let refuse = |fault| Error::BadPath { path: Text::new(&path), fault };
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') {
        return Err(refuse("has a name that is empty, '.' or '..', or holds a '/'"));
    }
    if name.eq_ignore_ascii_case(b".git") {
        return Err(refuse("has the name that Git keeps for itself"));
    }
    let text = str::from_utf8(&path).map_err(|_| refuse("is not UTF-8"))?;
    text.parse().map_err(|_| refuse("is too long or too deep"))
}
