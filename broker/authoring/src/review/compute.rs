//! The gates for operations that have no display.

use std::collections::BTreeSet;

use stillmade_policy::Ceilings;
use stillmade_protocol::{
    Name,
    worker::{Error, Object, Outcome},
};

use super::{
    baseline::Trial,
    check_limits,
    comparison::{changed_ports, expect_baseline, file_at},
    consumer,
    sheet::{Gate, Sheet},
};
use crate::{
    bench::{Bench, Stop, Variation, succeeded},
    desk::{Ended, Running},
};

/// An interactive package's session has the other names.
const PLACEMENTS: [&str; 3] = ["computed", "computed-apart", "computed-without"];
const TIGHT_TASKS: u64 = 4;

struct Call<'a> {
    trial: &'a Trial,
    operation: &'a Name,
    inputs: Object,
}

pub async fn run_gates(
    bench: &mut Bench,
    sheet: &mut Sheet<'_>,
    trials: &[&Trial],
    program: &[String],
) -> Result<(), Stop> {
    let ([first, second, _], mut calls) = (PLACEMENTS, Vec::new());
    for trial in trials {
        let operation = trial.operation.as_ref().expect("only a session has none");
        calls.push(Call { trial, operation, inputs: bench.inputs(&trial.case).await? });
    }
    sheet.enter(bench, Gate::Original);
    expect_needs(bench, &calls, program).await?;
    sheet.note(Gate::Original, "each operation fails when it cannot read the original program");

    let mut results = Vec::new();
    for (index, Call { trial, operation, inputs }) in calls.iter().enumerate() {
        sheet.enter(bench, Gate::Baseline);
        let ended = bench.run(first, operation, inputs, Variation::default()).await?;
        expect_baseline(bench, trial, Some(&ended.conclusion), ended.conclusion.revision.as_ref())
            .await?;
        // A later case may outdate this result.
        if !ended.conclusion.outputs.is_empty()
            && calls[index + 1..].iter().all(|it| it.operation != *operation)
        {
            sheet.enter(bench, Gate::Consumer);
            consumer::expect_reads(bench, operation, &ended).await?;
        }
        results.push(ended);
    }
    sheet.note(Gate::Baseline, format!("{} cases of its operations agree", calls.len()));

    sheet.enter(bench, Gate::Outputs);
    let outdated = expect_variety(bench, &calls, &results).await?;
    match outdated {
        Some(_) => {
            sheet.note(
                Gate::Outputs,
                "each operation's outputs are valid, and not the same in all its cases",
            );
            sheet.note(Gate::Consumer, "another package read each operation's outputs");
        }
        None if bench.manifest.exports().next().is_some() => {}
        None => [Gate::Outputs, Gate::Consumer]
            .into_iter()
            .for_each(|it| sheet.skip(it, "the package has no outputs")),
    }

    sheet.enter(bench, Gate::Placements);
    let (Call { trial, operation, inputs }, before) = (&calls[0], bench.revision(first).await?);
    let apart = bench.run(second, operation, inputs, Variation::default()).await?.conclusion;
    expect_baseline(bench, trial, Some(&apart), apart.revision.as_ref()).await?;
    if bench.revision(first).await? != before {
        return Err(Stop::found("a job in one placement changed another"));
    }
    sheet
        .note(Gate::Placements, "a second placement starts afresh, and leaves the first as it was");

    sheet.enter(bench, Gate::Stale);
    if let Some(index) = outdated {
        consumer::expect_refused(bench, calls[index].operation, &results[index]).await?;
        sheet.note(Gate::Stale, "an outdated result cannot be connected");
    }
    let mut revisions =
        results.iter().filter_map(|it| Some(it.conclusion.revision.as_ref()?.revision));
    if let Some(revision) = revisions.find(|it| Some(*it) != before) {
        match bench
            .start(
                first,
                operation,
                inputs,
                Variation { revision: Some(revision), ..Variation::default() },
            )
            .await
        {
            Err(Error::StaleRevision { .. }) => {
                sheet.note(Gate::Stale, "a job on an earlier revision is refused")
            }
            Err(error) => return Err(error.into()),
            Ok(_) => return Err(Stop::found("a job was let in on an earlier revision")),
        }
    }
    if !sheet.has_seen(Gate::Stale) && bench.manifest.session.is_none() {
        return Err(Stop::found("no case outdates another's result or state"));
    }

    sheet.enter(bench, Gate::Cancellation);
    interrupt(bench, &calls[0], false).await?;
    sheet.note(Gate::Cancellation, "a cancelled job publishes nothing");

    sheet.enter(bench, Gate::Revocation);
    let revoked =
        Variation { grant: interrupt(bench, &calls[0], true).await?.grant, ..Variation::default() };
    match bench.start(second, operation, inputs, revoked).await {
        Err(Error::GrantRefused { .. }) => {
            sheet.note(Gate::Revocation, "revoking a grant stops its job, and refuses the next")
        }
        Err(error) => return Err(error.into()),
        Ok(_) => return Err(Stop::found("a job was let in under a revoked grant")),
    }

    sheet.enter(bench, Gate::Limits);
    let tight = Variation {
        ceilings: Some(Ceilings { tasks: Some(TIGHT_TASKS), ..Ceilings::default() }),
        ..Variation::default()
    };
    let tight = bench.start(second, operation, inputs, tight).await?.finish().await?;
    check_limits(bench, sheet, tight, TIGHT_TASKS)
}

/// Each operation is run without the program, and then in the very same way with it.
async fn expect_needs(
    bench: &mut Bench,
    calls: &[Call<'_>],
    program: &[String],
) -> Result<(), Stop> {
    let hiding =
        |paths: &[String]| Variation { hidden: Some(paths.into()), ..Variation::default() };
    let mut untried: BTreeSet<_> = calls.iter().map(|it| it.operation).collect();
    for Call { operation, inputs, .. } in calls {
        if untried.remove(operation)
            && succeeded(bench.run(PLACEMENTS[2], operation, inputs, hiding(program)).await)?
        {
            return Err(Stop::found(format!(
                "{operation} succeeds even when it cannot read the original program, so it does not use that"
            )));
        }
        bench.run(PLACEMENTS[2], operation, inputs, hiding(&[])).await?;
        if untried.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Returns a result that its operation's last one has outdated, if any operation has outputs.
async fn expect_variety(
    bench: &mut Bench,
    calls: &[Call<'_>],
    results: &[Ended],
) -> Result<Option<usize>, Stop> {
    let mut outdated = None;
    for operation in BTreeSet::from_iter(calls.iter().map(|it| it.operation)) {
        let mut own =
            Vec::from_iter((0..calls.len()).filter(|index| calls[*index].operation == operation));
        let (last, mut varied) =
            (&results[own.pop().expect("it is one of theirs")].conclusion, BTreeSet::new());
        for index in own {
            let changed = changed_ports(bench, [&results[index].conclusion, last], 0.0).await?;
            outdated = outdated.or((!changed.is_empty()).then_some(index));
            varied.extend(changed);
        }
        let is_fixed = |port: &&String| {
            varied.is_empty() || file_at(last, port).is_some() && !varied.contains(*port)
        };
        if let Some(port) = last.outputs.keys().find(is_fixed) {
            return Err(Stop::found(format!(
                "the output {port} of {operation} is the same in every case"
            )));
        }
    }
    Ok(outdated)
}

/// Stops a job as it runs. One that is too quick for that is stopped before it starts.
async fn interrupt(
    bench: &mut Bench,
    Call { operation, inputs, .. }: &Call<'_>,
    by_revoking: bool,
) -> Result<Running, Stop> {
    let placement = PLACEMENTS[1];
    for lets_it_start in [true, false] {
        let before = bench.revision(placement).await?;
        let job = bench.start(placement, operation, inputs, Variation::default()).await?;
        let mut follower = bench.desk.engine.follow(job.execution);
        while lets_it_start
            && follower
                .next()
                .await
                .is_ok_and(|it| it.job.result.is_none() && it.job.stage.as_deref() != Some("run"))
        {
        }
        match job.grant.filter(|_| by_revoking) {
            Some(grant) => bench.desk.revoke(grant).await?,
            None => job.cancel(),
        }
        let ended = job.end().await?;
        bench.witness(&ended);
        if ended.conclusion.outcome == Outcome::Cancelled {
            return match ended.conclusion.outputs.is_empty()
                && bench.revision(placement).await? == before
            {
                true => Ok(job),
                false => Err(Stop::found("a job that was stopped still published something")),
            };
        }
    }
    Err(Stop::found("a job that was stopped went on to its end"))
}
