//! Runs the gates for a session. The review edits a document only as a person would, through the
//! display.

use std::collections::BTreeMap;

use stillmade_domain::Cause;
use stillmade_protocol::{
    Name,
    worker::{Error, Object, Outcome, Revision},
};

use super::{
    baseline::CheckedCase,
    comparison::{changed_ports, expect_baseline, file_at},
    consumer,
    gates::{Gate, GateResults},
    limits::check_limits,
};
use crate::{
    client::EndedJob,
    test_project::{JobOptions, TestError, TestProject, TestSession, ensure, succeeded},
};

/// The cases run in the first placement, and must not affect the second.
const FIRST: &str = "first";
const SECOND: &str = "second";
/// This many tasks let the sandbox start, but are too few for a display and an application.
const TIGHT_TASKS: u64 = 5;

/// A session's saved state and exports at one moment.
struct Snapshot {
    revision: Revision,
    exports: BTreeMap<Name, EndedJob>,
}

struct SessionReview<'a, 'b> {
    project: &'a mut TestProject,
    gates: &'a mut GateResults<'b>,
    inputs: Object,
    tolerance: f64,
}

pub async fn run_gates(
    project: &mut TestProject,
    gates: &mut GateResults<'_>,
    cases: &[&CheckedCase],
    program: &[String],
) -> Result<(), TestError> {
    let inputs = project.inputs(&cases[0].case).await?;
    let tolerance = cases.iter().filter_map(|it| it.case.tolerance).fold(0.0, f64::max);
    let mut review = SessionReview { project, gates, inputs, tolerance };
    review.check_original(program).await?;
    let blank = review.check_edits(cases).await?;
    review.check_isolation(&blank).await
}

impl SessionReview<'_, '_> {
    fn enter(&mut self, gate: Gate) {
        self.gates.enter(self.project, gate);
    }

    /// Starts the application with nothing hidden, and then the same way with the original program
    /// hidden, which must fail.
    async fn check_original(&mut self, program: &[String]) -> Result<(), TestError> {
        self.enter(Gate::Original);
        let session = self.project.open("with", &self.inputs, JobOptions::hiding(&[])).await?;
        self.project.await_window(&session).await?;
        // An application that cannot save at all is reported by the edit gate, and not by this gate.
        let saves = succeeded(self.project.save(&session).await)?;
        self.project.discard(&session).await?;
        let without = async {
            let session =
                self.project.open("without", &self.inputs, JobOptions::hiding(program)).await?;
            if saves {
                self.project.save(&session).await?;
            }
            Ok(self.project.discard(&session).await?)
        };
        if succeeded(without.await)? {
            return Err(TestError::package(
                "its adapter answers even when it cannot read the original program, so that is not running",
            ));
        }
        self.gates.note(
            Gate::Original,
            "the session shows a window, and fails when it cannot read the original program",
        );
        Ok(())
    }

    /// Plays each recording in a new session that opens the previous session's save. Returns the
    /// snapshot from before the first edit.
    async fn check_edits(&mut self, cases: &[&CheckedCase]) -> Result<Snapshot, TestError> {
        let (mut blank, mut last) = (None, None::<Snapshot>);
        for group in cases.chunk_by(|_, next| next.recording.is_none()) {
            let gate = if last.is_none() { Gate::Edit } else { Gate::Restore };
            self.enter(gate);
            let session = self.project.open(FIRST, &self.inputs, JobOptions::default()).await?;
            let before = self.snapshot(&session).await?;
            if let Some(last) = &last
                && !self.is_same(last, &before).await?
            {
                return Err(TestError::package(
                    "a new session does not show what the last one saved",
                ));
            }
            let recording =
                group[0].recording.as_ref().expect("each group starts with a recording");
            self.project.play(&session, recording).await?;
            let edited = self.project.save(&session).await?;
            let case = group[0].number;
            let detail = format!("the edit of case {case} did not change the saved document");
            ensure(edited.saved.state != before.revision.saved.state, detail)?;
            let after = self.check_exports(&session, group, &before, edited).await?;
            self.project.discard(&session).await?;
            if !self.gates.has_seen(gate) {
                self.gates.note(gate, match gate {
                    Gate::Edit => "recorded input changed the saved document",
                    _ => "a new session shows the saved edit, and a second edit changed the document again",
                });
            }
            (blank, last) = (blank.or(Some(before)), Some(after));
        }
        self.gates.note(Gate::Baseline, format!("{} cases of its session agree", cases.len()));
        if self.project.manifest.exports().next().is_some() {
            self.gates.note(Gate::Outputs, "its exports decode, and change with each edit");
            self.gates.note(Gate::Consumer, "another package read each export");
        } else if !self.gates.has_seen(Gate::Outputs) {
            self.gates.skip(&[Gate::Outputs, Gate::Consumer], "the package has no outputs");
        }
        Ok(blank.expect("there is a case"))
    }

    /// Checks that the exports changed with one edit, and that they match the cases of that edit.
    async fn check_exports(
        &mut self,
        session: &TestSession,
        group: &[&CheckedCase],
        before: &Snapshot,
        edited: Revision,
    ) -> Result<Snapshot, TestError> {
        let mut after = Snapshot { revision: edited, exports: BTreeMap::new() };
        for (operation, earlier) in &before.exports {
            self.enter(Gate::Outputs);
            let ended = self.project.export(session, operation).await?;
            let changed =
                changed_ports(self.project, [&earlier.conclusion, &ended.conclusion], 0.0).await?;
            let is_fixed = |port: &&String| {
                changed.is_empty()
                    || file_at(&ended.conclusion, port).is_some() && !changed.contains(port)
            };
            let is_shown_here = group.iter().any(|it| it.operation.as_ref() == Some(operation));
            if let Some(port) =
                ended.conclusion.outputs.keys().find(is_fixed).filter(|_| is_shown_here)
            {
                return Err(TestError::package(format!(
                    "the output {port} of {operation} did not change with the edit of case {}",
                    group[0].number
                )));
            }
            self.enter(Gate::Consumer);
            consumer::expect_reads(self.project, operation, &ended).await?;
            after.exports.insert(operation.clone(), ended);
        }
        self.enter(Gate::Baseline);
        for checked in group {
            let exported = checked.operation.as_ref().map(|it| &after.exports[it].conclusion);
            expect_baseline(self.project, checked, exported, Some(&after.revision)).await?;
        }
        Ok(after)
    }

    async fn check_isolation(&mut self, blank: &Snapshot) -> Result<(), TestError> {
        self.enter(Gate::Placements);
        let current = self.project.revision(FIRST).await?;
        let session = self.project.open(SECOND, &self.inputs, JobOptions::default()).await?;
        let apart = self.snapshot(&session).await?;
        let is_apart =
            self.is_same(blank, &apart).await? && self.project.revision(FIRST).await? == current;
        ensure(is_apart, "a second placement does not start as the first one did")?;
        self.gates.note(
            Gate::Placements,
            "a second placement's session starts afresh, and leaves the first as it was",
        );

        self.enter(Gate::Stale);
        for (operation, outdated) in &blank.exports {
            consumer::expect_refused(self.project, operation, outdated).await?;
        }
        let earlier =
            JobOptions { revision: Some(blank.revision.revision), ..JobOptions::default() };
        match self.project.request_session(FIRST, &self.inputs, earlier).await {
            Err(Error::StaleRevision { .. }) => self.gates.note(
                Gate::Stale,
                "an outdated export, and a session on an earlier revision, are refused",
            ),
            Err(error) => return Err(error.into()),
            Ok(_) => return Err(TestError::package("a session was let in on an earlier revision")),
        }

        self.enter(Gate::Cancellation);
        let current = self.project.revision(SECOND).await?;
        let cancelled = self.project.discard(&session).await?;
        if cancelled.conclusion.outcome != Outcome::Cancelled
            || self.project.revision(SECOND).await? != current
        {
            let detail = "a cancelled session did not end as such";
            return Err(TestError::with_evidence(detail, cancelled.evidence()));
        }
        self.gates.note(Gate::Cancellation, "a cancelled session publishes nothing");

        self.enter(Gate::Revocation);
        let session = self.project.open(SECOND, &self.inputs, JobOptions::default()).await?;
        self.project.client.revoke(session.job.grant.expect("every session has a grant")).await?;
        let revoked = self.project.await_end(&session).await?;
        let again = JobOptions { grant: session.job.grant, ..JobOptions::default() };
        let reopened = self.project.request_session(SECOND, &self.inputs, again).await;
        let is_refused = matches!(reopened, Err(Error::GrantRefused { .. }));
        if revoked.cause() != Some(Cause::GrantRevoked)
            || !is_refused
            || self.project.revision(SECOND).await? != current
        {
            let detail = "a session outlived its grant";
            return Err(TestError::with_evidence(detail, revoked.evidence()));
        }
        self.gates
            .note(Gate::Revocation, "revoking a grant ends its session, and refuses the next");

        self.enter(Gate::Limits);
        let tight = JobOptions::with_task_limit(TIGHT_TASKS);
        let session = self.project.request_session(SECOND, &self.inputs, tight).await?;
        session.await_start().await;
        session.job.cancel();
        check_limits(self.project, self.gates, session.job.end().await?, TIGHT_TASKS)
    }

    async fn snapshot(&mut self, session: &TestSession) -> Result<Snapshot, TestError> {
        self.project.await_window(session).await?;
        let (manifest, revision) =
            (self.project.manifest.clone(), self.project.save(session).await?);
        let mut snapshot = Snapshot { revision, exports: BTreeMap::new() };
        for (operation, _) in manifest.exports() {
            snapshot
                .exports
                .insert(operation.clone(), self.project.export(session, operation).await?);
        }
        Ok(snapshot)
    }

    /// Compares the exports if there are any, because a document often contains the time at which it
    /// was saved.
    async fn is_same(&mut self, first: &Snapshot, second: &Snapshot) -> Result<bool, Error> {
        for (first, second) in first.exports.values().zip(second.exports.values()) {
            let results = [&first.conclusion, &second.conclusion];
            if !changed_ports(self.project, results, self.tolerance).await?.is_empty() {
                return Ok(false);
            }
        }
        Ok(!first.exports.is_empty() || first.revision.saved.state == second.revision.saved.state)
    }
}
