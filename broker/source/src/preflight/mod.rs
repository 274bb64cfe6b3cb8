//! Preflight reads a few of a source's build files and guesses how the software could be built. It
//! runs nothing, and its findings grant no permission.

mod rules;

use gix_hash::Kind as Hash;
use regex_lite::{Regex, RegexBuilder};
use stillmade_protocol::{
    Digest, RelativePath,
    build::{Need, Requirement},
    tree::{Entry, Kind},
    worker::{Cited, Clue, PreflightReport, Route, SupportGate},
};

use self::rules::{BUILD_FILES, QT5, RULES, Rule, SUPPORT_GATES};
use crate::{
    data::is_notice,
    error::{Error, UntrustedText},
    files::Files,
};

const MAX_FILES: usize = 6;
const MAX_BYTES: u64 = 128 << 10;
const MAX_SKIPPED: usize = 100;
const MAX_LICENCES: usize = 100;
const MAX_LICENCE_BYTES: u64 = 1 << 20;
const MAX_QUOTED_BYTES: usize = 200;

/// Inspects a source. `commit` is `None` for the preview of an archive, and `missing` lists what
/// sealing found to be absent from the source.
pub fn report(
    files: &Files,
    subdir: Option<&RelativePath>,
    source: Digest,
    commit: Option<String>,
    mut missing: Vec<Requirement>,
) -> Result<PreflightReport, Error> {
    let is_sha256 = commit.as_ref().is_some_and(|id| id.len() == Hash::Sha256.len_in_hex());
    let hash = if is_sha256 { Hash::Sha256 } else { Hash::Sha1 };
    let (mut inspected, mut skipped, mut budget) = (Vec::new(), Vec::new(), MAX_BYTES);
    let (mut browser_candidates, mut native_requirements) = (Vec::new(), Vec::new());
    let rules: Vec<_> = RULES.iter().map(|rule| (rule, pattern(rule.pattern))).collect();
    let example = pattern(r"\b(examples?|samples?|demos?|tests?)/");
    for entry in root_build_files(files, subdir) {
        if inspected.len() == MAX_FILES || entry.length > budget {
            skipped.extend((skipped.len() < MAX_SKIPPED).then(|| entry.path.clone()));
            continue;
        }
        budget -= entry.length;
        let bytes = files.read(entry)?;
        let (file, text) = (cite(entry, &bytes, hash)?, String::from_utf8_lossy(&bytes));
        for (Rule { name, is_browser, reason, next_action, .. }, pattern) in &rules {
            let Some((line, text)) =
                code_lines(&text).find(|(_, it)| pattern.is_match(it) && !example.is_match(it))
            else {
                continue;
            };
            let text = text[..text.floor_char_boundary(MAX_QUOTED_BYTES)].replace('\0', "");
            let [name, reason, next_action] = [name, reason, next_action].map(|it| it.to_string());
            let clues =
                if *is_browser { &mut browser_candidates } else { &mut native_requirements };
            clues.push(Clue { name, reason, next_action, file: file.clone(), line, text });
        }
        inspected.push(file);
    }

    let (route, advice) = match (browser_candidates.is_empty(), native_requirements.is_empty()) {
        (false, _) => {
            (Route::TryBrowser, "Try the browser route first. A native one is the fallback.")
        }
        (true, false) => {
            (Route::TryNative, "Look for a browser port, and otherwise try a native build.")
        }
        (true, true) => (
            Route::InspectFurther,
            "Inspect further: the root build files show neither a browser build nor a native need.",
        ),
    };
    let mut next_actions = vec![advice.to_owned()];
    if !skipped.is_empty() {
        next_actions.push("Read the root build files that were skipped.".into());
    }
    if commit.is_none() {
        next_actions.push("Name the repository and commit that the archive came from.".into());
        missing.push(
            Requirement::new(Need::GitTree, source)
                .with("export rules can leave files and submodules out of an archive"),
        );
    }
    let gate = |(name, description): &(&str, &str)| SupportGate {
        name: name.to_string(),
        description: description.to_string(),
    };
    Ok(PreflightReport {
        source,
        commit,
        route,
        installable: false,
        execution: "not-run".into(),
        inventory_complete: false,
        inspected,
        skipped,
        browser_candidates,
        native_requirements,
        missing,
        licences: licences(files, hash)?,
        next_actions,
        support_gates: SUPPORT_GATES.iter().map(gate).collect(),
    })
}

/// The first line at which the application's own build files ask for Qt 5.
pub fn asks_for_qt5(
    files: &Files,
    subdir: Option<&RelativePath>,
    build_file: &str,
) -> Result<Option<(RelativePath, usize)>, Error> {
    const MAX_FILES: usize = 128;
    const MAX_FILE_BYTES: u64 = 256 << 10;
    let unrelated_folder = pattern(
        r"(^|/)(examples?|samples?|demos?|tests?|docs?|contrib|vendor|extern(al)?s?|(third|3rd)[-_]?party|subprojects)/",
    );
    let top = subdir.map_or(String::new(), |it| format!("{it}/"));
    let is_own = |entry: &&Entry| {
        let name = entry.path.split().1;
        // Skip CMake's find modules, which say how to locate a library but not that the project
        // uses it.
        let is_included =
            build_file == "CMakeLists.txt" && name.ends_with(".cmake") && !name.starts_with("Find");
        (name == build_file || is_included)
            && entry.length <= MAX_FILE_BYTES
            && entry
                .path
                .as_str()
                .strip_prefix(&top)
                .is_some_and(|rest| !unrelated_folder.is_match(rest))
    };
    let mut candidates: Vec<_> = files.inventory.entries().iter().filter(is_own).collect();
    candidates.sort_by_key(|entry| entry.path.folders().count());
    // Also match a Qt version that comes from a variable, because Qt 5 is the only Qt that the
    // worker can offer.
    let qt5 = pattern(&format!(r"{QT5}|find_package\s*\(\s*qt\$\{{"));
    for entry in candidates.into_iter().take(MAX_FILES) {
        let bytes = files.read(entry)?;
        if let Some((line, _)) =
            code_lines(&String::from_utf8_lossy(&bytes)).find(|(_, it)| qt5.is_match(it))
        {
            return Ok(Some((entry.path.clone(), line)));
        }
    }
    Ok(None)
}

fn root_build_files<'a>(files: &'a Files, subdir: Option<&RelativePath>) -> Vec<&'a Entry> {
    let rank = |entry: &'a Entry| {
        let (folder, name) = entry.path.split();
        let matches_name =
            |known: &&str| known.strip_prefix('*').map_or(*known == name, |it| name.ends_with(it));
        let is_root = folder == subdir.map_or("", RelativePath::as_str) && entry.kind == Kind::File;
        Some((is_root.then(|| BUILD_FILES.iter().position(matches_name))??, entry))
    };
    let mut ranked: Vec<_> = files.inventory.entries().iter().filter_map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, entry)| entry).collect()
}

fn licences(files: &Files, hash: Hash) -> Result<Vec<Cited>, Error> {
    let is_licence = |it: &&Entry| it.length <= MAX_LICENCE_BYTES && is_notice(&it.path);
    let mut found: Vec<_> = files.inventory.entries().iter().filter(is_licence).collect();
    found.sort_by_key(|entry| entry.path.folders().count());
    found
        .into_iter()
        .take(MAX_LICENCES)
        .map(|entry| cite(entry, &files.read(entry)?, hash))
        .collect()
}

fn cite(entry: &Entry, bytes: &[u8], hash: Hash) -> Result<Cited, Error> {
    let blob = gix_object::compute_hash(hash, gix_object::Kind::Blob, bytes);
    let blob = blob.map_err(|_| Error::BadPath {
        path: UntrustedText::new(entry.path.as_str()),
        fault: "is half of a SHA-1 collision",
    })?;
    Ok(Cited { path: entry.path.clone(), blob: blob.to_string(), sha256: entry.sha256 })
}

/// Returns each line without its comment, together with its line number, counted from 1.
fn code_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut is_in_block = false;
    let code = text.trim_start_matches('\u{feff}').lines().map(move |line| {
        // Skip CMake's block comments, which start with `#[[` or `#[=`.
        if is_in_block
            || line.trim_start().starts_with("#[[")
            || line.trim_start().starts_with("#[=")
        {
            is_in_block = !line.contains("]]") && !line.contains("=]");
            return "";
        }
        let is_comment = |(at, _): &(usize, _)| *at == 0 || line[..*at].ends_with([' ', '\t', ')']);
        line.match_indices('#').find(is_comment).map_or(line, |(at, _)| &line[..at]).trim()
    });
    (1..).zip(code)
}

fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).case_insensitive(true).build().expect("it is a constant")
}
