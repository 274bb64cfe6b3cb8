//! Runs the gates on a package, and has the report signed. It trusts nothing that a plan says.
//!
//! `baseline` says what there is to compare with, `compute` and `interactive` put each kind of
//! package through its gates, and `sheet` keeps the score.

pub mod baseline;
mod comparison;
mod compute;
mod consumer;
mod interactive;
mod program;
mod sheet;

use std::collections::BTreeSet;

use serde_json::json;
use stillmade_engine::ledger::{attested, expect_reviewable};
use stillmade_policy::{COMPUTE, INTERACTIVE, Limits};
use stillmade_protocol::{
    Digest, Name,
    worker::{Baseline, BuildReport, Error, Review, ReviewReport},
};
use stillmade_receipt::{Bindings, Claim, digest};
use stillmade_store::Dossier;

use self::{
    baseline::Trial,
    sheet::{Gate, Sheet},
};
use crate::{
    bench::{Bench, Stop},
    desk::{Desk, Ended},
};

pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

pub async fn review(
    desk: &Desk,
    package: Digest,
    given: Option<Baseline>,
    progress: Progress<'_>,
) -> Result<Review, Error> {
    let mut bench = Bench::new(desk, package).await?;
    let reviewed = conduct(&mut bench, given, progress).await;
    bench.clear().await.and(reviewed)
}

async fn conduct(
    bench: &mut Bench,
    given: Option<Baseline>,
    progress: Progress<'_>,
) -> Result<Review, Error> {
    let (desk, package, manifest) = (bench.desk.clone(), bench.package, bench.manifest.clone());
    let (dossier, trials, build, program) = desk
        .store(move |store| -> Result<_, Error> {
            let (dossier, build) = store.read(|records| -> Result<_, Error> {
                expect_reviewable(records, package)?;
                let build =
                    manifest.build.map(|it| attested(records, "manifest.build", it)).transpose()?;
                let mut dossier = records.dossier(package)?.unwrap_or_default();
                if let Some(tree) = build.as_ref().and_then(|it| it.findings.report.as_ref()?.tree)
                {
                    dossier.install_tree = records.is_stored(tree)?.then_some(tree);
                }
                Ok((dossier, build))
            })?;
            let dossier = Dossier { baseline: given.or(dossier.baseline), ..dossier };
            let mut trials = Vec::new();
            if let Some(baseline) = &dossier.baseline {
                trials =
                    baseline::trials(&manifest, baseline).map_err(|it| it.within("baseline"))?;
                baseline::load_recordings(store, baseline)?
                    .into_iter()
                    .zip(&mut trials)
                    .for_each(|(it, trial)| trial.recording = it);
            }
            let program = program::find(store, package, &dossier, build.as_ref())?;
            Ok((dossier, trials, build, program))
        })
        .await?;

    let (manifest, mut sheet) = (bench.manifest.clone(), Sheet::new(progress));
    let built = build.as_ref().and_then(|it| it.findings.report.as_ref());
    for (gate, lack) in baseline::lacks(&manifest, &trials) {
        sheet.lack(gate, lack);
    }
    if program.is_empty() {
        sheet.lack(Gate::Original, "no file of the package comes from a build, so the baseline must name the original program".into());
    }
    let evidence = match run_gates(bench, &mut sheet, &trials, &program, built).await {
        Ok(()) => None,
        Err(Stop::Found(finding)) => {
            sheet.fail(bench, finding.detail);
            finding.evidence
        }
        Err(Stop::Trouble(error)) => return Err(error),
    };

    let (exercised, mut not_exercised) =
        coverage(bench, &dossier, if sheet.has_passed(Gate::Baseline) { &trials } else { &[] });
    not_exercised.extend(dossier.left_out.iter().cloned());
    let absent =
        built.iter().flat_map(|it| &it.features).filter(|it| !it.found && it.kind != "header");
    not_exercised.extend(
        absent.map(|it| format!("the {} {:?}, which the build did not find", it.kind, it.name)),
    );
    let gates = sheet.into_gates();
    let report = ReviewReport {
        // The ledger decides this, from the gates.
        admitted: false,
        baseline: dossier.baseline.as_ref().map(digest),
        method: dossier.baseline.as_ref().map(|it| it.method.clone()),
        program,
        gates,
        exercised,
        not_exercised,
    };
    let request = digest(&json!({"package": package, "baseline": report.baseline}));
    let bindings = Bindings {
        package: Some(package),
        build: manifest.build,
        source: build.and_then(|it| it.bindings.source),
        ..Bindings::new(
            Claim::Admission,
            &manifest.profile,
            bench.runtime,
            [request, digest(&dossier.baseline), digest(&json!({}))],
        )
    };
    // A review that fails revokes an admission, and so stops the jobs that relied on it.
    desk.engine
        .change(None, move |ledger| ledger.sign_review(&bindings, report, evidence, dossier))
        .await
}

async fn run_gates(
    bench: &mut Bench,
    sheet: &mut Sheet<'_>,
    trials: &[Trial],
    program: &[String],
    built: Option<&BuildReport>,
) -> Result<(), Stop> {
    sheet.enter(bench, Gate::Build);
    match built {
        None => sheet.skip(Gate::Build, "the package names no build"),
        Some(report) if report.probe => {
            return Err(Stop::found(format!(
                "its build is a probe: {}",
                report.probe_reasons.join("; ")
            )));
        }
        Some(_) => sheet.pass(
            Gate::Build,
            "it was built from a complete source, and lacks nothing that was not declared",
        ),
    }
    if bench.manifest.session.is_none() {
        [Gate::Edit, Gate::Restore]
            .into_iter()
            .for_each(|it| sheet.skip(it, "a compute package has no display"));
    }
    if sheet.lacks_something() {
        return Ok(());
    }
    let (of_session, of_operations): (Vec<_>, Vec<_>) =
        trials.iter().partition(|it| it.is_for_session);
    if !of_operations.is_empty() {
        compute::run_gates(bench, sheet, &of_operations, program).await?;
    }
    if !of_session.is_empty() {
        interactive::run_gates(bench, sheet, &of_session, program).await?;
    }
    sheet.settle(bench);
    Ok(())
}

/// `tight` ran with so few tasks that it must have met that limit, or stayed within it.
fn check_limits(
    bench: &mut Bench,
    sheet: &mut Sheet,
    tight: Ended,
    tasks: u64,
) -> Result<(), Stop> {
    let is_a_profiles = |it: &Limits| {
        [COMPUTE, INTERACTIVE]
            .iter()
            .any(|profile| Limits { wall_seconds: it.wall_seconds, ..profile.limits } == *it)
    };
    let measures = std::mem::take(&mut bench.measures);
    for (limits, usage) in &measures {
        if !is_a_profiles(limits)
            || usage.peak_memory_bytes > limits.memory_bytes
            || usage.peak_tasks > limits.tasks
        {
            return Err(Stop::found("a job was outside the limits of its profile"));
        }
    }
    bench.receipts.push(tight.receipt);
    let stayed_within = tight.limits.is_some_and(|it| it.tasks == tasks)
        && tight.conclusion.usage.is_some_and(|it| it.peak_tasks <= tasks);
    let how = match tight.cause() {
        Some("task-limit") => "was ended by that limit",
        _ if stayed_within => "stayed within it",
        _ => {
            return Err(Stop::with_evidence(
                format!("a limit of {tasks} tasks was not seen to hold"),
                tight.evidence(),
            ));
        }
    };
    let memory = measures.iter().map(|(_, it)| it.peak_memory_bytes).max().unwrap_or(0) >> 20;
    let count = measures.len();
    sheet.note(Gate::Limits, format!("{count} runs had their profile's limits, and used at most {memory} MiB; one that was allowed {tasks} tasks {how}"));
    Ok(())
}

/// What the trials showed of the package, and what they did not.
fn coverage(bench: &Bench, dossier: &Dossier, trials: &[Trial]) -> (Vec<String>, Vec<String>) {
    let tried: BTreeSet<_> = trials.iter().filter_map(|it| it.operation.as_ref()).collect();
    let mut items = Vec::new();
    for (name, operations) in &dossier.features {
        let through = match Vec::from_iter(operations.iter().map(Name::as_str)).join(", ") {
            list if list.is_empty() => list,
            list => format!(", as far as {list} can show it"),
        };
        items.push((
            // Only the operations were observed. The name is the plan's word for them.
            format!("the plan's feature {name}{through}"),
            !operations.is_empty() && operations.iter().all(|it| tried.contains(it)),
        ));
    }
    for (name, operation) in bench.manifest.operations() {
        let is_session = operation.kind == stillmade_package::Kind::Session;
        let own = || {
            trials.iter().filter(move |it| {
                if is_session { it.is_for_session } else { it.operation.as_ref() == Some(name) }
            })
        };
        let what = if is_session { "the session".into() } else { format!("the operation {name}") };
        items.push((what.clone(), own().next().is_some()));
        for (port, _) in
            operation.inputs.iter().filter(|_| operation.kind != stillmade_package::Kind::Export)
        {
            items.push((format!("the input {port} of {what}"), own().any(|it| it.gives(port))));
        }
        for (port, _) in operation.outputs.iter() {
            let expected = BTreeSet::from_iter(own().filter_map(|it| it.expectation(port)));
            items.push((format!("the output {port} of {what}"), !expected.is_empty()));
            // A session's exports are seen to change by themselves.
            if expected.len() == 1 && operation.kind == stillmade_package::Kind::Compute {
                items.push((format!("a second value of the output {port} of {what}"), false));
            }
        }
    }
    if bench.manifest.session.is_some() {
        items.push((
            "whatever in the application's interface the recordings do not use".into(),
            false,
        ));
    }
    let those =
        |wanted| items.iter().filter(|(_, it)| *it == wanted).map(|(it, _)| it.clone()).collect();
    (those(true), those(false))
}
