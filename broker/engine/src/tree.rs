//! What a job finds at one mount, and where each of its files is stored.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::PathBuf,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    Digest, RelativePath,
    tree::{self, Builder, Entry, Inventory, Kind},
    worker::{Deb, Error, OutputFile},
};
use stillmade_receipt::Layer;
use stillmade_store::{BlobHandle, Document, NewTree, SealedTree, Store};

const COPY_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub enum MountTree {
    Stored(Digest),
    /// Files whose digests are known. They are gathered only if the supervisor lacks the tree.
    Loose(Vec<(OutputFile, FileSource)>),
    /// Each tree lies at the top or below a folder. Where two trees have the same path, the later wins.
    Joined(Vec<(Option<RelativePath>, MountTree)>),
    /// The package layer with this ID, which must be finished by the time that it is staged.
    Layer(Digest),
    /// The output files of the job with this cache key, which must have succeeded by then too.
    CachedOutputs(Digest),
}

/// The record of a package layer that is ready to be staged.
#[derive(Serialize, Deserialize)]
pub struct FinishedLayer {
    /// The trees of the layer's packages, in the layer's order, and then that of its generated files.
    pub parts: Vec<Digest>,
    /// The digest of all parts as one tree.
    pub tree: Digest,
}

impl FinishedLayer {
    /// Returns only [`Self::tree`], which is all that a job on a staged layer needs.
    pub fn find_tree(store: &Store, id: Digest) -> io::Result<Option<Digest>> {
        #[derive(Deserialize)]
        struct Whole {
            tree: Digest,
        }
        let found = store.read(|records| records.documents().get::<Whole>(Document::Layer, id))?;
        Ok(found.map(|it| it.tree))
    }

    pub fn load(store: &Store, id: Digest) -> io::Result<Self> {
        let gone = || io::Error::new(io::ErrorKind::NotFound, format!("layer {id} is not stored"));
        store.read(|records| records.documents().get(Document::Layer, id))?.ok_or_else(gone)
    }
}

/// Reads a layer's packages from the blob that has the layer's ID.
pub fn load_layer(store: &Store, id: Digest) -> io::Result<Arc<Layer>> {
    #[derive(Deserialize)]
    struct Description {
        packages: Vec<Deb>,
    }
    let Description { packages } = serde_json::from_slice(&store.content.read(id)?)?;
    Ok(Layer { id, packages }.into())
}

#[derive(Clone, Serialize, Deserialize)]
pub enum FileSource {
    Inline(String),
    Blob(BlobHandle),
    /// A file of the worker's own installation, such as the decoder.
    #[serde(rename = "At")]
    Installed(PathBuf),
}

/// A tree's inventory, and where each entry's content lies.
pub struct GatheredTree {
    pub inventory: Inventory,
    pub(crate) pieces: Vec<TreeContent>,
    pub(crate) stored: Vec<File>,
}

pub(crate) enum TreeContent {
    Loose(FileSource),
    Stored { tree: usize, offset: u64 },
}

#[derive(Debug, thiserror::Error)]
pub enum GatherError {
    #[error(transparent)]
    Store(#[from] io::Error),
    /// The parts do not make one valid tree, for this reason.
    #[error("{0}")]
    Invalid(String),
}

impl GatherError {
    fn invalid(reason: impl ToString) -> Self {
        Self::Invalid(reason.to_string())
    }

    /// Blames an invalid tree on the request's field that described the tree.
    pub fn blaming(self, field: &str) -> Error {
        match self {
            Self::Store(error) => error.into(),
            Self::Invalid(reason) => Error::invalid(field, reason),
        }
    }
}

impl MountTree {
    /// Lists a saved state's files, as a job finds them at `/restore`.
    pub fn of_state(store: &Store, state: Digest) -> io::Result<Self> {
        Ok(Self::of_blobs(store.content.state(state)?.files()))
    }

    fn of_cached_job(store: &Store, key: Digest) -> io::Result<Self> {
        let found = store.read(|records| match records.results().cached(key)? {
            Some(job) => records.results().get(job),
            None => Ok(None),
        })?;
        let gone =
            || io::Error::new(io::ErrorKind::NotFound, "an earlier job's files have expired");
        Ok(Self::of_blobs(found.ok_or_else(gone)?.files))
    }

    /// Lists files whose content is stored under their digests.
    pub fn of_blobs(files: impl IntoIterator<Item = OutputFile>) -> Self {
        let locate = |file: OutputFile| {
            let bytes = FileSource::Blob(file.sha256.into());
            (file, bytes)
        };
        Self::Loose(files.into_iter().map(locate).collect())
    }

    pub fn of_trees(trees: &[Digest]) -> Self {
        Self::Joined(trees.iter().map(|tree| (None, Self::Stored(*tree))).collect())
    }

    /// Returns the tree's digest, if that is known without gathering the tree.
    pub(crate) fn known_digest(&self, store: &Store) -> io::Result<Option<Digest>> {
        Ok(match self {
            Self::Stored(digest) => Some(*digest),
            Self::Layer(id) => FinishedLayer::find_tree(store, *id)?,
            Self::Loose(_) | Self::Joined(_) | Self::CachedOutputs(_) => None,
        })
    }

    /// Lists the stored and loose trees that this tree consists of.
    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Joined(trees) => trees.iter().flat_map(|(_, tree)| tree.parts()).collect(),
            _ => vec![self],
        }
    }

    pub fn loose_files(&self) -> impl Iterator<Item = &(OutputFile, FileSource)> {
        self.parts()
            .into_iter()
            .flat_map(|part| if let Self::Loose(files) = part { &files[..] } else { &[] })
    }

    pub fn stored_trees(&self) -> impl Iterator<Item = Digest> {
        self.parts()
            .into_iter()
            .filter_map(|part| if let Self::Stored(digest) = part { Some(*digest) } else { None })
    }

    /// Lists the tree's files, and finds where the content of each lies.
    pub fn gather(self, store: &Store) -> Result<GatheredTree, GatherError> {
        self.gather_into(store, Builder::default())
    }

    pub(crate) fn gather_for_staging(self, store: &Store) -> Result<GatheredTree, GatherError> {
        self.gather_into(store, Builder::for_staging())
    }

    fn gather_into(self, store: &Store, mut builder: Builder) -> Result<GatheredTree, GatherError> {
        let (mut entries, mut stored, mut pending) =
            (BTreeMap::new(), Vec::new(), vec![(String::new(), self)]);
        while let Some((prefix, tree)) = pending.pop() {
            // The last part is taken first, so an entry that is there already wins.
            let mut add = |entry: Entry, piece| {
                entries.entry(format!("{prefix}{}", entry.path)).or_insert((entry, piece));
            };
            match tree {
                Self::Stored(digest) => {
                    let SealedTree { inventory, contents } = store.content.tree(digest)?;
                    let tree = stored.len();
                    inventory.located().for_each(|(it, offset)| {
                        add(it.clone(), TreeContent::Stored { tree, offset })
                    });
                    stored.push(contents);
                }
                Self::Loose(files) => {
                    for (OutputFile { path, sha256, length, executable }, bytes) in files {
                        add(
                            Entry { executable, kind: Kind::File, length, path, sha256 },
                            TreeContent::Loose(bytes),
                        );
                    }
                }
                Self::Layer(id) => {
                    pending.push((prefix, Self::of_trees(&FinishedLayer::load(store, id)?.parts)));
                }
                Self::CachedOutputs(key) => {
                    pending.push((prefix, Self::of_cached_job(store, key)?))
                }
                Self::Joined(trees) => pending.extend(trees.into_iter().map(|(folder, tree)| {
                    (folder.map_or(prefix.clone(), |folder| format!("{prefix}{folder}/")), tree)
                })),
            }
            if entries.len() as u64 > tree::MAX_NODES {
                break;
            }
        }
        let mut pieces = Vec::new();
        for (path, (Entry { executable, kind, length, sha256, .. }, piece)) in entries {
            let path = path.parse::<RelativePath>().map_err(GatherError::invalid)?;
            builder
                .add_with(path, kind, executable, length, |_| Ok(sha256))
                .map_err(GatherError::invalid)?;
            pieces.push(piece);
        }
        Ok(GatheredTree { inventory: builder.finish(), pieces, stored })
    }
}

impl GatheredTree {
    pub(crate) fn of_stored(SealedTree { inventory, contents }: SealedTree) -> Self {
        let pieces = inventory.located().map(|(_, offset)| TreeContent::Stored { tree: 0, offset });
        Self { pieces: pieces.collect(), inventory, stored: vec![contents] }
    }

    /// Writes the content of some of the entries, one after another.
    pub(crate) fn write(
        &self,
        store: &Store,
        range: Range<usize>,
        output: &mut impl Write,
    ) -> io::Result<()> {
        let entries = &self.inventory.entries()[range.clone()];
        for (Entry { path, length, .. }, piece) in entries.iter().zip(&self.pieces[range]) {
            let mut copy = |source: &File| io::copy(&mut source.take(*length), output).map(drop);
            let copied = match piece {
                TreeContent::Loose(FileSource::Inline(text)) => output.write_all(text.as_bytes()),
                TreeContent::Loose(FileSource::Blob(blob)) => {
                    store.content.open(blob.clone()).and_then(|it| copy(&it))
                }
                TreeContent::Loose(FileSource::Installed(path)) => {
                    File::open(path).and_then(|it| copy(&it))
                }
                TreeContent::Stored { tree, offset } => {
                    let mut source = &self.stored[*tree];
                    source.seek(SeekFrom::Start(*offset)).and_then(|_| copy(source))
                }
            };
            copied.map_err(|it| io::Error::new(it.kind(), format!("{path:?}: {it}")))?;
        }
        Ok(())
    }

    pub fn seal(self, store: &Store) -> io::Result<Digest> {
        let mut contents = store.content.tree_file()?;
        contents
            .reservation()
            .grow_to(self.inventory.entries().iter().map(|it| it.length).sum())?;
        let mut output = BufWriter::with_capacity(COPY_BUFFER_BYTES, contents);
        self.write(store, 0..self.pieces.len(), &mut output)?;
        store.content.seal(NewTree { inventory: self.inventory, contents: output.into_inner()? })
    }
}
