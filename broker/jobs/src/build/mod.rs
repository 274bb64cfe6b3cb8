//! Builds a sealed source, and says either what its artifacts are or exactly what it lacks.

mod checks;
mod diagnosis;
mod features;
pub(crate) mod glue;
mod prefix;
mod recipe;
mod rules;
mod system;

use serde::Deserialize;
use serde_json::json;
use stillmade_engine::{Caching, JobPlan, MountTree, Provenance, RunPlan};
use stillmade_policy::{LARGE_BUILD, config::Config, layout::TreeMount};
use stillmade_protocol::{
    Digest, ExecutionId, Label,
    supervisor::Wanted,
    worker::{Build, CacheUse, Conclusion, Error, INSTALL_FILE, SubmittedBuild},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

pub use self::recipe::check_build_name;
use self::{checks::Checks, diagnosis::Suspects, prefix::Prefix};
use crate::{Scope, check, path, runtimes, sources, tools};

const MAX_LISTED: usize = 256;

pub(crate) fn plan(
    store: &Store,
    config: &Config,
    scope: Scope,
    request: Build,
) -> Result<JobPlan, Error> {
    let install = request.install == Some(true);
    let named =
        [&request.artifacts, &request.source_artifacts].into_iter().flatten().flatten().cloned();
    let artifacts: Vec<_> = named.chain(install.then(|| path(INSTALL_FILE))).collect();
    if artifacts.is_empty() {
        return Err(Error::invalid(
            "build.artifacts",
            "name at least one file to return, or ask for install",
        ));
    }
    let (data_files, without) = (
        request.data_files.clone().unwrap_or_default(),
        request.without.clone().unwrap_or_default(),
    );
    if let Some((field, _)) = [("dataFiles", data_files.len()), ("without", without.len())]
        .into_iter()
        .find(|(_, it)| *it > MAX_LISTED)
    {
        return Err(Error::invalid(
            format!("build.{field}"),
            format!("there are more than {MAX_LISTED}"),
        ));
    }
    let source = store.read(|records| sources::load(records, request.source, scope.project))?;
    if source.data.is_some() {
        return Err(Error::invalid("build.source", "it was sealed as data; list it under data"));
    }
    let files = sources::open(store, source.tree)?;
    let (system, build_file) =
        system::find(&files.inventory, request.subdir.as_ref(), request.system)?;
    let profile = match request.large {
        Some(true) if config.slots(&LARGE_BUILD) == 0 => {
            let reason = format!(
                "the admin has not enabled it; give {:?} a slot in worker.toml",
                LARGE_BUILD.name
            );
            return Err(Error::invalid("build.large", reason));
        }
        Some(true) => scope.tighten(LARGE_BUILD)?,
        _ => scope.tighten(system::profile(system))?,
    };
    let (runtime, absent_runtime) = system::choose_runtime(store, &files, &request, &build_file)?;
    let target =
        request.target_runtime.as_deref().map(|it| runtimes::usable(store, it)).transpose()?;
    let prefix = Prefix::of(store, scope.project, &request)?;
    let steps = recipe::steps(system, &request, &profile, &prefix)?;

    let own_files = vec![tools::DRIVER.file()?, tools::CMAKE_HOOKS.file()?];
    let contract = digest(&json!({"files": artifacts}));
    let work = json!({
        "commands": Vec::from_iter(steps.iter().map(|it| &it.command)),
        "request": Build { dependencies: None, runtime: None, target_runtime: None, cache: None, ..normal(&request) },
        "prefix": prefix.identity(),
        "runtimes": [Some(runtime), target],
        "profile": [json!(profile.name), json!(profile.limits)],
        "worker": [json!(env!("CARGO_PKG_VERSION")), json!(Vec::from_iter(own_files.iter().map(|(it, _)| it.sha256)))],
    });
    let caching = Caching::new(scope.project, &work, request.cache.unwrap_or_default());
    let earlier =
        (caching.usage == CacheUse::Check).then(|| stored(store, caching.key)).transpose()?;

    let mut probe_reasons: Vec<_> = source
        .missing
        .iter()
        .filter(|it| it.kind.makes_source_partial())
        .map(|it| format!("its source lacks the {} {:?}", it.kind.noun(), it.name))
        .collect();
    probe_reasons.extend(prefix.probe_reasons.iter().cloned());
    probe_reasons.extend(
        request
            .targets
            .as_ref()
            .filter(|it| !it.is_empty())
            .map(|_| "only some targets were built".into()),
    );
    probe_reasons.extend((request.probe == Some(true)).then(|| "it was asked for as one".into()));
    let mut needs = vec![request.source];
    needs.extend(
        prefix
            .needs
            .iter()
            .copied()
            .chain(earlier.as_ref().and_then(|it| it.findings.report.as_ref()?.tree)),
    );
    let suspects = Suspects {
        runtime,
        tree: source.tree,
        subdir: request.subdir.clone(),
        lacking: source.missing.clone(),
        absent_runtime,
    };
    let checks = Checks {
        suspects,
        target: target.unwrap_or(runtime),
        prefix: prefix.tree.clone(),
        environment: prefix.environment.clone(),
        // A loose artifact often needs another that was not asked for, which fails nothing.
        is_strict: request.probe != Some(true)
            && (install || target.is_some() || !data_files.is_empty()),
        install,
        data_files,
        without,
        probe_reasons,
        earlier,
    };

    let mut trees = vec![
        (TreeMount::Src, MountTree::Stored(source.tree)),
        (TreeMount::Inputs, prefix.inputs(own_files)),
    ];
    trees.extend(prefix.tree.map(|tree| (TreeMount::App, tree)));
    let run = RunPlan {
        trees,
        outputs: artifacts.into_iter().map(Wanted::file).collect(),
        output_folder: Some(recipe::BUILD_FOLDER.into()),
        ..RunPlan::new(profile, runtime, steps.clone(), checks.into_judge(&steps))
    };
    check(&run, "build", "build.artifacts")?;
    let inputs = digest(&Build {
        runtime: None,
        target_runtime: target.map(|it| it.to_string()),
        cache: None,
        ..normal(&request)
    });
    let provenance = Provenance {
        source: Some(source),
        build_file: Some(build_file),
        dependencies: Some(prefix.dependencies).filter(|it| !it.is_empty()),
        data: Some(prefix.data).filter(|it| !it.is_empty()),
        ..Provenance::new(Claim::Build, inputs, contract)
    };
    Ok(JobPlan { caching: Some(caching), ..JobPlan::new(run, provenance, needs) })
}

/// A build's request, as it was submitted.
pub fn submitted_build(store: &Store, execution: ExecutionId) -> Result<SubmittedBuild, Error> {
    #[derive(Deserialize)]
    struct Submitted {
        project: Option<Label>,
        build: Option<Build>,
    }
    match store.read(|records| records.parameters(execution))? {
        Some(Submitted { project, build: Some(build) }) => Ok(SubmittedBuild { project, build }),
        _ => Err(Error::not_found("build", execution)),
    }
}

/// An empty list and `false` say the same as nothing, so they must hash the same.
fn normal(request: &Build) -> Build {
    let mut fields = json!(request);
    let is_empty = |it: &serde_json::Value| [json!(false), json!([]), json!({})].contains(it);
    fields.as_object_mut().expect("it is a struct").retain(|_, it| !is_empty(it));
    serde_json::from_value(fields).expect("only optional fields are gone")
}

fn stored(store: &Store, key: Digest) -> Result<Conclusion, Error> {
    let found =
        store.read(|records| records.cached(key)?.map_or(Ok(None), |it| records.conclusion(it)))?;
    found.ok_or_else(|| Error::not_found("stored build", key))
}
