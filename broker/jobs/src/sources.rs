//! Seals sources, previews and edits, and finds them again for the project that may see them.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use stillmade_engine::{FileSource, MountTree};
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Digest, Label, journal,
    worker::{
        Build, ComparePreview, Comparison, EditSource, Error, OutputFile, Preflight,
        PreflightReport, SealPreview, SealSource, SealedPreview, SealedSource,
    },
};
use stillmade_receipt::{EditedFile, Edits, Private, Source, digest};
use stillmade_source::{
    self as git, Choice, Container, Files, Scratch, Sealed, archive, data, edits, preflight,
};
use stillmade_store::{Document, NewTree, Records, Store};
use tracing::info;

pub use crate::build::detect::{build_systems, is_buildable};
use crate::build::rounds;

/// The record of a preview is empty. A preview's ID is the digest of its tree.
#[derive(Serialize, Deserialize)]
struct Preview {}

pub fn seal(store: &Store, request: SealSource) -> Result<SealedSource, Error> {
    let SealSource { bundle, commit, submodule_bundles, without_submodules, data } = request;
    data.iter().try_for_each(data::validate).map_err(|it| it.within("data"))?;
    let (mut containers, mut total) = (Vec::new(), 0);
    let uploads =
        Vec::from_iter([bundle].into_iter().chain(submodule_bundles.into_iter().flatten()));
    for &blob in &uploads {
        let (file, length) =
            store.content.blob(blob)?.ok_or_else(|| Error::not_found("blob", blob))?;
        total += length;
        containers.push(Container::Bundle(file));
    }
    store.content.check_room(total)?;
    let without_submodules = &without_submodules.unwrap_or_default();
    let choice = Choice { url: None, without_submodules, data: data.as_ref() };
    let sealed = match verify(store, &containers, commit.as_deref(), choice, None)? {
        Verification::Sealed(sealed) => sealed,
        Verification::Refused(error) => return Err(error.into()),
    };
    store.content.mark_used(uploads);
    Ok(sealed)
}

/// Returns space for the temporary files of unpacking, which can be far larger than the archive.
pub(crate) fn scratch(store: &Store) -> Scratch {
    let space = store.content.space.clone();
    let allocate = move |file: &_, offset, length| space.allocate(file, offset, length);
    Scratch::new(store.content.scratch_files(), allocate)
}

pub(crate) enum Verification {
    Sealed(SealedSource),
    /// The source is at fault, and not the worker.
    Refused(git::Error),
}

/// Checks every object of a commit against its hash, and seals the commit's files.
pub(crate) fn verify(
    store: &Store,
    containers: &[Container],
    revision: Option<&str>,
    choice: Choice,
    private: Option<Private>,
) -> Result<Verification, Error> {
    let mut contents = store.content.tree_file()?;
    let Sealed { commit, inventory, submodules, missing } =
        match git::seal(containers, revision, choice, scratch(store), &mut contents) {
            Ok(sealed) => sealed,
            Err(error) if error.is_worker_fault() => return Err(error.into()),
            Err(error) => return Ok(Verification::Refused(error)),
        };
    let files = inventory.entries().len();
    let source = Source {
        commit: commit.id,
        git_tree: commit.tree,
        tree: store.content.seal(NewTree { inventory, contents })?,
        // Nothing shows that a bundle came from the URL.
        url: choice
            .url
            .filter(|_| matches!(containers, [Container::Pack { .. }, ..]))
            .map(ToString::to_string),
        submodules,
        missing,
        private,
        data: choice.data.cloned(),
        edits: None,
    };
    record(store, source, files).map(Verification::Sealed)
}

pub fn edit(
    store: &Store,
    EditSource { source: id, project, edits }: EditSource,
) -> Result<SealedSource, Error> {
    let original = store.read(|records| load(records, id, project.as_ref()))?;
    if original.edits.is_some() {
        let reason = "it has edits already; give them all for the original";
        return Err(Error::invalid("source", reason));
    }
    let files = open(store, original.tree)?;
    // The blobs are temporary files, which must last until the tree is sealed.
    let (mut changed, mut loose, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
    for (path, edits) in edits::by_file(&edits)? {
        let bytes = edits::apply(&files, path, &edits)?;
        let entry = files.inventory.find(path.as_str()).expect("it has been edited");
        let length = bytes.len() as u64;
        let blob = store.content.receive(&bytes[..], length)?;
        let file = OutputFile {
            path: path.clone(),
            sha256: blob.digest(),
            length,
            executable: entry.executable,
        };
        changed.push(EditedFile {
            path: path.clone(),
            original: entry.sha256,
            derived: file.sha256,
        });
        loose.push((file, FileSource::Blob(blob.handle())));
        blobs.push(blob);
    }
    let joined = MountTree::Joined(vec![
        (None, MountTree::Stored(original.tree)),
        (None, MountTree::Loose(loose)),
    ]);
    let tree = joined.gather(store).map_err(|error| error.blaming("edits"))?.seal(store)?;
    let edits =
        Edits { original: id, original_tree: original.tree, patch: digest(&edits), files: changed };
    record(store, Source { tree, edits: Some(edits), ..original }, files.inventory.entries().len())
}

pub fn seal_preview(
    store: &Store,
    SealPreview { archive }: SealPreview,
) -> Result<SealedPreview, Error> {
    let (file, length) =
        store.content.blob(archive)?.ok_or_else(|| Error::not_found("blob", archive))?;
    store.content.check_room(length)?;
    let mut contents = store.content.tree_file()?;
    let inventory = archive::seal(file, archive::Top::Source, scratch(store), &mut contents)?;
    let files = inventory.entries().len();
    let preview = store.content.seal(NewTree { inventory, contents })?;
    store.add_document(Document::Preview, preview, preview, &Preview {})?;
    store.content.mark_used([archive]);
    info!(message_id = journal::PREVIEW_SEALED, stillmade_tree = %preview, "Sealed archive {archive} as a preview");
    Ok(SealedPreview { preview, files })
}

pub fn compare(
    store: &Store,
    ComparePreview { preview, source, project }: ComparePreview,
) -> Result<Comparison, Error> {
    let Preview {} = store.read(|records| load_document(records, Document::Preview, preview))?;
    let source = store.read(|records| load(records, source, project.as_ref()))?;
    Ok(git::compare(&open(store, preview)?, &open(store, source.tree)?)?)
}

pub fn preflight(
    store: &Store,
    config: &Config,
    Preflight { source: id, project, subdir }: Preflight,
) -> Result<PreflightReport, Error> {
    let (tree, commit, missing) =
        store.read(|records| match records.documents().get(Document::Preview, id)? {
            Some(Preview {}) => Ok((id, None, Vec::new())),
            None => {
                load(records, id, project.as_ref()).map(|it| (it.tree, Some(it.commit), it.missing))
            }
        })?;
    let files = open(store, tree)?;
    if let Some(subdir) = &subdir
        && !files.inventory.entries().iter().any(|entry| entry.path.is_below(subdir))
    {
        return Err(Error::invalid("subdir", format!("the source has no folder {subdir:?}")));
    }
    let languages = Vec::from_iter(build_systems().map(|it| &it.language));
    let report = preflight::report(&files, &languages, subdir.as_ref(), id, commit, missing)?;
    let build = rounds::forecast(store, config, &files, &Build { subdir, ..Build::of(id) })?;
    Ok(PreflightReport { build, ..report })
}

/// To any other project, a private source does not exist.
pub fn load(records: &Records, id: Digest, project: Option<&Label>) -> Result<Source, Error> {
    match records.documents().get::<Source>(Document::Source, id)? {
        Some(source) if source.private.iter().all(|it| it.project.as_ref() == project) => {
            Ok(source)
        }
        None if records.documents().get::<Preview>(Document::Preview, id)?.is_some() => {
            Err(git::Error::Preview.into())
        }
        _ => Err(Error::not_found(Document::Source.name(), id)),
    }
}

pub(crate) fn load_document<T: DeserializeOwned>(
    records: &Records,
    kind: Document,
    digest: Digest,
) -> Result<T, Error> {
    records.documents().get(kind, digest)?.ok_or_else(|| Error::not_found(kind.name(), digest))
}

pub fn open(store: &Store, tree: Digest) -> Result<Files, Error> {
    let stillmade_store::SealedTree { inventory, contents } = store.content.tree(tree)?;
    Ok(Files::new(inventory, contents))
}

fn record(store: &Store, record: Source, files: usize) -> Result<SealedSource, Error> {
    let source = digest(&record);
    store.add_document(Document::Source, source, record.tree, &record)?;
    let Source { commit, tree, submodules, missing, edits, .. } = record;
    info!(
        message_id = journal::SOURCE_SEALED,
        stillmade_source = %source,
        stillmade_commit = commit,
        stillmade_tree = %tree,
        "{} and sealed commit {commit}",
        if edits.is_some() { "Edited" } else { "Verified" },
    );
    Ok(SealedSource { source, commit, tree, files, submodules, missing })
}
