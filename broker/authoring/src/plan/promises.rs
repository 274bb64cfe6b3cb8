//! Checks that a repair keeps the features of the previous plan. Otherwise a model could make a build
//! pass by leaving out whatever fails.

use stillmade_protocol::{Name, json::Error as Fault};

use super::{
    faults::Faults,
    options::{is_for_developers, parts_in, turns_off, turns_on, without_type},
    types::{Plan, PlanFeature, PlanOperation, Variable},
};

const KEPT: &str = "a repair may not disable a promised feature";

/// `is_option` says whether the source has a build option of that name. A repair may drop an option
/// that the source does not have.
pub fn check(before: &Plan, repair: &Plan, is_option: impl Fn(&str) -> bool) -> Vec<Fault> {
    let mut faults = Faults::default();
    let mut lost =
        |at: &str, what: String| faults.add(at, format!("{KEPT}, and this drops {what}"));
    if before.kind != repair.kind {
        lost("kind", "the earlier plan's kind".into());
    }
    for feature in &before.features {
        let is_kept = |it: &PlanFeature| {
            it.id == feature.id && feature.operations.iter().all(|id| it.operations.contains(id))
        };
        if !repair.features.iter().any(is_kept) {
            lost("features", format!("the feature {} or one of its operations", feature.id));
        }
    }
    for operation in &before.operations {
        let has_files = |it: &PlanOperation| {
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
            let may_be_optional = at == "inputs" || port.optional;
            let mut same = new.iter().filter(|it| it.id == port.id && it.kind == port.kind);
            if !same.any(|it| may_be_optional || !it.optional) {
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
        let name = without_type(&pair.name);
        if new.definitions.iter().all(|it| without_type(&it.name) != name) && is_option(name) {
            lost("build.definitions", format!("the option {name}"));
        }
    }

    let advice = "ask for what it needs under build.packages or build.dependencies";
    let mut disables =
        |at, how: String| faults.add(at, format!("{KEPT}, and this {how}; {advice}"));
    for (index, name) in new.without.iter().enumerate() {
        if !old.without.contains(name) && !is_for_developers(name) {
            disables(format!("build.without[{index}]"), format!("goes without {name:?}"));
        }
    }
    for (index, option) in new.definitions.iter().enumerate() {
        if turns_off(option) && !old.definitions.contains(option) {
            disables(format!("build.definitions[{index}]"), format!("turns off {:?}", option.name));
        }
    }
    for (index, edit) in new.edits.iter().enumerate() {
        let change = (&edit.path, &edit.find, &edit.replace);
        let is_new = old.edits.iter().all(|it| (&it.path, &it.find, &it.replace) != change);
        if is_new && parts_in(&edit.replace) < parts_in(&edit.find) {
            let how = "takes a dependency or a folder out of the build";
            disables(format!("build.edits[{index}]"), how.into());
        }
    }
    faults.0
}

/// Takes these inputs and operations out of a plan, with the features and ports that only they serve.
pub fn without(mut plan: Plan, names: &[Name]) -> Plan {
    let dropped = Vec::from_iter(plan.operations.extract_if(.., |it| names.contains(&it.id)));
    let is_kept = |uses: &dyn Fn(&PlanOperation) -> bool| {
        !dropped.iter().any(uses) || plan.operations.iter().any(uses)
    };
    plan.features.retain(|it| !it.operations.iter().any(|id| names.contains(id)));
    plan.inputs.retain(|port| {
        !names.contains(&port.id) && is_kept(&|it| it.reads(&port.id, &plan.launch))
    });
    plan.outputs.retain(|port| is_kept(&|it| it.names_output(&port.id)));
    plan
}

/// Lists the build options that a plan turns off, for the review's report.
pub fn left_out(plan: &Plan) -> Vec<String> {
    let off = plan.build.definitions.iter().filter(|it| turns_off(it));
    off.map(|Variable { name, value }| format!("what the build option {name}={value} turns off"))
        .collect()
}
