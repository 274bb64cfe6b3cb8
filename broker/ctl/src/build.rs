//! `stillmadectl build`.

use stillmade_protocol::{
    Digest, Label, Name,
    build::Need,
    worker::{
        self as wire, BuildReport, CacheUse, Candidate, Dependency, Failure, GetBuild,
        INSTALL_FILE, ListRuntimes, Submit,
    },
};

use crate::{
    arguments::{Build, JobOptions, Recipe, Release},
    job::{self, Ended, Style},
    output::Output,
    project, receipt,
    runtime::install,
    source,
    stop::{Status, Stop},
    worker,
};

pub async fn build(arguments: Build, output: Output) -> Result<Status, Stop> {
    let Build { source, options, recipe, resume, runtime, large, check, refresh, job } = arguments;
    job::check_destination(&job, &[&recipe.artifacts[..], &recipe.source_artifacts].concat())?;
    let Candidate { project, mut build } = match resume {
        Some(execution) => worker::connect().await?.call(&GetBuild { execution }).await?,
        None => {
            let (project, mut dependencies) = (options.project.clone(), Vec::new());
            for (name, build) in &recipe.dependencies {
                dependencies
                    .push(Dependency { name: name.clone(), build: receipt::digest_of(build)? });
            }
            let source =
                source::find(&source.unwrap_or_default(), options, None, output).await?.id();
            Candidate { project, build: request(source, recipe, dependencies) }
        }
    };
    if project.is_some() && job.request_id.is_some() {
        return Err(Stop::refused(
            "--request-id cannot repeat a job in a project, since each has a new grant",
        ));
    }
    (build.runtime, build.large) =
        (runtime.or(build.runtime), large.then_some(true).or(build.large));
    build.cache = refresh.then_some(CacheUse::Refresh);

    let mut ended = perform(project.as_ref(), &build, &job, output).await?;
    if let Some(name) = runtime_to_install(&ended).await?.filter(|_| job.request_id.is_none()) {
        output.note(format!("==> install the runtime {name}, which the admin has approved"));
        install::install(Release::Named(name), output)
            .await
            .map_err(|it| it.after_submitting(ended.execution))?;
        ended = perform(project.as_ref(), &build, &job, output).await?;
    }
    if check && ended.result.conclusion.failure.is_none() {
        output.note("==> build again, to compare");
        ended = perform(
            project.as_ref(),
            &wire::Build { cache: Some(CacheUse::Check), ..build },
            &job,
            output,
        )
        .await?;
    }
    job::present(&ended, &job, Style::Narrated, output);
    let end = &ended.result.conclusion;
    end.failure.iter().for_each(|failure| advise(&ended, failure, output));
    end.findings.report.iter().for_each(|report| summarize(report, output));
    if end.findings.report.as_ref().is_some_and(|it| it.tree.is_some()) {
        output.note(format!(
            "Other builds and packages can use its {INSTALL_FILE} by receipt {}",
            ended.receipt_digest
        ));
    }
    end.files.iter().for_each(|file| output.text(&format!("{}  {}\n", file.sha256, file.path)));
    let differs =
        end.findings.report.iter().any(|it| it.differences.iter().any(|it| !it.is_empty()));
    Ok(if differs { Status::Failed } else { end.outcome.into() })
}

fn request(source: Digest, recipe: Recipe, dependencies: Vec<Dependency>) -> wire::Build {
    wire::Build {
        source,
        subdir: recipe.subdir.and_then(|folder| folder.0),
        system: recipe.system,
        // As for the build systems, the last of two definitions holds.
        definitions: Some(recipe.definitions.into_iter().collect()),
        targets: Some(recipe.targets),
        test: Some(recipe.test),
        artifacts: Some(recipe.artifacts),
        source_artifacts: Some(recipe.source_artifacts),
        install: Some(recipe.install),
        dependencies: Some(dependencies),
        data: Some(recipe.data),
        data_files: Some(recipe.data_files),
        without: Some(recipe.without),
        probe: Some(recipe.probe),
        target_runtime: recipe.target_runtime,
        large: None,
        runtime: None,
        cache: None,
    }
}

async fn perform(
    project: Option<&Label>,
    build: &wire::Build,
    job: &JobOptions,
    output: Output,
) -> Result<Ended, Stop> {
    let work = Submit { build: Some(build.clone()), ..Submit::default() };
    project::perform(project, &project::own_actor(), work, job, output).await
}

async fn runtime_to_install(ended: &Ended) -> Result<Option<Name>, Stop> {
    let Some(name) = ended.result.conclusion.failure.as_ref().and_then(missing_runtime) else {
        return Ok(None);
    };
    let approved = worker::connect().await?.call(&ListRuntimes {}).await?.approved;
    Ok(name.parse().ok().filter(|_| approved.iter().any(|it| it == name)))
}

fn missing_runtime(failure: &Failure) -> Option<&str> {
    failure.missing.iter().flatten().find(|it| it.kind == Need::Runtime).map(|it| it.name.as_str())
}

fn advise(Ended { execution, .. }: &Ended, failure: &Failure, output: Output) {
    let is_packaged = failure.missing.iter().flatten().any(|it| !it.debian_packages.is_empty());
    let remedy = match missing_runtime(failure) {
        Some(name) => format!("Once root has built or installed the runtime {name}, go on with"),
        None if is_packaged => "Once root has extended a runtime with that package, go on with its name as --runtime in".into(),
        None if failure.cause.ends_with("-limit") => "If the admin has enabled the large profile, add --large to".into(),
        None => return,
    };
    output.note(format!("{remedy}: stillmadectl build --resume {execution}"));
}

pub fn summarize(report: &BuildReport, output: Output) {
    let absent: Vec<_> = report
        .features
        .iter()
        .filter(|it| !it.found && it.kind != "header")
        .map(|it| format!("{:?}", it.name))
        .collect();
    if !absent.is_empty() {
        output.note(format!("It was built without {}", absent.join(", ")));
    }
    report.missing.iter().for_each(|it| output.note(format!("Its artifacts lack {it}")));
    if report.probe {
        output.note(format!("It is a probe: {}", report.probe_reasons.join("; ")));
    }
    match report.differences.as_deref() {
        Some([]) => output.note("Both builds gave the same bytes"),
        paths => paths
            .into_iter()
            .flatten()
            .for_each(|path| output.note(format!("The builds differ in {path:?}"))),
    }
}
