//! Acts as a host would, for one job in a project.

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
    job::{self, Ended, Style},
    output::Output,
    stop::Stop,
    worker::{self, Worker},
};

/// Long enough for a full queue.
pub const GRANT_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// On whose behalf a command works unless it is told.
pub fn own_actor() -> Label {
    env!("CARGO_PKG_NAME").parse().expect("it is a constant")
}

pub async fn ensure(worker: &mut Worker, project: &Label, owner: &Label) -> Result<(), Stop> {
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
) -> Result<Grant, Stop> {
    let expires_at = Timestamp::now() + GRANT_LIFETIME;
    Ok(worker.call(&CreateGrant { project, actor, terms, expires_at, development }).await?.grant)
}

pub async fn current_revision(
    worker: &mut Worker,
    project: &Label,
    placement: &Label,
) -> Result<Option<RevisionId>, Stop> {
    let request = GetPlacement { project: project.clone(), placement: placement.clone() };
    let found = if_found(worker.call(&request).await)?;
    Ok(found.and_then(|it| it.placement.revision).map(|it| it.revision))
}

/// Returns the request for that work on the placement's current revision, with a grant of its own.
async fn approve(
    worker: &mut Worker,
    project: Label,
    actor: Label,
    work: Submit,
) -> Result<Submit, Stop> {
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

/// Performs a job in the project, if there is one, under a grant that ends with it.
pub async fn perform(
    project: Option<&Label>,
    actor: &Label,
    mut work: Submit,
    options: &JobOptions,
    output: Output,
) -> Result<Ended, Stop> {
    if let Some(project) = project {
        work = approve(&mut worker::connect().await?, project.clone(), actor.clone(), work).await?;
    }
    let grant = work.grant;
    let ended = job::perform(work, options, Style::Narrated, output).await;
    // Revoking would end a job that this command has only lost sight of.
    let may_be_running = ended.as_ref().is_err_and(|stop| stop.execution.is_some());
    if let Some(grant) = grant.filter(|_| !may_be_running)
        && let Ok(mut worker) = worker::connect().await
    {
        // Should this fail, the grant still expires.
        let _ = worker.call(&RevokeGrant { grant }).await;
    }
    ended
}

fn if_found<T>(reply: Result<T, CallError<Error>>) -> Result<Option<T>, Stop> {
    match reply {
        Err(CallError::Refused(Error::NotFound { .. })) => Ok(None),
        other => Ok(Some(other?)),
    }
}
