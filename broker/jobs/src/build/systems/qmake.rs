//! Builds with the qmake of Qt 5 or Qt 6, through Make.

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

const CONFIGURE: HelperProgram = HelperProgram::data("systems/qmake.sh");

const ABOUT: About = About {
    id: System::Qmake,
    name: "qmake",
    language: BuildLanguage {
        build_files: &["*.pro"],
        is_included: |name| name.ends_with(".pri"),
        ..BuildLanguage::PLAIN
    },
    need_rules: &[(Package, r"PKGCONFIG\s*[+*]?=(.*)"), (QtModule, r"\bQT\s*[+*]?=(.*)")],
    plan_rules: PlanRules {
        option_files: r"\.pr[io]\z",
        brings_in: r"(?m)\b(?:QT|PKGCONFIG|SUBDIRS)\s*[+*]=(.*)",
        ..PLAN_RULES
    },
    profile: BUILD,
    builds_in_source: true,
    support_files: &[COMMON, CONFIGURE, RUN_MAKE],
    log_rules: LogRules {
        missing: &[
            (QtModule, r"^-- stillmade: without Qt module (\d \S+)"),
            (Package, r"Project ERROR: (\S+) development package not found"),
        ],
        places: &[r"^(\S+\.pr[io]):(\d+): "],
        excerpts: &[(CauseRank::ErrorLine, "^Project ERROR: ")],
        ..LogRules::NONE
    },
};

pub struct QMake;

impl BuildSystem for QMake {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    /// The package with Qt's core brings qmake, together with the files that qmake reads.
    fn tools(&self, files: Folder, request: &Build) -> Vec<Requirement> {
        let version = qt_version(request.uses(Workaround::Qt6));
        let mut needs = vec![Requirement::new(Package, format!("Qt{version}Core"))];
        if files.has_ending(".ts") {
            needs.push(Requirement::new(SystemFile, format!("/usr/lib/qt{version}/bin/lrelease")));
        }
        needs
    }

    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error> {
        in_source::refuse_generator(&ABOUT, options)?;
        let version = qt_version(options.uses(Workaround::Qt6));
        let variables = [in_source::prefix_variables(options), in_source::variables(options)];
        let fixed = [version, &format!("./{}", options.build_file)];
        let mut steps = vec![script(options, "configure", &CONFIGURE, &fixed, &variables.concat())];
        steps.extend(in_source::make_steps(options, &[], "INSTALL_ROOT"));
        for step in &mut steps {
            // Debian's lrelease, uic and the like choose their version of Qt by this variable.
            step.command.splice(..0, ["env".into(), format!("QT_SELECT=qt{version}")]);
        }
        Ok(steps)
    }

    fn configure_errors<'a>(&self, logs: Logs<'a>) -> Vec<&'a str> {
        let is_own = in_source::is_log_of(&ABOUT, logs);
        let is_remark = |line: &str| {
            ["Project MESSAGE", "Project WARNING"].iter().any(|it| line.starts_with(it))
        };
        logs.stderr.lines().filter(|line| is_own && !is_remark(line)).collect()
    }
}

fn qt_version(is_qt6: bool) -> &'static str {
    if is_qt6 { "6" } else { "5" }
}
