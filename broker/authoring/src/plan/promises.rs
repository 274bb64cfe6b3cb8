//! A repair may not get a smaller build to pass. Only a person's plan may promise less than the last.

use stillmade_protocol::json::Error as Fault;

use super::{Pair, Plan, rules::Faults};
use crate::pattern::pattern;

const KEPT: &str = "a repair may not disable a promised feature";

/// `is_option` says whether the source knows a definition's name. One that it does not may be dropped.
pub fn check(before: &Plan, repair: &Plan, is_option: impl Fn(&str) -> bool) -> Vec<Fault> {
    let mut faults = Faults::default();
    let mut lost =
        |at: &str, what: String| faults.add(at, format!("{KEPT}, and this drops {what}"));
    if before.kind != repair.kind {
        lost("kind", "the earlier plan's kind".into());
    }
    for feature in &before.features {
        let is_kept = |it: &super::Feature| {
            it.id == feature.id && feature.operations.iter().all(|id| it.operations.contains(id))
        };
        if !repair.features.iter().any(is_kept) {
            lost("features", format!("the feature {} or one of its operations", feature.id));
        }
    }
    for operation in &before.operations {
        let has_files = |it: &super::Operation| {
            operation.files.iter().all(|file| it.files.iter().any(|other| other.port == file.port))
        };
        if !repair.operations.iter().any(|it| it.id == operation.id && has_files(it)) {
            lost("operations", format!("the operation {} or one of its files", operation.id));
        }
    }
    for (at, old, new) in
        [("inputs", &before.inputs, &repair.inputs), ("outputs", &before.outputs, &repair.outputs)]
    {
        for port in old {
            if !new.iter().any(|it| {
                it.id == port.id
                    && it.kind == port.kind
                    && (at == "inputs" || port.optional || !it.optional)
            }) {
                lost(at, format!("the port {}", port.id));
            }
        }
    }
    if !before.document_paths.is_empty() && repair.document_paths.is_empty() {
        lost("documentPaths", "the saved state".into());
    }
    for name in before.build.data.iter().filter(|it| !repair.build.data.contains(it)) {
        lost("build.data", format!("the data {name}"));
    }
    let (old, new) = (&before.build, &repair.build);
    for pair in old.definitions.iter().filter(|it| turns_on(it)) {
        let name = bare(&pair.name);
        if new.definitions.iter().all(|it| bare(&it.name) != name) && is_option(name) {
            lost("build.definitions", format!("the option {name}"));
        }
    }

    let advice = "ask for what it needs under packages or build.dependencies";
    for (index, name) in new
        .without
        .iter()
        .enumerate()
        .filter(|(_, it)| !old.without.contains(it) && !is_for_developers(it))
    {
        faults.add(
            format!("build.without[{index}]"),
            format!("{KEPT}, and this goes without {name:?}; {advice}"),
        );
    }
    for (index, Pair { name, .. }) in new
        .definitions
        .iter()
        .enumerate()
        .filter(|(_, it)| turns_off(it) && !old.definitions.contains(it))
    {
        faults.add(
            format!("build.definitions[{index}]"),
            format!("{KEPT}, and this turns off {name:?}; {advice}"),
        );
    }
    for (index, edit) in new.edits.iter().enumerate() {
        let is_earlier = old
            .edits
            .iter()
            .any(|it| (&it.path, &it.find, &it.replace) == (&edit.path, &edit.find, &edit.replace));
        if !is_earlier && parts_in(&edit.replace) < parts_in(&edit.find) {
            faults.add(
                format!("build.edits[{index}]"),
                format!(
                    "{KEPT}, and this takes a dependency or a folder out of the build; {advice}"
                ),
            );
        }
    }
    faults.0
}

/// What a plan has left out of the application, for the review's report.
pub fn left_out(plan: &Plan) -> Vec<String> {
    let off = plan.build.definitions.iter().filter(|it| turns_off(it));
    off.map(|Pair { name, value }| format!("what the build option {name}={value} turns off"))
        .collect()
}

fn turns_off(Pair { name, value }: &Pair) -> bool {
    let is_off = pattern(r"(?i)\A\s*(|0|off|no|n|false|disabled|none|ignore|.*notfound)\s*\z")
        .is_match(value);
    let is_negative =
        pattern(r"(?i)(\A|[_-])(disable|without|no|skip|minimal)([_:-]|\z)").is_match(name);
    is_off != is_negative && !is_for_developers(name)
}

fn turns_on(Pair { name, value }: &Pair) -> bool {
    pattern(r"(?i)\A\s*(1|on|yes|y|true|enabled)\s*\z").is_match(value)
        && turns_off(&Pair { name: name.clone(), value: "off".into() })
}

/// Without the type that CMake lets follow it.
fn bare(name: &str) -> &str {
    name.rsplit_once(':').filter(|(_, it)| ["BOOL", "STRING"].contains(it)).map_or(name, |it| it.0)
}

/// Whether a name is of something that no user of the application would miss.
fn is_for_developers(name: &str) -> bool {
    let words = r"g?test(s|ing)?|googletest|catch2|docs?|documentation|doxygen|sphinx|man(pages?)?|examples?|samples?|bench(marks?)?|fuzz\w*|werror|warnings?|pedantic|static|shared|lint|coverage|saniti[sz]\w+|valgrind|ccache|git|lto|ipo|uninstall|appstream|validate|rpath|(use|with)_system|bundled|vendored";
    pattern(&format!(r"(?i)(\A|[^a-z])({words})([^a-z]|\z)")).is_match(name)
}

/// How many dependencies and folders some lines of a build file bring in.
fn parts_in(lines: &str) -> usize {
    let calls = pattern(
        r"(?i)\b(find_package|find_library|pkg_check_modules|add_subdirectory|dependency|subdir)\s*\(([^)]*)",
    );
    let code = pattern("#[^\n]*").replace_all(lines, "");
    calls.captures_iter(&code).filter(|it| !is_for_developers(&it[2])).count()
}
