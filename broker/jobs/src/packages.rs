//! Seals, loads, describes and exports packages.

use std::{
    collections::BTreeSet,
    io::{BufReader, BufWriter, Read, Write},
};

use serde::de::IgnoredAny;
use stillmade_engine::transactions::{admissions::expect_admitted, results::attested};
use stillmade_package::{Kind, MANIFEST_FILE, Manifest, Ports, desktop, ensure};
use stillmade_policy::{COMPUTE, INTERACTIVE, LARGE_COMPUTE, Profile};
use stillmade_protocol::{
    DebName, Digest, HashingWriter, Name, RelativePath, journal,
    tree::Entry,
    worker::{Error, File, Object, PackageDetails, SealPackage, Standing},
};
use stillmade_receipt::{Claim, Predicate, canonical};
use stillmade_store::{Document, NewBlob, Priority, Records, Store};
use tracing::info;

use crate::{
    files::{self, path},
    generic_adapter,
    layers::{MAX_NAMED_PACKAGES, chosen},
    runtime,
    sources::load_document,
};

pub const HELPER_FILE: &str = "native_adapter.py";
const HELPER: &str = include_str!("../../../protocol/clients/python/native_adapter.py");
/// A package may hold the `native_adapter.py` of any version of the worker, so that upgrading the
/// worker changes neither the package's digest nor its admission.
const RELEASED_HELPERS: [&str; 1] =
    ["e10bab994b817f18fcecbd98af654058779370b6082f53264c63a647176a1b12"];

pub struct Package {
    pub digest: Digest,
    pub manifest: Manifest,
}

impl Package {
    pub fn load(records: &Records, digest: Digest) -> Result<Self, Error> {
        if records.documents().get::<IgnoredAny>(Document::DesktopPackage, digest)?.is_some() {
            return Err(desktop::wrong_route());
        }
        let manifest = Manifest::of_sealed(load_document(records, Document::Package, digest)?)?;
        Ok(Self { digest, manifest })
    }

    /// Lists the Debian packages of the package's layer.
    pub fn debian_packages(&self) -> Vec<DebName> {
        let of_adapter =
            generic_adapter::debian_packages().filter(|_| self.manifest.has_generic_adapter());
        self.manifest.packages.iter().cloned().chain(of_adapter).collect()
    }

    /// Returns an operation's input ports, and the name of the operation that declares them. An
    /// export has the inputs of its session.
    pub fn ports_of(&self, operation: Option<&Name>) -> Result<(&Name, &Ports), Error> {
        let (name, operation) = match self.manifest.operation(operation)? {
            (_, found) if found.kind == Kind::Export => self.manifest.operation(None)?,
            found => found,
        };
        Ok((name, &operation.inputs))
    }
}

/// Returns the profile in which one of a package's operations runs.
pub fn profile_of(manifest: &Manifest, kind: Kind) -> Profile {
    match kind {
        Kind::Compute if manifest.profile == LARGE_COMPUTE.name => LARGE_COMPUTE,
        Kind::Compute => COMPUTE,
        Kind::Session | Kind::Export => INTERACTIVE,
    }
}

pub fn seal(store: &Store, request: SealPackage) -> Result<Digest, Error> {
    let SealPackage { manifest: raw, mut files } = request;
    let (manifest, own) = check_manifest(&raw)?;
    let listed: BTreeSet<_> = manifest.files.iter().collect();
    let given: BTreeSet<_> = files.iter().map(|file| &file.path).collect();
    if let Some(path) = listed.symmetric_difference(&given).next() {
        let fault = match listed.contains(path) {
            true => "in the manifest, but not given",
            false => "not in the manifest",
        };
        return Err(Error::invalid("files", format!("{path:?} is {fault}")));
    }
    files.extend(own.into_iter().map(|(path, text)| File::of_text(path, text)));
    let uploads = files::uploads(&files);
    let package = files::seal(store, "files", files)?;
    record(store, package, &manifest, &raw)?;
    store.content.mark_used(uploads);
    Ok(package)
}

/// Parses a manifest, and returns the files that the worker adds to the package. One of them is the
/// manifest in canonical form, so that the manifest's formatting does not change the package's
/// digest.
pub(crate) fn check_manifest(
    raw: &Object,
) -> Result<(Manifest, Vec<(RelativePath, String)>), Error> {
    if desktop::is_declared(raw) {
        return Err(desktop::wrong_route());
    }
    let text = String::from_utf8(canonical(raw)).expect("JSON is UTF-8");
    let manifest = Manifest::parse(text.as_bytes()).map_err(|error| error.within("manifest"))?;
    let (kind, profiles) = match manifest.session {
        Some(_) => ("with", vec![INTERACTIVE.name]),
        None => ("without", vec![COMPUTE.name, LARGE_COMPUTE.name]),
    };
    let reason = format!("a package {kind} a session uses {}", profiles.join(" or "));
    ensure(profiles.contains(&manifest.profile.as_str()), "manifest.profile", reason)?;
    let reason = format!("there are more than {MAX_NAMED_PACKAGES}");
    ensure(manifest.packages.len() <= MAX_NAMED_PACKAGES, "manifest.packages", reason)?;
    let mut own = vec![(path(MANIFEST_FILE), text)];
    if manifest.session.is_some() && !manifest.files.contains(&path(HELPER_FILE)) {
        own.push((path(HELPER_FILE), HELPER.into()));
    }
    Ok((manifest, own))
}

/// Checks a sealed tree against its manifest, and records the tree as a package.
pub(crate) fn record(
    store: &Store,
    package: Digest,
    manifest: &Manifest,
    raw: &Object,
) -> Result<(), Error> {
    if manifest.session.is_some() {
        check_helper(store, package)?;
    }
    if let Some(receipt) = manifest.build {
        check_build(store, package, receipt)?;
    }
    store.add_document(Document::Package, package, package, raw)?;
    info!(message_id = journal::PACKAGE_SEALED, stillmade_package = %package, "Sealed package {package}");
    Ok(())
}

pub fn details(records: &Records, package: Digest) -> Result<PackageDetails, Error> {
    let Package { manifest, .. } = Package::load(records, package)?;
    let runtime = runtime::resolve(records, Some(&manifest.runtime));
    let basis = records.admissions().basis(package)?;
    let admitted = match &runtime {
        Ok(runtime) => match expect_admitted(
            records,
            package,
            chosen::find(records, package, *runtime)?.unwrap_or(*runtime),
        ) {
            Err(refusal @ Error::NotAdmitted { .. }) => Err(refusal.to_string()),
            admitted => Ok(admitted?),
        },
        Err(absent) => Err(absent.to_string()),
    };
    let standing = match (&admitted, records.admissions().withdrawal(package)?, &basis) {
        (Ok(_), ..) => Standing::Admitted,
        (_, Some(_), _) => Standing::Withdrawn,
        (_, _, Some(_)) => Standing::Draft,
        _ => Standing::Unreviewed,
    };
    let review = admitted.clone().ok().or(basis.and_then(|it| it.review));
    Ok(PackageDetails {
        manifest: load_document(records, Document::Package, package)?,
        runtime: runtime.ok(),
        standing,
        reason: admitted.err(),
        review: review.map(|it| records.receipts().get(it)).transpose()?.flatten(),
    })
}

fn check_helper(store: &Store, package: Digest) -> Result<(), Error> {
    let inventory = store.content.tree(package)?.inventory;
    let is_own =
        |it: Digest| it == Digest::of(HELPER) || RELEASED_HELPERS.contains(&&*it.to_string());
    let helper = inventory.files().find(|file| file.path.as_str() == HELPER_FILE);
    let reason =
        format!("{HELPER_FILE} differs from the worker's own; leave it out, and that is added");
    Ok(ensure(helper.is_some_and(|file| is_own(file.sha256)), "files", reason)?)
}

/// Returns the digests of the files in a build's install tree, or none if the tree is no longer
/// stored.
pub fn installed_by(store: &Store, build: &Predicate) -> Result<BTreeSet<Digest>, Error> {
    match build.findings.report.as_ref().and_then(|it| it.tree) {
        Some(tree) if store.content.contains(tree) => {
            Ok(store.content.tree(tree)?.inventory.files().map(|it| it.sha256).collect())
        }
        _ => Ok(BTreeSet::new()),
    }
}

/// A package may cite a build only if the package holds a file that the build made.
fn check_build(store: &Store, package: Digest, receipt: Digest) -> Result<(), Error> {
    let build = store.read(|records| attested(records, "manifest.build", receipt))?;
    ensure(build.bindings.claim == Claim::Build, "manifest.build", "the receipt is not a build's")?;
    let mut artifacts = installed_by(store, &build)?;
    artifacts.extend(build.files.iter().map(|file| file.sha256));
    let inventory = store.content.tree(package)?.inventory;
    let has_artifact = inventory.entries().iter().any(|entry| artifacts.contains(&entry.sha256));
    let reason = "none of the package's files is an artifact of that build";
    Ok(ensure(has_artifact, "manifest.build", reason)?)
}

/// Writes the package as a tar archive, and returns the archive's blob. Sealing the archive's files
/// gives the same package again.
pub fn export(store: &Store, package: Digest) -> Result<Digest, Error> {
    let listed = BTreeSet::from_iter(store.read(|it| Package::load(it, package))?.manifest.files);
    let stillmade_store::SealedTree { inventory, contents } = store.content.tree(package)?;
    let reservation = store.content.space.reserve(contents.metadata()?.len(), Priority::New)?;
    let mut file = store.content.temp_file(reservation)?;
    let mut archive = tar::Builder::new(HashingWriter::new(BufWriter::new(&mut file)));
    let mut contents = BufReader::new(contents);
    for Entry { path, length, executable, .. } in inventory.entries() {
        let mut header = tar::Header::new_gnu();
        header.set_size(*length);
        header.set_mode(if *executable { 0o755 } else { 0o644 });
        header.set_mtime(stillmade_policy::layout::STAGED_FILE_UNIX_SECONDS as u64);
        match path.as_str() == MANIFEST_FILE || listed.contains(path) {
            true => archive.append_data(&mut header, path, (&mut contents).take(*length))?,
            false => contents.seek_relative(*length as i64)?,
        }
    }
    let mut written = archive.into_inner()?;
    written.flush()?;
    let blob = written.digest();
    Ok(store.content.publish_upload(NewBlob::finish(file, blob)?)?)
}
