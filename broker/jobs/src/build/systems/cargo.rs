//! Builds with Cargo, from the crates that the worker has downloaded.

use stillmade_engine::Step;
use stillmade_policy::BUILD;
use stillmade_protocol::{
    build::{Need::*, Requirement},
    worker::{Build, Error, System},
};
use stillmade_source::preflight::BuildLanguage;

use super::{
    in_source::{self, COMMON, PLAN_RULES, script},
    interface::{
        About, BuildOptions, BuildSystem, DeclinedDownload, Folder, LogRules, Logs, PlanRules,
    },
};
use crate::{
    build::{
        pattern,
        pins::{self, Pins, Project},
    },
    tools::HelperProgram,
};

const RUN: HelperProgram = HelperProgram::data("systems/cargo.sh");

/// Cargo's errors about a crate that it would have to download. Group 1 is the crate's name.
const CRATE_NEEDED: &str = r"error: (?:no matching package named|failed to get|failed to select a version for the requirement) `([\w-]+)";

const ABOUT: About = About {
    id: System::Cargo,
    name: "Cargo",
    language: BuildLanguage { build_files: &["Cargo.toml"], ..BuildLanguage::PLAIN },
    need_rules: &[],
    plan_rules: PlanRules {
        option_files: r"Cargo\.toml\z",
        brings_in: r"\b(?:dependencies\.|members\s*=\s*\[)([^\]]*)",
        ..PLAN_RULES
    },
    profile: BUILD,
    builds_in_source: true,
    support_files: &[COMMON, RUN],
    log_rules: LogRules {
        missing: &[
            (Package, r"The system library `([^`]+)` required by crate"),
            (Tool, r"is `([\w+-]+)` not installed\?"),
        ],
        places: &[r"^([^\s:]+\.rs):(\d+):\d+: error"],
        ..LogRules::NONE
    },
};

pub struct Cargo;

impl BuildSystem for Cargo {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tools(&self, _: Folder, _: &Build) -> Vec<Requirement> {
        vec![Requirement::new(Tool, "cargo")]
    }

    fn locked(&self, project: Project) -> Result<Pins, Error> {
        pins::cargo::pins(project)
    }

    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error> {
        in_source::refuse_generator(&ABOUT, options)?;
        let mut arguments = vec![format!("--jobs={}", options.parallel_jobs)];
        for (name, value) in options.definitions {
            if !["features", "all-features", "no-default-features"].contains(&name.as_str()) {
                let reason = "Cargo takes only features, all-features and no-default-features";
                return Err(Error::invalid(format!("build.definitions.{name}"), reason));
            }
            arguments.push(in_source::long_option(name, value));
        }
        arguments.extend(options.targets.iter().map(|it| format!("--package={it}")));
        let mut steps = vec![
            script(options, "configure", &RUN, &["configure"], &[]),
            script(options, "compile", &RUN, &["compile"], &arguments),
        ];
        steps.extend(options.test.then(|| script(options, "test", &RUN, &["test"], &arguments)));
        if let Some(root) = options.install_root {
            let prefix = format!("{root}{}", options.prefix);
            steps.push(script(options, "capture", &RUN, &["install", &prefix], &[]));
        }
        Ok(steps)
    }

    fn configure_errors<'a>(&self, logs: Logs<'a>) -> Vec<&'a str> {
        in_source::free_form_errors(&ABOUT, logs)
    }

    fn declined_download<'a>(&self, _: &[String], logs: Logs<'a>) -> Option<DeclinedDownload<'a>> {
        let name = pattern(CRATE_NEEDED).captures(logs.stderr)?.get(1)?.as_str();
        let remedy = Some("commit a Cargo.lock that pins it, on a host that the admin lists");
        Some(DeclinedDownload { name: Some(name), package: None, remedy })
    }
}
