//! Checks that a plan's launch command loads the adapter and starts the original application.
//!
//! These checks only read the plan, to save a build. The trial and the review see what really starts.

use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{RelativePath, worker::GLUE_FILE};

use super::{
    faults::Faults,
    types::{AdapterFile, Kind, Launch, Loading, Plan},
};
use crate::pattern::pattern;

pub fn check(plan: &Plan, faults: &mut Faults) {
    let Launch { command, environment, adapter, loading, hook } = &plan.launch;
    for (index, variable) in environment.iter().enumerate() {
        if !pattern(r"\A[A-Za-z_]\w*\z").is_match(&variable.name) {
            faults.add(format!("launch.environment[{index}].name"), "expected a variable's name");
        }
    }
    if command.first().is_none_or(|it| it.is_empty() || it.starts_with('-') || it.contains('=')) {
        return faults
            .add("launch.command", "it starts with a program; variables go in launch.environment");
    }
    let entry = entry_of(command);
    let own_entry = plan.files.iter().find(|file| Some(file.path.as_str()) == entry);
    if plan.kind == Kind::Compute {
        let given = [adapter.is_some(), loading.is_some(), hook.is_some()];
        for (key, is_given) in ["adapter", "loading", "hook"].into_iter().zip(given) {
            if is_given {
                faults.add(format!("launch.{key}"), "only an interactive plan has one");
            }
        }
        if own_entry.is_none() && !is_glue(plan, entry) && !is_artifact(plan, entry) {
            faults.add(
                "launch.command",
                "it runs one of the plan's files, the glue or an artifact, by its path below /app",
            );
        }
        return;
    }

    let Some(index) = plan.files.iter().position(|it| Some(&it.path) == adapter.as_ref()) else {
        return faults
            .add("launch.adapter", "name the one of the plan's files that has the handlers");
    };
    let (adapter, in_app) = (&plan.files[index], in_app(&plan.files[index].path));
    check_adapter(plan, index, faults);
    let is_entry = entry == Some(adapter.path.as_str());
    let reason = match loading {
        None => return faults.add("launch.loading", "say how the adapter gets loaded"),
        Some(Loading::Entrypoint) if !is_entry => {
            format!("it must run {in_app}, since an unused file handles nothing")
        }
        Some(Loading::Hook) if !is_artifact(plan, entry) => {
            "it must start one of the artifacts, by its path below /app".into()
        }
        Some(Loading::Hook)
            if !command.iter().any(|it| it == &in_app || it.ends_with(&format!("={in_app}"))) =>
        {
            format!("it must pass {in_app} to the application's hook")
        }
        Some(Loading::StartupFile) if is_entry || own_entry.is_none() => {
            "a start-up file counts only with a launcher, which is another of the plan's files"
                .into()
        }
        Some(Loading::Entrypoint | Loading::StartupFile)
            if !plan.files.iter().any(|it| names_original(plan, it)) =>
        {
            "nothing that it runs names an artifact, so it does not start the original application"
                .into()
        }
        Some(_) => String::new(),
    };
    if !reason.is_empty() {
        faults.add("launch.command", reason);
    }
    if *loading != Some(Loading::Entrypoint) && hook.is_none() {
        faults.add("launch.hook", "quote the source that loads the adapter");
    }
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

fn is_glue(plan: &Plan, entry: Option<&str>) -> bool {
    entry == Some(GLUE_FILE) && !plan.glue_files().is_empty()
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
            faults.add(
                &at,
                "it defines NativeAdapter; import that from native_adapter, and leave it as it is",
            );
        } else if index == adapter && !imports.is_match(&code) {
            faults.add(&at, "the adapter must import NativeAdapter from native_adapter");
        } else if index == adapter && !code.contains(".poll") {
            faults.add(&at, "the adapter must call poll() from the application's event loop");
        }
    }
}

/// Whether a file mentions an artifact. The names of the plan's own files do not count.
fn names_original(plan: &Plan, file: &AdapterFile) -> bool {
    let without_own =
        plan.files.iter().fold(code_of(file), |code, it| code.replace(it.path.split().1, ""));
    let stem = |path: &RelativePath| {
        path.split().1.split('.').next().unwrap_or_default().trim_start_matches("lib").to_owned()
    };
    plan.artifacts.iter().any(|path| without_own.contains(&stem(path)))
}

/// Returns a Python file's text without its comment lines and triple-quoted strings.
fn code_of(file: &AdapterFile) -> String {
    let asides = pattern(r#"(?s)""".*?"""|'''.*?'''|(?m:^[ \t]*#[^\n]*)"#);
    asides.replace_all(file.text.trim_start_matches('\u{feff}'), "").into()
}
