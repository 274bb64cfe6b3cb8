//! Installs a project of scripts, which has nothing to build, by copying it.

use stillmade_engine::Step;
use stillmade_policy::BUILD;
use stillmade_protocol::worker::{Error, System};
use stillmade_source::preflight::BuildLanguage;

use super::{
    in_source::{self, PLAN_RULES},
    interface::{About, BuildOptions, BuildSystem, LogRules, Logs, PlanRules, step},
};
use crate::tools::HelperProgram;

const INSTALL: HelperProgram = HelperProgram::data("systems/copy_project.py");
const NO_MATCH: &str = r"[^\s\S]";

const ABOUT: About = About {
    id: System::Copy,
    name: "a plain copy",
    language: BuildLanguage::PLAIN,
    need_rules: &[],
    plan_rules: PlanRules { option_files: NO_MATCH, brings_in: NO_MATCH, ..PLAN_RULES },
    profile: BUILD,
    builds_in_source: true,
    support_files: &[INSTALL],
    log_rules: LogRules::NONE,
};

pub struct PlainCopy;

impl BuildSystem for PlainCopy {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error> {
        in_source::refuse_generator(&ABOUT, options)?;
        in_source::refuse_test(&ABOUT, options)?;
        let refuse = |field| Err(Error::invalid(field, format!("{} takes none", ABOUT.name)));
        if !options.targets.is_empty() {
            return refuse("build.targets");
        }
        if !options.definitions.is_empty() {
            return refuse("build.definitions");
        }
        let Some(root) = options.install_root else {
            let reason = "the source has nothing to build, so ask to install it";
            return Err(Error::invalid("build.install", reason));
        };
        let script = INSTALL.in_inputs();
        let install = ["python3", "-I", &script, options.source_folder, root, options.prefix];
        Ok(vec![step("capture", &install, &[])])
    }

    fn configure_errors<'a>(&self, _: Logs<'a>) -> Vec<&'a str> {
        Vec::new()
    }
}
