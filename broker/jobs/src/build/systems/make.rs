//! Builds with Make, after any hand-written configure script, Imakefile or Makefile.PL.

use stillmade_engine::Step;
use stillmade_policy::BUILD;
use stillmade_protocol::{
    build::{Need::*, Requirement},
    worker::{Build, Error, System},
};
use stillmade_source::preflight::BuildLanguage;

use super::{
    in_source::{self, COMMON, PLAN_RULES, RUN_MAKE, script},
    interface::{About, BuildOptions, BuildSystem, Folder, LogRules, Logs, PlanRules},
};
use crate::tools::HelperProgram;

const CONFIGURE: HelperProgram = HelperProgram::data("systems/make.sh");

/// Make finds the first three by itself. The three after them write a Makefile.
const BUILD_FILES: &[&str] = &[
    "Makefile",
    "makefile",
    "GNUmakefile",
    "configure",
    "Makefile.PL",
    "Imakefile",
    "Makefile.linux",
    "Makefile.Linux",
    "makefile.linux",
    "Makefile.unix",
    "makefile.unix",
    "Makefile.unx",
    "makefile.unx",
    "Makefile.posix",
    "Makefile.gnu",
    "Makefile.gcc",
    "makefile.gcc",
    "linux.mak",
    "unix.mak",
];
const NAMES_THAT_NEED_NO_OPTION: usize = 6;

const ABOUT: About = About {
    id: System::Make,
    name: "Make",
    language: BuildLanguage {
        build_files: BUILD_FILES,
        is_included: |name| {
            name.to_lowercase().contains("makefile")
                || name.ends_with(".mk")
                || name.ends_with(".mak")
        },
        ..BuildLanguage::PLAIN
    },
    need_rules: &[],
    plan_rules: PlanRules {
        option_files: r"((\A|/)(GNUm|M|m)akefile|\.mk)\z",
        brings_in: r"(?:\bpkg-config|\$\(PKG_CONFIG\))\s+(?:--[\w-]+\s+)+([\w.+-]+)",
        ..PLAN_RULES
    },
    profile: BUILD,
    builds_in_source: true,
    support_files: &[COMMON, CONFIGURE, RUN_MAKE],
    log_rules: LogRules {
        missing: &[(PerlModule, r"^([\w:]+) not installed$")],
        places: &[r"^(\S*[Mm]akefile\S*):(\d+): \*\*\* "],
        ..LogRules::NONE
    },
};

pub struct Make;

impl BuildSystem for Make {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tools(&self, files: Folder, _: &Build) -> Vec<Requirement> {
        let has_imakefile = files.has("Imakefile");
        Vec::from_iter(has_imakefile.then(|| Requirement::new(Tool, "xmkmf")))
    }

    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error> {
        in_source::refuse_generator(&ABOUT, options)?;
        let (flags, variables) = match options.files.has("configure") {
            true => in_source::options_and_variables(options),
            false => (Vec::new(), in_source::variables(options)),
        };
        let mut arguments = Vec::new();
        if !BUILD_FILES[..NAMES_THAT_NEED_NO_OPTION].contains(&options.build_file) {
            arguments.push(format!("--file={}", options.build_file));
        }
        arguments.extend(in_source::prefix_variables(options));
        arguments.extend(variables);
        let mut steps = vec![script(options, "configure", &CONFIGURE, &[options.prefix], &flags)];
        steps.extend(in_source::make_steps(options, &arguments, "DESTDIR"));
        Ok(steps)
    }

    fn configure_errors<'a>(&self, logs: Logs<'a>) -> Vec<&'a str> {
        in_source::free_form_errors(&ABOUT, logs)
    }
}
