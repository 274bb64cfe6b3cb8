//! Finds a person's baseline that only repeats what the package itself has produced. Such a baseline
//! would agree with the package whatever the original does.

use std::collections::BTreeMap;

use stillmade_jobs::packages::Package;
use stillmade_package::Manifest;
use stillmade_protocol::worker::{Conclusion, Error};
use stillmade_store::Store;

use super::baseline::CheckedCase;
use crate::{
    original::package::is_original,
    port_values::{PortValue, outputs_of},
};

const MAX_JOBS_SEARCHED: usize = 4096;
pub const ADVICE: &str = "every result that it expects is one that this package produced here before, \
    so it may be circular; let the worker run the original, or add a case that only the original has run";

/// Any version of the package counts, because a baseline is often made with an earlier draft. A result
/// does not count if a job without a package, or the original's own package, has produced it too.
pub fn is_circular(
    store: &Store,
    manifest: &Manifest,
    cases: &[CheckedCase],
) -> Result<bool, Error> {
    let cases = Vec::from_iter(cases.iter().filter(|it| it.states_results()));
    let (mut by_package, mut by_original) = (vec![false; cases.len()], vec![false; cases.len()]);
    let mut names = BTreeMap::new();
    for (job, package) in store.read(|records| records.results().latest_runs(MAX_JOBS_SEARCHED))? {
        let load = || {
            package
                .and_then(|it| store.read(|records| Package::load(records, it)).ok())
                .map(|it| it.manifest.name)
        };
        let seen = match names.entry(package).or_insert_with(load) {
            Some(name) if *name == manifest.name => &mut by_package,
            Some(name) if !is_original(name) => continue,
            _ => &mut by_original,
        };
        let Some(end) = store.read(|records| records.results().get(job))? else { continue };
        seen.iter_mut()
            .zip(&cases)
            .for_each(|(seen, case)| *seen |= has_produced(store, &end, case));
    }
    Ok(!cases.is_empty() && by_package.iter().zip(by_original).all(|(own, other)| *own && !other))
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
