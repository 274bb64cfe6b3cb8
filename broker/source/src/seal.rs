//! Turns Git bundles or fetched packs into a sealed tree. The broker does this for every commit.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufReader, BufWriter, Seek, Write},
};

use gix_hash::{ObjectId, Prefix};
use gix_object::{Kind, tree::EntryKind};
use stillmade_protocol::{
    Digest, HashingWriter, RelativePath,
    build::{Need, Requirement},
    tree::{self, Builder, Inventory, MAX_FILE_BYTES},
    worker::Submodule,
};

use crate::{
    data,
    error::{Damage, Error, GitObject, RefNames},
    header::BundleHeader,
    limits::{self, Budget, MAX_BUNDLE_BYTES, MAX_OBJECTS, MAX_SUBMODULES, MAX_WORK_BYTES},
    node::Node,
    objects::{ObjectStore, check_kind, find_store},
    pack::{IndexedObject, Pack},
    revision,
    scratch::Scratch,
    submodules,
    walk::{self, Choice, Listing},
};

const WRITE_BUFFER_BYTES: usize = 256 << 10;
/// The specification of Git LFS keeps a pointer file below this size.
const MAX_POINTER_BYTES: usize = 1024;
const MAX_LISTED_POINTERS: usize = 100;
const MAX_LISTED_LINKS: usize = 100;

/// A file of untrusted bytes, which must not change while it is read.
pub enum Container {
    Bundle(File),
    Pack { file: File, is_sha256: bool },
}

/// A verified commit. Both IDs are full, in lowercase hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub id: String,
    pub tree: String,
}

#[derive(Debug)]
pub struct Sealed {
    pub commit: Commit,
    pub inventory: Inventory,
    pub submodules: Vec<Submodule>,
    pub missing: Vec<Requirement>,
}

/// Verifies one commit of the first container, and writes the commit's files to `contents` in the
/// inventory's order. The other containers supply objects that the first lacks, such as a
/// submodule's.
///
/// After an error, the caller must discard whatever was written to `contents`.
pub fn seal(
    containers: &[Container],
    revision: Option<&str>,
    choice: Choice,
    scratch: impl Into<Scratch>,
    contents: impl Write,
) -> Result<Sealed, Error> {
    let mut bundles = open_all(containers, &scratch.into())?;
    // A damaged pack is always refused, but the checks run first so that the error can name the
    // damaged path.
    let checked = check(&mut bundles, revision, choice);
    let (commit, Listing { nodes, submodules, omitted, outside_links }) =
        match (checked, bundles.iter().find_map(Bundle::damage)) {
            (checked, None) => checked?,
            (Err(Error::Submodules(_)), Some(damage)) => return Err(damage.into()),
            (Err(error), _) if error.path().is_some() || error.is_worker_fault() => {
                return Err(error);
            }
            (_, Some(damage)) => return Err(damage.into()),
        };

    let failed = Error::io("write the sealed tree");
    let mut contents = BufWriter::with_capacity(WRITE_BUFFER_BYTES, contents);
    let (mut sealed, mut pointers, mut current) =
        (Builder::default(), Vec::new(), bundles.len() - 1);
    for node in nodes {
        let (index, blob) = find_blob(&bundles, &node)?;
        if index != current {
            let work = bundles[current].pack.hand_over();
            bundles[index].pack.take_over(work);
            current = index;
        }
        let (mut output, mut head) = (HashingWriter::new(&mut contents), Vec::new());
        bundles[index].pack.copy(blob, &mut |bytes| {
            head.extend(bytes.iter().take(MAX_POINTER_BYTES - head.len()));
            output.write_all(bytes).map_err(failed)
        })?;
        add(&mut sealed, &node, blob, output.digest())?;
        let pointer = lfs_pointer(&node.path, &head);
        if choice.data.is_some() {
            data::check_content(&node.path, &head, pointer.is_some())?;
        }
        pointers.extend(pointer.filter(|_| pointers.len() < MAX_LISTED_POINTERS));
    }
    contents.flush().map_err(failed)?;
    let links = outside_links.iter().take(MAX_LISTED_LINKS).map(|(path, target)| {
        Requirement::new(Need::Link, path).with(format!("it leads out of the tree, to {target}"))
    });
    let missing =
        omitted.iter().map(submodules::requirement).chain(pointers).chain(links).collect();
    Ok(Sealed { commit, inventory: sealed.finish(), submodules, missing })
}

/// After a fetch without blobs, returns the IDs of the chosen files that must still be fetched.
pub fn lacking_blobs(
    containers: &[Container],
    revision: &str,
    choice: Choice,
    scratch: impl Into<Scratch>,
) -> Result<Vec<String>, Error> {
    let mut bundles = open_all(containers, &scratch.into())?;
    let (_, listing) = list_files(&mut bundles, revision, choice)?;
    let ids: BTreeSet<_> =
        listing.nodes.iter().map(|it| it.id).filter(|id| !bundles.has(*id)).collect();
    Ok(ids.iter().map(ObjectId::to_string).collect())
}

fn open_all(containers: &[Container], scratch: &Scratch) -> Result<Vec<Bundle>, Error> {
    limits::check(containers.len() as u64, MAX_SUBMODULES + 1, "bundles")?;
    let mut bytes = Budget::new(MAX_BUNDLE_BYTES, "bytes in bundles");
    let mut objects = Budget::new(MAX_OBJECTS, "objects");
    let (mut work, mut bundles) = (Budget::new(MAX_WORK_BYTES, "bytes of unpacking"), Vec::new());
    for container in containers {
        let mut bundle = Bundle::open(container, scratch, &mut bytes, work)?;
        objects.spend(bundle.pack.objects.len() as u64)?;
        work = bundle.pack.hand_over();
        bundles.push(bundle);
    }
    Ok(bundles)
}

fn list_files(
    bundles: &mut Vec<Bundle>,
    revision: &str,
    choice: Choice,
) -> Result<(Commit, Listing), Error> {
    let (commit, root) = revision::resolve(bundles, revision)?;
    let mut listing = walk::list(bundles, root, choice)?;
    listing.nodes.retain(|node| {
        node.object_kind() == Kind::Blob && !listing.outside_links.contains_key(node.path.as_str())
    });
    Ok((Commit { id: commit.to_string(), tree: root.to_string() }, listing))
}

/// Checks the whole tree in advance, so that nothing is written for a bad tree.
fn check(
    bundles: &mut Vec<Bundle>,
    revision: Option<&str>,
    choice: Choice,
) -> Result<(Commit, Listing), Error> {
    let revision = revision.map_or_else(|| bundles[0].default_revision(), |it| Ok(it.into()))?;
    let (commit, listing) = list_files(bundles, &revision, choice)?;
    let (mut dry_run, no_digest) = (Builder::default(), Digest::of(""));
    for node in &listing.nodes {
        add(&mut dry_run, node, find_blob(bundles, node)?.1, no_digest)?;
    }
    Ok((commit, listing))
}

/// Returns the index of the bundle that holds a node's blob, and the blob's entry in that bundle.
fn find_blob(bundles: &[Bundle], node: &Node) -> Result<(usize, IndexedObject), Error> {
    let (index, object) = (find_store(bundles, node.id), node.object());
    let blob = bundles[index].find(&object, MAX_FILE_BYTES)?;
    check_kind(&object, blob.kind, Kind::Blob).map(|()| (index, blob))
}

fn lfs_pointer(path: &RelativePath, head: &[u8]) -> Option<Requirement> {
    let fields = head.strip_prefix(b"version https://git-lfs.github.com/spec/v1")?;
    let fields = str::from_utf8(fields).ok().filter(|_| head.len() < MAX_POINTER_BYTES)?;
    let field = |key| fields.lines().find_map(|line| line.strip_prefix(key));
    let (sha256, size): (Digest, u64) =
        (field("oid sha256:")?.parse().ok()?, field("size ")?.parse().ok()?);
    let detail = format!("Git has only a pointer to its {size} bytes, with SHA-256 {sha256}");
    Some(Requirement::new(Need::LfsObject, path).with(detail))
}

fn add(tree: &mut Builder, node: &Node, blob: IndexedObject, digest: Digest) -> Result<(), Error> {
    let kind = if node.kind == EntryKind::Link { tree::Kind::Link } else { tree::Kind::File };
    let executable = node.kind == EntryKind::BlobExecutable;
    tree.add_with(node.path.clone(), kind, executable, blob.size.into(), |_| Ok(digest))?;
    Ok(())
}

struct Bundle {
    header: BundleHeader,
    pack: Pack,
    framing_damage: Option<Damage>,
}

impl Bundle {
    fn open(
        container: &Container,
        scratch: &Scratch,
        bytes: &mut Budget,
        work: Budget,
    ) -> Result<Self, Error> {
        let failed = Error::io("read the bundle");
        let (Container::Bundle(file) | Container::Pack { file, .. }) = container;
        let mut file = file.try_clone().map_err(failed)?;
        file.rewind().map_err(failed)?;
        let length = file.metadata().map_err(failed)?.len();
        bytes.spend(length)?;
        let header = match container {
            Container::Bundle(_) => BundleHeader::read(BufReader::new(&file))?,
            Container::Pack { is_sha256, .. } => BundleHeader::of_pack(*is_sha256),
        };
        let (pack, framing_damage) =
            Pack::index(file, header.length..length, header.hash, scratch, work)?;
        Ok(Self { header, pack, framing_damage })
    }

    fn damage(&self) -> Option<Damage> {
        self.pack.damage.or(self.framing_damage)
    }

    fn default_revision(&self) -> Result<String, Error> {
        let refs = &self.header.refs;
        let only = refs.values().next().filter(|_| refs.len() == 1);
        let head = refs.get("HEAD").or(only).map(ObjectId::to_string);
        head.ok_or_else(|| Error::no_head(self.reference_names()))
    }

    /// Looks an object up by its ID. A pack stores no IDs, so an altered object appears as a
    /// missing one.
    fn find(&self, object: &GitObject, limit: u64) -> Result<IndexedObject, Error> {
        match (self.pack.objects.get(&object.id), self.pack.damage) {
            (Some(found), _) => object.check_size(found.size.into(), limit).map(|()| *found),
            (None, Some(damage)) => Err(Error::CorruptBundle { damage, path: object.path.clone() }),
            (None, _) if self.header.is_partial => Err(Error::IncompleteBundle(object.clone())),
            (None, _) => Err(Error::HashMismatch(object.clone())),
        }
    }
}

impl ObjectStore for Bundle {
    fn hash(&self) -> gix_hash::Kind {
        self.header.hash
    }

    fn reference(&self, name: &str) -> Result<Option<ObjectId>, Error> {
        Ok(self.header.refs.get(name).copied())
    }

    fn reference_names(&self) -> RefNames {
        self.header.refs.keys().collect()
    }

    fn has(&self, id: ObjectId) -> bool {
        self.pack.objects.contains_key(&id)
    }

    fn revisions_with(&self, prefix: Prefix) -> Result<Vec<ObjectId>, Error> {
        let stored = self.pack.objects.iter();
        let stored = stored.filter(|(_, found)| matches!(found.kind, Kind::Commit | Kind::Tag));
        // Include the refs' targets, so that an altered commit is not reported as an unknown one.
        let all = stored.map(|(id, _)| id).chain(self.header.refs.values()).copied();
        let matching: BTreeSet<_> = all.filter(|id| prefix.cmp_oid(id).is_eq()).collect();
        Ok(matching.into_iter().collect())
    }

    fn read(&mut self, object: &GitObject, limit: u64) -> Result<(Kind, Vec<u8>), Error> {
        let found = self.find(object, limit)?;
        let mut content = Vec::with_capacity(found.size as usize);
        self.pack.copy(found, &mut |bytes| {
            content.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok((found.kind, content))
    }
}
