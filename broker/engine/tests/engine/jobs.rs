//! Ordinary jobs, from their submission to their receipt.

use std::sync::Arc;

use stillmade_engine::{
    CachePolicy, Engine, JobPlan, NextStep, RunPlan, Submission, transactions::audit::check_store,
};
use stillmade_policy::DECODE;
use stillmade_protocol::{
    Digest, ExecutionId,
    worker::{CacheUse, Conclusion, Identities, Outcome},
};

use crate::{fake_supervisor::FakeSupervisor, fixtures::*};

pub async fn conclusion(engine: &Engine, job: ExecutionId) -> Conclusion {
    engine.follow(job).end().await.unwrap().result.unwrap().conclusion
}

async fn cause(engine: &Engine, job: ExecutionId) -> String {
    conclusion(engine, job).await.failure.unwrap().cause
}

async fn submit(engine: &Arc<Engine>, submission: Submission, plan: JobPlan) -> ExecutionId {
    engine.submit(submission, Identities::default(), plan).await.unwrap()
}

#[tokio::test]
async fn a_repeated_request_runs_once_and_its_output_is_stored() {
    let ((_folder, store), supervisor) = (new_store(), FakeSupervisor::start());
    let engine = supervisor.engine(&store).await;
    let submit = || submit(&engine, submission("once"), compute_plan("write hello", false));
    let (first, second) = tokio::join!(submit(), submit());
    assert_eq!(first, second);
    let end = conclusion(&engine, first).await;
    assert_eq!(store.content.read(end.files[0].sha256).unwrap(), b"hello");
    assert_eq!(supervisor.state.borrow().released, ["write hello"]);
    assert_eq!(check_store(&store).unwrap().problems, [""; 0]);
}

#[tokio::test]
async fn a_failed_command_is_named_with_its_stage() {
    let ((_folder, store), supervisor) = (new_store(), FakeSupervisor::start());
    let engine = supervisor.engine(&store).await;
    let end =
        conclusion(&engine, submit(&engine, submission("a"), compute_plan("fail", false)).await)
            .await;
    let failure = end.failure.unwrap();
    assert_eq!((end.outcome, failure.exit_code), (Outcome::Failed, Some(1)));
    assert_eq!((failure.cause.as_str(), failure.stage.as_deref()), ("exit-status", Some("run")));
}

#[tokio::test]
async fn cancelling_a_queued_job_runs_nothing_and_cancelling_a_running_one_frees_its_slot() {
    let ((_folder, store), supervisor) = (new_store(), FakeSupervisor::start());
    let engine = supervisor.engine(&store).await;
    let running = submit(&engine, submission("running"), compute_plan("wait", false)).await;
    supervisor.await_releases(1).await;
    let queued = submit(&engine, submission("queued"), compute_plan("write never", false)).await;
    let last = submit(&engine, submission("last"), compute_plan("write last", false)).await;
    for job in [queued, running] {
        engine.cancel(job);
        assert_eq!(cause(&engine, job).await, "cancelled");
    }
    assert_eq!(conclusion(&engine, last).await.outcome, Outcome::Succeeded);
    assert_eq!(supervisor.state.borrow().released, ["wait", "write last"]);
}

#[tokio::test]
async fn revoking_a_grant_stops_its_job_before_it_returns() {
    let ((_folder, store), supervisor) = (new_store(), FakeSupervisor::start());
    let (engine, plan) = (supervisor.engine(&store).await, compute_plan("wait", true));
    let grant = grant(&store, &plan);
    let job = submit(&engine, in_placement(submission("a"), "place", grant), plan).await;
    supervisor.await_releases(1).await;
    assert_eq!(engine.revoke_grant(grant).await.unwrap(), [job]);
    assert_eq!(supervisor.state.borrow().stopped, 1);
    assert_eq!(cause(&engine, job).await, "grant-revoked");
    assert!(history(&store, "place").is_empty());
}

#[tokio::test]
async fn a_later_run_decides_the_outcome_and_nothing_of_the_first_is_kept_if_it_fails() {
    let ((_folder, store), supervisor) = (new_store(), FakeSupervisor::start());
    let (engine, plan) = (supervisor.engine(&store).await, compute_plan("write unchecked", false));
    let check = Box::new(|_: &_, _| Ok(NextStep::Run(run_plan(DECODE, "fail", false).into())));
    let job =
        submit(&engine, submission("a"), job_plan(RunPlan { check, ..plan.run }, 0, None)).await;
    assert_eq!(cause(&engine, job).await, "exit-status");
    assert_eq!(supervisor.state.borrow().released, ["write unchecked", "fail"]);
    assert!(!store.content.contains(Digest::of("unchecked")));
}

#[tokio::test]
async fn jobs_with_one_cache_key_share_one_run() {
    let ((_folder, store), supervisor) = (new_store(), FakeSupervisor::start());
    let engine = supervisor.engine(&store).await;
    let caching = Some(CachePolicy { key: Digest::of("key"), usage: CacheUse::Reuse });
    let plan = || JobPlan { caching, ..compute_plan("write built", false) };
    let first = submit(&engine, submission("first"), plan()).await;
    let second = submit(&engine, submission("second"), plan()).await;
    let (first, second) = (conclusion(&engine, first).await, conclusion(&engine, second).await);
    assert_eq!((first.files.len(), &first.files), (1, &second.files));
    assert!(first.findings.cached_from.is_none() && second.findings.cached_from.is_some());
    assert_eq!(supervisor.state.borrow().released.len(), 1);
}

#[tokio::test]
async fn a_result_over_the_quota_leaves_no_bytes() {
    let ((_folder, store), supervisor) = (new_store(), FakeSupervisor::start());
    let (engine, plan) = (supervisor.engine(&store).await, compute_plan("write toolarge", true));
    put_project(&store, project(), Some(7));
    let job =
        submit(&engine, in_placement(submission("a"), "place", grant(&store, &plan)), plan).await;
    assert_eq!(cause(&engine, job).await, "storage-quota");
    assert!(!store.content.contains(Digest::of("toolarge")));
}

#[tokio::test]
async fn a_broker_whose_job_was_taken_over_can_accept_nothing() {
    let ((_folder, store), supervisor) = (new_store(), FakeSupervisor::start());
    let (old, plan) = (supervisor.engine(&store).await, compute_plan("wait", true));
    let job =
        submit(&old, in_placement(submission("a"), "place", grant(&store, &plan)), plan).await;
    supervisor.await_releases(1).await;
    let new = supervisor.engine(&store).await;
    assert_eq!(cause(&new, job).await, "broker-restarted");

    supervisor.state.send_modify(|it| (it.text, it.exit_status) = ("late".into(), Some(0)));
    assert_eq!(cause(&old, job).await, "broker-restarted");
    assert!(history(&store, "place").is_empty() && !store.content.contains(Digest::of("late")));
    let checked = check_store(&store).unwrap();
    assert_eq!((checked.receipts, checked.problems.len()), (1, 0));
}
