//! Seals the package that holds the original software alone.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_engine::transactions::results::attested;
use stillmade_jobs::{assembly, packages::Package};
use stillmade_package::{Kind, launcher};
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Digest, Name,
    tree::Entry,
    worker::{Error, Object, SealOriginal},
};
use stillmade_store::{Document, ReviewBasis, Store};

use super::{OriginalSession, Procedure, refuse};
use crate::{plan::launch::in_app, review::program};

/// This script stands where the adapter would, so that the worker can fetch what the user has saved.
const OBSERVER_FILE: &str = "stillmade_original.py";
const OBSERVER: &str = include_str!("../../../tools/original/stillmade_original.py");
/// The original's name differs from the package's, so that neither can open the other's state.
const NAME_SUFFIX: &str = ".original";
const MAX_NAME_BYTES: usize = 63;
/// A manifest's keys that say how an operation's command is started.
const INVOCATION_KEYS: [&str; 6] =
    ["command", "arguments", "stdin", "stdout", "inputFiles", "successStatuses"];

pub fn is_original(name: &Name) -> bool {
    name.as_str().ends_with(NAME_SUFFIX)
}

/// The new package has the ports, runtime and Debian packages of `package`, but of its files only those
/// that the build made, or else those that are known as its program.
pub fn seal(
    store: &Store,
    package: &Package,
    basis: &ReviewBasis,
    procedure: &Procedure,
) -> Result<Digest, Error> {
    let receipt = basis.unedited_build.map(|(receipt, _)| receipt).or(package.manifest.build);
    let (sealed, build) = store.read(|records| -> Result<_, Error> {
        let sealed = records.documents().get::<Value>(Document::Package, package.digest)?;
        Ok((sealed, receipt.map(|it| attested(records, "manifest.build", it)).transpose()?))
    })?;
    let report = build.as_ref().and_then(|it| it.findings.report.as_ref());
    let own = procedure.environment.iter().map(|it| (&it.name, &it.value));
    let variables = Vec::from_iter(report.iter().flat_map(|it| &it.environment).chain(own));
    let launch = |command: &[String]| launcher(variables.iter().copied(), command.to_vec());

    let mut manifest = sealed.ok_or_else(|| Error::not_found("package", package.digest))?;
    let name = package.manifest.name.as_str();
    let name = &name[..name.len().min(MAX_NAME_BYTES - NAME_SUFFIX.len())];
    manifest["name"] = format!("{name}{NAME_SUFFIX}").into();
    (manifest["build"], manifest["packages"]) = (json!(receipt), json!(package.debian_packages()));
    replace_operations(&mut manifest, package, procedure, &launch)?;
    let mut texts = BTreeMap::new();
    if package.manifest.session.is_some() {
        replace_session(&mut manifest, procedure, &launch)?;
        texts.insert(OBSERVER_FILE.parse().expect("the constant is valid"), OBSERVER.into());
    }

    let built = program::built_files(store, build.as_ref())?;
    let is_original = |it: &Entry| {
        basis.unedited_build.is_some()
            || built.contains(&it.sha256)
            || program::named(basis).iter().any(|path| program::covers(path, &it.path))
    };
    let tree = basis.unedited_build.map_or(package.digest, |(_, tree)| tree);
    let manifest: Object = serde_json::from_value(manifest).expect("a manifest is an object");
    assembly::assemble(store, manifest, tree, is_original, &texts).map_err(|error| match error {
        Error::InvalidRequest { field, reason } => {
            refuse(format!("as a package, {field}: {reason}"))
        }
        error => error,
    })
}

/// Serde also reads a struct from a list of its fields, so a sealed manifest may have such a list.
fn not_an_object() -> Error {
    Error::invalid("package", "its manifest has a list in place of an object")
}

fn replace_operations(
    manifest: &mut Value,
    package: &Package,
    procedure: &Procedure,
    launch: &dyn Fn(&[String]) -> Vec<String>,
) -> Result<(), Error> {
    for (name, operation) in package.manifest.operations() {
        let table = match operation.kind {
            Kind::Session => continue,
            Kind::Export => &mut manifest["exports"],
            Kind::Compute => &mut manifest["operations"],
        };
        let own = procedure.operation(name);
        if operation.kind == Kind::Compute && own.is_none() {
            table.as_object_mut().map(|it| it.remove(name.as_str()));
            continue;
        }
        let declared = table[name.as_str()].as_object_mut().ok_or_else(not_an_object)?;
        declared.retain(|key, _| key != "steps" && !INVOCATION_KEYS.contains(&key.as_str()));
        let Some(own) = own else { continue };
        let mut files = operation.files.clone();
        for moved in &own.files {
            files.retain(|it| it.port != moved.port);
            files.push(moved.resolved(operation.file_of(&moved.port)));
        }
        declared.insert("files".into(), json!(files));
        if operation.kind == Kind::Compute {
            if own.invocation.command.is_empty() {
                return Err(refuse(format!("the operation {name} has no command")));
            }
            declared.extend(own.invocation.bindings());
            declared.insert("command".into(), launch(&own.invocation.command).into());
        }
    }
    Ok(())
}

fn replace_session(
    manifest: &mut Value,
    procedure: &Procedure,
    launch: &dyn Fn(&[String]) -> Vec<String>,
) -> Result<(), Error> {
    let session = procedure.session.as_ref().filter(|it| !it.command.is_empty());
    let OriginalSession { command, initial, .. } =
        session.ok_or_else(|| refuse("the package has a session, so give session.command"))?;
    let observer = format!("{}/{OBSERVER_FILE}", TreeMount::App.path());
    let initial = initial.as_ref().map(Name::to_string).unwrap_or_default();
    let command =
        [vec!["python3".into(), "-B".into(), observer, initial], launch(command)].concat();
    let inputs = manifest["session"].get("inputs").cloned().unwrap_or(json!({}));
    manifest["session"] = json!({"command": command, "inputs": inputs, "acknowledgeSeconds": 10});
    // The package's own operations may read its documents, and then need its state as it is declared.
    if manifest["operations"].as_object().is_none_or(|it| it.is_empty()) {
        manifest["state"] = json!({"schemaVersion": 1, "documents": [".original"]});
    }
    let state = manifest["state"].as_object_mut().ok_or_else(not_an_object)?;
    if state.get("assets").is_none_or(Value::is_null) {
        state.insert("assets".into(), "saved".into());
    }
    Ok(())
}

/// Seals the original of an interactive package for a person to work in.
pub fn seal_for_person(store: &Store, request: SealOriginal) -> Result<Digest, Error> {
    let (package, basis) = store.read(|records| -> Result<_, Error> {
        let basis = records.admissions().basis(request.package)?.unwrap_or_default();
        Ok((Package::load(records, request.package)?, basis))
    })?;
    let (_, session) = package.manifest.operation(None)?;
    if session.kind != Kind::Session {
        return Err(Error::invalid("package", "it has no session"));
    }
    let known = basis.baseline.as_ref().and_then(|it| Procedure::read(it.original.as_ref()?).ok());
    let Procedure { environment, session: known, .. } = known.unwrap_or_default();
    let (known_command, known_initial) = known.map(|it| (it.command, it.initial)).unzip();
    let inventory = store.content.tree(package.digest)?.inventory;
    let mut programs = inventory.files().filter(|it| it.executable).map(|it| in_app(&it.path));
    let command = (request.command.or(known_command))
        .or_else(|| package.manifest.has_generic_adapter().then(|| session.command.clone()))
        .or_else(|| programs.find(|it| program::named(&basis).contains(it)).map(|it| vec![it]));
    let command = command.ok_or_else(|| {
        Error::invalid("command", "the package does not say how its application starts; give that")
    })?;
    let first_file = session.inputs.iter().find(|(_, it)| it.kind.is_media());
    let initial = known_initial.unwrap_or(first_file.map(|(name, _)| name.clone()));
    let session = Some(OriginalSession { command, initial, start: Vec::new() });
    seal(store, &package, &basis, &Procedure { environment, session, operations: Vec::new() })
}
