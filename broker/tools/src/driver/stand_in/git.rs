//! Answers a build's questions to Git. A sealed source has its commit's ID but no history, so the
//! answers are those of a clean checkout of one commit, which is tagged as version 0.0.0.

use std::{
    env,
    ffi::OsString,
    fs,
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::Result;
use stillmade_formats::build::stand_in::COMMIT;

use super::become_real;
use crate::pack::list;

const SOURCE: &str = "/work/src";
const BRANCH: &str = "main";
const SHORT_ID_DIGITS: usize = 7;
const ISO_DATE: &str = "%F %T +0000";
const STRICT_ISO_DATE: &str = "%FT%T+00:00";
const RFC_DATE: &str = "%a, %-d %b %Y %T +0000";
const DEFAULT_DATE: &str = "%a %b %-d %T %Y +0000";

/// Writes the files that build scripts look for, read or depend on before they call Git.
pub fn mark_source(commit: &str) -> Result<()> {
    let folder = Path::new(SOURCE).join(".git");
    if folder.exists() {
        return Ok(());
    }
    for name in ["refs/heads", "refs/tags", "logs", "hooks"] {
        fs::create_dir_all(folder.join(name))?;
    }
    fs::write(folder.join("HEAD"), format!("ref: refs/heads/{BRANCH}\n"))?;
    fs::write(folder.join("refs/heads").join(BRANCH), format!("{commit}\n"))?;
    for name in ["index", "config", "packed-refs", "logs/HEAD"] {
        fs::write(folder.join(name), "")?;
    }
    Ok(())
}

pub fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    let words = Vec::from_iter(arguments.iter().filter_map(|it| it.to_str()));
    let (mut words, mut folder) = (&words[..], env::current_dir()?);
    loop {
        words = match words {
            ["-C", path, rest @ ..] => {
                folder.push(path);
                rest
            }
            ["-c" | "--git-dir" | "--work-tree", _, rest @ ..] => rest,
            [option, rest @ ..] if option.starts_with('-') => rest,
            _ => break,
        };
    }
    // A repository that the build made itself has a real history.
    let is_real = folder.ancestors().any(|it| it.join(".git/objects").exists());
    let answer = match (env::var(COMMIT), words) {
        (Ok(commit), [command, rest @ ..]) if !is_real => answer(&commit, &folder, command, rest),
        _ => None,
    };
    let Some(lines) = answer else { return become_real("git", &arguments) };
    lines.iter().for_each(|line| println!("{line}"));
    Ok(ExitCode::SUCCESS)
}

/// Returns `None` for a command that is left to the real Git, such as `clone` or `apply`.
fn answer(commit: &str, folder: &Path, command: &str, words: &[&str]) -> Option<Vec<String>> {
    let has = |option: &str| words.contains(&option);
    let digits =
        value(words, "--short").or(value(words, "--abbrev")).and_then(|it| it.parse().ok());
    let short = commit.get(..digits.unwrap_or(SHORT_ID_DIGITS)).unwrap_or(commit);
    // The tag takes the form that the project looks for, such as "release-" in "release-[0-9]*".
    let pattern = value(words, "--match").unwrap_or("v");
    let tag_start = pattern.split(|it: char| "*?[".contains(it) || it.is_ascii_digit()).next();
    let tag = format!("{}0.0.0", tag_start.unwrap_or_default());
    let line = match command {
        "describe" if digits == Some(0) || has("--exact-match") => tag,
        "describe" => format!("{tag}-0-g{short}"),
        "tag" => tag,
        "rev-parse" if has("--show-toplevel") => SOURCE.into(),
        "rev-parse"
            if words.iter().any(|it| {
                it.starts_with("--") && it.ends_with("-dir") && !it.starts_with("--is")
            }) =>
        {
            format!("{SOURCE}/.git")
        }
        "rev-parse" if has("--is-inside-work-tree") => "true".into(),
        "rev-parse" if words.iter().any(|it| it.starts_with("--is-")) => "false".into(),
        "rev-parse" if has("--show-prefix") || has("--show-cdup") => String::new(),
        "rev-parse" if has("--abbrev-ref") => BRANCH.into(),
        "rev-parse" if words.iter().any(|it| it.starts_with("--short")) => short.into(),
        "rev-list" if has("--count") => "1".into(),
        "rev-list" if has("--abbrev-commit") => short.into(),
        "rev-parse" | "rev-list" | "merge-base" => commit.into(),
        "log" | "show" => describe_commit(commit, short, words),
        "branch" if has("--show-current") => BRANCH.into(),
        "branch" => format!("* {BRANCH}"),
        "symbolic-ref" if has("--short") => BRANCH.into(),
        "symbolic-ref" => format!("refs/heads/{BRANCH}"),
        "name-rev" => BRANCH.into(),
        "show-ref" => format!("{commit} refs/heads/{BRANCH}"),
        "ls-files" if words.iter().all(|it| !it.starts_with('-')) => return files(folder, words),
        // Nothing has changed, and the submodules are in the source already.
        "status" | "diff" | "diff-index" | "diff-files" | "update-index" | "ls-files"
        | "submodule" | "shortlog" => return Some(Vec::new()),
        // A question about one remote has to fail, as it does in a repository without that remote.
        "remote" if words.iter().all(|it| it.starts_with('-')) => return Some(Vec::new()),
        _ => return None,
    };
    Some(vec![line])
}

/// Returns the value of an option, which follows either `=` or a space.
fn value<'a>(words: &[&'a str], option: &str) -> Option<&'a str> {
    let joined = words.iter().find_map(|it| it.strip_prefix(option)?.strip_prefix('='));
    joined.or_else(|| words.windows(2).find(|it| it[0] == option).map(|it| it[1]))
}

/// A pattern is a path, a folder, or `*` and an ending.
fn files(folder: &Path, patterns: &[&str]) -> Option<Vec<String>> {
    let fits = |path: &Path, pattern: &str| match pattern.strip_prefix('*') {
        Some(ending) => path.to_string_lossy().ends_with(ending),
        None => pattern == "." || path.starts_with(pattern),
    };
    let paths = list(folder).ok()?.into_keys().filter(|it| !it.starts_with(".git"));
    let wanted =
        paths.filter(|path| patterns.is_empty() || patterns.iter().any(|it| fits(path, it)));
    Some(wanted.map(|it| it.display().to_string()).collect())
}

fn describe_commit(commit: &str, short: &str, words: &[&str]) -> String {
    let format =
        value(words, "--format").or(value(words, "--pretty")).filter(|it| it.contains('%'));
    let format = match format {
        Some(format) => format.trim_start_matches("tformat:").trim_start_matches("format:"),
        None if words.iter().any(|it| it.ends_with("oneline")) => "%h %s",
        None => "commit %H%nAuthor: %an <%ae>%nDate:   %ad%n%n    %s",
    };
    let chosen_date = match value(words, "--date").unwrap_or_default() {
        "short" => "%F",
        "unix" => "%s",
        "raw" => "%s +0000",
        "iso" | "iso8601" => ISO_DATE,
        "iso-strict" | "iso8601-strict" => STRICT_ISO_DATE,
        "rfc" | "rfc2822" => RFC_DATE,
        other => other.split_once(':').map_or(DEFAULT_DATE, |(_, own)| own),
    };
    let mut text = format.replace("%H", commit).replace("%h", short).replace("%s", "unknown");
    let dates = [
        ('d', chosen_date),
        ('D', RFC_DATE),
        ('i', ISO_DATE),
        ('I', STRICT_ISO_DATE),
        ('s', "%F"),
        ('t', "%s"),
    ];
    for person in ['a', 'c'] {
        for letter in ['n', 'N', 'e', 'E'] {
            text = text.replace(&format!("%{person}{letter}"), "unknown");
        }
        for (letter, form) in dates {
            let placeholder = format!("%{person}{letter}");
            if text.contains(&placeholder) {
                text = text.replace(&placeholder, &date(form));
            }
        }
    }
    text.replace("%d", "").replace("%D", "").replace("%b", "").replace("%n", "\n")
}

/// The commit's date is that of the source's files, so that the build stays reproducible.
fn date(form: &str) -> String {
    let seconds = env::var("SOURCE_DATE_EPOCH").unwrap_or("0".into());
    let output =
        Command::new("date").args(["-ud", &format!("@{seconds}"), &format!("+{form}")]).output();
    output.map_or(seconds, |it| String::from_utf8_lossy(&it.stdout).trim_end().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answers_have_the_form_that_was_asked_for() {
        let ask = |line: &str| {
            let words = Vec::from_iter(line.split(' '));
            answer("0123456789abcdef", "/".as_ref(), words[0], &words[1..]).map(|it| it.join("\n"))
        };
        for (question, expected) in [
            ("describe --tags --always", "v0.0.0-0-g0123456"),
            ("describe --abbrev=0 --match release-[0-9]*", "release-0.0.0"),
            ("rev-parse --short=10 HEAD", "0123456789"),
            ("rev-parse --git-dir", "/work/src/.git"),
            ("log -1 --pretty=format:%h/%H", "0123456/0123456789abcdef"),
            ("status --porcelain", ""),
        ] {
            assert_eq!(ask(question).as_deref(), Some(expected), "{question}");
        }
        for left_to_git in ["clone https://git.invalid/a", "remote get-url origin", "config a.b"] {
            assert_eq!(ask(left_to_git), None);
        }
    }
}
