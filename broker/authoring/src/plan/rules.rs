//! Checks that the parts of a plan agree with each other. There is no I/O here.

use stillmade_jobs::{check_build_name, packages::HELPER_FILE};
use stillmade_package::{MANIFEST_FILE, PortType, check_apart};
use stillmade_protocol::{
    build::is_only_for_builds,
    json::{self, Error as Fault},
    worker::GLUE_FILE,
};

use super::{
    faults::Faults,
    launch,
    types::{Kind, Plan},
};

pub fn check(plan: &Plan) -> Vec<Fault> {
    let mut faults = Faults::default();
    if plan.citations.is_empty() {
        faults.add("citations", "quote the source of each call that the adapter makes");
    }
    if plan.features.is_empty() {
        faults.add("features", "say what the package will do");
    }
    if plan.artifacts.is_empty() {
        faults.add("artifacts", "name the original program's files in the install tree");
    }
    if plan.kind == Kind::Compute && plan.operations.is_empty() {
        faults.add("operations", "a compute plan has at least one");
    }
    if plan.kind == Kind::Interactive && plan.document_paths.is_empty() {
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
        for (place, id) in feature.operations.iter().enumerate() {
            if plan.operations.iter().all(|it| it.id != *id) {
                let at = format!("features[{index}].operations[{place}]");
                faults.add(at, "the plan has no such operation");
            }
        }
    }
}

fn check_build(plan: &Plan, faults: &mut Faults) {
    let build = &plan.build;
    faults.expect_unique("build.definitions[{}].name", build.definitions.iter().map(|it| &it.name));
    faults.expect_unique("build.dependencies[{}]", build.dependencies.iter());
    faults.expect_unique("build.data[{}]", build.data.iter());
    for (index, name) in build.definitions.iter().map(|it| it.name.as_str()).enumerate() {
        // These options would move the install tree, or take the worker's hooks out of the build.
        let is_the_workers =
            ["CMAKE_INSTALL_PREFIX", "CMAKE_PROJECT_TOP_LEVEL_INCLUDES", "prefix", "wrap_mode"]
                .contains(&name.split(':').next().unwrap_or(name));
        let checked =
            if is_the_workers { Err("the worker sets it".into()) } else { check_build_name(name) };
        checked.unwrap_or_else(|reason| {
            faults.add(format!("build.definitions[{index}].name"), reason)
        });
    }
    for (index, name) in plan.packages.iter().enumerate() {
        if name.len() < 2
            || !name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '+' | '-' | '.'))
        {
            faults.add(format!("packages[{index}]"), "expected the name of a Debian package");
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
        check_apart(path, plan.document_paths[..index].iter())
            .unwrap_or_else(|reason| faults.add(format!("documentPaths[{index}]"), reason));
    }
    match &plan.assets {
        Some(_) if plan.document_paths.is_empty() => faults.add("assets", "they need a document"),
        Some(folder) => check_apart(folder, plan.document_paths.iter())
            .unwrap_or_else(|reason| faults.add("assets", reason)),
        None => {}
    }
    let guidance = plan.state_guidance.as_deref().unwrap_or_default().trim();
    let is_markup = guidance.starts_with('<') && guidance.ends_with('>');
    if is_markup
        || guidance.starts_with(['{', '['])
            && json::parse::<serde_json::Value>(guidance.as_bytes()).is_ok()
    {
        faults.add("stateGuidance", "it is prose about the saved state, and not a document");
    }
}

fn check_ports(plan: &Plan, faults: &mut Faults) {
    faults.expect_unique("inputs[{}].id", plan.inputs.iter().map(|it| &it.id));
    faults.expect_unique("outputs[{}].id", plan.outputs.iter().map(|it| &it.id));
    faults.expect_unique("operations[{}].id", plan.operations.iter().map(|it| &it.id));
    for (index, port) in plan.outputs.iter().enumerate() {
        if (port.kind.is_media() || plan.kind == Kind::Interactive) && !plan.has_file(&port.id) {
            faults.add(format!("outputs[{index}]"), "an image, audio or video, and every output of an interactive plan, needs a file in some operation");
        }
    }
    for (index, operation) in plan.operations.iter().enumerate() {
        let at = format!("operations[{index}]");
        if plan.kind == Kind::Interactive && operation.files.is_empty() {
            faults.add(format!("{at}.files"), "an export has at least one");
        }
        if plan.kind == Kind::Interactive && operation.id.as_str() == stillmade_package::SESSION {
            faults.add(format!("{at}.id"), "the session has that name");
        }
        let ports = operation.files.iter().map(|it| &it.port);
        faults.expect_unique(&format!("{at}.files[{{}}].port"), ports);
        for (place, file) in operation.files.iter().enumerate() {
            let at = |key| format!("{at}.files[{place}].{key}");
            match plan.outputs.iter().find(|it| it.id == file.port) {
                None => faults.add(at("port"), "declare it in outputs, at the top of the plan"),
                Some(port) if port.kind != PortType::of_file(file.mime_type) => {
                    faults.add(at("mimeType"), format!("the port takes {}", port.kind));
                }
                Some(_) => {}
            }
            let earlier = operation.files[..place].iter().map(|it| &it.path);
            let taken = plan.document_paths.iter().chain(&plan.assets).chain(earlier);
            let reason = |it| format!("{it}; an output is never a document or another output");
            check_apart(&file.path, taken).unwrap_or_else(|it| faults.add(at("path"), reason(it)));
        }
    }
}

fn check_test_input(plan: &Plan, faults: &mut Faults) {
    for (name, value) in &plan.test_input {
        let checked = match plan.inputs.iter().find(|it| it.id.as_str() == name) {
            None => Err("the plan has no such input".into()),
            Some(port) if port.kind.is_media() => {
                Err("it holds only scalar and JSON values; the worker supplies media".into())
            }
            Some(port) => port.kind.check(value),
        };
        checked.unwrap_or_else(|reason| faults.add(format!("testInput.{name}"), reason));
    }
    for port in plan.inputs.iter().filter(|it| !it.optional && !it.kind.is_media()) {
        if !plan.test_input.contains_key(port.id.as_str()) {
            faults
                .add(format!("testInput.{}", port.id), format!("missing; expected {}", port.kind));
        }
    }
}

fn check_files(plan: &Plan, faults: &mut Faults) {
    let helper = HELPER_FILE.trim_end_matches(".py");
    for (index, file) in plan.files.iter().enumerate() {
        let (at, path) = (format!("files[{index}].path"), &file.path);
        if path.as_str().split('/').any(|part| part.split('.').next() == Some(helper)) {
            faults.add(at, format!("the worker supplies {HELPER_FILE}; import it"));
        } else if [MANIFEST_FILE, GLUE_FILE].contains(&path.as_str()) {
            faults.add(at, "the worker makes that file");
        } else if plan.files[..index]
            .iter()
            .any(|it| it.path == *path || it.path.is_below(path) || path.is_below(&it.path))
        {
            faults.add(at, "it overlaps an earlier file");
        }
    }
}
