//! The broker's side: from a bundle to a sealed tree.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufReader, BufWriter, Write},
    path::Path,
};

use gix_hash::{ObjectId, Prefix};
use gix_object::{Kind, tree::EntryKind};
use stillmade_protocol::{
    Digest, HashingWriter,
    tree::{self, Builder, Inventory, MAX_FILE_BYTES},
};

use crate::{
    Commit,
    error::{Damage, Error, Names, Object},
    header::Header,
    limits::{self, Budget, MAX_BUNDLE_BYTES, MAX_WORK_BYTES},
    objects::{Objects, check_kind},
    pack::{Found, Pack},
    revision,
    walk::{self, Node},
};

const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// Verifies one commit of `bundle`, and writes its files to `contents` in the inventory's order.
///
/// `bundle` holds untrusted bytes and must not change meanwhile. `scratch` is a folder for
/// temporary files. After an error, whatever reached `contents` is to be thrown away.
pub fn seal(
    bundle: &Path,
    revision: Option<&str>,
    scratch: &Path,
    contents: impl Write,
) -> Result<(Commit, Inventory), Error> {
    let mut bundle = Bundle::open(bundle, scratch)?;
    // Damage is never accepted, but the checks run first to find the path that it hit.
    let (commit, files) = match (bundle.check(revision), bundle.damage()) {
        (checked, None) => checked?,
        (Err(error), _) if error.path().is_some() || error.is_worker_fault() => return Err(error),
        (_, Some(damage)) => return Err(damage.into()),
    };

    let failed = Error::io("write the sealed tree");
    let mut contents = BufWriter::with_capacity(WRITE_BUFFER_BYTES, contents);
    let mut sealed = Builder::default();
    for (node, blob) in files {
        let mut output = HashingWriter::new(&mut contents);
        bundle.pack.copy(blob, &mut |bytes| output.write_all(bytes).map_err(failed))?;
        add(&mut sealed, &node, blob, output.digest())?;
    }
    contents.flush().map_err(failed)?;
    Ok((commit, sealed.finish()))
}

fn add(tree: &mut Builder, node: &Node, blob: Found, digest: Digest) -> Result<(), Error> {
    let kind = if node.kind == EntryKind::Link { tree::Kind::Link } else { tree::Kind::File };
    let executable = node.kind == EntryKind::BlobExecutable;
    tree.add_with(node.path.clone(), kind, executable, blob.size.into(), |_| Ok(digest))?;
    Ok(())
}

struct Bundle {
    header: Header,
    pack: Pack,
    framing_damage: Option<Damage>,
}

impl Bundle {
    fn open(path: &Path, scratch: &Path) -> Result<Self, Error> {
        let failed = Error::io("read the bundle");
        let file = File::open(path).map_err(failed)?;
        let length = file.metadata().map_err(failed)?.len();
        limits::check(length, MAX_BUNDLE_BYTES, "bytes in a bundle")?;
        let header = Header::read(BufReader::new(&file))?;
        let work = Budget::new(MAX_WORK_BYTES, "bytes of unpacking");
        let (pack, framing_damage) =
            Pack::index(file, header.length..length, header.hash, scratch, work)?;
        Ok(Self { header, pack, framing_damage })
    }

    fn damage(&self) -> Option<Damage> {
        self.pack.damage.or(self.framing_damage)
    }

    /// Checks the whole tree, so that a bad one writes nothing.
    fn check(&mut self, revision: Option<&str>) -> Result<(Commit, Vec<(Node, Found)>), Error> {
        let revision = revision.map_or_else(|| self.default_revision(), |r| Ok(r.into()))?;
        let (commit, root) = revision::resolve(self, &revision)?;
        let (mut rehearsal, no_digest) = (Builder::default(), Digest::of(""));
        let mut files = Vec::new();
        for node in walk::list(self, root)?.into_iter().filter(|n| n.kind != EntryKind::Tree) {
            let object = node.object();
            let blob = self.find(&object, MAX_FILE_BYTES)?;
            check_kind(&object, blob.kind, Kind::Blob)?;
            add(&mut rehearsal, &node, blob, no_digest)?;
            files.push((node, blob));
        }
        Ok((Commit { id: commit.to_string(), tree: root.to_string() }, files))
    }

    fn default_revision(&self) -> Result<String, Error> {
        let refs = &self.header.refs;
        let only = refs.values().next().filter(|_| refs.len() == 1);
        match refs.get("HEAD").or(only) {
            Some(id) => Ok(id.to_string()),
            None if refs.is_empty() => Err(Error::NoCommits),
            None => Err(Error::RevisionNeeded(self.reference_names())),
        }
    }

    /// A pack stores no IDs, so an altered object shows as the absence of the true one.
    fn find(&self, object: &Object, limit: u64) -> Result<Found, Error> {
        match (self.pack.objects.get(&object.id), self.pack.damage) {
            (Some(found), _) => object.check_size(found.size.into(), limit).map(|()| *found),
            (None, Some(damage)) => Err(Error::CorruptBundle { damage, path: object.path.clone() }),
            (None, _) if self.header.is_partial => Err(Error::IncompleteBundle(object.clone())),
            (None, _) => Err(Error::HashMismatch(object.clone())),
        }
    }
}

impl Objects for Bundle {
    fn hash(&self) -> gix_hash::Kind {
        self.header.hash
    }

    fn reference(&self, name: &str) -> Result<Option<ObjectId>, Error> {
        Ok(self.header.refs.get(name).copied())
    }

    fn reference_names(&self) -> Names {
        self.header.refs.keys().collect()
    }

    fn revisions_with(&self, prefix: Prefix) -> Result<Vec<ObjectId>, Error> {
        let stored = self.pack.objects.iter();
        let stored = stored.filter(|(_, found)| matches!(found.kind, Kind::Commit | Kind::Tag));
        // The refs count too, so that an altered commit is not reported as an unknown one.
        let all = stored.map(|(id, _)| id).chain(self.header.refs.values()).copied();
        let matching: BTreeSet<_> = all.filter(|id| prefix.cmp_oid(id).is_eq()).collect();
        Ok(matching.into_iter().collect())
    }

    fn read(&mut self, object: &Object, limit: u64) -> Result<(Kind, Vec<u8>), Error> {
        let found = self.find(object, limit)?;
        let mut content = Vec::with_capacity(found.size as usize);
        self.pack.copy(found, &mut |bytes| {
            content.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok((found.kind, content))
    }
}
