//! Builds with waf, which a project usually carries among its own files.

use stillmade_engine::Step;
use stillmade_policy::BUILD;
use stillmade_protocol::{
    build::Need::*,
    worker::{Error, System, Workaround},
};
use stillmade_source::preflight::BuildLanguage;

use super::{
    in_source::{self, COMMON, PLAN_RULES, script},
    interface::{About, BuildOptions, BuildSystem, LogRules, Logs, PlanRules},
};
use crate::tools::HelperProgram;

const RUN: HelperProgram = HelperProgram::data("systems/waf.sh");

const ABOUT: About = About {
    id: System::Waf,
    name: "waf",
    language: BuildLanguage {
        build_files: &["wscript"],
        is_included: |name| name == "wscript_build",
        ..BuildLanguage::PLAIN
    },
    need_rules: &[
        (Package, r#"(?:package\s*=|check_pkg\s*\(\s*(?:conf,)?|check_cfg\s*\()\s*['"]([^'"]+)"#),
        (Library, r#"\blib\s*=\s*['"]([^'"]+)"#),
    ],
    plan_rules: PlanRules {
        option_files: r"wscript\z",
        brings_in: r"\.(?:check_cfg|recurse)\s*\(([^)]*)",
        ..PLAN_RULES
    },
    profile: BUILD,
    builds_in_source: true,
    support_files: &[COMMON, RUN],
    log_rules: LogRules {
        missing: &[
            (Tool, r"Could not find the program \[?'?([\w.+-]+)"),
            (Header, r"^Checking for header (\S+) : not found"),
            (Library, r"^Checking for library (\S+) : not found"),
            (Package, r"^Checking for '([^\s']+)[^:]*: not found"),
        ],
        places: &[r#"File "([^"]*wscript)", line (\d+)"#],
        features: &[
            ("header", r"^Checking for header (?<name>\S+) +: (?:yes|(?<no>not found))"),
            ("function", r"^Checking for library (?<name>\S+) +: (?:yes|(?<no>not found))"),
            ("program", r"^Checking for program '(?<name>[^\s',]+)[^:]*: (?:/|(?<no>not found))"),
        ],
        ..LogRules::NONE
    },
};

pub struct Waf;

impl BuildSystem for Waf {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error> {
        in_source::refuse_generator(&ABOUT, options)?;
        in_source::refuse_test(&ABOUT, options)?;
        let definitions = options.definitions.iter();
        let flags = Vec::from_iter(definitions.map(|(name, it)| in_source::long_option(name, it)));
        let has_targets = !options.targets.is_empty();
        let mut chosen =
            Vec::from_iter(has_targets.then(|| format!("--targets={}", options.targets.join(","))));
        let prefix = format!("--prefix={}", options.prefix);
        let mut steps = vec![
            script(options, "configure", &RUN, &["configure", &prefix], &flags),
            script(options, "compile", &RUN, &["build", "-j", options.parallel_jobs], &chosen),
        ];
        if let Some(root) = options.install_root {
            chosen.extend(options.uses(Workaround::PartialInstall).then(|| "--keep".into()));
            let install = ["install", "-j", options.parallel_jobs, &format!("--destdir={root}")];
            steps.push(script(options, "capture", &RUN, &install, &chosen));
        }
        Ok(steps)
    }

    /// waf stops at the check that it cannot do without, so only the last check counts.
    fn configure_errors<'a>(&self, logs: Logs<'a>) -> Vec<&'a str> {
        if !in_source::is_log_of(&ABOUT, logs) {
            return Vec::new();
        }
        logs.stderr.lines().chain(in_source::last_lines(logs).pop()).collect()
    }
}
