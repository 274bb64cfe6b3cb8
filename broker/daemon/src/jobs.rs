//! Submitting, following and stopping jobs.

use std::io;

use stillmade_engine::{JobPlan, Submission};
use stillmade_protocol::{
    ExecutionId, threads,
    varlink::{Mode, Server},
    worker::{
        Cancelled, Error, Execute, Identities, JobReply, Outcome, Prepare, Request, Submit,
        Submitted, Terms, Update,
    },
};

use crate::{broker::Broker, collector};

pub async fn prepare(broker: &Broker, request: Prepare) -> Result<Terms, Error> {
    let Prepare { project, placement, exec, build, run, glue, desktop } = request;
    let request =
        Submit { project, placement, exec, build, run, glue, desktop, ..Submit::default() };
    Ok(plan(broker, request).await?.terms())
}

async fn plan(broker: &Broker, request: Submit) -> Result<JobPlan, Error> {
    stillmade_jobs::plan(&broker.store, broker.config.clone(), request, None).await
}

pub async fn submit(
    broker: &Broker,
    request: Submit,
    parameters: String,
) -> Result<Submitted, Error> {
    if request.desktop.is_some() && request.request_id.is_none() {
        return Err(Error::invalid("requestId", "a desktop action needs one for its receipt"));
    }
    // The submission's digest takes a second parse of the parameters.
    let (submission, mut request) =
        threads::run(|| (Submission::of(&request, parameters), request)).await;
    enqueue(broker, submission?, request.identities.take(), plan(broker, request)).await
}

pub async fn execute(
    broker: &Broker,
    mut request: Execute,
    parameters: String,
) -> Result<Submitted, Error> {
    let request_id = request.request_id.take();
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
    let identities = request.identities.take();
    let plan = broker.store.with(|store| stillmade_jobs::placements::plan(store, request));
    enqueue(broker, submission, identities, plan).await
}

pub async fn follow(
    broker: &Broker,
    server: &mut Server<Request>,
    execution: ExecutionId,
    mode: Mode,
) -> io::Result<()> {
    let mut follower = broker.engine.follow(execution);
    if mode != Mode::More {
        server.while_connected(follower.wait()).await?;
        let update = |job| Update { job, stdout: None, stderr: None };
        return server.answer_large(async { follower.end().await.map(update) }).await;
    }
    loop {
        server.while_connected(follower.wait_for_news()).await?;
        if !server.answer_large_part(follower.next(), |it| it.job.result.is_none()).await? {
            return Ok(());
        }
    }
}

pub async fn get(broker: &Broker, execution: ExecutionId) -> Result<JobReply, Error> {
    Ok(JobReply { job: broker.engine.follow(execution).next().await?.job })
}

pub async fn cancel(
    broker: &Broker,
    server: &mut Server<Request>,
    execution: ExecutionId,
) -> io::Result<()> {
    broker.engine.cancel(execution);
    let mut follower = broker.engine.follow(execution);
    tokio::select! {
        biased;
        () = follower.wait() => {}
        error = collector::await_stuck_records(&broker.store) => return server.refuse(error).await,
    }
    let cancelled = async {
        let job = follower.end().await?;
        let outcome = job.result.as_ref().map(|it| it.conclusion.outcome);
        Ok(Cancelled { job, accepted: outcome == Some(Outcome::Succeeded) })
    };
    server.answer_large(cancelled).await
}

async fn enqueue(
    broker: &Broker,
    submission: Submission,
    identities: Option<Identities>,
    plan: impl Future<Output = Result<JobPlan, Error>>,
) -> Result<Submitted, Error> {
    let earlier = || broker.engine.find_repeat(&submission);
    if let Some(execution) = earlier().await? {
        return Ok(Submitted { execution });
    }
    let attempt = async {
        let plan = plan.await?;
        broker.engine.submit(submission.clone(), identities.unwrap_or_default(), plan).await
    };
    let execution = match attempt.await {
        Ok(execution) => execution,
        // The same request on another connection can have run meanwhile, and moved the state.
        Err(error) => earlier().await?.ok_or(error)?,
    };
    Ok(Submitted { execution })
}
