//! `stillmadectl build`.

use std::collections::BTreeSet;

use serde::Serialize;
use stillmade_domain::Cause;
use stillmade_policy::LARGE_BUILD;
use stillmade_protocol::{
    Digest, Name,
    build::Need,
    worker::{
        self as wire, BuildReport, CacheUse, Dependency, Failure, Feature, GetBuild, INSTALL_FILE,
        ListRuntimes, Outcome, SubmittedBuild,
    },
};

use crate::{
    arguments::{Build, Recipe, Release, SourceOptions},
    error::{ExitStatus, Result, refuse},
    job::{self, EndedJob},
    output::{self, listed, note, say, wire_name},
    receipt,
    rounds::{RoundSummary, Rounds},
    runtime::install,
    source, worker,
};

pub async fn build(arguments: Build) -> Result<ExitStatus> {
    let Build { source, options, recipe, resume, runtime, large, check, refresh, job } = arguments;
    let outputs = [&recipe.artifacts[..], &recipe.source_artifacts].concat();
    job::check_destination(job.out.as_deref(), &outputs)?;
    let dependencies = dependencies(&recipe.dependencies, &recipe.source_dependencies)?;
    let SubmittedBuild { project, mut build } = match resume {
        Some(execution) => worker::call(&GetBuild { execution }).await?,
        None => {
            let options = SourceOptions { timeout: job.timeout, ..options };
            let source = source::find(&source.unwrap_or_default(), &options).await?;
            SubmittedBuild { project: options.project, build: wire::Build::of(source.id()) }
        }
    };
    amend(&mut build, recipe, dependencies);
    if project.is_some() && job.request_id.is_some() {
        refuse!(
            "--request-id cannot repeat a job in a project, since each has a new grant; leave that option out"
        );
    }
    build.runtime = runtime.or(build.runtime);
    build.large = large.then_some(true).or(build.large);
    build.cache = refresh.then_some(CacheUse::Refresh);

    let mut rounds = Rounds::new(project, &job);
    let mut result = rounds.run_all(&build).await?;
    if let Some(name) = runtime_to_install(&result.job).await?.filter(|_| job.request_id.is_none())
    {
        note!("==> install the runtime {name}, which the admin has approved");
        let installed = install::install(Release::Named(name)).await;
        installed.map_err(|it| it.after_submitting(result.job.execution))?;
        result = rounds.run_all(&build).await?;
    }
    if check && result.job.outcome() == Outcome::Succeeded {
        note!("==> build again, to compare");
        let again = wire::Build { cache: Some(CacheUse::Check), ..result.build };
        result = rounds.run_one(again, vec!["build again, to compare".into()]).await?;
    }
    let (mut ended, was_large) = (result.job, result.build.large == Some(true));
    ended.save_to(job.out.as_deref()).await.map_err(|it| it.after_submitting(ended.execution))?;
    output::document(&BuildDocument { result: &ended, rounds: &rounds.summaries });
    Ok(present(&ended, was_large))
}

/// What `--json` prints.
#[derive(Serialize)]
struct BuildDocument<'a> {
    #[serde(flatten)]
    result: &'a EndedJob,
    rounds: &'a [RoundSummary],
}

fn present(ended: &EndedJob, was_large: bool) -> ExitStatus {
    let (mut status, end) = (ended.narrate(), &ended.result.conclusion);
    end.failure.iter().for_each(|failure| advise(ended, failure, was_large));
    if let Some(report) = &end.findings.report {
        summarize(report);
        if report.tree.is_some() {
            let receipt = ended.receipt_digest;
            note!("Other builds and packages can use its {INSTALL_FILE} by receipt {receipt}");
            note!("To try it, run: stillmadectl exec --build {receipt} -- PROGRAM");
        }
        if report.differences.as_ref().is_some_and(|paths| !paths.is_empty()) {
            status = ExitStatus::Failed;
        }
    }
    end.files.iter().for_each(|file| say!("{}  {}", file.sha256, file.path));
    status
}

pub fn dependencies(
    builds: &[(Name, String)],
    sources: &[(Name, Digest)],
) -> Result<Vec<Dependency>> {
    let built = builds.iter().map(|(name, build)| {
        Ok(Dependency { name: name.clone(), build: Some(receipt::digest_of(build)?), source: None })
    });
    let unbuilt = sources.iter().map(|(name, source)| {
        Ok(Dependency { name: name.clone(), build: None, source: Some(*source) })
    });
    built.chain(unbuilt).collect()
}

/// Applies the command line's options to a new or resumed build. Lists are extended, and any other
/// option replaces its earlier value, as does a definition or dependency with the same name.
fn amend(build: &mut wire::Build, recipe: Recipe, dependencies: Vec<Dependency>) {
    fn add<T: PartialEq>(list: &mut Option<Vec<T>>, mut more: Vec<T>) {
        let list = list.get_or_insert_default();
        more.retain(|it| !list.contains(it));
        list.extend(more);
    }
    build.subdir = recipe.subdir.map_or(build.subdir.take(), |folder| folder.0);
    build.system = recipe.system.or(build.system);
    build.generator = recipe.generator.or(build.generator);
    build.target_runtime = recipe.target_runtime.or(build.target_runtime.take());
    build.definitions.get_or_insert_default().extend(recipe.definitions);
    if let Some(earlier) = &mut build.dependencies {
        earlier.retain(|old| dependencies.iter().all(|new| new.name != old.name));
    }
    add(&mut build.dependencies, dependencies);
    add(&mut build.targets, recipe.targets);
    add(&mut build.artifacts, recipe.artifacts);
    add(&mut build.source_artifacts, recipe.source_artifacts);
    add(&mut build.data, recipe.data);
    add(&mut build.data_files, recipe.data_files);
    add(&mut build.packages, recipe.packages);
    add(&mut build.without, recipe.without);
    *build.test.get_or_insert_default() |= recipe.test;
    *build.install.get_or_insert_default() |= recipe.install;
    *build.probe.get_or_insert_default() |= recipe.probe;
}

async fn runtime_to_install(ended: &EndedJob) -> Result<Option<Name>> {
    let Some(name) = ended.result.conclusion.failure.as_ref().and_then(missing_runtime) else {
        return Ok(None);
    };
    let approved = worker::call(&ListRuntimes {}).await?.approved;
    Ok(name.parse().ok().filter(|_| approved.iter().any(|it| it == name)))
}

fn missing_runtime(failure: &Failure) -> Option<&str> {
    failure.missing.iter().flatten().find(|it| it.kind == Need::Runtime).map(|it| it.name.as_str())
}

fn advise(EndedJob { execution, .. }: &EndedJob, failure: &Failure, was_large: bool) {
    let packages = failure.missing.iter().flatten().filter_map(|it| it.debian_packages.first());
    let packages = listed(BTreeSet::from_iter(packages));
    let resume = format!("stillmadectl build --resume {execution}");
    let if_large = format!(
        "To allow the large profile, as root, give {:?} a slot under [slots] in worker.toml. Then run: {resume}",
        LARGE_BUILD.name
    );
    let is_profile_limit = failure.cause.parse().is_ok_and(Cause::is_profile_limit);
    let advice = match missing_runtime(failure) {
        Some(name) => format!(
            "A worker with a mirror of Debian needs no runtime {name}. To set one, as root, run \
             stillmadectl setup. Then run: {resume}"
        ),
        None if failure.cause == Cause::DownloadAttempt => format!(
            "Pin it in the project by a hash or a commit, or seal it with stillmadectl source seal \
             SOURCE and then run: {resume} --source-dependency NAME=ID"
        ),
        None if !packages.is_empty() => format!(
            "The worker could not add {packages}. Check --without, and [packages] in worker.toml. \
             Then run: {resume}"
        ),
        None if is_profile_limit && was_large => return,
        None if failure.cause == Cause::WallLimit => format!("Raise any --timeout. {if_large}"),
        None if is_profile_limit => if_large,
        None if failure.message.contains("ninja: error: unknown target") => {
            "Give each --target as the project's build files spell it.".into()
        }
        None if failure.missing.is_none() && failure.message.contains("ninja: error") => {
            format!("If this CMake project is written for Make, run: {resume} --generator make")
        }
        None => return,
    };
    note!("{advice}");
}

pub fn summarize(report: &BuildReport) {
    // Find modules search for dozens of files and programs that a project has no use for.
    let is_detail = |it: &Feature| ["header", "file", "program"].contains(&it.kind.as_str());
    let absent = report.features.iter().filter(|it| !it.found && !is_detail(it));
    let absent = Vec::from_iter(absent.map(|it| format!("{:?}", it.name)));
    if !absent.is_empty() {
        note!("It was built without {}", absent.join(", "));
    }
    if let Some(used) = report.workarounds.as_deref().filter(|it| !it.is_empty()) {
        note!("It was built with these workarounds: {}", listed(used.iter().map(wire_name)));
    }
    if let Some(packages) = report.packages.as_deref().filter(|it| !it.is_empty()) {
        note!("To run, it needs these Debian packages: {}", listed(packages));
    }
    report.missing.iter().for_each(|it| note!("Its artifacts lack {it}"));
    if report.probe {
        note!("It is a probe: {}", report.probe_reasons.join("; "));
    }
    match report.differences.as_deref() {
        Some([]) => note!("Both builds gave the same bytes"),
        Some(paths) => paths.iter().for_each(|path| note!("The builds differ in {path:?}")),
        None => {}
    }
}
