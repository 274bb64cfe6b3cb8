//! What a build says that it looked for. This is its own word, read from its log.

use std::collections::BTreeMap;

use regex_lite::Regex;
use stillmade_protocol::worker::Feature;

const MAX_FEATURES: usize = 512;
const MAX_LINE_BYTES: usize = 300;
/// The kind, unless the line gives it, and a pattern in which `no` matches only an absence.
const PATTERNS: [(&str, &str); 6] = [
    (
        "",
        r"^-- stillmade: (?:found|(?<no>without)) (?<kind>package|feature|library|file|program|patch) (?<name>.+)",
    ),
    ("header", r"^-- Looking for (?:C\+\+ include )?(?<name>\S+\.h\w*) - (?<no>not )?found$"),
    (
        "package",
        r"^(?:Run-time d|Build-time d|D)ependency (?<name>\S+) .*?(?:found: YES|(?<no>found: NO|skipped))",
    ),
    ("program", r"^Program (?<name>\S+) .*?(?:found: YES|(?<no>found: NO|skipped))"),
    ("library", r"^Library (?<name>\S+) (?:found: YES|(?<no>found: NO|skipped))"),
    ("header", r#"^(?:Has|Check usable) header "(?<name>[^"]+)".*: (?:YES|(?<no>NO))"#),
];

/// Something that was looked for twice counts as found if either look found it.
pub fn read(log: &str) -> Vec<Feature> {
    let patterns =
        PATTERNS.map(|(kind, pattern)| (kind, Regex::new(pattern).expect("it is a constant")));
    let mut seen = BTreeMap::new();
    for line in log.lines().filter(|line| line.len() <= MAX_LINE_BYTES) {
        // Meson puts a subproject's name before its lines.
        let line =
            line.split_once("| ").filter(|(name, _)| !name.contains(' ')).map_or(line, |it| it.1);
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
        .map(|((kind, name), found)| Feature { kind: kind.into(), name, found })
        .collect();
    // Should some be cut, the packages that it went without matter most.
    features.sort_by_key(|it| (it.found, it.kind != "package"));
    features.truncate(MAX_FEATURES);
    features
}

/// Those whose absence changes what is built. A package answers for the libraries that it looked for.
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
