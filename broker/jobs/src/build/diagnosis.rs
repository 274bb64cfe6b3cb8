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
    AFTER_DOWNLOAD, DOWNLOAD_NAMES, EXCERPT_MARKERS, GUESSED, LINK_SIGNS, MISSING, NETWORK_SIGNS,
    NO_NAMES, PLACE, TEST_NEEDS, WRAP_NEEDED,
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
        // Tests print all kinds of errors on purpose.
        "test" => logs
            .iter()
            .flat_map(|it| it.lines())
            .filter(|line| TEST_NEEDS.iter().any(|it| line.contains(it)))
            .collect(),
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
            if lines
                .iter()
                .any(|it| it.to_lowercase().contains(" error: ") && !it.starts_with("ninja")) =>
        {
            "compiler-error".into()
        }
        (None, "test") => "test-failed".into(),
        _ => failure.cause,
    };
    let marked = EXCERPT_MARKERS
        .iter()
        .find_map(|marker| logs.iter().rev().find_map(|log| excerpt(log, marker)));
    let first = lines.iter().find(|it| it.contains("error")).or(lines.first()).unwrap_or(&"");
    let own = || logs.iter().rev().find_map(|log| excerpt(log, first));
    if let Some(excerpt) = marked.or_else(own) {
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

/// Ninja passes each failed command's words to its own output. Make and a lone compiler leave them
/// on standard error.
fn compile_errors([stdout, stderr]: [&str; 2]) -> Vec<&str> {
    let is_ninjas = stdout.contains("\nFAILED: ") || stdout.starts_with("FAILED: ");
    // In a very long log, that line may be in the part that was cut.
    let start = if is_ninjas { "FAILED: " } else { "[stillmade: output cut here" };
    let failed = stdout.lines().skip_while(|line| !line.starts_with(start));
    let own = stderr.lines().filter(|line| !is_ninjas && !line.starts_with("CMake Warning"));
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
    let mut found = downloads(errors, logs);
    found.extend(apply(MISSING, errors));
    let is_named = |it: &&Requirement| {
        let path = regex_lite::escape(&it.name);
        let whole = Regex::new(&format!(r#"(?:^|[\s"'(]|src/|\.\./){path}(?:$|[\s/"',:)]|\. )"#));
        errors.iter().any(|error| {
            error.contains(&it.name) && whole.as_ref().is_ok_and(|it| it.is_match(error))
                || it.kind == Need::Submodule && error.contains("submodule")
        })
    };
    let lacking: Vec<_> = suspects.lacking.iter().filter(is_named).cloned().collect();
    found.retain(|it| it.kind != Need::SourceFile || lacking.is_empty());
    if found.is_empty() && lacking.is_empty() && stage == "configure" {
        let guesses = apply(GUESSED, errors)
            .into_iter()
            .filter(|it| !NO_NAMES.contains(&&*it.name.to_lowercase()));
        found = guesses.map(|it| it.with("to judge by the project's own message")).collect();
    }
    let wants_qt = found.iter().any(|it| {
        let name = it.name.to_lowercase();
        !name.starts_with("qt6") && ["qt", "qmake", "moc"].iter().any(|it| name.starts_with(it))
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

/// A build can go on after a download has failed, so one counts only if an error is about it.
fn downloads(errors: &[String], logs: [&str; 2]) -> Vec<Requirement> {
    let download = |name: Option<&str>| {
        Requirement::new(Need::Download, name.unwrap_or("unnamed"))
            .with("builds have no network; supply it as a dependency")
    };
    let wrap = pattern(WRAP_NEEDED);
    if errors.iter().any(|it| wrap.is_match(it)) {
        let name = wrap.captures(logs[0]).and_then(|it| Some(it.get(1)?.as_str()));
        let instead = name.map(|it| Requirement::new(Need::Package, it));
        return [download(name)].into_iter().chain(instead).collect();
    }
    let has_sign = |text: &str| NETWORK_SIGNS.iter().any(|sign| text.contains(sign));
    let (follows, has_failed) = (pattern(AFTER_DOWNLOAD), logs.into_iter().any(has_sign));
    if !errors.iter().any(|it| has_sign(it) || has_failed && follows.is_match(it)) {
        return Vec::new();
    }
    let texts = || errors.iter().map(String::as_str).chain(logs.into_iter().rev());
    let name = DOWNLOAD_NAMES
        .iter()
        .map(|it| pattern(it))
        .find_map(|it| texts().find_map(|text| Some(it.captures(text)?.get(1)?.as_str())));
    vec![download(name)]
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
    fn a_download_that_the_build_got_over_is_not_its_cause() {
        let names = |stdout: &str, stderr: &str| {
            let found =
                downloads(&join_errors(&configure_errors([stdout, stderr])), [stdout, stderr]);
            Vec::from_iter(found.into_iter().map(|it| it.name))
        };
        let asked = |name| format!("Looking for a fallback subproject for the dependency {name}\n");
        let refused = "Automatic wrap-based subproject downloading is disabled\n";
        let optional = asked("a") + refused;
        assert!(
            names(&format!("{optional}meson.build:3:0: ERROR: Unknown variable"), "").is_empty()
        );
        assert_eq!(
            names(&format!("{optional}{}\nmeson.build:3:0: ERROR: {refused}", asked("b")), ""),
            ["b", "b"]
        );
        assert!(
            names("-- Could not resolve host", "CMake Error at a:1 (x):\n  Unknown").is_empty()
        );
        assert_eq!(
            names("Could not resolve host", "CMake Error:\n  Build step for c failed"),
            ["c"]
        );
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
