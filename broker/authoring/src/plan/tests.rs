use serde_json::{Value, json};
use stillmade_package::Manifest;
use stillmade_protocol::json::Error as Fault;

use super::*;

const ADAPTER: &str =
    "from native_adapter import NativeAdapter\nimport paint\nNativeAdapter({}).poll()\n";

/// Returns a valid plan for an imaginary application.
fn interactive() -> Value {
    json!({
        "name": "paint", "summary": "Paints", "kind": "interactive", "runtime": "desktop",
        "citations": [{"path": "paint.py", "quote": "def save"}],
        "features": [{"id": "picture", "description": "", "operations": ["png"]}],
        "build": {"definitions": [{"name": "WITH_PNG", "value": "ON"}]},
        "artifacts": ["bin/paint"],
        "inputs": [{"id": "width", "type": "integer"}, {"id": "layer", "type": "image"}],
        "outputs": [{"id": "image", "type": "image"}],
        "operations": [{"id": "png", "files": [{"port": "image", "path": "out.png", "mimeType": "image/png"}]}],
        "documentPaths": ["doc"], "stateGuidance": "One file.", "assets": null,
        "launch": {"command": ["python3", "-u", "/app/paint_adapter.py"], "adapter": "paint_adapter.py", "loading": "entrypoint"},
        "files": [{"path": "paint_adapter.py", "text": ADAPTER}],
        "testInput": [{"port": "width", "json": "3"}],
    })
}

fn changed(changes: &[(&str, Value)]) -> Result<Plan, Vec<Fault>> {
    let mut plan = interactive();
    for (pointer, value) in changes {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        match plan.pointer_mut(parent).unwrap() {
            Value::Array(items) => items[key.parse::<usize>().unwrap()] = value.clone(),
            fields => fields[key] = value.clone(),
        }
    }
    Plan::read(plan.as_object_mut().unwrap())
}

fn places(faults: Vec<Fault>) -> Vec<String> {
    faults.into_iter().map(|it| it.field).collect()
}

fn faults(changes: &[(&str, Value)]) -> Vec<String> {
    places(changed(changes).map_or_else(|faults| faults, |plan| rules::check(&plan)))
}

#[test]
fn a_sound_plan_makes_a_manifest_and_reads_back() {
    let mut given = interactive().as_object().unwrap().clone();
    let plan = Plan::read(&mut given).unwrap();
    assert_eq!(places(rules::check(&plan)), [""; 0]);
    assert_eq!((&given["testInput"], &given["formatVersion"]), (&json!({"width": 3}), &json!(1)));
    assert!(Plan::read(&mut given).is_ok());
    let manifest = plan.manifest(&plan.runtime, None, &Default::default(), &[]);
    assert_eq!(
        Manifest::parse(json!(manifest).to_string().as_bytes()).unwrap().exports().count(),
        1
    );
}

#[test]
fn each_fault_is_named_by_its_path() {
    let text = |text: &str| ("/files/0/text", json!(text));
    for (change, place) in [
        (("/formatVersion", json!(2)), "formatVersion"),
        (("/kind", json!("both")), "kind"),
        (("/documentPaths/0", json!("*.doc")), "documentPaths[0]"),
        (("/documentPaths/0", json!({"path": "doc"})), "documentPaths[0]"),
        (("/artifacts/0", json!("/usr/bin/paint")), "artifacts[0]"),
        (("/operations/0/outputs", json!([])), "operations[0].outputs"),
        (("/operations/0/files/0/path", json!("doc")), "operations[0].files[0].path"),
        (
            ("/operations/0/files/0/mimeType", json!("text/plain")),
            "operations[0].files[0].mimeType",
        ),
        (("/outputs", json!([])), "operations[0].files[0].port"),
        (("/testInput", json!({"width": 3, "layer": {"asset": "invented"}})), "testInput.layer"),
        (("/testInput", json!({"width": "3"})), "testInput.width"),
        (("/testInput/0/json", json!("three")), "testInput.width"),
        (("/testInput/0/json", json!("[".repeat(126) + &"]".repeat(126))), "testInput.width"),
        (("/stateGuidance", json!({"nodes": []})), "stateGuidance"),
        (("/stateGuidance", json!("{\"nodes\": []}")), "stateGuidance"),
        (("/build/definitions/0/name", json!("--toolchain")), "build.definitions[0].name"),
        (
            ("/build/definitions/0/name", json!("CMAKE_INSTALL_PREFIX:PATH")),
            "build.definitions[0].name",
        ),
        (("/build/definitions/0/name", json!("wrap_mode")), "build.definitions[0].name"),
        (("/packages", json!(["libpng-dev", "Bad"])), "packages[1]"),
        (("/build/packages", json!(["bison", "-x"])), "build.packages[1]"),
        (("/build/url", json!("https://git.example/a")), "build.url"),
        (("/launch/command", json!(["/app/bin/paint"])), "launch.command"),
        (("/launch/command", json!(["python3", "-c", "/app/paint_adapter.py"])), "launch.command"),
        (
            text(&ADAPTER.replace("import paint", "# paint\nprint('paint_adapter.py')")),
            "launch.command",
        ),
        (text(&ADAPTER.replace("from native_adapter", "# from native_adapter")), "files[0].text"),
        (text(&format!("{ADAPTER}class NativeAdapter: pass")), "files[0].text"),
        (text(&format!("{ADAPTER}NativeAdapter.poll = print")), "files[0].text"),
    ] {
        assert_eq!(faults(std::slice::from_ref(&change)), [place], "{change:?}");
    }
    assert_eq!(
        faults(&[("/name", json!(null)), ("/runtime", json!("../base"))]),
        ["name", "runtime"]
    );
}

#[test]
fn a_hook_needs_its_source_and_a_start_up_file_a_launcher() {
    let (hook, cited) = (
        ("/launch/loading", json!("hook")),
        ("/launch/hook", interactive()["citations"][0].clone()),
    );
    let passed = ("/launch/command", json!(["/app/bin/paint", "--script=/app/paint_adapter.py"]));
    assert_eq!(faults(&[hook.clone(), passed.clone()]), ["launch.hook"]);
    assert_eq!(faults(&[hook, passed, cited.clone()]), [""; 0]);

    let implicit = [
        ("/launch/loading", json!("startupFile")),
        cited,
        ("/launch/command", json!(["/app/bin/paint"])),
    ];
    assert_eq!(faults(&implicit), ["launch.command"]);
    let files =
        json!([interactive()["files"][0], {"path": "start.sh", "text": "exec /app/bin/paint"}]);
    assert_eq!(
        faults(
            &[
                &implicit[..],
                &[("/files", files), ("/launch/command", json!(["sh", "/app/start.sh"]))]
            ]
            .concat()
        ),
        [""; 0]
    );
}

#[test]
fn an_operation_that_binds_no_input_reads_all_only_if_it_can_find_them() {
    for (operation, is_read) in [
        (json!({"id": "list", "command": ["/app/bin/paint"], "arguments": ["--list"]}), false),
        (json!({"id": "list", "arguments": ["--list"]}), true),
        (json!({"id": "list", "command": ["/app/bin/paint"]}), true),
    ] {
        let plan = changed(&[("/operations/0", operation)]).unwrap();
        assert_eq!(plan.operations[0].reads(&plan.inputs[0].id, &plan.launch), is_read);
    }
}

#[test]
fn a_repair_may_drop_only_what_serves_developers() {
    let broken_if = |change, is_option| {
        places(promises::check(&changed(&[]).unwrap(), &changed(&[change]).unwrap(), |_| is_option))
    };
    let broken = |change| broken_if(change, false);
    let define =
        |name: &str, value: &str| ("/build/definitions/0", json!({"name": name, "value": value}));
    assert_eq!(broken_if(define("OTHER", "ON"), true), ["build.definitions"]);
    assert_eq!(broken_if(define("WITH_PNG:BOOL", "TRUE"), true), [""; 0]);
    let edit = |find: &str| {
        (
            "/build/edits",
            json!([{"path": "CMakeLists.txt", "sha256": "a".repeat(64), "find": find, "replace": format!("# {find}")}]),
        )
    };
    for (change, place) in [
        (("/features", json!([])), "features"),
        (("/operations", json!([])), "operations"),
        (("/outputs/0/optional", json!(true)), "outputs"),
        (("/build/without", json!(["PNG"])), "build.without[0]"),
        (define("WITH_PNG", "off"), "build.definitions[0]"),
        (define("CMAKE_DISABLE_FIND_PACKAGE_PNG", "TRUE"), "build.definitions[0]"),
        (define("latest", "disabled"), "build.definitions[0]"),
        (define("PNG_LIBRARY", "PNG-NOTFOUND"), "build.definitions[0]"),
        (edit("find_package(PNG REQUIRED)"), "build.edits[0]"),
        (edit("dependency('png')"), "build.edits[0]"),
    ] {
        assert_eq!(broken(change), [place]);
    }
    for change in [
        define("ENABLE_CJSON_TEST", "OFF"),
        define("NO_PNG", "OFF"),
        define("USE_SYSTEM_ZLIB", "OFF"),
        define("CMAKE_SKIP_RPATH", "ON"),
        ("/build/without", json!(["Doxygen"])),
        edit("add_subdirectory(tests)"),
    ] {
        assert_eq!(broken(change), [""; 0]);
    }
}
