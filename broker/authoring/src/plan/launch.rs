//! Checks that a plan's launch command loads the adapter and starts the original application.
//!
//! These checks only read the plan, to save a build. The trial and the review see what really starts.

use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{RelativePath, worker::GLUE_FILE};

use super::{
    faults::Faults,
    types::{AdapterFile, LoadingMethod, Plan, PlanKind, PlanLaunch, PlanOperation},
};
use crate::pattern::pattern;

const COMMAND: &str = "launch.command";

pub fn check(plan: &Plan, faults: &mut Faults) {
    let PlanLaunch { command, environment, .. } = &plan.launch;
    for (index, variable) in environment.iter().enumerate() {
        if !pattern(r"\A[A-Za-z_]\w*\z").is_match(&variable.name) {
            faults.add(format!("launch.environment[{index}].name"), "expected a variable's name");
        }
    }
    if plan.kind == PlanKind::Compute {
        check_compute(plan, faults);
    } else if starts_with_program(COMMAND, command, faults) {
        check_interactive(plan, entry_of(command), faults);
    }
}

fn starts_with_program(at: &str, command: &[String], faults: &mut Faults) -> bool {
    let is_program = |it: &String| !it.is_empty() && !it.starts_with('-') && !it.contains('=');
    let starts_well = command.first().is_some_and(is_program);
    faults.add_if(!starts_well, at, "it starts with a program; variables go in launch.environment");
    starts_well
}

fn check_compute(plan: &Plan, faults: &mut Faults) {
    let PlanLaunch { command, generic, adapter, loading, hook, .. } = &plan.launch;
    let rule = "only an interactive plan has one";
    faults.add_if(generic.is_some(), "launch.generic", rule);
    faults.add_if(adapter.is_some(), "launch.adapter", rule);
    faults.add_if(loading.is_some(), "launch.loading", rule);
    faults.add_if(hook.is_some(), "launch.hook", rule);
    let own = plan.operations.iter().map(|it| &it.invocation.command).enumerate();
    let own = own.filter(|(_, it)| !it.is_empty());
    let mut commands =
        Vec::from_iter(own.map(|(index, it)| (format!("operations[{index}].command"), it)));
    if commands.len() < plan.operations.len().max(1) {
        commands.push((COMMAND.into(), command));
    }
    for (at, command) in commands {
        if starts_with_program(&at, command, faults) {
            let entry = entry_of(command);
            let is_glue = entry == Some(GLUE_FILE) && !plan.glue_files().is_empty();
            let is_known = is_own_file(plan, entry) || is_glue || is_artifact(plan, entry);
            let rule =
                "it runs one of the plan's files, the glue or an artifact, by its path below /app";
            faults.add_if(!is_known, at, rule);
        }
    }
}

fn check_interactive(plan: &Plan, entry: Option<&str>, faults: &mut Faults) {
    let PlanLaunch { command, generic, adapter, loading, hook, .. } = &plan.launch;
    for (index, PlanOperation { invocation, .. }) in plan.operations.iter().enumerate() {
        let is_invoked = !invocation.command.is_empty() || !invocation.bindings().is_empty();
        let rule = "an export runs in the session, so it has no command, arguments or streams";
        faults.add_if(is_invoked, format!("operations[{index}]"), rule);
    }
    if generic.is_some() {
        faults.add_if(adapter.is_some(), "launch.adapter", "the generic adapter takes its place");
        let rule = "it starts an artifact or one of the plan's files, by its path below /app";
        return faults.add_if(
            !is_artifact(plan, entry) && !is_own_file(plan, entry),
            COMMAND,
            rule,
        );
    }
    let Some(index) = plan.files.iter().position(|it| Some(&it.path) == adapter.as_ref()) else {
        let advice =
            "name the one of the plan's files that has the handlers, or give launch.generic";
        return faults.add("launch.adapter", advice);
    };
    check_adapter(plan, index, faults);
    let Some(loading) = *loading else {
        return faults.add("launch.loading", "say how the adapter gets loaded");
    };
    let adapter = &plan.files[index].path;
    let (is_entry, adapter) = (entry == Some(adapter.as_str()), in_app(adapter));
    let is_passed = command.iter().any(|it| *it == adapter || it.ends_with(&format!("={adapter}")));
    let mut refuse = |reason: &str| faults.add(COMMAND, reason);
    match loading {
        LoadingMethod::Entrypoint if !is_entry => {
            refuse(&format!("it must run {adapter}, since an unused file handles nothing"))
        }
        LoadingMethod::Hook if !is_artifact(plan, entry) => {
            refuse("it must start one of the artifacts, by its path below /app")
        }
        LoadingMethod::Hook if !is_passed => {
            refuse(&format!("it must pass {adapter} to the application's hook"))
        }
        LoadingMethod::StartupFile if is_entry || !is_own_file(plan, entry) => refuse(
            "a start-up file counts only with a launcher, which is another of the plan's files",
        ),
        LoadingMethod::Entrypoint | LoadingMethod::StartupFile if !names_original(plan) => refuse(
            "nothing that it runs names an artifact, so it does not start the original application",
        ),
        _ => {}
    }
    let lacks_hook = loading != LoadingMethod::Entrypoint && hook.is_none();
    faults.add_if(lacks_hook, "launch.hook", "quote the source that loads the adapter");
}

pub fn in_app(path: &RelativePath) -> String {
    format!("{}/{path}", TreeMount::App.path())
}

/// Returns the path below `/app` of the command's program, or of the script that it gives to an
/// interpreter.
fn entry_of(command: &[String]) -> Option<&str> {
    let is_interpreter =
        pattern(r"\A(/usr)?(/bin/)?(python[0-9.]*|sh|bash|perl)\z").is_match(&command[0]);
    let mut words = command.iter().skip(is_interpreter.into());
    let entry = words.find(|it| !it.starts_with('-') || ["-c", "-m"].contains(&it.as_str()))?;
    entry.strip_prefix(TreeMount::App.path())?.strip_prefix('/')
}

fn is_own_file(plan: &Plan, entry: Option<&str>) -> bool {
    plan.files.iter().any(|file| Some(file.path.as_str()) == entry)
}

fn is_artifact(plan: &Plan, entry: Option<&str>) -> bool {
    entry.is_some_and(|entry| {
        plan.artifacts.iter().any(|it| format!("{entry}/").starts_with(&format!("{it}/")))
    })
}

fn check_adapter(plan: &Plan, adapter: usize, faults: &mut Faults) {
    let imports = pattern(
        r"(?m)^\s*(from\s+native_adapter\s+import\s+(\([^)]*|[^\n]*)\bNativeAdapter\b|import\s+[^\n]*\bnative_adapter\b)",
    );
    let defines = pattern(
        r"(?m)^\s*((class|def)\s+NativeAdapter\b|(native_adapter\.)?NativeAdapter(\.\w+)?\s*(:[^=\n]+)?=[^=])|\bas\s+NativeAdapter\b",
    );
    for (index, file) in plan.files.iter().enumerate() {
        let (at, code) = (format!("files[{index}].text"), code_of(file));
        if defines.is_match(&code) {
            let advice = "import that from native_adapter, and leave it as it is";
            faults.add(&at, format!("it defines NativeAdapter; {advice}"));
        } else if index == adapter && !imports.is_match(&code) {
            faults.add(&at, "the adapter must import NativeAdapter from native_adapter");
        } else if index == adapter && !code.contains(".poll") {
            faults.add(&at, "the adapter must call poll() from the application's event loop");
        }
    }
}

/// Whether any of the plan's files mentions an artifact. The names of the plan's own files do not count.
fn names_original(plan: &Plan) -> bool {
    let code = Vec::from_iter(plan.files.iter().map(code_of)).join("\0");
    let code = plan.files.iter().fold(code, |code, it| code.replace(it.path.split().1, ""));
    let stems = plan.artifacts.iter().filter_map(|path| path.split().1.split('.').next());
    stems.map(|it| it.trim_start_matches("lib")).any(|it| code.contains(it))
}

/// Returns a Python file's text without its comment lines and triple-quoted strings.
fn code_of(file: &AdapterFile) -> String {
    let asides = pattern(r#"(?s)""".*?"""|'''.*?'''|(?m:^[ \t]*#[^\n]*)"#);
    asides.replace_all(file.text.trim_start_matches('\u{feff}'), "").into()
}
