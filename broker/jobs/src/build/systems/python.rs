//! Builds a Python project into a wheel, and installs that with the wheels that it needs.

use stillmade_engine::Step;
use stillmade_policy::BUILD;
use stillmade_protocol::{
    build::{Need::*, Requirement},
    worker::{Build, Error, System},
};
use stillmade_source::preflight::BuildLanguage;

use super::{
    in_source::{self, PLAN_RULES},
    interface::{About, BuildOptions, BuildSystem, Folder, LogRules, Logs, PlanRules, step},
};
use crate::{
    build::pins::{self, Pins, Project},
    tools::HelperProgram,
};

const RUN: HelperProgram = HelperProgram::data("systems/python_project.py");

const ABOUT: About = About {
    id: System::Python,
    name: "Python",
    language: BuildLanguage {
        build_files: &["pyproject.toml", "setup.py"],
        ..BuildLanguage::PLAIN
    },
    need_rules: &[(Library, r"\blibraries\s*=\s*\[([^\]]*)")],
    plan_rules: PlanRules {
        option_files: r"(pyproject\.toml|setup\.py)\z",
        brings_in: r"\b(?:dependencies|requires)\s*=\s*\[([^\]]*)",
        ..PLAN_RULES
    },
    profile: BUILD,
    builds_in_source: true,
    support_files: &[RUN],
    log_rules: LogRules {
        missing: &[(PythonModule, r"^error: the build needs the distribution (\w+)")],
        ..LogRules::NONE
    },
};

pub struct Python;

impl BuildSystem for Python {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tools(&self, files: Folder, _: &Build) -> Vec<Requirement> {
        let has_extension = [".c", ".cc", ".cpp", ".pyx"].iter().any(|it| files.has_ending(it));
        let modules = ["build", "installer"].map(|it| Requirement::new(PythonModule, it));
        let headers = has_extension.then(|| Requirement::new(Tool, "python3-config"));
        modules.into_iter().chain(headers).collect()
    }

    fn locked(&self, project: Project) -> Result<Pins, Error> {
        pins::python::pins(project)
    }

    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error> {
        in_source::refuse_generator(&ABOUT, options)?;
        in_source::refuse_test(&ABOUT, options)?;
        if !options.targets.is_empty() {
            return Err(Error::invalid("build.targets", "a Python project has none"));
        }
        let script = RUN.in_inputs();
        let run = |stage, fixed: &[&str], more: &[String]| {
            let start = ["env", "-C", options.source_folder, "python3", "-uI", &script];
            step(stage, &[&start, fixed].concat(), more)
        };
        let settings = in_source::variables(options);
        let mut steps = vec![
            run("configure", &["configure"], &settings),
            run("compile", &["compile"], &settings),
        ];
        if let Some(root) = options.install_root {
            steps.push(run("capture", &["install", root, options.prefix], &[]));
        }
        Ok(steps)
    }

    fn configure_errors<'a>(&self, logs: Logs<'a>) -> Vec<&'a str> {
        in_source::free_form_errors(&ABOUT, logs)
    }
}
