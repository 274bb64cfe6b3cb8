//! The gates for a session. An edit reaches the application only through its display.

use std::collections::BTreeMap;

use stillmade_policy::Ceilings;
use stillmade_protocol::{
    Name,
    worker::{Error, Object, Outcome, Revision},
};

use super::{
    baseline::Trial,
    check_limits,
    comparison::{changed_ports, expect_baseline, file_at},
    consumer,
    sheet::{Gate, Sheet},
};
use crate::{
    bench::{Bench, Sitting, Stop, Variation, succeeded},
    desk::Ended,
};

/// The placement that the cases run in, and the one that must not be affected by it.
const FIRST: &str = "first";
const SECOND: &str = "second";
/// Room for both gates, and not for a display and an application as well.
const TIGHT_TASKS: u64 = 5;

/// What a session holds at one moment.
struct View {
    revision: Revision,
    exports: BTreeMap<Name, Ended>,
}

struct Review<'a, 'b> {
    bench: &'a mut Bench,
    sheet: &'a mut Sheet<'b>,
    inputs: Object,
    tolerance: f64,
}

pub async fn run_gates(
    bench: &mut Bench,
    sheet: &mut Sheet<'_>,
    trials: &[&Trial],
    program: &[String],
) -> Result<(), Stop> {
    let inputs = bench.inputs(&trials[0].case).await?;
    let tolerance = trials.iter().filter_map(|it| it.case.tolerance).fold(0.0, f64::max);
    let mut review = Review { bench, sheet, inputs, tolerance };
    review.original(program).await?;
    let blank = review.edits(trials).await?;
    review.authority(&blank).await
}

impl Review<'_, '_> {
    fn enter(&mut self, gate: Gate) {
        self.sheet.enter(self.bench, gate);
    }

    /// The application is started with the program, and then in the very same way without it.
    async fn original(&mut self, program: &[String]) -> Result<(), Stop> {
        self.enter(Gate::Original);
        let hiding =
            |paths: &[String]| Variation { hidden: Some(paths.into()), ..Variation::default() };
        let sitting = self.bench.open("with", &self.inputs, hiding(&[])).await?;
        self.bench.await_window(&sitting).await?;
        // If it cannot save at all, that is for the next gate to say.
        let saves = succeeded(self.bench.save(&sitting).await)?;
        self.bench.discard(&sitting).await?;
        let without = async {
            let sitting = self.bench.open("without", &self.inputs, hiding(program)).await?;
            if saves {
                self.bench.save(&sitting).await?;
            }
            Ok(self.bench.discard(&sitting).await?)
        };
        if succeeded(without.await)? {
            return Err(Stop::found(
                "its adapter answers even when it cannot read the original program, so that is not running",
            ));
        }
        self.sheet.note(
            Gate::Original,
            "the session shows a window, and fails when it cannot read the original program",
        );
        Ok(())
    }

    /// Each recording has a session of its own, from the last one's save. Returns how the first began.
    async fn edits(&mut self, trials: &[&Trial]) -> Result<View, Stop> {
        let (mut blank, mut last) = (None, None::<View>);
        for group in trials.chunk_by(|_, next| next.recording.is_none()) {
            let gate = if last.is_none() { Gate::Edit } else { Gate::Restore };
            self.enter(gate);
            let sitting = self.bench.open(FIRST, &self.inputs, Variation::default()).await?;
            let before = self.view(&sitting).await?;
            if let Some(last) = &last
                && !self.is_same(last, &before).await?
            {
                return Err(Stop::found("a new session does not show what the last one saved"));
            }
            self.bench
                .play(&sitting, group[0].recording.as_ref().expect("each group starts with one"))
                .await?;
            let edited = self.bench.save(&sitting).await?;
            if edited.saved.state == before.revision.saved.state {
                return Err(Stop::found(format!(
                    "the edit of case {} did not change the saved document",
                    group[0].number
                )));
            }
            let after = self.examine(&sitting, group, &before, edited).await?;
            self.bench.discard(&sitting).await?;
            if !self.sheet.has_seen(gate) {
                self.sheet.note(gate, match gate {
                    Gate::Edit => "recorded input changed the saved document",
                    _ => "a new session shows the saved edit, and a second edit changed the document again",
                });
            }
            (blank, last) = (blank.or(Some(before)), Some(after));
        }
        self.sheet.note(Gate::Baseline, format!("{} cases of its session agree", trials.len()));
        if self.bench.manifest.exports().next().is_some() {
            self.sheet.note(Gate::Outputs, "its exports decode, and change with each edit");
            self.sheet.note(Gate::Consumer, "another package read each export");
        } else if !self.sheet.has_seen(Gate::Outputs) {
            [Gate::Outputs, Gate::Consumer]
                .into_iter()
                .for_each(|it| self.sheet.skip(it, "the package has no outputs"));
        }
        Ok(blank.expect("there is a case"))
    }

    /// Puts what follows one edit through its cases.
    async fn examine(
        &mut self,
        sitting: &Sitting,
        group: &[&Trial],
        before: &View,
        edited: Revision,
    ) -> Result<View, Stop> {
        let mut after = View { revision: edited, exports: BTreeMap::new() };
        for (operation, earlier) in &before.exports {
            self.enter(Gate::Outputs);
            let ended = self.bench.export(sitting, operation).await?;
            let changed =
                changed_ports(self.bench, [&earlier.conclusion, &ended.conclusion], 0.0).await?;
            let is_fixed = |port: &&String| {
                changed.is_empty()
                    || file_at(&ended.conclusion, port).is_some() && !changed.contains(port)
            };
            let is_shown_here = group.iter().any(|it| it.operation.as_ref() == Some(operation));
            if let Some(port) =
                ended.conclusion.outputs.keys().find(is_fixed).filter(|_| is_shown_here)
            {
                return Err(Stop::found(format!(
                    "the output {port} of {operation} did not change with the edit of case {}",
                    group[0].number
                )));
            }
            self.enter(Gate::Consumer);
            consumer::expect_reads(self.bench, operation, &ended).await?;
            after.exports.insert(operation.clone(), ended);
        }
        self.enter(Gate::Baseline);
        for trial in group {
            let exported = trial.operation.as_ref().map(|it| &after.exports[it].conclusion);
            expect_baseline(self.bench, trial, exported, Some(&after.revision)).await?;
        }
        Ok(after)
    }

    async fn authority(&mut self, blank: &View) -> Result<(), Stop> {
        self.enter(Gate::Placements);
        let current = self.bench.revision(FIRST).await?;
        let sitting = self.bench.open(SECOND, &self.inputs, Variation::default()).await?;
        let apart = self.view(&sitting).await?;
        if !self.is_same(blank, &apart).await? || self.bench.revision(FIRST).await? != current {
            return Err(Stop::found("a second placement does not start as the first one did"));
        }
        self.sheet.note(
            Gate::Placements,
            "a second placement's session starts afresh, and leaves the first as it was",
        );

        self.enter(Gate::Stale);
        for (operation, outdated) in &blank.exports {
            consumer::expect_refused(self.bench, operation, outdated).await?;
        }
        let earlier = Variation { revision: Some(blank.revision.revision), ..Variation::default() };
        match self.bench.request_session(FIRST, &self.inputs, earlier).await {
            Err(Error::StaleRevision { .. }) => self.sheet.note(
                Gate::Stale,
                "an outdated export, and a session on an earlier revision, are refused",
            ),
            Err(error) => return Err(error.into()),
            Ok(_) => return Err(Stop::found("a session was let in on an earlier revision")),
        }

        self.enter(Gate::Cancellation);
        let current = self.bench.revision(SECOND).await?;
        let cancelled = self.bench.discard(&sitting).await?;
        if cancelled.conclusion.outcome != Outcome::Cancelled
            || self.bench.revision(SECOND).await? != current
        {
            return Err(Stop::with_evidence(
                "a cancelled session did not end as such",
                cancelled.evidence(),
            ));
        }
        self.sheet.note(Gate::Cancellation, "a cancelled session publishes nothing");

        self.enter(Gate::Revocation);
        let sitting = self.bench.open(SECOND, &self.inputs, Variation::default()).await?;
        self.bench.desk.revoke(sitting.job.grant.expect("a session has one")).await?;
        let revoked = self.bench.await_end(&sitting).await?;
        let again = Variation { grant: sitting.job.grant, ..Variation::default() };
        let is_refused = matches!(
            self.bench.request_session(SECOND, &self.inputs, again).await,
            Err(Error::GrantRefused { .. })
        );
        if revoked.cause() != Some("grant-revoked")
            || !is_refused
            || self.bench.revision(SECOND).await? != current
        {
            return Err(Stop::with_evidence("a session outlived its grant", revoked.evidence()));
        }
        self.sheet
            .note(Gate::Revocation, "revoking a grant ends its session, and refuses the next");

        self.enter(Gate::Limits);
        let tight = Variation {
            ceilings: Some(Ceilings { tasks: Some(TIGHT_TASKS), ..Ceilings::default() }),
            ..Variation::default()
        };
        let sitting = self.bench.request_session(SECOND, &self.inputs, tight).await?;
        sitting.await_start().await;
        sitting.job.cancel();
        check_limits(self.bench, self.sheet, sitting.job.end().await?, TIGHT_TASKS)
    }

    async fn view(&mut self, sitting: &Sitting) -> Result<View, Stop> {
        self.bench.await_window(sitting).await?;
        let (manifest, mut view) = (
            self.bench.manifest.clone(),
            View { revision: self.bench.save(sitting).await?, exports: BTreeMap::new() },
        );
        for (operation, _) in manifest.exports() {
            view.exports.insert(operation.clone(), self.bench.export(sitting, operation).await?);
        }
        Ok(view)
    }

    /// Documents often hold the time of their saving, so exports decide where there are any.
    async fn is_same(&mut self, first: &View, second: &View) -> Result<bool, Error> {
        for (first, second) in first.exports.values().zip(second.exports.values()) {
            if !changed_ports(self.bench, [&first.conclusion, &second.conclusion], self.tolerance)
                .await?
                .is_empty()
            {
                return Ok(false);
            }
        }
        Ok(!first.exports.is_empty() || first.revision.saved.state == second.revision.saved.state)
    }
}
