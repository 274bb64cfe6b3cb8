//! Compiles a small program against a build's install tree, and packs what a package needs of both.

use std::collections::BTreeSet;

use serde_json::json;
use stillmade_engine::{Caching, JobPlan, MountTree, Provenance, RunPlan, Step};
use stillmade_policy::{
    CMAKE,
    layout::{SOURCE_OVERLAY, TreeMount, WORK},
};
use stillmade_protocol::{
    supervisor::Wanted,
    tree::Inventory,
    worker::{CacheUse, Error, GLUE_FILE, Glue, INSTALL_FILE},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use super::{checks::Checks, diagnosis::Suspects, prefix::Installed, recipe::check_names};
use crate::{Scope, check, files, path, runtimes, tools};

const MAX_LIBRARIES: usize = 256;
pub const SOURCE_ENDINGS: [&str; 4] = [".c", ".cc", ".cpp", ".cxx"];

pub(crate) fn plan(
    store: &Store,
    scope: Scope,
    Glue { build, files, libraries, target_runtime }: Glue,
) -> Result<JobPlan, Error> {
    let Installed { receipt, source, report, tree } =
        store.read(|records| Installed::load(records, "glue.build", build, scope.project))?;
    if let Some(lack) = report.missing.first() {
        return Err(Error::invalid(
            "glue.build",
            format!("it failed its check, for it lacks {lack}"),
        ));
    }
    let is_source = |path: &String| SOURCE_ENDINGS.iter().any(|ending| path.ends_with(ending));
    let sources: BTreeSet<_> =
        files.iter().map(|it| format!("{SOURCE_OVERLAY}/{}", it.path)).filter(is_source).collect();
    if sources.is_empty() {
        return Err(Error::invalid(
            "glue.files",
            format!("none has one of the endings {SOURCE_ENDINGS:?}"),
        ));
    }
    let installed = store.content.tree(tree)?.inventory;
    let libraries = libraries.unwrap_or_else(|| libraries_in(&installed));
    check_names("glue.libraries", libraries.iter(), MAX_LIBRARIES)?;
    let runtime = scope.runtime(store, Some(&receipt.bindings.runtime.to_string()))?;
    let target =
        runtimes::usable(store, &target_runtime.unwrap_or(report.target_runtime.to_string()))?;
    let (profile, glue) = (scope.tighten(CMAKE)?, files::seal(store, "glue.files", files)?);

    let (app, inputs, program) =
        (TreeMount::App.path(), TreeMount::Inputs.path(), format!("{WORK}/{GLUE_FILE}"));
    // gcc takes each file's language from its ending, and drops the libraries that nothing uses.
    let mut command = Vec::from(["gcc", "-O2", "-Wall", "-o", &program].map(String::from));
    command.extend([
        format!("-I{inputs}/include"),
        format!("-I{app}/include"),
        format!("-L{app}/lib"),
    ]);
    command.extend(header_folders(&installed).map(|it| format!("-idirafter{app}/{it}")));
    command.extend(
        sources.into_iter().chain([format!("-Wl,--as-needed,-rpath,{app}/lib,--start-group")]),
    );
    command.extend(libraries.iter().map(|name| format!("-l{name}")));
    command.extend(["-Wl,--end-group", "-lstdc++", "-lm"].map(String::from));
    let pack = tools::driver_step(
        "capture",
        &["pack-package", &program, &format!("{WORK}/{INSTALL_FILE}")],
    );
    let steps = vec![Step { stage: "compile", command }, pack];

    let own_files = vec![tools::DRIVER.file()?, tools::GLUE_HEADER.file()?];
    let inputs = digest(&json!({"libraries": libraries, "targetRuntime": target}));
    let tools = Vec::from_iter(own_files.iter().map(|(it, _)| it.sha256));
    let work = json!([
        "glue",
        env!("CARGO_PKG_VERSION"),
        tools,
        glue,
        tree,
        inputs,
        runtime,
        profile.limits,
        report.probe,
        report.environment
    ]);
    let checks = Checks {
        suspects: Suspects {
            runtime,
            tree: glue,
            subdir: None,
            lacking: Vec::new(),
            absent_runtime: None,
        },
        target,
        prefix: None,
        environment: report.environment,
        is_strict: true,
        install: true,
        data_files: Vec::new(),
        without: Vec::new(),
        probe_reasons: Vec::from_iter(report.probe.then(|| "its build is a probe".into())),
        earlier: None,
    };
    let artifacts = [GLUE_FILE, INSTALL_FILE];
    let run = RunPlan {
        trees: vec![
            (TreeMount::Src, MountTree::Stored(glue)),
            (TreeMount::App, MountTree::Stored(tree)),
            (TreeMount::Inputs, MountTree::Loose(own_files)),
        ],
        outputs: artifacts.map(|it| Wanted::file(path(it))).into(),
        ..RunPlan::new(profile, runtime, steps.clone(), checks.into_judge(&steps))
    };
    check(&run, "glue.files", "glue")?;
    let provenance = Provenance {
        package: Some(glue),
        source: Some(source),
        build: Some(build),
        ..Provenance::new(Claim::Build, inputs, digest(&json!({"files": artifacts})))
    };
    Ok(JobPlan {
        caching: Some(Caching::new(scope.project, &work, CacheUse::Reuse)),
        ..JobPlan::new(run, provenance, vec![glue, tree])
    })
}

/// Where a library's pkg-config file usually points, such as `include/glib-2.0`.
fn header_folders(inventory: &Inventory) -> impl Iterator<Item = &str> {
    let is_usual = |folder: &&str| {
        matches!(Vec::from_iter(folder.split('/'))[..], ["include", _] | ["lib", _, "include"])
    };
    let folders = inventory.entries().iter().flat_map(|it| it.path.folders());
    folders.filter(is_usual).collect::<BTreeSet<_>>().into_iter().take(MAX_LIBRARIES)
}

fn libraries_in(inventory: &Inventory) -> Vec<String> {
    let names = inventory.entries().iter().filter_map(|entry| {
        let ("lib", name) = entry.path.split() else { return None };
        name.strip_suffix(".so").or(name.strip_suffix(".a"))?.strip_prefix("lib")
    });
    names.collect::<BTreeSet<_>>().into_iter().map(String::from).collect()
}
