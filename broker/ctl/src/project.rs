//! Runs a job in a project. A host application would create the project and approve the job with a
//! grant, so `stillmadectl` does both itself.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use stillmade_protocol::{
    GrantId, Label, RevisionId,
    worker::{
        CreateGrant, GetPlacement, GetProject, Prepare, PutProject, RevokeGrant, Submit, Terms,
    },
};

use crate::{
    arguments::JobOptions,
    error::{CommandError, Result},
    job::{self, EndedJob, LogStyle},
    worker,
};

/// A grant must outlast the longest wait in the queue.
pub const GRANT_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// Returns the actor on whose behalf a command works when `--actor` is not given.
pub fn default_actor() -> Label {
    env!("CARGO_PKG_NAME").parse().expect("it is a constant")
}

/// Creates the project if it is new.
pub async fn ensure(project: &Label, owner: &Label) -> Result<()> {
    match worker::call(&GetProject { project: project.clone() }).await {
        Err(error) if error.is("NotFound") => {}
        found => return found.map(drop),
    }
    let (project, owner) = (project.clone(), owner.clone());
    worker::call(&PutProject { project, owner, storage_quota_bytes: None, slots: None }).await?;
    Ok(())
}

pub async fn grant(
    project: &Label,
    actor: &Label,
    terms: Terms,
    development: Option<bool>,
) -> Result<GrantId> {
    let (project, actor) = (project.clone(), actor.clone());
    let expires_at = Timestamp::now() + GRANT_LIFETIME;
    let request = CreateGrant { project, actor, terms, expires_at, development };
    Ok(worker::call(&request).await?.grant.grant)
}

pub async fn current_revision(project: &Label, placement: &Label) -> Result<Option<RevisionId>> {
    let request = GetPlacement { project: project.clone(), placement: placement.clone() };
    match worker::call(&request).await {
        Err(error) if error.is("NotFound") => Ok(None),
        found => Ok(found?.placement.revision.map(|it| it.revision)),
    }
}

/// Runs a job. If `work` names a project, the job gets its own grant for the placement's current
/// revision, and the grant is revoked when the job ends.
pub async fn run_job(mut work: Submit, options: &JobOptions) -> Result<EndedJob> {
    let Some(project) = &work.project else {
        return job::run(work, options, LogStyle::Narrated).await;
    };
    if let Some(placement) = &work.placement {
        work.revision = current_revision(project, placement).await?;
    }
    let terms = worker::call(&prepare_request(&work)?).await?.terms;
    let actor = work.actor.get_or_insert_with(default_actor);
    // In a project, the grant is what marks a job as development.
    let grant = grant(project, actor, terms, work.development.take()).await?;

    let ended = job::run(Submit { grant: Some(grant), ..work }, options, LogStyle::Narrated).await;
    // Keep the grant if the command only lost its connection, because revoking would stop a job
    // that is still running.
    let may_be_running = ended.as_ref().is_err_and(|error| error.execution.is_some());
    if !may_be_running {
        // A failure is ignored, because the grant expires anyway.
        let _ = worker::call(&RevokeGrant { grant }).await;
    }
    ended
}

/// Returns the request for the terms of `work`. `Prepare` names each kind of job as `Submit` does,
/// so converting through JSON needs no list of the kinds.
fn prepare_request(work: &Submit) -> Result<Prepare> {
    let mut fields =
        json!(Submit { revision: None, actor: None, development: None, ..work.clone() });
    fields.as_object_mut().expect("it is a struct").retain(|_, value| !value.is_null());
    serde_json::from_value(fields).map_err(CommandError::fault)
}

#[cfg(test)]
mod tests {
    use stillmade_protocol::{Digest, worker::Build};

    use super::*;

    #[test]
    fn the_terms_are_asked_for_the_same_job_in_the_same_place() {
        let label = || Some(default_actor());
        let work = Submit {
            project: label(),
            placement: label(),
            actor: label(),
            revision: Some(RevisionId::random()),
            development: Some(true),
            build: Some(Build::of(Digest::of(""))),
            ..Submit::default()
        };
        let Prepare { project, placement, build, .. } = prepare_request(&work).ok().unwrap();
        assert_eq!((project, placement, build), (work.project, work.placement, work.build));
    }
}
