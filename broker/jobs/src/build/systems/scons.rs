//! Builds with SCons.

use stillmade_engine::Step;
use stillmade_policy::BUILD;
use stillmade_protocol::{
    build::{Need::*, Requirement},
    worker::{Build, Error, System, Workaround},
};
use stillmade_source::preflight::BuildLanguage;

use super::{
    in_source::{self, COMMON, PLAN_RULES, script},
    interface::{About, BuildOptions, BuildSystem, Folder, LogRules, Logs, PlanRules},
};
use crate::tools::HelperProgram;

const RUN: HelperProgram = HelperProgram::data("systems/scons.sh");
const SITE: HelperProgram = HelperProgram::data("systems/scons_site.py");

const ABOUT: About = About {
    id: System::Scons,
    name: "SCons",
    language: BuildLanguage {
        build_files: &["SConstruct", "Sconstruct", "sconstruct"],
        is_included: |name| name == "SConscript",
        ..BuildLanguage::PLAIN
    },
    need_rules: &[
        (Package, r#"CheckPKG\s*\(\s*['"]([^'"]+)"#),
        (Library, r#"CheckLib\w*\s*\(\s*['"]([^'"]+)"#),
    ],
    plan_rules: PlanRules {
        option_files: r"SCons(truct|cript)\z",
        brings_in: r"\b(?:CheckLib(?:WithHeader)?|SConscript)\s*\(([^)]*)",
        ..PLAN_RULES
    },
    profile: BUILD,
    builds_in_source: true,
    support_files: &[COMMON, RUN, SITE],
    log_rules: LogRules {
        missing: &[
            (Header, r"^Checking for C\S* header file (\S+)\.\.\. (?:\(cached\) )?no$"),
            (Library, r"^Checking for .*C\S* library (\S+)\.\.\. (?:\(cached\) )?no$"),
            (Tool, r"^Checking for program (\S+)\.\.\. (?:\(cached\) )?no$"),
        ],
        places: &[r#"File "([^"]*SCons\w+)", line (\d+)"#],
        features: &[
            (
                "header",
                r"^Checking for C\S* header file (?<name>\S+)\.\.\. (?:\(cached\) )?(?:yes|(?<no>no))$",
            ),
            (
                "function",
                r"^Checking for .*C\S* library (?<name>\S+)\.\.\. (?:\(cached\) )?(?:yes|(?<no>no))$",
            ),
        ],
        ..LogRules::NONE
    },
};

pub struct SCons;

impl BuildSystem for SCons {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tools(&self, _: Folder, _: &Build) -> Vec<Requirement> {
        vec![Requirement::new(Tool, "scons")]
    }

    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error> {
        in_source::refuse_generator(&ABOUT, options)?;
        in_source::refuse_test(&ABOUT, options)?;
        let (flags, variables) = in_source::options_and_variables(options);
        let arguments = [in_source::prefix_variables(options), flags, variables].concat();
        let run = |stage, fixed: &[&str], more: &[String]| {
            script(options, stage, &RUN, fixed, &[&arguments, more].concat())
        };
        let mut steps = vec![
            run("configure", &["configure", options.prefix], &[]),
            run(
                "compile",
                &["compile", options.prefix, "-j", options.parallel_jobs],
                options.targets,
            ),
        ];
        if let Some(root) = options.install_root {
            let go_on = options.uses(Workaround::PartialInstall).then(|| "--ignore-errors".into());
            let install = ["install", options.prefix, &format!("--install-sandbox={root}")];
            steps.push(run("capture", &install, &Vec::from_iter(go_on)));
        }
        Ok(steps)
    }

    fn configure_errors<'a>(&self, logs: Logs<'a>) -> Vec<&'a str> {
        in_source::free_form_errors(&ABOUT, logs)
    }
}
