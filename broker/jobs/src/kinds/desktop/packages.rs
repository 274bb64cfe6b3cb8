//! Seals a desktop package. Every form of a package becomes one JSON document, and so has one
//! digest.

use stillmade_package::desktop::{self, DesktopPackage};
use stillmade_protocol::{
    Digest, journal,
    worker::{Error, SealDesktopPackage, SealPreview},
};
use stillmade_receipt::canonical;
use stillmade_store::{Document, Records, Store};
use tracing::info;

use crate::sources::{self, load_document};

pub fn seal_package(store: &Store, request: SealDesktopPackage) -> Result<Digest, Error> {
    let SealDesktopPackage { definition, archive, source, subdir, project } = request;
    let read = |tree| {
        let (files, top) =
            (sources::open(store, tree)?, subdir.as_ref().map(|it| format!("{it}/")));
        desktop::assemble(&top.unwrap_or_default(), files.lengths(), |it| files.read_regular(it))
    };
    let definition = match (definition, archive, source) {
        (Some(definition), None, None) if subdir.is_none() => definition,
        (None, Some(archive), None) => {
            read(sources::seal_preview(store, SealPreview { archive })?.preview)?
        }
        (None, None, Some(id)) => {
            read(store.read(|records| sources::load(records, id, project.as_ref()))?.tree)?
        }
        _ => return Err(Error::invalid("", "give a definition alone, an archive or a source")),
    };
    DesktopPackage::parse(&definition)?;
    let package = store.content.put(&canonical(&definition))?;
    store.add_document(Document::DesktopPackage, package, package, &definition)?;
    info!(message_id = journal::PACKAGE_SEALED, stillmade_package = %package, "Sealed package {package}");
    Ok(package)
}

pub(super) fn load(records: &Records, digest: Digest) -> Result<DesktopPackage, Error> {
    DesktopPackage::parse(&load_document(records, Document::DesktopPackage, digest)?)
}
