//! Reads what a source's build files and includes ask for. It runs nothing and follows no condition,
//! so it finds the optional dependencies along with the required ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use stillmade_protocol::{
    RelativePath,
    build::Need::{self, *},
    tree::{Entry, Kind},
    worker::{Build, Error, Workaround},
};
use stillmade_source::Files;

use crate::build::{pattern, systems::About};

const MAX_FILE_BYTES: u64 = 512 << 10;
const MAX_CODE_BYTES: u64 = 64 << 20;
const MAX_BUILD_FILE_BYTES: u64 = 4 << 20;
const MAX_NEEDS: usize = 2048;
const MAX_NAMESAKES: usize = 64;
const MAX_NAME_BYTES: usize = 128;
const CODE_ENDINGS: [&str; 9] = ["c", "cc", "cpp", "cxx", "c++", "h", "hh", "hpp", "hxx"];
/// A default build for Linux enters no folder with one of these names.
const SKIPPED_FOLDERS: &[&str] = &[
    "android",
    "benchmark",
    "benchmarks",
    "contrib",
    "debian",
    "doc",
    "docs",
    "example",
    "examples",
    "ios",
    "mac",
    "macos",
    "macosx",
    "msvc",
    "osx",
    "subprojects",
    "win",
    "win32",
    "windows",
];
const TEST_FOLDERS: [&str; 2] = ["test", "tests"];

/// How shell commands ask for something, in the form of [`About::need_rules`].
const COMMANDS: &[(Need, &str)] = &[
    (Package, r"(?i:pkg[-_]?conf(?:ig)?)[)}]?((?:[ \t]+[\w.+=<>'-]+)+)"),
    (Library, r#"(?:^|[\s"'=\[(])-l([\w+.-]+)"#),
    (Tool, r"[`( ](\w[\w.+-]*-config) +--"),
    (Tool, r"\b(bison|yacc|flex|gperf|nasm|yasm|msgfmt|help2man|xxd|glib-compile-resources)\b"),
];
/// This counts only in a find module. Elsewhere, most such programs serve the project's maintainers.
const PROGRAM_SEARCH: &str = r#"(?i)\bfind_program\s*\(\s*\S+\s+(?:NAMES\s+)?"?([\w+-]+)["\s)]"#;
/// The searches that bring no package of their own, but imply a need.
const IMPLIED: &[(&str, Need, &str)] = &[
    ("AC_PATH_X", Package, "X11"),
    ("AC_PATH_X", Package, "xt"),
    ("AC_PROG_LEX", Tool, "flex"),
    ("AM_PROG_LEX", Tool, "flex"),
    ("AC_PROG_YACC", Tool, "bison"),
    ("XORG_MACROS_VERSION", Package, "xorg-macros"),
    ("import('i18n')", Tool, "msgfmt"),
    ("compile_resources", Tool, "glib-compile-resources"),
    ("gschema", Tool, "glib-compile-schemas"),
    ("lrelease", Tool, "lrelease"),
    ("'vala'", Tool, "valac"),
];

#[derive(Default)]
pub struct Scan {
    /// What the build files ask for comes first, since it names a version where an include does not.
    pub needs: Vec<(Need, String)>,
    /// Whether the build asks Git about the source, which has no repository.
    pub asks_git: bool,
}

pub fn scan(files: &Files, system: &About, request: &Build) -> Result<Scan, Error> {
    let has_tests = request.test == Some(true);
    let is_skipped = |path: &RelativePath| {
        let below = request.subdir.as_ref().and_then(|it| path.as_str().strip_prefix(it.as_str()));
        let mut folders = below.unwrap_or(path.as_str()).rsplit('/').skip(1).map(str::to_lowercase);
        folders
            .any(|it| SKIPPED_FOLDERS.contains(&&*it) || !has_tests && TEST_FOLDERS.contains(&&*it))
    };
    let is_read =
        |it: &&Entry| it.kind == Kind::File && it.length <= MAX_FILE_BYTES && !is_skipped(&it.path);
    let entries = Vec::from_iter(files.inventory.entries().iter().filter(is_read));
    let read =
        |entry: &Entry| files.read(entry).map(|it| String::from_utf8_lossy(&it).into_owned());

    let mut build_text = String::new();
    let describes_build = |it: &&&Entry| {
        let (language, name) = (&system.language, it.path.split().1);
        language.is_build_file(name) || (language.is_included)(name)
    };
    for entry in within(MAX_BUILD_FILE_BYTES, entries.iter().filter(describes_build)) {
        build_text += &without_comments(&read(entry)?);
    }
    // A project's own find module says which files its search is for.
    let mut module_text = String::new();
    let modules = entries.iter().filter(|it| searches_with(it, &build_text));
    for entry in within(MAX_BUILD_FILE_BYTES, modules) {
        module_text += &without_comments(&read(entry)?);
    }
    let qt = if request.uses(Workaround::Qt6) { "6" } else { "5" };
    let mut needs = in_build_files(&format!("{build_text}{module_text}"), system, qt);
    let programs = pattern(PROGRAM_SEARCH);
    needs.extend(programs.captures_iter(&module_text).map(|it| (Tool, it[1].to_owned())));

    let mut own = BTreeMap::<_, Vec<_>>::new();
    for Entry { path, .. } in files.inventory.entries() {
        own.entry(stem(path.split().1)).or_default().push(path.split().0);
    }
    // A header in a folder is another library's even if the project has one of that name elsewhere,
    // unless the folder is named after the header, as a project's own installed headers are.
    let is_own = |header: &str| {
        let (folder, name) = header.rsplit_once('/').unwrap_or(("", header));
        let is_there = |it: &&str| Path::new(it).ends_with(folder);
        let is_relative = folder.starts_with('.');
        is_relative
            || own.get(name).is_some_and(|it| {
                name.starts_with(folder) || it.iter().take(MAX_NAMESAKES).any(is_there)
            })
    };
    // A project's tests may link to the library that the project itself is.
    let is_built_here = |name: &str| {
        [format!("{name}.pc"), format!("lib{name}.pc")]
            .iter()
            .any(|it| own.contains_key(it.as_str()))
    };
    needs.retain(|(need, name)| !matches!(need, Package | Library) || !is_built_here(name));
    let is_code = |it: &&&Entry| {
        it.path.as_str().rsplit_once('.').is_some_and(|(_, it)| CODE_ENDINGS.contains(&it))
    };
    let mut headers = BTreeSet::new();
    for entry in within(MAX_CODE_BYTES, entries.iter().filter(is_code)) {
        for header in includes(&read(entry)?) {
            if headers.len() < MAX_NEEDS && header.len() <= MAX_NAME_BYTES && !is_own(header) {
                headers.insert(header.to_owned());
            }
        }
    }
    needs.extend(headers.into_iter().map(|it| (Header, it)));

    let mut seen = BTreeSet::new();
    needs.retain(|it| it.1.len() <= MAX_NAME_BYTES && seen.insert(it.clone()));
    needs.truncate(MAX_NEEDS);
    let git = pattern(
        r#"(?i)\bgit\w*[}"',\s\[]+(?:describe|rev-parse|rev-list|log)\b|setuptools[-_]scm|hatch-vcs"#,
    );
    Ok(Scan { needs, asks_git: git.is_match(&build_text) })
}

/// Lists the headers that C or C++ code includes.
pub fn includes(code: &str) -> impl Iterator<Item = &str> {
    code.lines().filter_map(|line| {
        let name =
            line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim_start();
        Some(name.strip_prefix(['<', '"'])?.split_once(['>', '"'])?.0)
    })
}

fn within<'a>(
    mut budget: u64,
    entries: impl Iterator<Item = &'a &'a Entry>,
) -> impl Iterator<Item = &'a Entry> {
    entries
        .copied()
        .take_while(move |it| budget.checked_sub(it.length).map(|left| budget = left).is_some())
}

fn searches_with(module: &Entry, build_text: &str) -> bool {
    let name = module.path.split().1.strip_prefix("Find").and_then(|it| it.strip_suffix(".cmake"));
    name.is_some_and(|name| {
        let mut uses = build_text.match_indices(name).map(|(at, _)| build_text[..at].trim_end());
        uses.any(|before| before.ends_with('('))
    })
}

/// A template stands for the file that the build makes from it.
fn stem(name: &str) -> &str {
    name.trim_end_matches(".in").trim_end_matches(".cmake")
}

fn without_comments(text: &str) -> String {
    let is_comment =
        |line: &&str| ["#", "dnl "].iter().any(|start| line.trim_start().starts_with(start));
    let lines = text.lines().filter(|line| !is_comment(line));
    lines
        .flat_map(|line| line.strip_suffix('\\').map_or([line, "\n"], |start| [start, " "]))
        .collect()
}

fn in_build_files(text: &str, system: &About, qt: &str) -> Vec<(Need, String)> {
    let mut needs = components(text);
    for (need, rule) in system.need_rules.iter().chain(COMMANDS) {
        for found in pattern(rule).captures_iter(text) {
            let prefix = if *need == QtModule { format!("{qt} ") } else { String::new() };
            needs.extend(names(&found[1]).map(|name| (*need, format!("{prefix}{name}"))));
        }
    }
    needs.extend(
        IMPLIED
            .iter()
            .filter(|(sign, ..)| text.contains(sign))
            .map(|(_, need, name)| (*need, name.to_string())),
    );
    needs
}

/// Each component of Qt, of KDE's frameworks and of Boost has a package configuration of its own.
fn components(text: &str) -> Vec<(Need, String)> {
    let search = pattern(
        r#"(?i)(?:find_package|dependency)\s*\(\s*["']?(qt|kf|boost)(\d|\$\{\w+\})?["'\s]([^)]*)"#,
    );
    let prefers_6 = pattern(r"NAMES\s+Qt6|\(\s*Qt6|(?:MAJOR|VERSION)\w*\s+\W?6\b").is_match(text);
    let mut needs = Vec::new();
    for found in search.captures_iter(text) {
        let stated = found.get(2).map(|it| it.as_str()).filter(|it| it.len() == 1);
        let version = stated.unwrap_or(if prefers_6 { "6" } else { "5" });
        let start = match found[1].to_lowercase().as_str() {
            "boost" => "boost_".into(),
            "qt" => format!("Qt{version}"),
            _ => format!("KF{version}"),
        };
        needs.extend(names(&found[3]).map(|name| (Package, format!("{start}{name}"))));
    }
    needs
}

/// Picks the names out of a list that also has options, variables and version bounds.
fn names(list: &str) -> impl Iterator<Item = &str> {
    const KEYWORDS: [&str; 8] = [
        "COMPONENTS",
        "CONFIG",
        "GLOBAL",
        "IMPORTED_TARGET",
        "NAMES",
        "NO_MODULE",
        "QUIET",
        "REQUIRED",
    ];
    let words = list.split(|c: char| c.is_whitespace() || "[]\"',;".contains(c));
    let is_name = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "_.+-/".contains(c))
    };
    words
        .filter_map(|it| it.split(['<', '>', '=']).next())
        .filter(is_name)
        .filter(|it| !KEYWORDS.contains(it))
}

#[cfg(test)]
mod tests {
    use stillmade_protocol::worker::System;

    use super::*;
    use crate::build::detect::build_systems;

    #[test]
    fn each_system_is_read_in_its_own_words() {
        for (system, text, expected) in [
            (System::Cmake, "find_package(Qt6 6.2 REQUIRED COMPONENTS Svg)", "Qt6Svg Qt6"),
            (
                System::Cmake,
                "PKG_CHECK_MODULES(A REQUIRED a>=1 ${B}\r\n c)\n# find_package(D)",
                "a c",
            ),
            (System::Meson, "dependency('gtk4', version: '>=4')", "gtk4"),
            (
                System::Autotools,
                "PKG_CHECK_MODULES([A], [a >= $V \\\n b])\nAC_CHECK_LIB(z, f)",
                "a b z",
            ),
            (
                System::Make,
                "L = `pkg-config --libs a b` -lc-d $(shell sdl-config --libs)",
                "a b c-d pkg-config sdl-config",
            ),
            (System::Qmake, "QT += svg xml", "5 svg 5 xml"),
        ] {
            let system = build_systems().find(|it| it.id == system).unwrap();
            let found = in_build_files(&without_comments(text), system, "5");
            assert_eq!(Vec::from_iter(found.into_iter().map(|it| it.1)).join(" "), expected);
        }
    }

    #[test]
    fn an_include_may_be_spaced_or_quoted() {
        let code =
            "#include <a.h>\r\n  #  include\"b/c.h\" // d\n#include MACRO\n// #include <e.h>";
        assert_eq!(Vec::from_iter(includes(code)), ["a.h", "b/c.h"]);
    }
}
