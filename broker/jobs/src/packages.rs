//! Seals compute packages, and finds them again.

use std::collections::BTreeSet;

use stillmade_lifecycle::ledger::attested;
use stillmade_package::{MANIFEST_FILE, Manifest};
use stillmade_policy::COMPUTE;
use stillmade_protocol::{
    Digest,
    worker::{Error, File, SealPackage},
};
use stillmade_receipt::{Claim, canonical};
use stillmade_store::{Document, Records, Store};

use crate::{document, files, path};

pub(crate) struct Package {
    pub digest: Digest,
    pub manifest: Manifest,
}

impl Package {
    pub fn load(records: &Records, digest: Digest) -> Result<Self, Error> {
        Ok(Self { digest, manifest: document(records, Document::Package, digest)? })
    }
}

/// The manifest is sealed in canonical form, so how it was saved does not change the digest.
pub fn seal_package(store: &Store, request: SealPackage) -> Result<Digest, Error> {
    let SealPackage { manifest: raw, mut files } = request;
    let text = String::from_utf8(canonical(&raw)).expect("JSON is UTF-8");
    let manifest = Manifest::parse(text.as_bytes()).map_err(|error| error.within("manifest"))?;
    if manifest.profile != COMPUTE.name {
        let reason = format!("a compute package uses {:?}", COMPUTE.name);
        return Err(Error::invalid("manifest.profile", reason));
    }
    let listed: BTreeSet<_> = manifest.files.iter().collect();
    let given: BTreeSet<_> = files.iter().map(|file| &file.path).collect();
    if let Some(path) = listed.symmetric_difference(&given).next() {
        let fault = match listed.contains(path) {
            true => "in the manifest, but not given",
            false => "not in the manifest",
        };
        return Err(Error::invalid("files", format!("{path:?} is {fault}")));
    }
    let (executable, base64, blob) = Default::default();
    files.push(File { path: path(MANIFEST_FILE), executable, text: Some(text), base64, blob });
    let package = files::seal(store, "files", files)?;
    if let Some(receipt) = manifest.build {
        check_build(store, package, receipt)?;
    }
    store.write(|records| records.add_document(Document::Package, package, package, &raw))?;
    Ok(package)
}

/// A package cannot borrow the provenance of a build that gave it nothing.
fn check_build(store: &Store, package: Digest, receipt: Digest) -> Result<(), Error> {
    let build = store.read(|records| attested(records, "manifest.build", receipt))?;
    let artifacts: BTreeSet<_> = build.files.iter().map(|file| file.sha256).collect();
    let inventory = store.content.tree(package)?.inventory;
    let reason = if build.bindings.claim != Claim::Build {
        "the receipt is not a build's"
    } else if !inventory.entries().iter().any(|entry| artifacts.contains(&entry.sha256)) {
        "none of the package's files is an artifact of that build"
    } else {
        return Ok(());
    };
    Err(Error::invalid("manifest.build", reason))
}
