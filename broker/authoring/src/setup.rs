//! Matches a plan's requests to what this worker has. A plan names things, and never says where to get
//! them.

use std::collections::BTreeSet;

use serde::Serialize;
use stillmade_engine::transactions::runtimes;
use stillmade_jobs::{VIDEO_RUNTIME, decoder::uses_layer_for_ffmpeg, runtime};
use stillmade_package::PortType;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    DebName, Digest, Name,
    runtime::how_to_add,
    worker::{Blocker, Build, DRAINING, Error, Provisions},
};
use stillmade_store::Store;

use crate::{
    cause::AuthoringCause::*,
    client::JobClient,
    plan::{BuildRequest, PlanKind},
    record::CandidateRecord,
    step::StepEvent,
};

/// This runtime is offered even before it is installed, because no layer can supply a display.
const DISPLAY_RUNTIME: &str = "desktop";
/// The display never runs from a layer, so the runtime itself must have it.
const DISPLAY_PACKAGE: &str = "tigervnc-standalone-server";

/// A runtime that a plan may name.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeOffer {
    pub name: Name,
    pub installed: bool,
    /// This is unknown until the runtime is installed.
    pub has_display: Option<bool>,
}

pub fn offers(
    store: &Store,
    config: &Config,
    given: &Provisions,
) -> Result<Vec<RuntimeOffer>, Error> {
    let mut names = BTreeSet::from_iter(store.read(runtimes::list)?.into_iter().map(|it| it.name));
    let installable = config.runtimes.approved.iter().map(String::as_str).chain([DISPLAY_RUNTIME]);
    names.extend(installable.filter_map(|it| it.parse().ok()));
    if let Some(chosen) = &given.runtime {
        names = [chosen.clone()].into();
    }
    let describe = |name: Name| {
        let digest = runtime::usable(store, name.as_str()).ok();
        let has_display = digest.map(|it| has_display(store, it)).transpose()?.flatten();
        Ok(RuntimeOffer { name, installed: digest.is_some(), has_display })
    };
    names.into_iter().map(describe).collect()
}

/// Looks for the runtime in which the candidate's plan is built and run.
pub async fn find_runtime(client: &JobClient, record: CandidateRecord) -> Result<StepEvent, Error> {
    let config = client.config.clone();
    let found = client.store.with(move |store| look_up(store, &config, &record));
    Ok(match found.await? {
        // Runtimes are changed during a drain, so the candidate waits until the drain has ended.
        StepEvent::RuntimeFound { .. } if client.engine.is_draining() => {
            StepEvent::RuntimeUnavailable(WorkerBusy.because(DRAINING))
        }
        event => event,
    })
}

fn look_up(store: &Store, config: &Config, record: &CandidateRecord) -> Result<StepEvent, Error> {
    let plan = record.checked_plan()?;
    let has_video = plan.inputs.iter().chain(&plan.outputs).any(|it| it.kind == PortType::Video);
    if has_video
        && !uses_layer_for_ffmpeg(store, config)
        && let Err(error) = runtime::usable(store, VIDEO_RUNTIME)
    {
        return unusable(config, VIDEO_RUNTIME.parse().expect("the name is a constant"), error);
    }
    let name = record.runtime_for(&plan).clone();
    let digest = match runtime::usable(store, name.as_str()) {
        Ok(digest) => digest,
        Err(error) => return unusable(config, name, error),
    };
    if plan.kind == PlanKind::Interactive && has_display(store, digest)? == Some(false) {
        let detail = format!(
            "the runtime {name} has no display; choose a runtime that has {DISPLAY_PACKAGE}"
        );
        return Ok(StepEvent::RuntimeUnavailable(MissingRuntime.because(detail)));
    }
    Ok(StepEvent::RuntimeFound { name, digest })
}

fn unusable(config: &Config, name: Name, error: Error) -> Result<StepEvent, Error> {
    let is_approved = config.runtimes.approved.iter().any(|it| it == name.as_str());
    let remedy = how_to_add(&name);
    let blocker = MissingRuntime.because(format!("the runtime {name} is not installed; {remedy}"));
    match error {
        Error::NotFound { .. } if is_approved => {
            Ok(StepEvent::RuntimeInstallable { name, blocker })
        }
        Error::NotFound { .. } => Ok(StepEvent::RuntimeUnavailable(blocker)),
        Error::RuntimeRefused { reason, .. } => {
            Ok(StepEvent::RuntimeUnavailable(MissingRuntime.because(reason)))
        }
        error => Err(error),
    }
}

/// Returns the build job for a plan, or what a person must first supply. `source` must already have the
/// plan's edits.
pub fn build_request(
    request: &BuildRequest,
    packages: Vec<DebName>,
    provisions: &Provisions,
    source: Digest,
    runtime: Digest,
) -> Result<Build, Vec<Blocker>> {
    let (request, mut blockers) = (request.clone(), Vec::new());
    let (mut dependencies, mut data) = (Vec::new(), Vec::new());
    for name in &request.dependencies {
        let mut supplied = provisions.dependencies.iter().flatten();
        match supplied.find(|it| it.name.as_str().eq_ignore_ascii_case(name.as_str())) {
            Some(dependency) => dependencies.push(dependency.clone()),
            None => blockers.push(MissingDependency.because(format!(
                "the plan needs the dependency {name}; supply a build or a source by that name"
            ))),
        }
    }
    for name in &request.data {
        match provisions.data.as_ref().and_then(|it| it.get(name)) {
            Some(id) => data.push(*id),
            None => blockers.push(MissingData.because(format!(
                "the plan needs the data {name}; seal it, and supply it by that name"
            ))),
        }
    }
    let build = Build {
        subdir: request.subdir,
        system: request.system,
        generator: request.generator,
        definitions: Some(request.definitions.into_iter().map(|it| (it.name, it.value)).collect()),
        packages: Some(packages),
        without: Some(request.without),
        install: Some(true),
        dependencies: Some(dependencies),
        data: Some(data),
        large: provisions.large,
        runtime: Some(runtime.to_string()),
        ..Build::of(source)
    };
    if blockers.is_empty() { Ok(build) } else { Err(blockers) }
}

/// Returns `None` for a runtime that does not list its packages.
fn has_display(store: &Store, runtime: Digest) -> Result<Option<bool>, Error> {
    let manifest = store.read(|records| records.runtimes().manifest(runtime))?;
    let packages = manifest.as_ref().and_then(|it| it.get("packages")?.as_array());
    Ok(packages.map(|list| list.iter().any(|it| it["name"] == DISPLAY_PACKAGE)))
}
