//! Preflight reads a few of a source's build files and guesses how the software could be built. It
//! runs nothing, and its findings grant no permission.

mod language;
mod rules;

use gix_hash::Kind as Hash;
use regex_lite::{Regex, RegexBuilder};
use stillmade_protocol::{
    Digest, RelativePath,
    build::{Need, Requirement},
    tree::{Entry, Kind},
    worker::{CitedFile, Clue, PreflightReport, Route, SupportGate},
};

pub use self::language::{BuildLanguage, matches_name};
use self::rules::{
    BROWSER_RULES, ClueRule, NATIVE_RULES, OTHER_BUILD_FILES, QT5, SUPPORT_GATES, WEB_BUILD_FILE,
};
use crate::{data::is_notice, error::Error, files::Files};

const MAX_FILES: usize = 6;
const MAX_BYTES: u64 = 128 << 10;
const MAX_SKIPPED: usize = 100;
const MAX_LICENCES: usize = 100;
const MAX_LICENCE_BYTES: u64 = 1 << 20;
const MAX_QUOTED_BYTES: usize = 200;
const NO_CLUE: &str =
    "Inspect further: the root build files show neither a browser build nor a native need.";

/// Inspects a source. `commit` is `None` for the preview of an archive, and `missing` lists what
/// sealing found to be absent from the source. `languages` has one entry for each build system.
pub fn report(
    files: &Files,
    languages: &[&BuildLanguage],
    subdir: Option<&RelativePath>,
    source: Digest,
    commit: Option<String>,
    mut missing: Vec<Requirement>,
) -> Result<PreflightReport, Error> {
    let is_sha256 = commit.as_ref().is_some_and(|id| id.len() == Hash::Sha256.len_in_hex());
    let hash = if is_sha256 { Hash::Sha256 } else { Hash::Sha1 };
    let (mut inspected, mut skipped, mut budget) = (Vec::new(), Vec::new(), MAX_BYTES);
    let (mut browser_candidates, mut native_requirements) = (Vec::new(), Vec::new());
    for entry in root_build_files(files, languages, subdir) {
        if inspected.len() == MAX_FILES || entry.length > budget {
            skipped.extend((skipped.len() < MAX_SKIPPED).then(|| entry.path.clone()));
            continue;
        }
        budget -= entry.length;
        let bytes = files.read(entry)?;
        let (file, text) = (cite(entry, &bytes, hash)?, String::from_utf8_lossy(&bytes));
        let language = languages.iter().find(|it| it.is_build_file(entry.path.split().1));
        let language = language.copied().unwrap_or(&BuildLanguage::PLAIN);
        let find = |rule| find_clue(rule, language, &file, &text);
        browser_candidates.extend(BROWSER_RULES.iter().filter_map(find));
        native_requirements.extend(NATIVE_RULES.iter().filter_map(find));
        inspected.push(file);
    }

    let (route, advice) = if !browser_candidates.is_empty() {
        (Route::TryBrowser, "Try the browser route first. A native one is the fallback.")
    } else if !native_requirements.is_empty() {
        (Route::TryNative, "Look for a browser port, and otherwise try a native build.")
    } else {
        (Route::InspectFurther, NO_CLUE)
    };
    let mut next_actions = vec![advice.to_owned()];
    if !skipped.is_empty() {
        next_actions.push("Read the root build files that were skipped.".into());
    }
    if commit.is_none() {
        next_actions.push("Name the repository and commit that the archive came from.".into());
        let reason = "export rules can leave files and submodules out of an archive";
        missing.push(Requirement::new(Need::GitTree, source).with(reason));
    }
    let gate = |(name, description): &(&str, &str)| SupportGate {
        name: name.to_string(),
        description: description.to_string(),
    };
    Ok(PreflightReport {
        source,
        commit,
        route,
        build: None,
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
    language: &BuildLanguage,
) -> Result<Option<(RelativePath, usize)>, Error> {
    const MAX_FILES: usize = 128;
    const MAX_FILE_BYTES: u64 = 256 << 10;
    let unrelated_folder = pattern(
        r"(^|/)(examples?|samples?|demos?|tests?|docs?|contrib|vendor|extern(al)?s?|(third|3rd)[-_]?party|subprojects)/",
    );
    let top = subdir.map_or(String::new(), |it| format!("{it}/"));
    let is_own = |entry: &&Entry| {
        let (name, path) = (entry.path.split().1, entry.path.as_str());
        (language.is_build_file(name) || (language.is_included)(name))
            && entry.length <= MAX_FILE_BYTES
            && path.strip_prefix(&top).is_some_and(|rest| !unrelated_folder.is_match(rest))
    };
    // A request that leaves the version open counts too, because Qt 5 is the only Qt that the
    // worker can offer.
    let qt5 = pattern(&[&[QT5], language.any_qt].concat().join("|"));
    for entry in shallowest(files, is_own, MAX_FILES) {
        let bytes = files.read(entry)?;
        let text = String::from_utf8_lossy(&bytes);
        if let Some((line, _)) = language.code_lines(&text).find(|(_, it)| qt5.is_match(it)) {
            return Ok(Some((entry.path.clone(), line)));
        }
    }
    Ok(None)
}

/// Returns the first line of a build file that a rule matches, unless the line is about an example.
fn find_clue(
    rule: &ClueRule,
    language: &BuildLanguage,
    file: &CitedFile,
    text: &str,
) -> Option<Clue> {
    let own_words = language.clues.iter().filter(|(name, _)| *name == rule.name).map(|it| it.1);
    let choices = Vec::from_iter(own_words.chain([rule.pattern]).filter(|it| !it.is_empty()));
    let words = (!choices.is_empty()).then(|| pattern(&choices.join("|")))?;
    let example = pattern(r"\b(examples?|samples?|demos?|tests?)/");
    let (line, text) =
        language.code_lines(text).find(|(_, it)| words.is_match(it) && !example.is_match(it))?;
    let text = text[..text.floor_char_boundary(MAX_QUOTED_BYTES)].replace('\0', "");
    let [name, reason, next_action] = [rule.name, rule.reason, rule.next_action].map(String::from);
    Some(Clue { name, reason, next_action, file: file.clone(), line, text })
}

/// Returns the build files in the top folder, or in `subdir`, in the order in which they are read.
fn root_build_files<'a>(
    files: &'a Files,
    languages: &[&BuildLanguage],
    subdir: Option<&RelativePath>,
) -> Vec<&'a Entry> {
    let of_systems = languages.iter().flat_map(|it| it.build_files);
    let known =
        Vec::from_iter([&WEB_BUILD_FILE].into_iter().chain(of_systems).chain(OTHER_BUILD_FILES));
    let rank = |entry: &Entry| known.iter().position(|it| matches_name(it, entry.path.split().1));
    let top = subdir.map_or("", RelativePath::as_str);
    let is_wanted =
        |it: &&Entry| it.path.split().0 == top && it.kind == Kind::File && rank(it).is_some();
    let mut found = Vec::from_iter(files.inventory.entries().iter().filter(is_wanted));
    found.sort_by_key(|it| rank(it));
    found
}

fn licences(files: &Files, hash: Hash) -> Result<Vec<CitedFile>, Error> {
    let is_licence = |it: &&Entry| it.length <= MAX_LICENCE_BYTES && is_notice(&it.path);
    let found = shallowest(files, is_licence, MAX_LICENCES);
    found.into_iter().map(|entry| cite(entry, &files.read(entry)?, hash)).collect()
}

/// Returns the `most` wanted entries that are nearest to the top of the tree.
fn shallowest(files: &Files, is_wanted: impl Fn(&&Entry) -> bool, most: usize) -> Vec<&Entry> {
    let mut found = Vec::from_iter(files.inventory.entries().iter().filter(is_wanted));
    found.sort_by_key(|entry| entry.path.folders().count());
    found.truncate(most);
    found
}

fn cite(entry: &Entry, bytes: &[u8], hash: Hash) -> Result<CitedFile, Error> {
    let blob = gix_object::compute_hash(hash, gix_object::Kind::Blob, bytes);
    let blob =
        blob.map_err(|_| Error::bad_path(entry.path.as_str(), "is half of a SHA-1 collision"))?;
    Ok(CitedFile { path: entry.path.clone(), blob: blob.to_string(), sha256: entry.sha256 })
}

fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).case_insensitive(true).build().expect("it is a constant")
}
