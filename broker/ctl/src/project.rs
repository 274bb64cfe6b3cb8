//! Runs a job in a project. A host application would create the project and approve the job with a
//! grant, so `stillmadectl` does both itself.

use jiff::{SignedDuration, Timestamp};
use stillmade_protocol::{
    Label, RevisionId,
    varlink::CallError,
    worker::{
        CreateGrant, Error, GetPlacement, GetProject, Grant, Prepare, PutProject, RevokeGrant,
        Submit, Terms,
    },
};

use crate::{
    arguments::JobOptions,
    error::Result,
    job::{self, EndedJob, LogStyle},
    output::Output,
    worker::{self, Worker},
};

/// A grant must outlast the longest wait in the queue.
pub const GRANT_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// Returns the actor on whose behalf a command works when `--actor` is not given.
pub fn default_actor() -> Label {
    env!("CARGO_PKG_NAME").parse().expect("it is a constant")
}

pub async fn ensure(worker: &mut Worker, project: &Label, owner: &Label) -> Result<()> {
    if if_found(worker.call(&GetProject { project: project.clone() }).await)?.is_none() {
        let (project, owner) = (project.clone(), owner.clone());
        worker.call(&PutProject { project, owner, storage_quota_bytes: None, slots: None }).await?;
    }
    Ok(())
}

pub async fn grant(
    worker: &mut Worker,
    project: Label,
    actor: Label,
    terms: Terms,
    development: Option<bool>,
) -> Result<Grant> {
    let expires_at = Timestamp::now() + GRANT_LIFETIME;
    Ok(worker.call(&CreateGrant { project, actor, terms, expires_at, development }).await?.grant)
}

pub async fn current_revision(
    worker: &mut Worker,
    project: &Label,
    placement: &Label,
) -> Result<Option<RevisionId>> {
    let request = GetPlacement { project: project.clone(), placement: placement.clone() };
    let found = if_found(worker.call(&request).await)?;
    Ok(found.and_then(|it| it.placement.revision).map(|it| it.revision))
}

/// Creates a grant for `work` on the placement's current revision, and returns the request to
/// submit.
async fn approve(
    worker: &mut Worker,
    project: Label,
    actor: Label,
    work: Submit,
) -> Result<Submit> {
    let Submit { placement, exec, build, run, glue, desktop, development, .. } = work;
    let revision = match &placement {
        Some(placement) => current_revision(worker, &project, placement).await?,
        None => None,
    };
    let prepare =
        Prepare { project: Some(project.clone()), placement, exec, build, run, glue, desktop };
    let terms = worker.call(&prepare).await?.terms;
    let grant = grant(worker, project, actor, terms, development).await?;
    let Prepare { project, placement, exec, build, run, glue, desktop } = prepare;
    let (actor, grant) = (Some(grant.actor), Some(grant.grant));
    Ok(Submit {
        project,
        placement,
        revision,
        actor,
        grant,
        exec,
        build,
        run,
        glue,
        desktop,
        ..Submit::default()
    })
}

/// Runs a job. In a project, the job gets its own grant, which is revoked when the job ends.
pub async fn perform(
    project: Option<&Label>,
    actor: &Label,
    mut work: Submit,
    options: &JobOptions,
    output: Output,
) -> Result<EndedJob> {
    if let Some(project) = project {
        work = approve(&mut worker::connect().await?, project.clone(), actor.clone(), work).await?;
    }
    let grant = work.grant;
    let ended = job::perform(work, options, LogStyle::Narrated, output).await;
    // Keep the grant if the command only lost its connection, because revoking would stop a job
    // that is still running.
    let may_be_running = ended.as_ref().is_err_and(|error| error.execution.is_some());
    if let Some(grant) = grant.filter(|_| !may_be_running)
        && let Ok(mut worker) = worker::connect().await
    {
        // A failure is ignored, because the grant expires anyway.
        let _ = worker.call(&RevokeGrant { grant }).await;
    }
    ended
}

fn if_found<T>(reply: Result<T, CallError<Error>>) -> Result<Option<T>> {
    match reply {
        Err(CallError::Refused(Error::NotFound { .. })) => Ok(None),
        other => Ok(Some(other?)),
    }
}
