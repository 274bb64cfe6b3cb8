//! Adds a project's pinned dependencies to the request for a round.

use std::sync::Arc;

use serde_json::json;
use stillmade_domain::Cause;
use stillmade_engine::Engine;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Digest, Label,
    worker::{Build, Dependency, Error, Fetch, PinnedFile, Submit},
};

use super::supply::Proposal;
use crate::{
    build::pins::{Repository, refusal},
    kinds::fetch::may_follow,
    sources, submit,
};

/// A file that the request has already stays as it is, so a caller can override a pin.
pub fn add_files(build: &mut Build, files: Vec<PinnedFile>, notes: &mut Vec<String>) {
    let downloads = build.downloads.get_or_insert_default();
    let before = downloads.len();
    for file in files {
        if downloads.iter().all(|it| it.path != file.path) {
            downloads.push(file);
        }
    }
    match &downloads[before..] {
        [] => {}
        [only] => notes.push(format!("Downloading {}.", only.url)),
        all => notes.push(format!("Downloading {} pinned files.", all.len())),
    }
}

fn has_dependency(build: &Build, repository: &Repository) -> bool {
    let mut names = build.dependencies.iter().flatten().map(|it| it.name.as_str());
    names.any(|it| it.eq_ignore_ascii_case(repository.name.as_str()))
}

/// Fetches each repository in a job of its own. One that cannot be fetched gets a note, since the
/// build may not need it.
pub async fn with_repositories(
    engine: &Arc<Engine>,
    config: &Arc<Config>,
    project: Option<&Label>,
    Proposal { mut build, repositories }: Proposal,
    notes: &mut Vec<String>,
) -> Result<Build, Error> {
    if repositories.is_empty() {
        return Ok(build);
    }
    let (id, owner) = (build.source, project.cloned());
    let source =
        engine.store.query(move |records| sources::load(records, id, owner.as_ref())).await?;
    for repository in repositories {
        if has_dependency(&build, &repository) {
            continue;
        }
        let Repository { name, url, revision } = repository;
        let fetched = match may_follow(&config.sources, source.url.as_deref(), &url, project) {
            Ok(()) => fetch(engine, config, project, &url, &revision).await?,
            Err(reason) => Err(reason),
        };
        match fetched {
            Ok(source) => {
                notes.push(format!("Fetched {name} from {url:?} at {revision:?}."));
                let dependency = Dependency { name, build: None, source: Some(source) };
                build.dependencies.get_or_insert_default().push(dependency);
            }
            Err(reason) => notes.push(refusal(&url, &reason)),
        }
    }
    Ok(build)
}

/// Returns the sealed source, or the reason why there is none.
async fn fetch(
    engine: &Arc<Engine>,
    config: &Arc<Config>,
    project: Option<&Label>,
    url: &str,
    revision: &str,
) -> Result<Result<Digest, String>, Error> {
    let (without_submodules, data, max_requests, max_bytes) = Default::default();
    let (url, commit) = (url.into(), Some(revision.into()));
    let fetch =
        Fetch { url, commit, without_submodules, data, max_requests, max_bytes, bundle: None };
    let request = Submit { project: project.cloned(), fetch: Some(fetch), ..Submit::default() };
    let parameters = json!(request).to_string();
    let mut follower = match submit(engine, config.clone(), request, parameters).await {
        Err(Error::SourceRefused { reason, .. } | Error::InvalidRequest { reason, .. }) => {
            return Ok(Err(reason));
        }
        submitted => engine.follow(submitted?.execution),
    };
    let conclusion = loop {
        if let Some(result) = follower.next().await?.job.result {
            break result.conclusion;
        }
    };
    Ok(match (conclusion.findings.fetched, conclusion.failure) {
        (Some(fetched), _) => Ok(fetched.sealed.source),
        (_, Some(failure)) if failure.cause != Cause::UnknownRevision => Err(failure.message),
        _ => Err(format!("it has no {revision:?}, and only a commit or a tag is a pin")),
    })
}
