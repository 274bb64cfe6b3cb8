//! Builds with Autoconf, with or without Automake.

use std::collections::BTreeSet;

use stillmade_engine::Step;
use stillmade_policy::BUILD;
use stillmade_protocol::{
    build::{Need::*, Requirement},
    worker::{Build, Error, System, Workaround},
};
use stillmade_source::preflight::BuildLanguage;

use super::{
    in_source::{self, COMMON, PLAN_RULES, RUN_MAKE, script},
    interface::{About, BuildOptions, BuildSystem, CauseRank, Folder, LogRules, Logs, PlanRules},
};
use crate::tools::HelperProgram;

const CONFIGURE: HelperProgram = HelperProgram::data("systems/autotools.sh");

/// Git keeps no dates, so Make could take the generated files for stale, and ask for the very version
/// of Automake that the author had.
const NO_REGENERATING: [&str; 4] = ["ACLOCAL=:", "AUTOCONF=:", "AUTOHEADER=:", "AUTOMAKE=:"];

const ABOUT: About = About {
    id: System::Autotools,
    name: "Autotools",
    language: BuildLanguage {
        build_files: &["configure.ac", "configure.in"],
        is_included: |name| name == "Makefile.am",
        clues: &[("embedded-python", r"ax_python_devel|python3?-embed")],
        ..BuildLanguage::PLAIN
    },
    need_rules: &[
        (Package, r"PKG_CHECK_MODULES\s*\([^,]*,([^,)]*)"),
        (Package, r"PKG_CHECK_EXISTS\s*\(([^,)]*)"),
        (Package, r#"(?i)(?:modules|requires|deps|pkgs|packages)\w*="([^"]*)""#),
        (Library, r"AC_CHECK_LIB\s*\(\s*\[?([\w.+-]+)"),
        (Header, r"AC_CHECK_HEADERS?\s*\(([^,)]*)"),
        // The package that defines such a macro has the library too.
        (
            Macro,
            r"\b((?:[A-Z]+_PATH|WX_CONFIG|AM_OPTIONS|IT_PROG|AM_GNU|AM_GLIB|AC_PROG_INTL|AX_)\w+)",
        ),
    ],
    plan_rules: PlanRules {
        option_files: r"configure\.(ac|in)\z",
        brings_in: r"\b(?:PKG_CHECK_MODULES|AC_CHECK_LIB|AC_SEARCH_LIBS|AC_CONFIG_SUBDIRS)\s*\(([^)]*)",
        ..PLAN_RULES
    },
    profile: BUILD,
    builds_in_source: true,
    support_files: &[COMMON, CONFIGURE, RUN_MAKE],
    log_rules: RULES,
};

pub struct Autotools;

impl BuildSystem for Autotools {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn search_paths(&self, prefix: &str, _: &str) -> Vec<String> {
        vec![format!("ACLOCAL_PATH={prefix}/share/aclocal")]
    }

    fn tools(&self, files: Folder, request: &Build) -> Vec<Requirement> {
        let mut needs = Vec::new();
        if files.has_ending("config.guess") {
            needs.push((SystemFile, "/usr/share/misc/config.guess"));
        }
        if request.uses(Workaround::Regenerate) || lacks_generated_files(files) {
            needs.extend([(Tool, "autoconf"), (Tool, "automake"), (Tool, "libtoolize")]);
            if files.has_ending("POTFILES.in") {
                needs.push((Tool, "autopoint"));
            }
        }
        if files.has_ending(".po") {
            needs.push((Tool, "msgfmt"));
        }
        needs.into_iter().map(|(kind, name)| Requirement::new(kind, name)).collect()
    }

    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error> {
        in_source::refuse_generator(&ABOUT, options)?;
        let regenerates =
            options.uses(Workaround::Regenerate) || lacks_generated_files(options.files);
        let mode = if regenerates { "regenerate" } else { "shipped" };
        let (flags, variables) = in_source::options_and_variables(options);
        let fixed = [options.build_file, mode, &format!("--prefix={}", options.prefix)];
        let mut steps =
            vec![script(options, "configure", &CONFIGURE, &fixed, &[flags, variables].concat())];
        steps.extend(in_source::make_steps(options, &NO_REGENERATING.map(String::from), "DESTDIR"));
        Ok(steps)
    }

    /// A project words its own errors, so the checks that failed just before one say more exactly
    /// what is missing.
    fn configure_errors<'a>(&self, logs: Logs<'a>) -> Vec<&'a str> {
        if !in_source::is_log_of(&ABOUT, logs) {
            return Vec::new();
        }
        let is_warning = |line: &&str| line.to_lowercase().contains("warning: ");
        let lines = Vec::from_iter(logs.stderr.lines().filter(|it| !is_warning(it)));
        let start = lines.iter().position(|line| line.starts_with("configure: error: "));
        let errors = [&lines[start.unwrap_or(0)..], &failed_checks(logs)].concat();
        let searches = searches_named_in(&errors, logs);
        [errors, searches].concat()
    }
}

fn lacks_generated_files(files: Folder) -> bool {
    !files.has("configure") || files.has("Makefile.am") && !files.has("Makefile.in")
}

/// Returns the failed checks that the log ends with.
fn failed_checks(logs: Logs<'_>) -> Vec<&str> {
    let last = in_source::last_lines(logs);
    let from_last_check = last.into_iter().rev().skip_while(|it| !it.starts_with("checking "));
    from_last_check.take_while(|it| it.ends_with(" no") || it.ends_with("not found")).collect()
}

/// Returns the worker's own lines about the failed searches that the errors speak of. An error about
/// "GLib" or "SDL" gives no file to look for, and the search for `glib-2.0` or `sdl-config` does.
fn searches_named_in<'a>(errors: &[&str], logs: Logs<'a>) -> Vec<&'a str> {
    fn stem(name: &str) -> &str {
        let name = name.strip_prefix("lib").unwrap_or(name);
        name.split(|it: char| !it.is_ascii_alphabetic()).next().unwrap_or(name)
    }
    let text = errors.join(" ").to_lowercase();
    let stems = BTreeSet::from_iter(text.split(|it: char| !it.is_ascii_alphabetic()).map(stem));
    let is_named = |line: &&str| {
        let search = line.strip_prefix("-- stillmade: without ").and_then(|it| it.split_once(' '));
        let name = search.map(|(_kind, name)| name.to_lowercase()).unwrap_or_default();
        !stem(&name).is_empty() && stems.contains(stem(&name))
    };
    logs.stdout.lines().filter(is_named).collect()
}

const RULES: LogRules = LogRules {
    missing: &[
        // Autoconf's own macros are reported only when the macro around them is unknown.
        (
            Macro,
            r"(?:possibly undefined|overquoted) macro: (?:A[CS]_(?:MSG|DEFINE|SUBST|IF)|dnl|m4_|(\w+))",
        ),
        (Macro, r"configure: line \d+: `\s*([A-Z][A-Za-z0-9]*_\w+)\("),
        (Macro, r"macro '(\w+)' not found in library"),
        (Macro, r"The usual way to define 'LIBTOOL' is to add '(LT_INIT)'"),
        (SourceFile, r"error: cannot find (install-sh)"),
        (Tool, r"WARNING: [`']([\w.+-]+)' is (?:missing on your system|needed)"),
        (PerlModule, r"error: ([\w:]+) perl module is required"),
        (Header, r"^checking (?:for )?(\S+\.(?:h|hh|hpp|hxx|H))(?: presence)?\.\.\. no$"),
        (Library, r"^checking for .+ in -l(\S+)\.\.\. no$"),
        (Tool, r"^-- stillmade: without program (\S+)"),
        (Package, r"^-- stillmade: without package (\S+)"),
    ],
    places: &[r"^(configure\.(?:ac|in)|\S*Makefile\.am):(\d+): error"],
    excerpts: &[
        (CauseRank::TestSummary, "^FAIL: "),
        (CauseRank::ErrorBlock, "^configure: error: "),
    ],
    features: &[
        (
            "header",
            r"^checking for (?<name>\S+\.(?:h|hh|hpp|hxx|H))\.\.\. (?:\(cached\) )?(?:yes|(?<no>no))$",
        ),
        (
            "function",
            r"^checking for .+ in -l(?<name>\S+)\.\.\. (?:\(cached\) )?(?:yes|(?<no>no))$",
        ),
        ("program", r"^checking for (?<name>[\w.+-]+)\.\.\. (?:\(cached\) )?/\S*bin/\S+$"),
    ],
    ..LogRules::NONE
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_checks_just_before_an_error_explain_it() {
        let stdout = "-- Configuring with Autotools\nchecking for a.h... no\nchecking for b.h... yes\n\
                      checking for nasm... no\n-- stillmade: without program dot\n\
                      -- stillmade: without program nasm\n";
        let stderr = "./configure: line 1: x: command not found\nconfigure: error: no assembler\n";
        assert_eq!(
            Autotools.configure_errors(Logs { stdout, stderr }),
            [
                "configure: error: no assembler",
                "checking for nasm... no",
                "-- stillmade: without program nasm"
            ]
        );
        assert!(Autotools.configure_errors(Logs { stdout: "", stderr }).is_empty());
    }
}
