//! Seals packages, and finds them again.

use std::collections::BTreeSet;

use serde::de::IgnoredAny;
use stillmade_lifecycle::ledger::attested;
use stillmade_package::{Kind, MANIFEST_FILE, Manifest, Ports, desktop};
use stillmade_policy::{COMPUTE, INTERACTIVE};
use stillmade_protocol::{
    Digest, Name,
    worker::{Error, File, SealPackage},
};
use stillmade_receipt::{Claim, canonical};
use stillmade_store::{Document, Records, Store};

use crate::{document, files, path};

const HELPER_FILE: &str = "native_adapter.py";
const HELPER: &str = include_str!("../../../protocol/clients/python/native_adapter.py");

pub(crate) struct Package {
    pub digest: Digest,
    pub manifest: Manifest,
}

impl Package {
    pub fn load(records: &Records, digest: Digest) -> Result<Self, Error> {
        if records.document::<IgnoredAny>(Document::DesktopPackage, digest)?.is_some() {
            return Err(desktop::wrong_route());
        }
        Ok(Self {
            digest,
            manifest: Manifest::of_sealed(document(records, Document::Package, digest)?)?,
        })
    }

    /// The inputs that an operation takes, and whose they are: an export has its session's.
    pub fn ports_of(&self, operation: Option<&Name>) -> Result<(&Name, &Ports), Error> {
        let (name, operation) = match self.manifest.operation(operation)? {
            (_, found) if found.kind == Kind::Export => self.manifest.operation(None)?,
            found => found,
        };
        Ok((name, &operation.inputs))
    }
}

/// The manifest is sealed in canonical form, so how it was saved does not change the digest.
pub fn seal_package(store: &Store, request: SealPackage) -> Result<Digest, Error> {
    let SealPackage { manifest: raw, mut files } = request;
    if desktop::is_declared(&raw) {
        return Err(desktop::wrong_route());
    }
    let text = String::from_utf8(canonical(&raw)).expect("JSON is UTF-8");
    let manifest = Manifest::parse(text.as_bytes()).map_err(|error| error.within("manifest"))?;
    let (kind, profile) = match manifest.session {
        Some(_) => ("with", INTERACTIVE.name),
        None => ("without", COMPUTE.name),
    };
    if manifest.profile != profile {
        let reason = format!("a package {kind} a session uses {profile:?}");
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
    let brings_helper = given.contains(&path(HELPER_FILE));
    files.push(File::of_text(path(MANIFEST_FILE), text));
    if manifest.session.is_some() && !brings_helper {
        files.push(File::of_text(path(HELPER_FILE), HELPER.into()));
    }
    let package = files::seal(store, "files", files)?;
    if manifest.session.is_some() && brings_helper {
        check_helper(store, package)?;
    }
    if let Some(receipt) = manifest.build {
        check_build(store, package, receipt)?;
    }
    store.write(|records| records.add_document(Document::Package, package, package, &raw))?;
    Ok(package)
}

fn check_helper(store: &Store, package: Digest) -> Result<(), Error> {
    let inventory = store.content.tree(package)?.inventory;
    match inventory.files().find(|file| file.path.as_str() == HELPER_FILE) {
        Some(file) if file.sha256 == Digest::of(HELPER) => Ok(()),
        _ => Err(Error::invalid(
            "files",
            format!("{HELPER_FILE} differs from the worker's own; leave it out, and that is added"),
        )),
    }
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
