//! A CMake build of a sealed source: configure, compile, and test if asked.

use std::collections::BTreeMap;

use serde_json::json;
use stillmade_lifecycle::{
    Evidence, Plan, Products, Provenance, Run, Setback, Step, Tree, Verdict,
};
use stillmade_policy::{
    CMAKE,
    layout::{SOURCE_OVERLAY, TreeMount, WORK},
};
use stillmade_protocol::{
    RelativePath,
    supervisor::Wanted,
    tree::Inventory,
    worker::{Build, Error},
};
use stillmade_receipt::{BuildFile, Claim, Source, digest};
use stillmade_store::{Document, Store};

use crate::{Scope, check, document};

const BUILD_FILE: &str = "CMakeLists.txt";
const BUILD_FOLDER: &str = "build";
const MAX_DEFINITIONS: usize = 256;
const MAX_TARGETS: usize = 256;
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 16 << 10;

pub(crate) fn plan(store: &Store, scope: Scope, request: Build) -> Result<Plan, Error> {
    let Build { source: source_id, subdir, definitions, targets, test, artifacts, runtime } =
        request;
    if artifacts.is_empty() {
        return Err(Error::invalid("build.artifacts", "name at least one file to return"));
    }
    let source: Source = store.read(|records| document(records, Document::Source, source_id))?;
    let build_file = find_build_file(&store.content.tree(source.tree)?.inventory, subdir.as_ref())?;
    let (definitions, targets) = (definitions.unwrap_or_default(), targets.unwrap_or_default());
    let (profile, test) = (scope.tighten(CMAKE)?, test == Some(true));
    let inputs =
        json!({"subdir": subdir, "definitions": definitions, "targets": targets, "test": test});
    let contract = json!({"files": artifacts});

    let top = subdir.map_or(SOURCE_OVERLAY.into(), |subdir| format!("{SOURCE_OVERLAY}/{subdir}"));
    let (folder, jobs) = (format!("{WORK}/{BUILD_FOLDER}"), profile.parallelism().to_string());
    let step = |stage, fixed: &[&str], chosen: Vec<String>| Step {
        stage,
        command: fixed.iter().map(|it| it.to_string()).chain(chosen).collect(),
    };
    let definitions = definition_arguments(definitions)?;
    let targets = target_arguments(targets)?;
    let mut steps = vec![
        step("configure", &["cmake", "-S", &top, "-B", &folder, "-G", "Ninja"], definitions),
        step("compile", &["cmake", "--build", &folder, "--parallel", &jobs], targets),
    ];
    if test {
        // One at a time, as by default: many suites share files between their tests.
        let ctest = ["ctest", "--test-dir", &folder, "--output-on-failure", "--no-tests=error"];
        steps.push(step("test", &ctest, Vec::new()));
    }
    let run = Run {
        profile,
        runtime: scope.runtime(store, runtime.as_deref())?,
        trees: vec![(TreeMount::Src, Tree::Stored(source.tree))],
        steps,
        outputs: artifacts.into_iter().map(Wanted::file).collect(),
        output_folder: Some(BUILD_FOLDER),
        report: None,
        judge: Box::new(judge),
        checkpoint: None,
    };
    check(&run, "build", "build.artifacts")?;
    let provenance = Provenance {
        source: Some(source),
        build_file: Some(build_file),
        ..Provenance::new(Claim::Build, digest(&inputs), digest(&contract))
    };
    Ok(Plan { run, provenance, restored: None, needs: vec![source_id] })
}

fn find_build_file(
    inventory: &Inventory,
    subdir: Option<&RelativePath>,
) -> Result<BuildFile, Error> {
    const SUGGESTIONS: usize = 5;
    let within = |name| subdir.map_or(String::from(name), |subdir| format!("{subdir}/{name}"));
    if let Some(entry) = inventory.find(&within(BUILD_FILE)) {
        return Ok(BuildFile { path: entry.path.clone(), sha256: entry.sha256 });
    }
    let mut reason = format!("the commit has no {:?}", within(BUILD_FILE));
    let others = ["meson.build", "configure.ac", "configure", "Makefile", "Cargo.toml"];
    if let Some(other) = others.into_iter().find(|name| inventory.find(&within(name)).is_some()) {
        reason += &format!("; it has {other}, but this worker builds only with CMake");
    }
    let paths = inventory.entries().iter().map(|entry| entry.path.split());
    let mut folders: Vec<_> =
        paths.filter(|(_, name)| *name == BUILD_FILE).map(|(folder, _)| folder).collect();
    folders.sort_by_key(|folder| folder.split_terminator('/').count());
    match folders.first() {
        Some(&"") => reason += "; there is one at the top, so give no subdir",
        Some(_) => {
            reason += &format!(
                "; give one of {:?} as the subdir",
                &folders[..folders.len().min(SUGGESTIONS)]
            )
        }
        None => {}
    }
    Err(Error::invalid(if subdir.is_some() { "build.subdir" } else { "build.source" }, reason))
}

fn definition_arguments(definitions: BTreeMap<String, String>) -> Result<Vec<String>, Error> {
    const FIELD: &str = "build.definitions";
    if definitions.len() > MAX_DEFINITIONS {
        return Err(Error::invalid(FIELD, format!("there are more than {MAX_DEFINITIONS}")));
    }
    // CMake takes the last of two definitions, so a caller's own build type wins.
    let mut arguments = vec!["-DCMAKE_BUILD_TYPE=Release".into()];
    for (name, value) in definitions {
        check_name(FIELD, &name)?;
        if value.len() > MAX_VALUE_BYTES {
            return Err(Error::invalid(
                format!("{FIELD}.{name}"),
                format!("it has more than {MAX_VALUE_BYTES} bytes"),
            ));
        }
        arguments.push(format!("-D{name}={value}"));
    }
    Ok(arguments)
}

fn target_arguments(targets: Vec<String>) -> Result<Vec<String>, Error> {
    const FIELD: &str = "build.targets";
    if targets.len() > MAX_TARGETS {
        return Err(Error::invalid(FIELD, format!("there are more than {MAX_TARGETS}")));
    }
    targets.iter().try_for_each(|target| check_name(FIELD, target))?;
    Ok(targets.into_iter().flat_map(|target| ["--target".into(), target]).collect())
}

/// A name must not turn into an option, or into another name and a value.
fn check_name(field: &str, name: &str) -> Result<(), Error> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.+-:/".contains(c);
    if (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('-')
        && name.chars().all(is_allowed)
    {
        return Ok(());
    }
    let rule = format!("1 to {MAX_NAME_BYTES} ASCII letters, digits and _.+-:/, with no '-' first");
    Err(Error::invalid(field, format!("{name:?} is not a name; use {rule}")))
}

fn judge(_: &Store, evidence: Evidence) -> Result<Verdict, Setback> {
    let Evidence { failure, captured, stdout, stderr, .. } = evidence;
    let Some(mut failure) = failure else { return Ok(Products::of_files(captured).into()) };
    // CMake and CTest complain on standard error. Ninja passes a compiler's words to its output.
    let candidates = [
        (&stdout.text, "The following tests FAILED"),
        (&stderr.text, "CMake Error"),
        (&stdout.text, "FAILED: "),
        (&stderr.text, "ninja: error"),
        (&stderr.text, "No tests were found"),
    ];
    if let Some(excerpt) = candidates.into_iter().find_map(|(log, marker)| excerpt(log, marker)) {
        failure.message = format!("{}:\n{excerpt}", failure.message);
    }
    Err(failure.into())
}

/// A few lines, from the first that starts with `marker`.
fn excerpt(log: &str, marker: &str) -> Option<String> {
    const LINES: usize = 20;
    const LINE_BYTES: usize = 400;
    let lines: Vec<_> = log.lines().skip_while(|line| !line.starts_with(marker)).collect();
    let (first, rest) = lines.split_first()?;
    // Warnings and include chains can come between Ninja's line and the error itself.
    let error =
        rest.iter().position(|line| line.contains("error: ")).filter(|index| *index >= LINES / 2);
    let rest = rest.iter().skip(error.unwrap_or(0)).take(LINES - 1);
    let shown: Vec<_> = [first]
        .into_iter()
        .chain(rest)
        .map(|it| &it[..it.floor_char_boundary(LINE_BYTES)])
        .collect();
    Some(shown.join("\n").trim_end().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_excerpt_reaches_the_error_past_any_warnings() {
        let warnings = "a.c:1:1: warning: unused\n".repeat(50);
        let log = format!(
            "[1/2] Building\nFAILED: a.o\ncc -c a.c\n{warnings}a.c:9:2: error: no\n    9 | x\n"
        );
        assert_eq!(
            excerpt(&log, "FAILED: ").unwrap(),
            "FAILED: a.o\na.c:9:2: error: no\n    9 | x"
        );
        assert_eq!(excerpt(&log, "CMake Error"), None);
    }

    #[test]
    fn a_name_cannot_become_an_option() {
        for bad in ["", "--help", "A=B", "a b", "a\n"] {
            assert!(check_name("", bad).is_err(), "{bad:?}");
        }
        for good in ["BUILD_SHARED_LIBS:BOOL", "gtest_main", "sub/all", "c++-lib"] {
            assert!(check_name("", good).is_ok(), "{good:?}");
        }
    }
}
