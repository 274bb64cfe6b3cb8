//! What the systems that build inside their source share: their scripts, options and use of Make.

use stillmade_engine::Step;
use stillmade_protocol::worker::{Error, Workaround};

use super::interface::{About, BuildOptions, Logs, PlanRules, step};
use crate::tools::HelperProgram;

/// Every script reads this one.
pub const COMMON: HelperProgram = HelperProgram::data("systems/common.sh");
pub const RUN_MAKE: HelperProgram = HelperProgram::data("systems/run-make.sh");

/// How many of the last lines of a failed configure script are searched for its cause.
const LAST_LINES: usize = 6;

/// Each system adds the files and the words of its own language.
pub const PLAN_RULES: PlanRules = PlanRules {
    option_files: "",
    reserved_options: &["prefix", "PREFIX", "DESTDIR"],
    type_suffixes: &[],
    off_values: &[],
    brings_in: "",
};

/// Returns a step that runs one of the worker's scripts in the folder of the top build file.
pub fn script(
    options: &BuildOptions,
    stage: &'static str,
    script: &HelperProgram,
    fixed: &[&str],
    requested: &[String],
) -> Step {
    let start = ["env", "-C", options.source_folder, "bash", &script.in_inputs()];
    step(stage, &[&start, fixed].concat(), requested)
}

/// The steps that follow `configure` for a system that writes Makefiles. Every call of Make gets the
/// `arguments`, and the call that installs gets the install root in `root_variable`.
pub fn make_steps(options: &BuildOptions, arguments: &[String], root_variable: &str) -> Vec<Step> {
    let run = |stage, fixed: &[&str], more: &[String]| {
        script(options, stage, &RUN_MAKE, fixed, &[arguments, more].concat())
    };
    let compile = ["compile", options.parallel_jobs];
    let mut steps = vec![run("compile", &compile, options.targets)];
    steps.extend(options.test.then(|| run("test", &["test"], &[])));
    if let Some(root) = options.install_root {
        let go_on = options.uses(Workaround::PartialInstall).then(|| "--ignore-errors".into());
        let install = ["install", root_variable, root, options.prefix];
        steps.push(run("capture", &install, &Vec::from_iter(go_on)));
    }
    steps
}

pub fn refuse_generator(about: &About, options: &BuildOptions) -> Result<(), Error> {
    match options.generator {
        Some(_) => Err(Error::invalid("build.generator", format!("{} has none", about.name))),
        None => Ok(()),
    }
}

pub fn refuse_test(about: &About, options: &BuildOptions) -> Result<(), Error> {
    let reason = format!("{} has no standard way to run tests", about.name);
    if options.test { Err(Error::invalid("build.test", reason)) } else { Ok(()) }
}

/// Sorts the definitions into options, such as `--enable-x`, and variables, such as `CC=gcc`. A name
/// is an option's if it has a hyphen, or is that of an install folder, such as `bindir`.
pub fn options_and_variables(options: &BuildOptions) -> (Vec<String>, Vec<String>) {
    let (mut flags, mut variables) = (Vec::new(), Vec::new());
    for (name, value) in options.definitions {
        match name.contains('-') || name.ends_with("dir") {
            true => flags.push(long_option(name, value)),
            false => variables.push(format!("{name}={value}")),
        }
    }
    (flags, variables)
}

/// A configure script understands only "yes" and "no", so the other usual words are translated.
pub fn long_option(name: &str, value: &str) -> String {
    match value.to_lowercase().as_str() {
        "" | "on" | "yes" | "true" => format!("--{name}"),
        "off" | "false" => format!("--{name}=no"),
        _ => format!("--{name}={value}"),
    }
}

pub fn variables(options: &BuildOptions) -> Vec<String> {
    options.definitions.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

/// Projects spell the variable both ways.
pub fn prefix_variables(options: &BuildOptions) -> Vec<String> {
    ["PREFIX", "prefix"].map(|name| format!("{name}={}", options.prefix)).into()
}

/// Every system is asked about every log, and these systems' errors have no fixed form. So each
/// script starts by naming its system, which then answers only for its own logs.
pub fn is_log_of(about: &About, logs: Logs) -> bool {
    logs.stdout.lines().any(|line| line.strip_prefix("-- Configuring with ") == Some(about.name))
}

/// Returns the last lines that the project itself wrote to standard output, in order.
pub fn last_lines(logs: Logs<'_>) -> Vec<&str> {
    let is_own = |line: &&str| !line.trim().is_empty() && !line.starts_with("-- ");
    let mut lines = Vec::from_iter(logs.stdout.lines().rev().filter(is_own).take(LAST_LINES));
    lines.reverse();
    lines
}

/// The errors of a script that may explain its failure on either stream.
pub fn free_form_errors<'a>(about: &About, logs: Logs<'a>) -> Vec<&'a str> {
    match is_log_of(about, logs) {
        true => logs.stderr.lines().chain(last_lines(logs)).collect(),
        false => Vec::new(),
    }
}
