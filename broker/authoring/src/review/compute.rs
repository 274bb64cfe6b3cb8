//! Runs the gates for compute operations, which have no display.

use std::{collections::BTreeSet, time::Duration};

use stillmade_protocol::{
    Name,
    worker::{Error, GateVerdict, Object, Outcome},
};
use tokio::time::timeout;

use super::{
    baseline::CheckedCase,
    comparison::{EXACT, changed_ports, expect_baseline, fixed_port},
    consumer,
    gates::{GateId, ReviewRun},
    inputs,
    limits::check_limits,
};
use crate::{
    client::{FinishedJob, JobGuard},
    port_values::outputs_of,
    test_project::{TestError, TestJob, TestProject, ensure, ensure_refused, succeeded},
};

/// The cases run in the first placement, and must not affect the second. These names differ from those
/// in `interactive`, because one package can have both operations and a session.
const FIRST: &str = "computed";
const SECOND: &str = "computed-apart";
const WITH_HIDING: &str = "computed-without";
/// Reviews run one at a time, so the many runs with varied inputs must not go on for ever.
const VARYING_TIME: Duration = Duration::from_mins(30);
const TIGHT_TASKS: u64 = 4;

/// A case whose input files have been imported.
struct ReadyCase<'a> {
    checked: &'a CheckedCase,
    operation: &'a Name,
    inputs: Object,
}

pub async fn run_gates(review: &mut ReviewRun<'_>, all: &[&CheckedCase]) -> Result<(), TestError> {
    let mut cases = Vec::new();
    for checked in all {
        let operation = &checked.operation;
        let inputs = review.project.inputs(operation, &checked.inputs).await?;
        cases.push(ReadyCase { checked, operation, inputs });
    }
    review.enter(GateId::Original);
    expect_original_needed(review, &cases).await?;
    review.note("each operation fails when it cannot read the original program");

    let mut results = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        review.enter(GateId::Baseline);
        let ended = run_case(review.project, case, FIRST).await?;
        // Only an operation's last result is connected, because a later case may outdate an earlier
        // result.
        let is_last = cases[index + 1..].iter().all(|it| it.operation != case.operation);
        if is_last && !ended.conclusion.outputs.is_empty() {
            review.enter(GateId::Consumer);
            consumer::expect_reads(review.project, case.operation, &ended).await?;
        }
        results.push(ended);
    }
    review.note_for(GateId::Baseline, format!("{} cases of its operations agree", cases.len()));

    review.enter(GateId::Outputs);
    let outdated = expect_outputs_differ(review.project, &cases, &results).await?;
    if outdated.is_some() {
        review.note("each operation's outputs are valid, and not the same in all its cases");
        review.note_for(GateId::Consumer, "another package read each operation's outputs");
    } else if review.project.manifest.exports().next().is_none() {
        review.skip(&[GateId::Outputs, GateId::Consumer], "the package has no outputs");
    }

    review.enter(GateId::Inputs);
    match timeout(VARYING_TIME, inputs::run_gate(review, all)).await {
        Ok(passed) => passed?,
        Err(_) => {
            let minutes = VARYING_TIME.as_secs() / 60;
            let gap =
                format!("varying the inputs took over {minutes} minutes; put quicker cases first");
            review.decide(GateId::Inputs, GateVerdict::Lacking, &gap);
        }
    }

    review.enter(GateId::Placements);
    let (case, current) = (&cases[0], review.project.revision(FIRST).await?);
    run_case(review.project, case, SECOND).await?;
    let is_untouched = review.project.revision(FIRST).await? == current;
    ensure(is_untouched, "a job in one placement changed another")?;
    review.note("a second placement starts afresh, and leaves the first as it was");

    review.enter(GateId::Stale);
    if let Some(index) = outdated {
        consumer::expect_refused(review.project, cases[index].operation, &results[index]).await?;
        review.note("an outdated result cannot be connected");
    }
    let mut revisions = results.iter().filter_map(|it| it.conclusion.revision.as_ref());
    if let Some(earlier) = revisions.find(|it| Some(it.revision) != current) {
        let job = TestJob { revision: Some(earlier.revision), ..TestJob::new(FIRST, &case.inputs) };
        let started = review.project.start(case.operation, job).await;
        let detail = "a job was let in on an earlier revision";
        ensure_refused(started, |it| matches!(it, Error::StaleRevision { .. }), detail)?;
        review.note("a job on an earlier revision is refused");
    }
    let is_testable = review.has_seen(GateId::Stale) || review.project.manifest.session.is_some();
    ensure(is_testable, "no case outdates another's result or state")?;

    review.enter(GateId::Cancellation);
    interrupt(review.project, case, false).await?;
    review.note("a cancelled job publishes nothing");

    review.enter(GateId::Revocation);
    let grant = interrupt(review.project, case, true).await?.grant;
    let revoked = TestJob { grant, ..TestJob::new(SECOND, &case.inputs) };
    let started = review.project.start(case.operation, revoked).await;
    let detail = "a job was let in under a revoked grant";
    ensure_refused(started, |it| matches!(it, Error::GrantRefused { .. }), detail)?;
    review.note("revoking a grant stops its job, and refuses the next");

    review.enter(GateId::Limits);
    let tight = TestJob::new(SECOND, &case.inputs).with_task_limit(TIGHT_TASKS);
    let tight = review.project.start(case.operation, tight).await?.finish().await?;
    check_limits(review, tight, TIGHT_TASKS)
}

/// Runs a case, and compares its result with the baseline.
async fn run_case(
    project: &mut TestProject,
    case: &ReadyCase<'_>,
    placement: &str,
) -> Result<FinishedJob, TestError> {
    let ended = project.run(case.operation, TestJob::new(placement, &case.inputs)).await?;
    let end = &ended.conclusion;
    expect_baseline(project, case.checked, Some(end), end.revision.as_ref()).await.map(|()| ended)
}

/// Runs each operation with the original program hidden, which must fail, and then the same way with
/// nothing hidden.
async fn expect_original_needed(
    review: &mut ReviewRun<'_>,
    cases: &[ReadyCase<'_>],
) -> Result<(), TestError> {
    let mut untried: BTreeSet<_> = cases.iter().map(|it| it.operation).collect();
    for ReadyCase { operation, inputs, .. } in cases {
        let hiding = |paths| TestJob::new(WITH_HIDING, inputs).hiding(paths);
        if untried.remove(operation) {
            let without = review.project.run(operation, hiding(review.program)).await;
            let fault = "succeeds even when it cannot read the original program";
            ensure(!succeeded(without)?, format!("{operation} {fault}, so it does not use that"))?;
        }
        review.project.run(operation, hiding(&[])).await?;
        if untried.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Checks that each operation's outputs differ between cases. Returns the index of a result that a
/// later one has outdated, if any operation has outputs.
async fn expect_outputs_differ(
    project: &mut TestProject,
    cases: &[ReadyCase<'_>],
    results: &[FinishedJob],
) -> Result<Option<usize>, TestError> {
    let mut outdated = None;
    for operation in BTreeSet::from_iter(cases.iter().map(|it| it.operation)) {
        let mut own = (0..cases.len()).filter(|index| cases[*index].operation == operation);
        let last =
            &outputs_of(&results[own.next_back().expect("every operation has a case")].conclusion);
        let mut varied = Vec::new();
        for index in Vec::from_iter(own) {
            let changed =
                changed_ports(project, [&outputs_of(&results[index].conclusion), last], EXACT)
                    .await?;
            outdated = outdated.or((!changed.is_empty()).then_some(index));
            varied.extend(changed);
        }
        if let Some(port) = fixed_port(last, &varied) {
            let detail = format!("the output {port} of {operation} is the same in every case");
            return Err(TestError::package(detail));
        }
    }
    Ok(outdated)
}

/// Stops a running job. If the job ends too quickly for that, a second job is stopped before it starts.
async fn interrupt(
    project: &mut TestProject,
    case: &ReadyCase<'_>,
    by_revoking: bool,
) -> Result<JobGuard, TestError> {
    for lets_it_start in [true, false] {
        let before = project.revision(SECOND).await?;
        let job = project.start(case.operation, TestJob::new(SECOND, &case.inputs)).await?;
        let mut follower = project.client.engine.follow(job.execution);
        while lets_it_start && let Ok(update) = follower.next().await {
            if update.job.result.is_some() || update.job.stage.as_deref() == Some("run") {
                break;
            }
        }
        match job.grant.filter(|_| by_revoking) {
            Some(grant) => project.client.revoke(grant).await?,
            None => job.cancel(),
        }
        let ended = job.end().await?;
        project.record_job(&ended);
        if ended.conclusion.outcome == Outcome::Cancelled {
            let is_clean =
                ended.conclusion.outputs.is_empty() && project.revision(SECOND).await? == before;
            ensure(is_clean, "a job that was stopped still published something")?;
            return Ok(job);
        }
    }
    Err(TestError::package("a job that was stopped went on to its end"))
}
