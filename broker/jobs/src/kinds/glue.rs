//! Compiles a small program against a build's install tree, and packs what a package needs of both.

use std::collections::BTreeSet;

use serde_json::json;
use stillmade_engine::{CachePolicy, JobPlan, MountTree, Provenance, RunPlan, Step};
use stillmade_package::ensure;
use stillmade_policy::{
    CMAKE,
    config::Config,
    layout::{SOURCE_OVERLAY, TreeMount, WORK},
};
use stillmade_protocol::{
    supervisor::Wanted,
    tree::Inventory,
    worker::{CacheUse, Error, GLUE_FILE, Glue, INSTALL_FILE},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use crate::{
    build::{check::BuildCheck, diagnosis::BuildFacts, prefix::InstalledBuild, steps::check_names},
    context::JobContext,
    files::{self, path},
    job_kind::{JobKind, check_run},
    layers, runtime, tools,
};

const MAX_LIBRARIES: usize = 256;
pub const SOURCE_ENDINGS: [&str; 4] = [".c", ".cc", ".cpp", ".cxx"];

impl JobKind for Glue {
    const READS_SOURCE: bool = true;

    fn plan(self, store: &Store, config: &Config, context: JobContext) -> Result<JobPlan, Error> {
        let Self { build, files, libraries, target_runtime } = self;
        let InstalledBuild { receipt, source, report, tree } =
            InstalledBuild::load(store, "glue.build", build, context.project)?;
        if let Some(missing) = report.missing.first() {
            let reason = format!("it failed its check, for it lacks {missing}");
            return Err(Error::invalid("glue.build", reason));
        }
        let is_source = |path: &String| SOURCE_ENDINGS.iter().any(|ending| path.ends_with(ending));
        let paths = files.iter().map(|it| format!("{SOURCE_OVERLAY}/{}", it.path));
        let sources: BTreeSet<_> = paths.filter(is_source).collect();
        let reason = format!("none has one of the endings {SOURCE_ENDINGS:?}");
        ensure(!sources.is_empty(), "glue.files", reason)?;
        let installed = store.content.tree(tree)?.inventory;
        let libraries = libraries.unwrap_or_else(|| libraries_in(&installed));
        check_names("glue.libraries", libraries.iter(), MAX_LIBRARIES)?;
        let runtime = context.runtime(store, Some(&receipt.bindings.runtime.to_string()))?;
        let target =
            runtime::usable(store, &target_runtime.unwrap_or(report.target_runtime.to_string()))?;
        let (profile, glue) = (context.tighten(CMAKE)?, files::seal(store, "glue.files", files)?);

        // Glue may include any header that the build could, and needs none of the build's tools.
        let of_build =
            receipt.bindings.layer.iter().flat_map(|it| &it.packages).map(|it| it.name.clone());
        let with_headers = of_build.filter(|it| it.as_str().ends_with("-dev"));
        let packages = Vec::from_iter(with_headers.chain(report.packages.into_iter().flatten()));
        let layer = layers::resolve(store, &config.packages, runtime, &packages)?;
        let target_layer = layers::resolve(store, &config.packages, target, &packages)?;
        let needs = [glue, tree].into_iter().chain(target_layer.as_ref().map(|it| it.id)).collect();

        let (app, inputs, program) =
            (TreeMount::App.path(), TreeMount::Inputs.path(), format!("{WORK}/{GLUE_FILE}"));
        // gcc takes each file's language from its ending, and drops the libraries that nothing uses.
        let mut command = Vec::from(["gcc", "-O2", "-Wall", "-o", &program].map(String::from));
        command.extend([inputs, app].map(|folder| format!("-I{folder}/include")));
        command.push(format!("-L{app}/lib"));
        command.extend(header_folders(&installed).map(|it| format!("-idirafter{app}/{it}")));
        command.extend(sources);
        command.push(format!("-Wl,--as-needed,-rpath,{app}/lib,--start-group"));
        command.extend(libraries.iter().map(|name| format!("-l{name}")));
        command.extend(["-Wl,--end-group", "-lstdc++", "-lm"].map(String::from));
        let archive = format!("{WORK}/{INSTALL_FILE}");
        let pack = tools::driver_step("capture", &["pack-package", &program, &archive]);
        let steps = vec![Step::new("compile", command), pack];

        let own_files = vec![tools::DRIVER.file()?, tools::GLUE_HEADER.file()?];
        let inputs = digest(&json!({"libraries": libraries, "targetRuntime": target}));
        let tools = Vec::from_iter(own_files.iter().map(|(it, _)| it.sha256));
        let cache_key = json!([
            "glue",
            env!("CARGO_PKG_VERSION"),
            tools,
            glue,
            tree,
            inputs,
            runtime,
            layer.as_ref().map(|it| it.id),
            profile.limits,
            report.probe,
            report.environment
        ]);
        let check = BuildCheck {
            facts: BuildFacts {
                runtime,
                tree: glue,
                subdir: None,
                lacking: Vec::new(),
                absent_runtime: None,
                hosts: Vec::new(),
            },
            target,
            target_layer,
            config: config.packages.clone(),
            packages,
            workarounds: None,
            prefix: None,
            environment: report.environment,
            is_strict: true,
            install: true,
            data_files: Vec::new(),
            without: Vec::new(),
            probe_reasons: Vec::from_iter(report.probe.then(|| "its build is a probe".into())),
            earlier: None,
            download_digests: Default::default(),
        };
        let artifacts = [GLUE_FILE, INSTALL_FILE];
        let run = RunPlan {
            trees: vec![
                (TreeMount::Src, MountTree::Stored(glue)),
                (TreeMount::App, MountTree::Stored(tree)),
                (TreeMount::Inputs, MountTree::Loose(own_files)),
            ],
            outputs: artifacts.map(|it| Wanted::file(path(it))).into(),
            ..check.into_run(profile, steps)
        };
        check_run(&run, "glue.files", "glue")?;
        let provenance = Provenance {
            package: Some(glue),
            source: Some(source),
            build: Some(build),
            ..Provenance::new(Claim::Build, inputs, digest(&json!({"files": artifacts})))
        };
        let caching = Some(CachePolicy::new(context.project, &cache_key, CacheUse::Reuse));
        let plan = JobPlan { caching, ..JobPlan::new(run, provenance, needs) };
        Ok(layers::add_to_job(plan, config, layer))
    }
}

/// Lists the folders that a library's pkg-config file usually names, such as `include/glib-2.0`.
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
