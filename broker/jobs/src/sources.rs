//! Seals a commit from an uploaded Git bundle.

use stillmade_protocol::worker::{Error, SealSource, SealedSource};
use stillmade_receipt::Source;
use stillmade_store::{Document, NewTree, Store};

pub fn seal_source(
    store: &Store,
    SealSource { bundle, commit }: SealSource,
) -> Result<SealedSource, Error> {
    let (_, length) =
        store.content.blob(bundle)?.ok_or_else(|| Error::not_found("blob", bundle))?;
    store.content.check_room(length)?;
    let contents = store.content.tree_file()?;
    let (path, scratch) = (store.content.blob_path(bundle), store.content.incoming());
    let (commit, inventory) =
        stillmade_source::seal(&path, commit.as_deref(), scratch, contents.as_file())
            .map_err(refusal)?;

    let files = inventory.entries().len();
    let tree = store.content.seal(NewTree { inventory, contents })?;
    let record = Source { commit: commit.id, git_tree: commit.tree, tree };
    let source = stillmade_receipt::digest(&record);
    store.write(|records| records.add_document(Document::Source, source, tree, &record))?;
    Ok(SealedSource { source, commit: record.commit, tree, files })
}

fn refusal(error: stillmade_source::Error) -> Error {
    let reason = error.to_string();
    if error.is_worker_fault() {
        return Error::Fault { reason };
    }
    Error::SourceRefused {
        cause: error.cause().into(),
        path: error.path().map(String::from),
        reason,
    }
}
