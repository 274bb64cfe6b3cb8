//! Reads from a build's log which optional features the build searched for, and which it found. The
//! log is the build's own account, and is not verified.

use std::collections::BTreeMap;

use stillmade_protocol::worker::Feature;

use super::{needs::SYSTEM_LIBRARIES, pattern, rules, systems::SYSTEMS};

const MAX_FEATURES: usize = 512;
const MAX_LINE_BYTES: usize = 300;

/// A feature that was searched for twice counts as found if either search found it.
pub fn read(log: &str) -> Vec<Feature> {
    let compile = |(kind, rule): &(&'static str, &str)| (*kind, pattern(rule));
    let patterns = Vec::from_iter(rules::of_systems(|it| it.features).map(compile));
    let mut seen = BTreeMap::new();
    for line in log.lines().filter(|line| line.len() <= MAX_LINE_BYTES) {
        let line = SYSTEMS.iter().fold(line, |line, system| system.without_subproject(line));
        if let Some((kind, found)) =
            patterns.iter().find_map(|(kind, it)| Some((*kind, it.captures(line)?)))
        {
            let kind = found.name("kind").map_or(kind, |it| it.as_str());
            *seen.entry((kind, found["name"].to_owned())).or_default() |=
                found.name("no").is_none();
        }
    }
    let mut features: Vec<_> = seen
        .into_iter()
        .filter(|((kind, name), _)| {
            *kind != "function" || !SYSTEM_LIBRARIES.contains(&name.as_str())
        })
        .map(|((kind, name), found)| Feature { kind: kind.into(), name, found })
        .collect();
    // Missing packages matter most, so they must survive the truncation.
    features.sort_by_key(|it| (it.found, it.kind != "package"));
    features.truncate(MAX_FEATURES);
    features
}

/// Returns the missing features that change what is built. A library is not listed if a package's
/// name is part of its name, because the search for the package has already reported the outcome.
pub fn left_out(features: &[Feature]) -> impl Iterator<Item = &Feature> {
    let is_its_own = |library: &Feature| {
        let name = library.name.to_lowercase();
        let mut packages = features.iter().filter(|it| it.kind == "package");
        !name.ends_with("_debug") && !packages.any(|it| name.contains(&it.name.to_lowercase()))
    };
    let counts = move |it: &&Feature| {
        ["package", "patch"].contains(&&*it.kind) || it.kind == "library" && is_its_own(it)
    };
    features.iter().filter(|it| !it.found).filter(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_systems_are_read_and_one_find_is_enough() {
        let log = "-- stillmade: without package PNG\n-- Looking for sys/a.h - not found\n\
                   Run-time dependency z found: NO (tried pkgconfig)\nDependency z found: YES 1.3 (overridden)\n\
                   Dependency x11 skipped: feature x disabled\nsub| Program sh found: YES (/bin/sh)\nsomething else\n";
        let said: Vec<_> =
            read(log).iter().map(|it| format!("{} {} {}", it.kind, it.name, it.found)).collect();
        assert_eq!(
            said,
            [
                "package PNG false",
                "package x11 false",
                "header sys/a.h false",
                "package z true",
                "program sh true"
            ]
        );
    }
}
