//! Builds a sealed source. The result either describes the artifacts, or says what the build lacks.

use serde::Deserialize;
use serde_json::json;
use stillmade_engine::{CachePolicy, JobPlan, MountTree, Provenance, RunPlan};
use stillmade_package::ensure;
use stillmade_policy::{BUILD, CMAKE, LARGE_BUILD, Profile, config::Config, layout::TreeMount};
use stillmade_protocol::{
    Digest, ExecutionId, Label,
    supervisor::Wanted,
    worker::{Build, CacheUse, Conclusion, Error, INSTALL_FILE, SubmittedBuild, Workaround},
};
use stillmade_receipt::{Claim, Source, digest};
use stillmade_store::Store;

use crate::{
    build::{
        check::BuildCheck,
        detect,
        diagnosis::BuildFacts,
        prefix::Prefix,
        stand_ins,
        steps::{self, BUILD_FOLDER, check_count},
    },
    context::JobContext,
    downloads::Downloads,
    files::path,
    job_kind::{JobKind, check_run},
    layers, runtime, sources,
};

const MAX_LISTED: usize = 256;

impl JobKind for Build {
    const READS_SOURCE: bool = true;

    fn plan(
        mut self,
        store: &Store,
        config: &Config,
        context: JobContext,
    ) -> Result<JobPlan, Error> {
        let install = self.install == Some(true);
        let named = self.artifacts.iter().chain(&self.source_artifacts).flatten().cloned();
        let artifacts: Vec<_> = named.chain(install.then(|| path(INSTALL_FILE))).collect();
        let reason = "name at least one file to return, or ask for install";
        ensure(!artifacts.is_empty(), "build.artifacts", reason)?;
        let data_files = self.data_files.clone().unwrap_or_default();
        let without = self.without.clone().unwrap_or_default();
        check_count("build.dataFiles", data_files.len(), MAX_LISTED)?;
        check_count("build.without", without.len(), MAX_LISTED)?;
        let source = load_source(store, self.source, context.project)?;
        let files = sources::open(store, source.tree)?;
        let (system, build_file) =
            detect::build_system(&files.inventory, self.subdir.as_ref(), self.system)?;
        self.subdir = detect::folder_of(&build_file);
        let is_large = self.large == Some(true);
        if is_large && config.slots(&LARGE_BUILD) == 0 {
            let name = LARGE_BUILD.name;
            let reason =
                format!("the admin has not enabled it; give {name:?} a slot in worker.toml");
            return Err(Error::invalid("build.large", reason));
        }
        let profile = context.tighten(if is_large {
            LARGE_BUILD
        } else {
            usual_profile(config, system.about().profile)
        })?;
        let (runtime, absent_runtime) = detect::choose_runtime(store, &files, &self, &build_file)?;
        let target =
            self.target_runtime.as_deref().map(|it| runtime::usable(store, it)).transpose()?;
        let prefix = Prefix::of(store, context.project, &self)?;
        let downloads = self.downloads.as_deref().unwrap_or_default();
        let downloads = Downloads::new(&config.sources, context.project, downloads)?;
        let steps = steps::plan(
            system,
            &self,
            &profile,
            &prefix.launcher(),
            &build_file,
            &files.inventory,
            &source.commit,
        )?;
        let packages = [self.all_packages(), prefix.packages.clone()].concat();
        let layer = layers::resolve(store, &config.packages, runtime, &packages)?;
        let target_layer =
            layers::resolve(store, &config.packages, target.unwrap_or(runtime), &packages)?;

        let common_files = stand_ins::files();
        let own_files = common_files.iter().chain(system.about().support_files);
        let own_files = own_files.map(|it| it.file()).collect::<Result<Vec<_>, _>>()?;
        let contract = digest(&json!({"files": artifacts}));
        let cache_key = json!({
            "commands": Vec::from_iter(steps.iter().map(|it| &it.command)),
            "request": Build { dependencies: None, runtime: None, target_runtime: None, cache: None, ..normalized(&self) },
            "prefix": prefix.identity(),
            "runtimes": [Some(runtime), target, layer.as_ref().map(|it| it.id)],
            "profile": [json!(profile.name), json!(profile.limits)],
            "worker": [json!(env!("CARGO_PKG_VERSION")), json!(Vec::from_iter(own_files.iter().map(|(it, _)| it.sha256)))],
        });
        let caching = CachePolicy::new(context.project, &cache_key, self.cache.unwrap_or_default());
        let earlier = (caching.usage == CacheUse::Check)
            .then(|| cached_result(store, caching.key))
            .transpose()?;

        let probe_reasons = probe_reasons(&self, &source, &prefix);
        let mut needs = [&[self.source], &prefix.needs[..]].concat();
        needs.extend(earlier.as_ref().and_then(|it| it.findings.report.as_ref()?.tree));
        needs.extend(target_layer.as_ref().map(|it| it.id));
        let facts = BuildFacts {
            runtime,
            tree: source.tree,
            subdir: self.subdir.clone(),
            lacking: source.missing.clone(),
            hosts: config.sources.hosts().map(String::from).collect(),
            // With a mirror, Qt is a set of packages like any other.
            absent_runtime: absent_runtime.filter(|_| config.packages.mirror().is_none()),
        };
        let check = BuildCheck {
            facts,
            target: target.unwrap_or(runtime),
            target_layer,
            config: config.packages.clone(),
            packages,
            workarounds: self.workarounds.clone().filter(|it| !it.is_empty()),
            prefix: prefix.tree.clone(),
            environment: prefix.environment.clone(),
            // A single artifact often needs another that the request did not name, so a missing
            // library fails only a build that is meant to be complete.
            is_strict: self.probe != Some(true)
                && (install || target.is_some() || !data_files.is_empty()),
            install,
            data_files,
            without,
            probe_reasons,
            earlier,
            download_digests: downloads.digests.clone(),
        };

        let mut trees = vec![
            (TreeMount::Src, MountTree::Stored(source.tree)),
            (TreeMount::Inputs, prefix.inputs(own_files)),
        ];
        trees.extend(prefix.tree.map(|tree| (TreeMount::App, tree)));
        let run = RunPlan {
            trees,
            outputs: artifacts.into_iter().map(Wanted::file).collect(),
            output_folder: Some(BUILD_FOLDER.into()),
            ..check.into_run(profile, steps)
        };
        check_run(&run, "build", "build.artifacts")?;
        let target_runtime = target.map(|it| it.to_string());
        let inputs =
            digest(&Build { runtime: None, target_runtime, cache: None, ..normalized(&self) });
        let provenance = Provenance {
            source: Some(source),
            build_file: Some(build_file),
            dependencies: Some(prefix.dependencies).filter(|it| !it.is_empty()),
            data: Some(prefix.data).filter(|it| !it.is_empty()),
            ..Provenance::new(Claim::Build, inputs, contract)
        };
        let mut plan = JobPlan { caching: Some(caching), ..JobPlan::new(run, provenance, needs) };
        downloads.add_to_job(&mut plan);
        Ok(layers::add_to_job(plan, config, layer))
    }
}

pub(crate) fn load_source(
    store: &Store,
    id: Digest,
    project: Option<&Label>,
) -> Result<Source, Error> {
    let source = store.read(|records| sources::load(records, id, project))?;
    ensure(source.data.is_none(), "build.source", "it was sealed as data; list it under data")?;
    Ok(source)
}

/// An admin's own list of slots may name only the profile for CMake, whose limits are the same.
fn usual_profile(config: &Config, own: Profile) -> Profile {
    if own.name == BUILD.name && config.slots(&own) == 0 { CMAKE } else { own }
}

/// Lists what is known beforehand to make a build a probe: a partial build, which no review admits.
fn probe_reasons(request: &Build, source: &Source, prefix: &Prefix) -> Vec<String> {
    let lacking = source.missing.iter().filter(|it| it.kind.makes_source_partial());
    let lacking =
        lacking.map(|it| format!("its source lacks the {} {:?}", it.kind.noun(), it.name));
    let mut reasons = Vec::from_iter(lacking.chain(prefix.probe_reasons.iter().cloned()));
    let has_targets = request.targets.as_ref().is_some_and(|it| !it.is_empty());
    reasons.extend(has_targets.then(|| "only some targets were built".into()));
    reasons.extend(
        request.uses(Workaround::PartialInstall).then(|| "its install went on after errors".into()),
    );
    reasons.extend((request.probe == Some(true)).then(|| "it was asked for as one".into()));
    reasons
}

/// Returns the request that a build was submitted with.
pub fn submitted_build(store: &Store, execution: ExecutionId) -> Result<SubmittedBuild, Error> {
    #[derive(Deserialize)]
    struct StoredRequest {
        project: Option<Label>,
        build: Option<Build>,
    }
    match store.read(|records| records.jobs().parameters(execution))? {
        Some(StoredRequest { project, build: Some(build) }) => {
            Ok(SubmittedBuild { project, build })
        }
        _ => Err(Error::not_found("build", execution)),
    }
}

/// Drops empty lists and `false`, which mean the same as an absent field and must hash the same.
pub(crate) fn normalized(request: &Build) -> Build {
    let mut fields = json!(request);
    let is_empty = |it: &serde_json::Value| [json!(false), json!([]), json!({})].contains(it);
    fields.as_object_mut().expect("it is a struct").retain(|_, it| !is_empty(it));
    serde_json::from_value(fields).expect("only optional fields are gone")
}

fn cached_result(store: &Store, key: Digest) -> Result<Conclusion, Error> {
    let found = store.read(|records| {
        records.results().cached(key)?.map_or(Ok(None), |it| records.results().get(it))
    })?;
    found.ok_or_else(|| Error::not_found("stored build", key))
}
