//! Runs the gates for compute operations, which have no display.

use std::collections::BTreeSet;

use stillmade_protocol::{
    Name,
    worker::{Error, Object, Outcome},
};

use super::{
    baseline::CheckedCase,
    comparison::{changed_ports, expect_baseline, file_at},
    consumer,
    gates::{Gate, GateResults},
    limits::check_limits,
};
use crate::{
    client::{EndedJob, JobHandle},
    test_project::{JobOptions, TestError, TestProject, ensure, succeeded},
};

/// These names differ from those in `interactive`, because one package can have both operations and a
/// session.
const PLACEMENTS: [&str; 3] = ["computed", "computed-apart", "computed-without"];
const TIGHT_TASKS: u64 = 4;

struct Call<'a> {
    checked: &'a CheckedCase,
    operation: &'a Name,
    inputs: Object,
}

pub async fn run_gates(
    project: &mut TestProject,
    gates: &mut GateResults<'_>,
    cases: &[&CheckedCase],
    program: &[String],
) -> Result<(), TestError> {
    let ([first, second, _], mut calls) = (PLACEMENTS, Vec::new());
    for checked in cases {
        let operation = checked.operation.as_ref().expect("a compute case has an operation");
        calls.push(Call { checked, operation, inputs: project.inputs(&checked.case).await? });
    }
    gates.enter(project, Gate::Original);
    expect_original_needed(project, &calls, program).await?;
    gates.note(Gate::Original, "each operation fails when it cannot read the original program");

    let mut results = Vec::new();
    for (index, Call { checked, operation, inputs }) in calls.iter().enumerate() {
        gates.enter(project, Gate::Baseline);
        let ended = project.run(first, operation, inputs, JobOptions::default()).await?;
        let end = &ended.conclusion;
        expect_baseline(project, checked, Some(end), end.revision.as_ref()).await?;
        // Only an operation's last result is connected, because a later case may outdate an earlier
        // result.
        if !end.outputs.is_empty() && calls[index + 1..].iter().all(|it| it.operation != *operation)
        {
            gates.enter(project, Gate::Consumer);
            consumer::expect_reads(project, operation, &ended).await?;
        }
        results.push(ended);
    }
    gates.note(Gate::Baseline, format!("{} cases of its operations agree", calls.len()));

    gates.enter(project, Gate::Outputs);
    let outdated = expect_outputs_differ(project, &calls, &results).await?;
    match outdated {
        Some(_) => {
            gates.note(
                Gate::Outputs,
                "each operation's outputs are valid, and not the same in all its cases",
            );
            gates.note(Gate::Consumer, "another package read each operation's outputs");
        }
        None if project.manifest.exports().next().is_some() => {}
        None => gates.skip(&[Gate::Outputs, Gate::Consumer], "the package has no outputs"),
    }

    gates.enter(project, Gate::Placements);
    let (Call { checked, operation, inputs }, before) = (&calls[0], project.revision(first).await?);
    let apart = project.run(second, operation, inputs, JobOptions::default()).await?.conclusion;
    expect_baseline(project, checked, Some(&apart), apart.revision.as_ref()).await?;
    let is_untouched = project.revision(first).await? == before;
    ensure(is_untouched, "a job in one placement changed another")?;
    gates
        .note(Gate::Placements, "a second placement starts afresh, and leaves the first as it was");

    gates.enter(project, Gate::Stale);
    if let Some(index) = outdated {
        consumer::expect_refused(project, calls[index].operation, &results[index]).await?;
        gates.note(Gate::Stale, "an outdated result cannot be connected");
    }
    let mut revisions =
        results.iter().filter_map(|it| Some(it.conclusion.revision.as_ref()?.revision));
    if let Some(revision) = revisions.find(|it| Some(*it) != before) {
        let earlier = JobOptions { revision: Some(revision), ..JobOptions::default() };
        match project.start(first, operation, inputs, earlier).await {
            Err(Error::StaleRevision { .. }) => {
                gates.note(Gate::Stale, "a job on an earlier revision is refused")
            }
            Err(error) => return Err(error.into()),
            Ok(_) => return Err(TestError::package("a job was let in on an earlier revision")),
        }
    }
    let is_testable = gates.has_seen(Gate::Stale) || project.manifest.session.is_some();
    ensure(is_testable, "no case outdates another's result or state")?;

    gates.enter(project, Gate::Cancellation);
    interrupt(project, &calls[0], false).await?;
    gates.note(Gate::Cancellation, "a cancelled job publishes nothing");

    gates.enter(project, Gate::Revocation);
    let revoked = JobOptions {
        grant: interrupt(project, &calls[0], true).await?.grant,
        ..JobOptions::default()
    };
    match project.start(second, operation, inputs, revoked).await {
        Err(Error::GrantRefused { .. }) => {
            gates.note(Gate::Revocation, "revoking a grant stops its job, and refuses the next")
        }
        Err(error) => return Err(error.into()),
        Ok(_) => return Err(TestError::package("a job was let in under a revoked grant")),
    }

    gates.enter(project, Gate::Limits);
    let tight = JobOptions::with_task_limit(TIGHT_TASKS);
    let tight = project.start(second, operation, inputs, tight).await?.finish().await?;
    check_limits(project, gates, tight, TIGHT_TASKS)
}

/// Runs each operation with the original program hidden, which must fail, and then the same way with
/// nothing hidden.
async fn expect_original_needed(
    project: &mut TestProject,
    calls: &[Call<'_>],
    program: &[String],
) -> Result<(), TestError> {
    let mut untried: BTreeSet<_> = calls.iter().map(|it| it.operation).collect();
    for Call { operation, inputs, .. } in calls {
        if untried.remove(operation)
            && succeeded(
                project.run(PLACEMENTS[2], operation, inputs, JobOptions::hiding(program)).await,
            )?
        {
            return Err(TestError::package(format!(
                "{operation} succeeds even when it cannot read the original program, so it does not use that"
            )));
        }
        project.run(PLACEMENTS[2], operation, inputs, JobOptions::hiding(&[])).await?;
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
    calls: &[Call<'_>],
    results: &[EndedJob],
) -> Result<Option<usize>, TestError> {
    let mut outdated = None;
    for operation in BTreeSet::from_iter(calls.iter().map(|it| it.operation)) {
        let mut own =
            Vec::from_iter((0..calls.len()).filter(|index| calls[*index].operation == operation));
        let (last, mut varied) =
            (&results[own.pop().expect("every operation has a call")].conclusion, BTreeSet::new());
        for index in own {
            let changed = changed_ports(project, [&results[index].conclusion, last], 0.0).await?;
            outdated = outdated.or((!changed.is_empty()).then_some(index));
            varied.extend(changed);
        }
        let is_fixed = |port: &&String| {
            varied.is_empty() || file_at(last, port).is_some() && !varied.contains(*port)
        };
        if let Some(port) = last.outputs.keys().find(is_fixed) {
            return Err(TestError::package(format!(
                "the output {port} of {operation} is the same in every case"
            )));
        }
    }
    Ok(outdated)
}

/// Stops a running job. If the job ends too quickly for that, a second job is stopped before it starts.
async fn interrupt(
    project: &mut TestProject,
    Call { operation, inputs, .. }: &Call<'_>,
    by_revoking: bool,
) -> Result<JobHandle, TestError> {
    let placement = PLACEMENTS[1];
    for lets_it_start in [true, false] {
        let before = project.revision(placement).await?;
        let job = project.start(placement, operation, inputs, JobOptions::default()).await?;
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
                ended.conclusion.outputs.is_empty() && project.revision(placement).await? == before;
            ensure(is_clean, "a job that was stopped still published something")?;
            return Ok(job);
        }
    }
    Err(TestError::package("a job that was stopped went on to its end"))
}
