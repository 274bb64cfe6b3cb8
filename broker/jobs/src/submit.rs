//! Plans the job that a host's request describes, and gives the plan to the engine.

use std::sync::Arc;

use stillmade_engine::{Engine, JobPlan, Submission};
use stillmade_policy::config::Config;
use stillmade_protocol::{
    json, threads,
    worker::{Error, Execute, Identities, Submit, Submitted, Terms},
};

use crate::{kinds, placements};

/// Returns the terms of the job that the parameters of a `Prepare` call describe. Each field of
/// `Prepare` is also a field of `Submit`, so the parameters are read as a `Submit`.
pub async fn prepare(
    engine: &Engine,
    config: Arc<Config>,
    parameters: String,
) -> Result<Terms, Error> {
    let mut request: Submit = threads::run(move || json::decode(&parameters)).await?;
    // A kind of job may require a request ID. No job runs here, and the terms do not depend on the ID.
    request.request_id = Some("prepare".parse().expect("the constant is valid"));
    Ok(kinds::plan(&engine.store, config, request, None).await?.terms())
}

/// `parameters` is `request` as it was sent.
pub async fn submit(
    engine: &Arc<Engine>,
    config: Arc<Config>,
    mut request: Submit,
    parameters: String,
) -> Result<Submitted, Error> {
    let identities = request.identities.take();
    // The submission's digest takes a second parse of the parameters.
    let (submission, request) =
        threads::run(|| (Submission::of(&request, parameters), request)).await;
    let plan = kinds::plan(&engine.store, config, request, None);
    enqueue(engine, submission?, identities, plan).await
}

/// Submits an operation of a placement's package. `parameters` is `request` as it was sent.
pub async fn execute(
    engine: &Arc<Engine>,
    config: Arc<Config>,
    mut request: Execute,
    parameters: String,
) -> Result<Submitted, Error> {
    let (request_id, identities) = (request.request_id.take(), request.identities.take());
    let submission = Submission {
        project: Some(request.project.clone()),
        placement: Some(request.placement.clone()),
        revision: request.revision,
        actor: Some(request.actor.clone()),
        grant: Some(request.grant),
        timeout_seconds: request.timeout_seconds,
        uses_applied: true,
        ..threads::run(|| Submission::new(request_id, parameters)).await?
    };
    let plan = engine.store.with(move |store| placements::plan(store, &config, request));
    enqueue(engine, submission, identities, plan).await
}

/// A repeated request gets its first job again, and is not planned.
async fn enqueue(
    engine: &Arc<Engine>,
    submission: Submission,
    identities: Option<Identities>,
    plan: impl Future<Output = Result<JobPlan, Error>>,
) -> Result<Submitted, Error> {
    if let Some(execution) = engine.find_repeat(&submission).await? {
        return Ok(Submitted { execution });
    }
    let attempt = async {
        let plan = plan.await?;
        engine.submit(submission.clone(), identities.unwrap_or_default(), plan).await
    };
    let execution = match attempt.await {
        Ok(execution) => execution,
        // The same request on another connection can have run meanwhile, and moved the state.
        Err(error) => engine.find_repeat(&submission).await?.ok_or(error)?,
    };
    Ok(Submitted { execution })
}
