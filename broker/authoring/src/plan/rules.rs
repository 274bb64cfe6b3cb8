//! Checks that the parts of a plan agree with each other. There is no I/O here.

use serde_json::Value;
use stillmade_jobs::{check_build_name, packages::HELPER_FILE};
use stillmade_package::{MANIFEST_FILE, SESSION, check_apart};
use stillmade_protocol::{
    DebName, RelativePath,
    build::is_only_for_builds,
    json::{self, Error as Fault},
    worker::GLUE_FILE,
};

use super::{
    faults::Faults,
    launch,
    options::is_reserved,
    types::{Plan, PlanKind},
};

pub fn check(plan: &Plan) -> Vec<Fault> {
    let mut faults = Faults::default();
    let advice = "quote the source of each call that the adapter makes";
    let has_code = !plan.files.is_empty() || !plan.build.edits.is_empty();
    faults.add_if(has_code && plan.citations.is_empty(), "citations", advice);
    faults.add_if(plan.features.is_empty(), "features", "say what the package will do");
    let advice = "name the original program's files in the install tree";
    faults.add_if(plan.artifacts.is_empty(), "artifacts", advice);
    if plan.kind == PlanKind::Compute && plan.operations.is_empty() {
        faults.add("operations", "a compute plan has at least one");
    }
    if plan.kind == PlanKind::Interactive && plan.document_paths.is_empty() {
        faults.add("documentPaths", "an interactive plan saves at least one");
    }
    check_features(plan, &mut faults);
    check_build(plan, &mut faults);
    check_state(plan, &mut faults);
    check_ports(plan, &mut faults);
    check_test_input(plan, &mut faults);
    check_files(plan, &mut faults);
    launch::check(plan, &mut faults);
    faults.0
}

fn check_features(plan: &Plan, faults: &mut Faults) {
    faults.expect_unique("features[{}].id", plan.features.iter().map(|it| &it.id));
    for (index, feature) in plan.features.iter().enumerate() {
        let is_unshown = feature.operations.is_empty() && !plan.operations.is_empty();
        let advice = "name an operation that shows it, because only such a feature is admitted";
        faults.add_if(is_unshown, format!("features[{index}].operations"), advice);
        for (place, id) in feature.operations.iter().enumerate() {
            let at = format!("features[{index}].operations[{place}]");
            let is_unknown = plan.operations.iter().all(|it| it.id != *id);
            faults.add_if(is_unknown, at, "the plan has no such operation");
        }
    }
}

fn check_build(plan: &Plan, faults: &mut Faults) {
    let build = &plan.build;
    faults.expect_unique("build.definitions[{}].name", build.definitions.iter().map(|it| &it.name));
    faults.expect_unique("build.dependencies[{}]", build.dependencies.iter());
    faults.expect_unique("build.data[{}]", build.data.iter());
    for (index, name) in build.definitions.iter().map(|it| it.name.as_str()).enumerate() {
        let at = format!("build.definitions[{index}].name");
        faults.add_error(&at, check_build_name(name));
        faults.add_if(is_reserved(name), at, "the worker sets it");
    }
    for (field, names) in [("packages", &plan.packages), ("build.packages", &build.packages)] {
        for (index, name) in names.iter().enumerate() {
            let (at, is_invalid) = (format!("{field}[{index}]"), name.parse::<DebName>().is_err());
            faults.add_if(is_invalid, at, "expected the name of a Debian package");
        }
    }
    for (index, path) in plan.artifacts.iter().enumerate() {
        let at = format!("artifacts[{index}]");
        let holds_adapter = plan.files.iter().any(|it| it.path == *path || it.path.is_below(path));
        if is_only_for_builds(path.as_str()) || is_only_for_builds(&format!("{path}/")) {
            let advice = "build and name a shared library or a program";
            faults.add(at, format!("nothing loads it at run time; {advice}"));
        } else if holds_adapter || path.as_str() == GLUE_FILE {
            faults.add(at, "it holds the adapter's own code, which is not the original program");
        }
    }
}

fn check_state(plan: &Plan, faults: &mut Faults) {
    for (index, path) in plan.document_paths.iter().enumerate() {
        let earlier = plan.document_paths[..index].iter();
        faults.add_error(format!("documentPaths[{index}]"), check_apart(path, earlier));
    }
    if let Some(folder) = &plan.assets {
        faults.add_if(plan.document_paths.is_empty(), "assets", "they need a document");
        faults.add_error("assets", check_apart(folder, plan.document_paths.iter()));
    }
    let guidance = plan.state_guidance.as_deref().unwrap_or_default().trim();
    let is_markup = guidance.starts_with('<') && guidance.ends_with('>');
    let is_json =
        guidance.starts_with(['{', '[']) && json::parse::<Value>(guidance.as_bytes()).is_ok();
    let rule = "it is prose about the saved state, and not a document";
    faults.add_if(is_markup || is_json, "stateGuidance", rule);
}

fn check_ports(plan: &Plan, faults: &mut Faults) {
    faults.expect_unique("inputs[{}].id", plan.inputs.iter().map(|it| &it.id));
    faults.expect_unique("outputs[{}].id", plan.outputs.iter().map(|it| &it.id));
    faults.expect_unique("operations[{}].id", plan.operations.iter().map(|it| &it.id));
    for (index, port) in plan.inputs.iter().enumerate().filter(|_| !plan.operations.is_empty()) {
        let is_read = plan.operations.iter().any(|it| it.reads(&port.id, &plan.launch));
        faults.add_if(!is_read, format!("inputs[{index}]"), "no operation reads it");
    }
    for (index, port) in plan.outputs.iter().enumerate() {
        if (port.kind.is_media() || plan.kind == PlanKind::Interactive) && !plan.has_file(&port.id)
        {
            faults.add(format!("outputs[{index}]"), "a port of files, and every output of an interactive plan, needs a file in some operation");
        }
    }
    for (index, operation) in plan.operations.iter().enumerate() {
        let at = format!("operations[{index}]");
        if plan.kind == PlanKind::Interactive {
            let (has_no_file, id) = (operation.files.is_empty(), operation.id.as_str());
            faults.add_if(has_no_file, format!("{at}.files"), "an export has at least one");
            faults.add_if(id == SESSION, format!("{at}.id"), "the session has that name");
        }
        let ports = operation.files.iter().map(|it| &it.port);
        faults.expect_unique(&format!("{at}.files[{{}}].port"), ports);
        for (place, file) in operation.files.iter().enumerate() {
            let at = |key| format!("{at}.files[{place}].{key}");
            match plan.outputs.iter().find(|it| it.id == file.port) {
                None => faults.add(at("port"), "declare it in outputs, at the top of the plan"),
                Some(port) if !port.kind.takes(file.resolved(None).mime_type) => {
                    faults.add(at("mimeType"), format!("the port takes {}", port.kind));
                }
                Some(_) => {}
            }
            let earlier = operation.files[..place].iter().map(|it| &it.path);
            let taken = plan.document_paths.iter().chain(&plan.assets).chain(earlier);
            let reason = |it| format!("{it}; an output is never a document or another output");
            faults.add_error(at("path"), check_apart(&file.path, taken).map_err(reason));
        }
    }
}

fn check_test_input(plan: &Plan, faults: &mut Faults) {
    for (name, value) in &plan.test_input {
        let checked = match plan.inputs.iter().find(|it| it.id.as_str() == name) {
            None => Err("the plan has no such input".into()),
            Some(port) if port.kind.is_media() => match value
                .as_str()
                .map(str::parse::<RelativePath>)
            {
                Some(Ok(_)) => Ok(()),
                _ => Err("for a port of files, give the path of a file of the repository".into()),
            },
            Some(port) => port.kind.check(value),
        };
        faults.add_error(format!("testInput.{name}"), checked);
    }
    for port in plan.inputs.iter().filter(|it| !it.optional && !it.kind.is_media()) {
        let (id, kind) = (port.id.as_str(), port.kind);
        let is_missing = !plan.test_input.contains_key(id);
        faults.add_if(is_missing, format!("testInput.{id}"), format!("missing; expected {kind}"));
    }
}

fn check_files(plan: &Plan, faults: &mut Faults) {
    let helper = HELPER_FILE.trim_end_matches(".py");
    for (index, file) in plan.files.iter().enumerate() {
        let (at, path) = (format!("files[{index}].path"), &file.path);
        let overlaps = |it: &RelativePath| it == path || it.is_below(path) || path.is_below(it);
        if path.as_str().split('/').any(|part| part.split('.').next() == Some(helper)) {
            faults.add(at, format!("the worker supplies {HELPER_FILE}; import it"));
        } else if [MANIFEST_FILE, GLUE_FILE].contains(&path.as_str()) {
            faults.add(at, "the worker makes that file");
        } else if plan.files[..index].iter().any(|it| overlaps(&it.path)) {
            faults.add(at, "it overlaps an earlier file");
        }
    }
}
