//! Builds with Meson, through Ninja.

use stillmade_engine::Step;
use stillmade_policy::MESON;
use stillmade_protocol::{
    build::Need::*,
    worker::{Error, Generator, System, Workaround},
};
use stillmade_source::preflight::BuildLanguage;

use super::interface::{
    About, BuildOptions, BuildSystem, CauseRank, DeclinedDownload, LogRules, Logs, PlanRules, step,
};
use crate::build::pattern;

/// Meson's refusal to download a wrap. Group 1 is the dependency that the wrap stands in for, if any.
const WRAP_NEEDED: &str = r"(?:fallback subproject for the dependency (\S+).*\s+(?:Use of fallback.*\s+)?)?.*ERROR: Automatic wrap-based subproject downloading";

const ABOUT: About = About {
    id: System::Meson,
    name: "Meson",
    language: BuildLanguage { build_files: &["meson.build"], ..BuildLanguage::PLAIN },
    need_rules: &[
        (Package, r"\bdependency\s*\(\s*'([^']+)'"),
        (Library, r"\bfind_library\s*\(\s*'([^']+)'"),
        (Tool, r"\bfind_program\s*\(\s*'([\w+-]+)'"),
    ],
    plan_rules: PlanRules {
        option_files: r"(meson_options\.txt|meson\.options)\z",
        reserved_options: &["prefix", "wrap_mode"],
        type_suffixes: &[],
        off_values: &[],
        brings_in: r"(?i)\b(?:find_library|dependency|subdir)\s*\(([^)]*)",
    },
    profile: MESON,
    builds_in_source: false,
    support_files: &[],
    log_rules: RULES,
};

pub struct Meson;

impl BuildSystem for Meson {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn search_paths(&self, _: &str, sources: &str) -> Vec<String> {
        vec![format!("MESON_PACKAGE_CACHE_DIR={sources}")]
    }

    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error> {
        let BuildOptions {
            source_folder: source, build_folder: build, parallel_jobs: jobs, ..
        } = *options;
        if options.generator == Some(Generator::Make) {
            return Err(Error::invalid("build.generator", "Meson cannot use Make"));
        }
        let mut defaults = vec![
            ("buildtype", "release"),
            ("prefix", options.prefix),
            ("libdir", "lib"),
            ("wrap_mode", "nodownload"),
        ];
        if options.uses(Workaround::Lenient) {
            defaults.push(("werror", "false"));
        }
        let definitions = options.define(&defaults);
        let mut steps = vec![
            step("configure", &["meson", "setup", build, source], &definitions),
            step("compile", &["meson", "compile", "-C", build, "-j", jobs], options.targets),
        ];
        if options.test {
            let compile_tests = ["ninja", "-C", build, "-j", jobs, "meson-test-prereq"];
            let test =
                ["meson", "test", "-C", build, "--no-rebuild", "--print-errorlogs", "-j", "1"];
            steps.extend([step("compile", &compile_tests, &[]), step("test", &test, &[])]);
        }
        if let Some(root) = options.install_root {
            let destination = format!("DESTDIR={root}");
            let install = ["env", &destination, "meson", "install", "-C", build, "--no-rebuild"];
            steps.push(step("capture", &install, &[]));
        }
        Ok(steps)
    }

    fn configure_errors<'a>(&self, logs: Logs<'a>) -> Vec<&'a str> {
        logs.stdout.lines().filter(|line| line.contains("ERROR: ")).collect()
    }

    fn declined_download<'a>(
        &self,
        errors: &[String],
        logs: Logs<'a>,
    ) -> Option<DeclinedDownload<'a>> {
        let wrap = pattern(WRAP_NEEDED);
        errors.iter().any(|error| wrap.is_match(error)).then(|| {
            let package = wrap.captures(logs.stdout).and_then(|it| Some(it.get(1)?.as_str()));
            DeclinedDownload { name: package, package, remedy: None }
        })
    }

    fn without_subproject<'a>(&self, line: &'a str) -> &'a str {
        line.split_once("| ").filter(|(name, _)| !name.contains(' ')).map_or(line, |(_, rest)| rest)
    }
}

const RULES: LogRules = LogRules {
    missing: &[
        (SourceFile, r"ERROR: File (.+) does not exist"),
        (Package, r#"Dependency ["']([^"']+)["'] (?:is required but )?not found"#),
        (Package, r"(?:Dependency lookup for|Invalid version, need) '?([^\s']+)"),
        (Tool, r"Program '([^\s']+)[^']*' not found"),
        (Tool, r"Unknown compiler\(s\): \[\['([^']+)'"),
        (Library, r"library '([^']+)' not found"),
        (Header, r"header '([^']+)' not (?:found|usable)"),
        (PythonModule, r"is missing modules: (.+)"),
    ],
    excerpts: &[
        (CauseRank::TestSummary, "^Summary of Failures"),
        (CauseRank::ErrorLine, "ERROR: "),
    ],
    no_tests: &["No tests defined."],
    features: &[
        (
            "package",
            r"^(?:Run-time d|Build-time d|D)ependency (?<name>\S+) .*?(?:found: YES|(?<no>found: NO|skipped))",
        ),
        ("program", r"^Program (?<name>\S+) .*?(?:found: YES|(?<no>found: NO|skipped))"),
        ("library", r"^Library (?<name>\S+) (?:found: YES|(?<no>found: NO|skipped))"),
        ("header", r#"^(?:Has|Check usable) header "(?<name>[^"]+)".*: (?:YES|(?<no>NO))"#),
    ],
    ..LogRules::NONE
};
