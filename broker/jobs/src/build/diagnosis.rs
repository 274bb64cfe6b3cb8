//! Reads the cause of a failure from a build's logs. The logs are untrusted, so the findings are
//! only advice, and never decide what runs.

use std::io;

use regex_lite::Regex;
use stillmade_domain::Cause;
use stillmade_protocol::{
    Digest, RelativePath,
    build::{Need, Requirement},
    tree::Inventory,
    worker::Failure,
};
use stillmade_store::Store;
use ureq::http::Uri;

use super::{
    pattern,
    rules::{
        self, COMMON, GUESSED, LINK_SIGNS, NETWORK_SIGNS, NOT_NAMES, PYTHON_2_SIGNS, TEST_NEEDS,
    },
    systems::{Logs, SYSTEMS},
};

const MAX_MISSING: usize = 32;
const MAX_ERRORS: usize = 200;
const MAX_ERROR_BYTES: usize = 2048;
const EXCERPT_LINES: usize = 20;
const EXCERPT_LINE_BYTES: usize = 400;
/// A compiler's warnings, their context and the quoted source can run to thousands of lines.
const NOISE: &str =
    r"^ | warning: | note: |^In (?:file included|function)|: (?:In |At |  +required )";

/// The facts about a build that were known before it ran, and that help to explain a failure.
pub struct BuildFacts {
    pub runtime: Digest,
    pub tree: Digest,
    pub subdir: Option<RelativePath>,
    /// The submodules, LFS objects and links that the sealed source lacks.
    pub lacking: Vec<Requirement>,
    pub absent_runtime: Option<Requirement>,
    /// The hosts that the admin lets sources come from.
    pub hosts: Vec<String>,
}

/// Adds a cause, a place in the source, what is missing and an excerpt of the logs to `failure`.
pub fn diagnose(
    store: &Store,
    facts: &BuildFacts,
    stage: &str,
    mut failure: Failure,
    logs: Logs,
) -> io::Result<Failure> {
    let lines = match stage {
        "configure" => configure_errors(logs),
        "compile" | "capture" => compile_errors(logs),
        "test" => [logs.stdout, logs.stderr]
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
        if lines.is_empty() { Vec::new() } else { find_missing(facts, stage, &errors, logs) };
    missing.truncate(MAX_MISSING);
    let (inventory, subdir) = (store.content.tree(facts.tree)?.inventory, facts.subdir.as_ref());
    let place = locate(&inventory, subdir, &lines)
        .or_else(|| locate(&inventory, subdir, &[includer_of_first_error(logs)?]));
    let stage = if stage == "compile" && has_any(LINK_SIGNS) { "link" } else { stage };
    let is_compiler_error =
        |line: &&str| line.to_lowercase().contains(" error: ") && !line.starts_with("ninja");
    let cause = match (missing.first(), stage) {
        (Some(requirement), _) => cause_of_missing(requirement.kind),
        _ if failure.signal.is_some() => None,
        (None, "configure") => Some(Cause::ConfigureError),
        (None, "link") => Some(Cause::LinkError),
        (None, "compile") if lines.iter().any(is_compiler_error) => Some(Cause::CompilerError),
        (None, "test") => Some(Cause::TestFailed),
        _ => None,
    };
    let cause = cause.map_or(failure.cause, |cause| cause.to_string());
    // A build's commands start with a launcher, whose name would tell a reader nothing.
    if let Some(status) = failure.exit_code {
        failure.message = format!("the {stage} stage ended with status {status}");
    }
    if let Some(excerpt) = best_excerpt(logs, &lines) {
        failure.message = format!("{}:\n{excerpt}", failure.message);
    }
    let (path, line) = place.unzip();
    let missing = Some(missing).filter(|it| !it.is_empty());
    Ok(Failure { cause, stage: Some(stage.into()), path, line, missing, ..failure })
}

fn cause_of_missing(need: Need) -> Option<Cause> {
    Some(match need {
        Need::Download => Cause::DownloadAttempt,
        Need::Package => Cause::MissingPackage,
        Need::Header => Cause::MissingHeader,
        Need::Library => Cause::MissingLibrary,
        Need::Tool => Cause::MissingTool,
        Need::PythonModule => Cause::MissingPythonModule,
        Need::PerlModule => Cause::MissingPerlModule,
        Need::Macro => Cause::MissingMacro,
        Need::QtModule => Cause::MissingPackage,
        Need::SystemFile => Cause::MissingSystemFile,
        Need::Runtime => Cause::MissingRuntime,
        Need::Submodule => Cause::MissingSubmodule,
        Need::LfsObject => Cause::MissingLfsObject,
        Need::Link => Cause::MissingLink,
        Need::SourceFile => Cause::MissingSourceFile,
        // Only a preflight or the check of the artifacts reports the other needs.
        _ => return None,
    })
}

/// Lists what is missing at the start of the message, where a reader looks first.
pub fn with_summary(mut failure: Failure) -> Failure {
    const SHOWN: usize = 10;
    let missing = failure.missing.iter().flatten().take(SHOWN).map(|it| format!("it lacks {it}\n"));
    failure.message.insert_str(0, &missing.collect::<String>());
    failure
}

fn configure_errors(logs: Logs<'_>) -> Vec<&str> {
    SYSTEMS.iter().flat_map(|system| system.configure_errors(logs)).collect()
}

/// Ninja copies the output of each failed command to its own standard output. Make and a compiler
/// that runs by itself leave their errors on standard error.
fn compile_errors(Logs { stdout, stderr }: Logs<'_>) -> Vec<&str> {
    let is_ninjas = stdout.contains("\nFAILED: ") || stdout.starts_with("FAILED: ");
    // In a very long log, Ninja's `FAILED` line may be in the part that was cut.
    let start = if is_ninjas { "FAILED: " } else { "[stillmade: output cut here" };
    let failed = stdout.lines().skip_while(|line| !line.starts_with(start));
    let is_warning =
        |line: &str| rules::of_systems(|it| it.warnings).any(|it| line.starts_with(it));
    let own = stderr.lines().filter(|line| !is_ninjas && !is_warning(line));
    let noise = pattern(NOISE);
    failed.chain(own).filter(|line| !noise.is_match(line)).collect()
}

/// Makes one line of each error, so that a rule can match a sentence that was wrapped.
fn join_errors(lines: &[&str]) -> Vec<String> {
    let is_wrapped =
        |text: &str| rules::of_systems(|it| it.wrapped_errors).any(|it| text.starts_with(it));
    let mut errors: Vec<String> = Vec::new();
    for line in lines {
        let words = line.split_whitespace().collect::<Vec<_>>().join(" ");
        match errors.last_mut().filter(|it| is_wrapped(it) && !is_wrapped(line)) {
            Some(_) if words.is_empty() => {}
            Some(error) => *error += &format!(" {words}"),
            None => errors.push(words),
        }
    }
    // The cause may be the first error, or the last of many that the build got over.
    if errors.len() > MAX_ERRORS {
        errors.drain(MAX_ERRORS / 2..errors.len() - MAX_ERRORS / 2);
    }
    errors.iter_mut().for_each(|it| it.truncate(it.floor_char_boundary(MAX_ERROR_BYTES)));
    errors
}

/// Lists what the errors show to be missing, with the root cause first.
fn find_missing(
    facts: &BuildFacts,
    stage: &str,
    errors: &[String],
    logs: Logs,
) -> Vec<Requirement> {
    let mut found = downloads(errors, logs, &facts.hosts);
    found.extend(named_as_missing(errors));
    if errors.iter().any(|error| PYTHON_2_SIGNS.iter().any(|sign| error.contains(sign))) {
        found.push(Requirement::new(Need::Tool, "python2"));
    }
    let is_named = |it: &&Requirement| {
        let path = regex_lite::escape(&it.name);
        let whole = Regex::new(&format!(r#"(?:^|[\s"'(]|src/|\.\./){path}(?:$|[\s/"',:)]|\. )"#));
        errors.iter().any(|error| {
            error.contains(&it.name) && whole.as_ref().is_ok_and(|it| it.is_match(error))
                || it.kind == Need::Submodule && error.contains("submodule")
        })
    };
    let lacking: Vec<_> = facts.lacking.iter().filter(is_named).cloned().collect();
    found.retain(|it| it.kind != Need::SourceFile || lacking.is_empty());
    if found.is_empty() && lacking.is_empty() && stage == "configure" {
        let guesses = match_rules(GUESSED, errors)
            .into_iter()
            .filter(|it| !NOT_NAMES.contains(&&*it.name.to_lowercase()));
        found = guesses.map(|it| it.with("to judge by the project's own message")).collect();
    }
    let wants_qt = found.iter().any(|it| {
        let name = it.name.to_lowercase();
        !name.starts_with("qt6") && ["qt", "qmake", "moc"].iter().any(|it| name.starts_with(it))
    });
    let runtime = facts.absent_runtime.clone().filter(|_| wants_qt);
    runtime.into_iter().chain(lacking).chain(found).collect()
}

/// A build can recover from a failed download, so a download counts only if an error is about it.
fn downloads(errors: &[String], logs: Logs, hosts: &[String]) -> Vec<Requirement> {
    let download = |name: Option<&str>, remedy: Option<&str>| {
        let host = name.and_then(|it| {
            Some(it.parse::<Uri>().ok()?.host().filter(|_| it.contains("://"))?.to_owned())
        });
        let unlisted = host
            .filter(|host| !hosts.contains(host))
            .map(|it| format!("its host {it:?} is not listed, and "));
        Requirement::new(Need::Download, name.unwrap_or("unnamed")).with(format!(
            "{}builds have no network; {}",
            unlisted.unwrap_or_default(),
            remedy.unwrap_or("supply it as a dependency")
        ))
    };
    if let Some(declined) = SYSTEMS.iter().find_map(|it| it.declined_download(errors, logs)) {
        let package = declined.package.map(|name| Requirement::new(Need::Package, name));
        return [download(declined.name, declined.remedy)].into_iter().chain(package).collect();
    }
    let has_sign = |text: &str| NETWORK_SIGNS.iter().any(|sign| text.contains(sign));
    let has_failed = has_sign(logs.stdout) || has_sign(logs.stderr);
    let after_download =
        compile(rules::of_systems(|it| it.after_download).chain(COMMON.after_download));
    let follows = |error: &str| after_download.iter().any(|it| it.is_match(error));
    if !errors.iter().any(|it| has_sign(it) || has_failed && follows(it)) {
        return Vec::new();
    }
    let texts = || errors.iter().map(String::as_str).chain([logs.stderr, logs.stdout]);
    let names = compile(rules::of_systems(|it| it.download_names).chain(COMMON.download_names));
    let name = names
        .iter()
        .find_map(|it| texts().find_map(|text| Some(it.captures(text)?.get(1)?.as_str())));
    vec![download(name, None)]
}

fn named_as_missing(errors: &[String]) -> Vec<Requirement> {
    match_rules(COMMON.missing.iter().chain(rules::of_systems(|it| it.missing)), errors)
}

fn match_rules(
    rules: impl IntoIterator<Item = &'static (Need, &'static str)>,
    errors: &[String],
) -> Vec<Requirement> {
    let rules: Vec<_> = rules.into_iter().map(|(kind, it)| (*kind, pattern(it))).collect();
    let first_match =
        |error| rules.iter().find_map(|(kind, it)| Some((*kind, it.captures(error)?.get(1)?)));
    let mut found = Vec::new();
    for (kind, names) in errors.iter().map(String::as_str).filter_map(first_match) {
        let names = names.as_str().trim_start_matches("- ");
        for name in names.split(" - ").flat_map(|it| it.split(", ")) {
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

/// An error in a system header is placed at the line of the project that led to the header.
fn includer_of_first_error(Logs { stdout, stderr }: Logs<'_>) -> Option<&str> {
    let (before, _) = [stdout, stderr].iter().find_map(|log| log.split_once(" error: "))?;
    before.lines().rfind(|line| line.contains(" from ") && line.ends_with(':'))
}

/// Finds the first file and line in the errors that belongs to the source.
fn locate(
    inventory: &Inventory,
    subdir: Option<&RelativePath>,
    lines: &[&str],
) -> Option<(RelativePath, u32)> {
    let places = compile(COMMON.places.iter().chain(rules::of_systems(|it| it.places)));
    let top = subdir.map_or(String::new(), |it| format!("{it}/"));
    let lines = lines.iter().filter(|line| line.len() <= MAX_ERROR_BYTES).take(MAX_ERRORS);
    let mut matches = lines.flat_map(|line| places.iter().filter_map(|place| place.captures(line)));
    matches.find_map(|found| {
        let said = &found[1];
        let in_overlay = said.strip_prefix("/work/src/").or(said.strip_prefix("../src/"));
        let below_top = format!("{top}{said}");
        let candidates = [in_overlay, Some(&below_top), said.strip_prefix("src/")];
        let entry = candidates.iter().flatten().find_map(|it| inventory.find(&without_dots(it)))?;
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

/// Quotes the logs from the line of the best rank, or else from the first of the `error_lines`.
fn best_excerpt(logs: Logs, error_lines: &[&str]) -> Option<String> {
    let from = |is_start: &dyn Fn(&str) -> bool| {
        excerpt(logs.stderr, is_start).or_else(|| excerpt(logs.stdout, is_start))
    };
    let mut starts = Vec::from_iter(rules::of_systems(|it| it.excerpts).chain(COMMON.excerpts));
    starts.sort_by_key(|(rank, _)| *rank);
    let starts = compile(starts.into_iter().map(|(_, start)| start));
    let first = error_lines.iter().find(|it| it.contains("error")).or(error_lines.first());
    let ranked = starts.iter().find_map(|start| from(&|line| start.is_match(line)));
    ranked.or_else(|| from(&|line| line.starts_with(first.unwrap_or(&""))))
}

fn excerpt(log: &str, is_start: impl Fn(&str) -> bool) -> Option<String> {
    let lines: Vec<_> = log.lines().skip_while(|line| !is_start(line)).collect();
    let (first, rest) = lines.split_first()?;
    // Warnings and include chains can come between Ninja's line and the error itself.
    let error = rest.iter().position(|line| line.contains("error: "));
    let skipped = error.filter(|index| *index >= EXCERPT_LINES / 2).unwrap_or(0);
    let shown = [first].into_iter().chain(&rest[skipped..]).take(EXCERPT_LINES);
    let shown = Vec::from_iter(shown.map(|it| &it[..it.floor_char_boundary(EXCERPT_LINE_BYTES)]));
    Some(shown.join("\n").trim_end().into())
}

fn compile(patterns: impl Iterator<Item = &'static &'static str>) -> Vec<Regex> {
    patterns.map(|it| pattern(it)).collect()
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
            excerpt(&log, |it| it.starts_with("FAILED: ")).unwrap(),
            "FAILED: a.o\na.c:9:2: error: no\n    9 | x"
        );
        assert_eq!(excerpt(&log, |it| it.starts_with("CMake Error")), None);
    }

    #[test]
    fn a_warning_names_nothing_and_a_wrapped_error_names_everything() {
        let stderr = "CMake Warning at a:1 (find_package):\n  Could NOT find Optional\n\n\
                      CMake Error at b:2 (message):\n  The following required packages were\n  not found:\n\n   - one>=1.2\n   - two\n";
        let found = named_as_missing(&join_errors(&configure_errors(Logs { stdout: "", stderr })));
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.name.as_str())), ["one", "two"]);
    }

    #[test]
    fn a_download_that_the_build_got_over_is_not_its_cause() {
        let names = |stdout: &str, stderr: &str| {
            let found = downloads(
                &join_errors(&configure_errors(Logs { stdout, stderr })),
                Logs { stdout, stderr },
                &[],
            );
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
            assert_eq!(match_rules(GUESSED, &[said.into()])[0].name, name);
        }
    }
}
