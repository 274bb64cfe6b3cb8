//! Finds a person's baseline that only repeats what the package itself has produced. Such a baseline
//! would agree with the package whatever the original does.

use std::collections::BTreeMap;

use stillmade_jobs::packages::Package;
use stillmade_protocol::{
    Digest,
    worker::{Conclusion, Error, OutputFile},
};
use stillmade_store::Store;

use super::{baseline::CheckedCase, program::covers};
use crate::{
    original::package::is_original,
    plan::launch::in_app,
    port_values::{PortValue, outputs_of},
};

const MAX_JOBS_SEARCHED: usize = 4096;
pub const ADVICE: &str = "every result that it expects is one that this package produced here before, \
    so it may be circular; let the worker run the original, or add a case that only the original has run";

/// What a job ran, as far as the baseline's origin is concerned.
#[derive(Clone, Copy)]
enum Producer {
    /// Any version counts, because a baseline is often made with an earlier draft.
    ThisPackage,
    /// The original's own package, or a job without a package.
    Original,
    Unrelated,
}

/// A result that the original has produced too is not circular. `program` has the original's paths.
pub fn is_circular(
    store: &Store,
    package: &Package,
    program: &[String],
    cases: &[CheckedCase],
) -> Result<bool, Error> {
    let adapters = adapter_files(store, package, program)?;
    let has_same_adapter = |other: &Package| {
        let tree = store.content.tree(other.digest);
        tree.is_ok_and(|it| it.inventory.files().any(|file| adapters.contains(&file.sha256)))
    };
    let producer_of = |digest: Option<Digest>| {
        let ran = digest.and_then(|it| store.read(|records| Package::load(records, it)).ok());
        match ran {
            None => Producer::Original,
            Some(it) if it.manifest.name == package.manifest.name => Producer::ThisPackage,
            Some(it) if has_same_adapter(&it) => Producer::ThisPackage,
            Some(it) if is_original(&it.manifest.name) => Producer::Original,
            Some(_) => Producer::Unrelated,
        }
    };
    let cases = Vec::from_iter(cases.iter().filter(|it| it.states_results()));
    let (mut by_package, mut by_original) = (vec![false; cases.len()], vec![false; cases.len()]);
    let mut producers = BTreeMap::new();
    for (job, ran) in store.read(|records| records.results().latest_runs(MAX_JOBS_SEARCHED))? {
        let seen = match producers.entry(ran).or_insert_with(|| producer_of(ran)) {
            Producer::ThisPackage => &mut by_package,
            Producer::Original => &mut by_original,
            Producer::Unrelated => continue,
        };
        let Some(end) = store.read(|records| records.results().get(job))? else { continue };
        seen.iter_mut()
            .zip(&cases)
            .for_each(|(seen, case)| *seen |= has_produced(store, &end, case));
    }
    Ok(!cases.is_empty() && by_package.iter().zip(by_original).all(|(own, other)| *own && !other))
}

/// Returns the digests of the package's own files that its commands name, which outlast a renaming.
fn adapter_files(
    store: &Store,
    package: &Package,
    program: &[String],
) -> Result<Vec<Digest>, Error> {
    let is_adapter = |file: &OutputFile| {
        let path = in_app(&file.path);
        package.manifest.operations().any(|(_, it)| it.command.contains(&path))
            && !program.iter().any(|it| covers(it, &file.path))
    };
    let inventory = store.content.tree(package.digest)?.inventory;
    Ok(inventory.files().filter(is_adapter).map(|it| it.sha256).collect())
}

fn has_produced(store: &Store, end: &Conclusion, case: &CheckedCase) -> bool {
    let outputs = outputs_of(end);
    let is_there = |(port, expected): (_, &PortValue)| match expected {
        PortValue::Files(files) => {
            files.iter().all(|it| end.files.iter().any(|file| file.sha256 == it.blob))
        }
        PortValue::Plain(value) => {
            let text = value.as_str().map_or(value.to_string(), String::from);
            outputs.get(port) == Some(expected) || end.stdout.text.trim() == text.trim()
        }
    };
    let has_documents = || {
        let state = end.revision.as_ref().and_then(|it| store.content.state(it.saved.state).ok());
        let saved = Vec::from_iter(state.iter().flat_map(|it| it.files()).map(|it| it.sha256));
        case.documents.values().all(|it| saved.contains(it))
    };
    if case.expected.is_empty() { has_documents() } else { case.expected.iter().all(is_there) }
}
