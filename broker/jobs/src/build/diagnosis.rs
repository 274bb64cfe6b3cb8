//! Reads the cause of a failure from a build's logs. What it finds is advice, and chooses nothing.

use std::io;

use regex_lite::Regex;
use stillmade_protocol::{
    Digest, RelativePath,
    build::{Need, Requirement},
    tree::Inventory,
    worker::Failure,
};
use stillmade_store::Store;

use super::rules::{
    DOWNLOAD_NAMES, DOWNLOAD_SIGNS, EXCERPT_MARKERS, GUESSED, LINK_SIGNS, MISSING, PLACE,
};

const MAX_MISSING: usize = 32;
const MAX_ERRORS: usize = 200;
const MAX_ERROR_BYTES: usize = 2048;
const EXCERPT_LINES: usize = 20;
const EXCERPT_LINE_BYTES: usize = 400;

/// What was known before the build.
pub struct Suspects {
    pub runtime: Digest,
    pub tree: Digest,
    pub subdir: Option<RelativePath>,
    /// The submodules and LFS objects that the source lacks.
    pub lacking: Vec<Requirement>,
    pub absent_runtime: Option<Requirement>,
}

/// `logs` are standard output and standard error.
pub fn diagnose(
    store: &Store,
    suspects: &Suspects,
    stage: &str,
    mut failure: Failure,
    logs: [&str; 2],
) -> io::Result<Failure> {
    let lines = match stage {
        "configure" => configure_errors(logs),
        "compile" => compile_errors(logs),
        _ => Vec::new(),
    };
    let errors = join_errors(&lines);
    let has_any =
        |signs: &[&str]| lines.iter().any(|line| signs.iter().any(|sign| line.contains(sign)));
    let mut missing =
        if lines.is_empty() { Vec::new() } else { find_missing(suspects, stage, &errors, logs) };
    missing.truncate(MAX_MISSING);
    let place =
        locate(&store.content.tree(suspects.tree)?.inventory, suspects.subdir.as_ref(), &lines);
    let stage = if stage == "compile" && has_any(LINK_SIGNS) { "link" } else { stage };
    let cause = match (missing.first().map(|it| it.kind), stage) {
        (Some(Need::Download), _) => "download-attempt".into(),
        (Some(kind), _) => format!("missing-{}", kind.noun().to_lowercase().replace(' ', "-")),
        _ if failure.signal.is_some() => failure.cause,
        (None, "configure") => "configure-error".into(),
        (None, "link") => "link-error".into(),
        (None, "compile")
            if lines.iter().any(|it| it.contains(" error: ") && !it.starts_with("ninja")) =>
        {
            "compiler-error".into()
        }
        (None, "test") => "test-failed".into(),
        _ => failure.cause,
    };
    let marked = EXCERPT_MARKERS
        .iter()
        .find_map(|marker| logs.iter().rev().find_map(|log| excerpt(log, marker)));
    if let Some(excerpt) = marked.or_else(|| excerpt(logs[1], "")) {
        failure.message = format!("{}:\n{excerpt}", failure.message);
    }
    let (path, line) = place.unzip();
    let missing = Some(missing).filter(|it| !it.is_empty());
    Ok(Failure { cause, stage: Some(stage.into()), path, line, missing, ..failure })
}

/// Puts what is missing first in the message, where a person looks.
pub fn with_summary(mut failure: Failure) -> Failure {
    const SHOWN: usize = 10;
    let lacks = failure.missing.iter().flatten().take(SHOWN).map(|it| format!("it lacks {it}\n"));
    failure.message.insert_str(0, &lacks.collect::<String>());
    failure
}

/// CMake's errors are blocks on standard error, and Meson's are single lines of its output.
fn configure_errors([stdout, stderr]: [&str; 2]) -> Vec<&str> {
    let mut is_error = false;
    let in_error = |line: &&str| {
        is_error = line.starts_with("CMake Error") || is_error && !line.starts_with("CMake ");
        is_error
    };
    stderr
        .lines()
        .filter(in_error)
        .chain(stdout.lines().filter(|line| line.contains("ERROR: ")))
        .collect()
}

/// Ninja passes each failed command's words to its own output. A lone compiler uses standard error.
fn compile_errors([stdout, stderr]: [&str; 2]) -> Vec<&str> {
    let failed = stdout.lines().skip_while(|line| !line.starts_with("FAILED: "));
    let own = stderr.lines().filter(|line| stdout.is_empty() || line.starts_with("ninja: error"));
    // Warnings and quoted source can run to thousands of lines.
    failed
        .chain(own)
        .filter(|line| {
            !line.starts_with(' ') && !line.contains(" warning: ") && !line.contains(" note: ")
        })
        .collect()
}

/// CMake wraps its sentences, so each of its blocks becomes one line.
fn join_errors(lines: &[&str]) -> Vec<String> {
    let mut errors: Vec<String> = Vec::new();
    for line in lines {
        let words = line.split_whitespace().collect::<Vec<_>>().join(" ");
        match errors
            .last_mut()
            .filter(|it| it.starts_with("CMake Error") && !line.starts_with("CMake Error"))
        {
            Some(_) if words.is_empty() => {}
            Some(error) => *error += &format!(" {words}"),
            None => errors.push(words),
        }
    }
    errors.truncate(MAX_ERRORS);
    errors.iter_mut().for_each(|it| it.truncate(it.floor_char_boundary(MAX_ERROR_BYTES)));
    errors
}

/// The root cause comes first.
fn find_missing(
    suspects: &Suspects,
    stage: &str,
    errors: &[String],
    logs: [&str; 2],
) -> Vec<Requirement> {
    let mut found = apply(MISSING, errors);
    if DOWNLOAD_SIGNS.iter().any(|sign| logs.iter().any(|log| log.contains(sign))) {
        let name = DOWNLOAD_NAMES
            .iter()
            .map(|it| pattern(it))
            .find_map(|it| logs.iter().rev().find_map(|log| Some(it.captures(log)?[1].to_owned())));
        let advice = "builds have no network; supply it as a dependency";
        found.insert(
            0,
            Requirement::new(Need::Download, name.as_deref().unwrap_or("unnamed")).with(advice),
        );
    }
    let is_named = |it: &&Requirement| {
        errors.iter().any(|error| {
            error.contains(&it.name) || it.kind == Need::Submodule && error.contains("submodule")
        })
    };
    let lacking: Vec<_> = suspects.lacking.iter().filter(is_named).cloned().collect();
    found.retain(|it| it.kind != Need::SourceFile || lacking.is_empty());
    if found.is_empty() && lacking.is_empty() && stage == "configure" {
        found = apply(GUESSED, errors);
    }
    let wants_qt = found.iter().any(|it| {
        ["qt", "qmake", "moc"].iter().any(|word| it.name.to_lowercase().starts_with(word))
    });
    suspects
        .absent_runtime
        .clone()
        .filter(|_| wants_qt)
        .into_iter()
        .chain(lacking)
        .chain(found)
        .collect()
}

fn apply(rules: &[(Need, &str)], errors: &[String]) -> Vec<Requirement> {
    let rules: Vec<_> = rules.iter().map(|(kind, it)| (*kind, pattern(it))).collect();
    let mut found = Vec::new();
    for (kind, names) in errors.iter().filter_map(|error| {
        rules.iter().find_map(|(kind, it)| Some((*kind, it.captures(error)?.get(1)?)))
    }) {
        for name in
            names.as_str().trim_start_matches("- ").split(" - ").flat_map(|it| it.split(", "))
        {
            // pkg-config's names carry their version bounds.
            let requirement =
                Requirement::new(kind, name.split(['<', '>', '=']).next().unwrap_or(name).trim());
            if !found.contains(&requirement) {
                found.push(requirement);
            }
        }
    }
    found
}

/// The first place in the errors that is a file of the source.
fn locate(
    inventory: &Inventory,
    subdir: Option<&RelativePath>,
    lines: &[&str],
) -> Option<(RelativePath, u32)> {
    let (place, top) = (pattern(PLACE), subdir.map_or(String::new(), |it| format!("{it}/")));
    lines
        .iter()
        .filter(|line| line.len() <= MAX_ERROR_BYTES)
        .take(MAX_ERRORS)
        .filter_map(|line| place.captures(line))
        .find_map(|found| {
            let said = &found[1];
            let in_overlay = ["/work/src/", "../src/"]
                .iter()
                .find_map(|it| said.strip_prefix(it))
                .map(String::from);
            let candidates = in_overlay
                .into_iter()
                .chain([format!("{top}{said}")])
                .chain(said.strip_prefix("src/").map(String::from));
            let entry = candidates.into_iter().find_map(|it| inventory.find(&without_dots(&it)))?;
            Some((entry.path.clone(), found[2].parse().ok()?))
        })
}

fn without_dots(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name == ".." {
            names.pop();
        } else {
            names.push(name);
        }
    }
    names.join("/")
}

/// A few lines, from the first that has `marker`.
fn excerpt(log: &str, marker: &str) -> Option<String> {
    let has_marker =
        |line: &str| line.starts_with(marker) || marker == "ERROR: " && line.contains(marker);
    let lines: Vec<_> = log.lines().skip_while(|line| !has_marker(line)).collect();
    let (first, rest) = lines.split_first()?;
    // Warnings and include chains can come between Ninja's line and the error itself.
    let error = rest
        .iter()
        .position(|line| line.contains("error: "))
        .filter(|index| *index >= EXCERPT_LINES / 2);
    let rest = rest.iter().skip(error.unwrap_or(0)).take(EXCERPT_LINES - 1);
    let shown: Vec<_> = [first]
        .into_iter()
        .chain(rest)
        .map(|it| &it[..it.floor_char_boundary(EXCERPT_LINE_BYTES)])
        .collect();
    Some(shown.join("\n").trim_end().into())
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is a constant")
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
    fn a_warning_names_nothing_and_a_wrapped_error_names_everything() {
        let stderr = "CMake Warning at a:1 (find_package):\n  Could NOT find Optional\n\n\
                      CMake Error at b:2 (message):\n  The following required packages were\n  not found:\n\n   - one>=1.2\n   - two\n";
        let found = apply(MISSING, &join_errors(&configure_errors(["", stderr])));
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.name.as_str())), ["one", "two"]);
    }

    #[test]
    fn a_projects_own_words_give_a_name() {
        for (said, name) in [
            ("Did not find Big Lib sources!", "Big Lib"),
            ("libfoo development files not found", "libfoo"),
            ("Unable to find the bar library", "bar"),
        ] {
            assert_eq!(apply(GUESSED, &[said.into()])[0].name, name);
        }
    }
}
