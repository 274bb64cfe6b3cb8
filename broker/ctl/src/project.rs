//! Acts as a host would, for one job in a project.

use jiff::{SignedDuration, Timestamp};
use stillmade_protocol::{
    Label,
    varlink::CallError,
    worker::{CreateGrant, Error, GetPlacement, GetProject, Prepare, PutProject, Run, Submit},
};

use crate::{stop::Stop, worker::Worker};

/// Long enough for a full queue.
const GRANT_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

pub async fn ensure(worker: &mut Worker, project: &Label, owner: &Label) -> Result<(), Stop> {
    if if_found(worker.call(&GetProject { project: project.clone() }).await)?.is_none() {
        let (project, owner) = (project.clone(), owner.clone());
        worker.call(&PutProject { project, owner, storage_quota_bytes: None, slots: None }).await?;
    }
    Ok(())
}

/// Returns the request for `run` on the placement's current revision, with a grant of its own.
pub async fn approve(
    worker: &mut Worker,
    project: Label,
    placement: Option<Label>,
    actor: Label,
    run: Run,
) -> Result<Submit, Stop> {
    let mut revision = None;
    if let Some(placement) = placement.clone() {
        let found =
            if_found(worker.call(&GetPlacement { project: project.clone(), placement }).await)?;
        revision = found.and_then(|it| it.placement.revision).map(|it| it.revision);
    }
    let prepare = Prepare {
        project: Some(project.clone()),
        placement,
        exec: None,
        build: None,
        run: Some(run),
    };
    let (terms, expires_at) =
        (worker.call(&prepare).await?.terms, Timestamp::now() + GRANT_LIFETIME);
    let grant = worker.call(&CreateGrant { project, actor, terms, expires_at }).await?.grant;
    let Prepare { project, placement, run, .. } = prepare;
    let (actor, grant) = (Some(grant.actor), Some(grant.grant));
    Ok(Submit { project, placement, revision, actor, grant, run, ..Submit::default() })
}

fn if_found<T>(reply: Result<T, CallError<Error>>) -> Result<Option<T>, Stop> {
    match reply {
        Err(CallError::Refused(Error::NotFound { .. })) => Ok(None),
        other => Ok(Some(other?)),
    }
}
