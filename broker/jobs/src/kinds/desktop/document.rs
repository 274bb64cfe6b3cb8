//! Stores a desktop tool's document as the state of a placement. The document thus has revisions, a
//! quota and backups, and a session of the same application can edit it.

use std::fs;

use serde_json::json;
use stillmade_policy::{COMPUTE, desktop::Tool};
use stillmade_protocol::{
    Digest, Label,
    worker::{Error, File, ImportDocument, ImportRevision, Revision, SealPackage},
};
use stillmade_receipt::Document;
use stillmade_store::{Records, Store};

use super::adapter;
use crate::{files::path, packages, placements::import_revision, tools::desktop_adapters};

/// The state's only document. It names the tool's document, which is stored as an asset because
/// assets may be far larger.
const INDEX_FILE: &str = "document.json";
const FOLDER: &str = "files";
const SCHEMA_VERSION: u32 = 1;

pub fn import_document(store: &Store, request: ImportDocument) -> Result<Revision, Error> {
    let ImportDocument { project, placement, revision, tool, document, assets } = request;
    let tool = Tool::named(&tool).map_err(|reason| Error::invalid("tool", reason))?;
    let current = store.read(|records| records.revisions().current(&project, &placement))?;
    current.iter().try_for_each(|it| expect_own(tool, &placement, it))?;

    let index = json!({"formatVersion": SCHEMA_VERSION, "path": document.path});
    let mut files = Vec::new();
    for file in [document].into_iter().chain(assets.into_iter().flatten()) {
        let path = format!("{FOLDER}/{}", file.path).parse();
        files.push(File { path: path.map_err(|it| Error::invalid("assets", it))?, ..file });
    }
    files.push(File::of_text(path(INDEX_FILE), index.to_string()));
    let package = seal_document_package(store, tool)?;
    let import =
        ImportRevision { project, placement, revision, package, schema_version: None, files };
    import_revision(store, import)
}

pub(super) fn find(
    records: &Records,
    tool: &Tool,
    project: &Label,
    placement: &Label,
) -> Result<Document, Error> {
    let current = records.revisions().current(project, placement)?;
    let current = current.ok_or_else(|| Error::not_found("document", placement))?;
    expect_own(tool, placement, &current)?;
    let Revision { revision, saved, .. } = current;
    Ok(Document { placement: placement.clone(), revision, state: saved.state })
}

fn expect_own(tool: &Tool, placement: &Label, revision: &Revision) -> Result<(), Error> {
    let (found, wanted) = (&revision.saved.application, tool.application);
    if found.as_str() == wanted {
        return Ok(());
    }
    let reason = format!("{:?} holds the state of {found}, not of {wanted}", placement.as_str());
    Err(Error::StateMismatch { reason })
}

/// Every state must belong to a package. This package has one operation, with which a runtime
/// upgrade checks that the document still opens.
fn seal_document_package(store: &Store, tool: &Tool) -> Result<Digest, Error> {
    let mut files = Vec::new();
    for tool in desktop_adapters() {
        files.push(File::of_text(path(tool.name), fs::read_to_string(tool.installed())?));
    }
    let check = json!({"command": adapter::command(tool, "open"), "checksState": true, "savesState": false});
    let manifest = json!({
        "formatVersion": 1,
        "name": tool.application,
        "runtime": tool.runtime,
        "profile": COMPUTE.name,
        "files": Vec::from_iter(files.iter().map(|it| &it.path)),
        "state": {"schemaVersion": SCHEMA_VERSION, "documents": [INDEX_FILE], "assets": FOLDER},
        "operations": {"check": check},
    });
    let manifest = serde_json::from_value(manifest).expect("it is an object");
    packages::seal(store, SealPackage { manifest, files })
}
