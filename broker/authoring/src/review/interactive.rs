//! Runs the gates for a session. The review edits a document only as a person would, through the
//! display.

use std::collections::BTreeMap;

use stillmade_domain::Cause;
use stillmade_package::{Port, PortType};
use stillmade_protocol::{
    Name,
    worker::{Error, GateVerdict, Object, Outcome, Recording, Revision},
};

use super::{
    baseline::CheckedCase,
    comparison::{EXACT, changed_ports, expect_baseline, first_mismatch, fixed_port},
    consumer,
    gates::{GateId, ReviewRun},
    limits::check_limits,
    variation::{ENDINGS, NON_ASCII, WordPlace, fresh_number, letters},
};
use crate::{
    client::FinishedJob,
    port_values::{PortValue, describe, outputs_of},
    test_project::{
        TestError, TestJob, TestProject, TestSession, ensure, ensure_refused, succeeded,
    },
};

/// The cases run in the first placement, and must not affect the second.
const FIRST: &str = "first";
const SECOND: &str = "second";
/// This many tasks let the sandbox start, but are too few for a display and an application.
const TIGHT_TASKS: u64 = 5;
const SHORT_TEXT_LETTERS: usize = 4;
/// No baseline can excuse a session, so this stays within what an application's own field would hold.
const LONG_TEXT_LETTERS: usize = 60;
const RESTORED: &str =
    "a new session shows the saved edit, and a second edit changed the document again";
const EXPORT_ADVICE: &str =
    "the document has lost something, or the export depends on the time or the view";
const REOPENED_DIFFERS: &str = "whether the saved document keeps more than its exports show, since an edit gave another result after reopening";

/// A session's saved state and exports at one moment.
struct SessionSnapshot {
    revision: Revision,
    exports: BTreeMap<Name, FinishedJob>,
}

pub async fn run_gates(
    review: &mut ReviewRun<'_>,
    cases: &[&CheckedCase],
) -> Result<(), TestError> {
    let inputs = &review.project.inputs(&cases[0].operation, &cases[0].inputs).await?;
    let tolerance = cases.iter().filter_map(|it| it.tolerance).reduce(f64::max);
    check_original(review, inputs).await?;
    let blank = check_edits(review, cases, inputs, tolerance).await?;
    check_inputs(review, cases[0], &blank, tolerance).await?;
    check_isolation(review, &blank, inputs, tolerance).await
}

/// Starts the application with nothing hidden, and then the same way with the original program hidden,
/// which must fail.
async fn check_original(review: &mut ReviewRun<'_>, inputs: &Object) -> Result<(), TestError> {
    review.enter(GateId::Original);
    let ReviewRun { project, program, .. } = review;
    let session = project.open(TestJob::new("with", inputs).hiding(&[])).await?;
    project.await_window(&session).await?;
    // An application that cannot save at all is reported by the edit gate, and not by this gate.
    let saves = succeeded(project.save(&session).await)?;
    project.discard(&session).await?;
    let without = async {
        let session = project.open(TestJob::new("without", inputs).hiding(program)).await?;
        if saves {
            project.save(&session).await?;
        }
        Ok(project.discard(&session).await?)
    };
    let fault = "its adapter answers even when it cannot read the original program";
    ensure(!succeeded(without.await)?, format!("{fault}, so that is not running"))?;
    review.note("the session shows a window, and fails when it cannot read the original program");
    Ok(())
}

/// Plays each recording in a new session that opens the previous session's save. Returns the snapshot
/// from before the first edit.
async fn check_edits(
    review: &mut ReviewRun<'_>,
    cases: &[&CheckedCase],
    inputs: &Object,
    tolerance: Option<f64>,
) -> Result<SessionSnapshot, TestError> {
    let (mut blank, mut last) = (None, None::<SessionSnapshot>);
    let mut differs_after_reopening = false;
    for group in groups(cases) {
        let (gate, shown) = match last {
            None => (GateId::Edit, "recorded input changed the saved document"),
            Some(_) => (GateId::Restore, RESTORED),
        };
        review.enter(gate);
        let session = review.project.open(TestJob::new(FIRST, inputs)).await?;
        let before = SessionSnapshot::take(review.project, &session).await?;
        if let Some(last) = &last
            && let Some(what) = last.difference(&before, review.project, tolerance).await?
        {
            let detail = "a new session does not show what the last one saved";
            return Err(TestError::package(format!("{detail}: {what}")));
        }
        let after = check_edit(review, &session, group, &before).await?;
        review.enter(GateId::Baseline);
        match after.expect_baseline(review.project, group).await {
            Err(TestError::Package(_)) if last.is_some() && review.original.is_some() => {
                expect_earlier_work(review, group, inputs, &after).await?;
                differs_after_reopening = true;
            }
            compared => compared?,
        }
        last = Some(after);
        blank.get_or_insert(before);
        review.project.discard(&session).await?;
        if !review.has_seen(gate) {
            review.note_for(gate, shown);
        }
    }
    if differs_after_reopening {
        check_edits_in_one_session(review, cases, inputs).await?;
    }
    review.note_for(GateId::Baseline, format!("{} cases of its session agree", cases.len()));
    if review.project.manifest.exports().next().is_some() {
        review.note_for(GateId::Outputs, "its exports decode, and change with each edit");
        review.note_for(GateId::Consumer, "another package read each export");
    } else if !review.has_seen(GateId::Outputs) {
        review.skip(&[GateId::Outputs, GateId::Consumer], "the package has no outputs");
    }
    Ok(blank.expect("there is a case"))
}

/// A group is a case with a recording, and the cases without one that follow it.
fn groups<'a, 'b>(cases: &'a [&'b CheckedCase]) -> Vec<&'a [&'b CheckedCase]> {
    cases.chunk_by(|_, next| next.recording.is_none()).collect()
}

/// A session that has lost the earlier edits gives what the last edit alone would. `after` is the snapshot
/// of a reopened session that got the edit of `group`.
async fn expect_earlier_work(
    review: &mut ReviewRun<'_>,
    group: &[&CheckedCase],
    inputs: &Object,
    after: &SessionSnapshot,
) -> Result<(), TestError> {
    review.enter(GateId::Restore);
    let number = group[0].number;
    let session = review.project.open(TestJob::new(&format!("alone-{number}"), inputs)).await?;
    review.project.play(&session, recording_of(group)).await?;
    let alone = SessionSnapshot::take(review.project, &session).await?;
    review.project.discard(&session).await?;
    let detail =
        format!("after the edit of case {number}, a reopened session has lost the earlier edits");
    ensure(!alone.matches(after, review.project, EXACT).await?, detail)
}

fn recording_of<'a>(group: &[&'a CheckedCase]) -> &'a Recording {
    group[0].recording.as_ref().expect("each group starts with a recording")
}

/// An application opens a document with another zoom or cursor than the last edit left, so the same
/// gestures can do something else. The original got all edits in one session, and here so does the package.
async fn check_edits_in_one_session(
    review: &mut ReviewRun<'_>,
    cases: &[&CheckedCase],
    inputs: &Object,
) -> Result<(), TestError> {
    review.enter(GateId::Baseline);
    let session = review.project.open(TestJob::new("unbroken", inputs)).await?;
    for group in groups(cases) {
        review.project.play(&session, recording_of(group)).await?;
        let after = SessionSnapshot::take(review.project, &session).await?;
        after.expect_baseline(review.project, group).await?;
    }
    review.project.discard(&session).await?;
    review.untried.push(REOPENED_DIFFERS.into());
    Ok(())
}

/// Plays the recording of a group's first case. The saved document and the exports must then have
/// changed.
async fn check_edit(
    review: &mut ReviewRun<'_>,
    session: &TestSession,
    group: &[&CheckedCase],
    before: &SessionSnapshot,
) -> Result<SessionSnapshot, TestError> {
    review.project.play(session, recording_of(group)).await?;
    let (revision, mut exports) = (review.project.save(session).await?, BTreeMap::new());
    let edit = format!("the edit of case {}", group[0].number);
    let has_changed = revision.saved.state != before.revision.saved.state;
    ensure(has_changed, format!("{edit} did not change the saved document"))?;
    for (operation, earlier) in &before.exports {
        review.enter(GateId::Outputs);
        let ended = review.project.export(session, operation).await?;
        let [earlier, outputs] = [earlier, &ended].map(|it| outputs_of(&it.conclusion));
        let changed = changed_ports(review.project, [&earlier, &outputs], EXACT).await?;
        let is_shown_here = group.iter().any(|it| it.operation == *operation);
        if is_shown_here && let Some(port) = fixed_port(&outputs, &changed) {
            let detail = format!("the output {port} of {operation} did not change with {edit}");
            return Err(TestError::package(detail));
        }
        review.enter(GateId::Consumer);
        consumer::expect_reads(review.project, operation, &ended).await?;
        exports.insert(operation.clone(), ended);
    }
    Ok(SessionSnapshot { revision, exports })
}

/// Opens a new session with a made-up value at each input in turn. It must start with another document
/// than `blank`. If the original can be given the value too, both must start with the same one.
async fn check_inputs(
    review: &mut ReviewRun<'_>,
    case: &CheckedCase,
    blank: &SessionSnapshot,
    tolerance: Option<f64>,
) -> Result<(), TestError> {
    review.enter(GateId::Inputs);
    let (manifest, operation) = (review.project.manifest.clone(), &case.operation);
    for (name, port) in manifest.operation(Some(operation)).map_err(Error::from)?.1.inputs.iter() {
        let (mut varied, placement) = (case.inputs.clone(), format!("varied-{name}"));
        let given = varied.remove(name);
        let other = other_value(review.project, port, given.as_ref()).await?;
        if other.is_none() && given.is_none() {
            let gap =
                format!("no file can be made up for the input {name}; give the first case one");
            review.decide(GateId::Inputs, GateVerdict::Lacking, &gap);
            continue;
        }
        let can_differ = other.is_some() || port.optional;
        varied.extend(other.map(|it| (name.clone(), it)));
        let opened = async {
            ensure(can_differ, "the worker can make up no file for it")?;
            let inputs = review.project.inputs(operation, &varied).await?;
            review.project.open(TestJob::new(&placement, &inputs)).await
        };
        let session = match opened.await {
            Ok(session) => session,
            Err(TestError::Package(finding)) => {
                let gap = format!(
                    "the input {name} could not be varied, since {}; give it choices or formats, or make it optional",
                    finding.detail
                );
                // Whoever writes a baseline for the worker to run cannot mend this, so the package must.
                ensure(review.original.is_none(), &gap)?;
                review.decide(GateId::Inputs, GateVerdict::Lacking, &gap);
                continue;
            }
            Err(error) => return Err(error),
        };
        let snapshot = SessionSnapshot::take(review.project, &session).await?;
        review.project.discard(&session).await?;
        let is_same = blank.matches(&snapshot, review.project, tolerance).await?;
        ensure(
            !is_same,
            format!("the input {name} of the session changes nothing that it saves or exports"),
        )?;
        if let Some(original) = review.original.as_mut().filter(|it| it.opens(name)) {
            let session = original.open(&placement, operation, &varied).await?;
            let expected = original.export(&session, operation).await?;
            original.project.discard(&session).await?;
            let found = outputs_of(&snapshot.exports[operation].conclusion);
            if let Some(mismatch) =
                first_mismatch(review.project, &found, &expected, tolerance).await?
            {
                let (when, inputs) =
                    (format!("for a new value at the input {name}"), describe(&varied));
                return Err(mismatch.blame(
                    &when,
                    "the original's",
                    &format!("the inputs {inputs}"),
                    &found,
                ));
            }
        }
        if port.kind == PortType::Text && port.choices.is_empty() {
            check_text_is_whole(review.project, case, name, tolerance).await?;
        }
        review.note(format!("the input {name} changes what the session starts with"));
    }
    Ok(())
}

/// Where the last letter of a short text matters, so must that of a long one, and letters that are not
/// ASCII.
async fn check_text_is_whole(
    project: &mut TestProject,
    case: &CheckedCase,
    port: &Name,
    tolerance: Option<f64>,
) -> Result<(), TestError> {
    let mut placements = (0..).map(|number| format!("text-{port}-{number}"));
    let mut start_alike = async |start: String, endings: [&str; 2]| {
        let mut snapshots = Vec::new();
        for (ending, placement) in endings.into_iter().zip(&mut placements) {
            let mut varied = case.inputs.clone();
            varied.insert(port.clone(), PortValue::Plain(format!("{start}{ending}").into()));
            let inputs = project.inputs(&case.operation, &varied).await?;
            let session = match project.open(TestJob::new(&placement, &inputs)).await {
                Err(TestError::Package(_)) => return Ok(None),
                opened => opened?,
            };
            snapshots.push(SessionSnapshot::take(project, &session).await?);
            project.discard(&session).await?;
        }
        Ok::<_, TestError>(Some(snapshots[0].matches(&snapshots[1], project, tolerance).await?))
    };
    let word = letters(SHORT_TEXT_LETTERS);
    if start_alike(word.clone(), ENDINGS).await? != Some(false) {
        return Ok(());
    }
    let long = (letters(LONG_TEXT_LETTERS), ENDINGS, "a long value");
    for (start, endings, what) in [long, (word, NON_ASCII, "a value that is not ASCII")] {
        let detail = format!("the session ignores the end of {what} at the input {port}");
        ensure(start_alike(start, endings).await? != Some(true), detail)?;
    }
    Ok(())
}

/// Makes up a value that differs from the `given` one.
async fn other_value(
    project: &mut TestProject,
    port: &Port,
    given: Option<&PortValue>,
) -> Result<Option<PortValue>, Error> {
    let value = match given {
        Some(PortValue::Files(files)) => {
            return project.sample(port, Some(files[0].mime_type)).await;
        }
        None if port.kind.is_media() => return project.sample(port, None).await,
        Some(PortValue::Plain(value)) => value.clone(),
        None => port.default.clone().unwrap_or("".into()),
    };
    let other = match port.kind {
        _ if !port.choices.is_empty() => port.choices.iter().rfind(|it| **it != value).cloned(),
        PortType::Boolean => Some((value != true).into()),
        PortType::Integer | PortType::Number => {
            Some(fresh_number(port.kind, value.as_f64().as_slice()))
        }
        kind => WordPlace::all_in(kind, &value).iter().find_map(|it| it.with(&it.fresh_word())),
    };
    Ok(other.map(PortValue::Plain))
}

/// Runs the gates that need no edit. `blank` is the first placement as it was before any edit.
async fn check_isolation(
    review: &mut ReviewRun<'_>,
    blank: &SessionSnapshot,
    inputs: &Object,
    tolerance: Option<f64>,
) -> Result<(), TestError> {
    review.enter(GateId::Placements);
    let current = review.project.revision(FIRST).await?;
    let session = review.project.open(TestJob::new(SECOND, inputs)).await?;
    let apart = SessionSnapshot::take(review.project, &session).await?;
    let is_apart = blank.matches(&apart, review.project, tolerance).await?
        && review.project.revision(FIRST).await? == current;
    ensure(is_apart, "a second placement does not start as the first one did")?;
    review.note("a second placement's session starts afresh, and leaves the first as it was");

    review.enter(GateId::Stale);
    for (operation, outdated) in &blank.exports {
        consumer::expect_refused(review.project, operation, outdated).await?;
    }
    let job = TestJob { revision: Some(blank.revision.revision), ..TestJob::new(FIRST, inputs) };
    let requested = review.project.request_session(job).await;
    let detail = "a session was let in on an earlier revision";
    ensure_refused(requested, |it| matches!(it, Error::StaleRevision { .. }), detail)?;
    review.note("an outdated export, and a session on an earlier revision, are refused");

    review.enter(GateId::Cancellation);
    let current = review.project.revision(SECOND).await?;
    let ended = review.project.discard(&session).await?;
    let is_untouched = review.project.revision(SECOND).await? == current;
    if ended.conclusion.outcome != Outcome::Cancelled || !is_untouched {
        let detail = "a cancelled session did not end as such";
        return Err(TestError::with_evidence(detail, ended.evidence()));
    }
    review.note("a cancelled session publishes nothing");

    review.enter(GateId::Revocation);
    let session = review.project.open(TestJob::new(SECOND, inputs)).await?;
    review.project.client.revoke(session.job.grant.expect("every session has a grant")).await?;
    let ended = review.project.await_end(&session).await?;
    let again = TestJob { grant: session.job.grant, ..TestJob::new(SECOND, inputs) };
    let reopened = review.project.request_session(again).await;
    let is_refused = matches!(reopened, Err(Error::GrantRefused { .. }));
    let is_untouched = review.project.revision(SECOND).await? == current;
    if ended.cause() != Some(Cause::GrantRevoked) || !is_refused || !is_untouched {
        return Err(TestError::with_evidence("a session outlived its grant", ended.evidence()));
    }
    review.note("revoking a grant ends its session, and refuses the next");

    review.enter(GateId::Limits);
    let tight = TestJob::new(SECOND, inputs).with_task_limit(TIGHT_TASKS);
    let session = review.project.request_session(tight).await?;
    session.handle.wait_until_started().await;
    session.job.cancel();
    check_limits(review, session.job.end().await?, TIGHT_TASKS)
}

impl SessionSnapshot {
    async fn take(project: &mut TestProject, session: &TestSession) -> Result<Self, TestError> {
        project.await_window(session).await?;
        let (revision, mut exports) = (project.save(session).await?, BTreeMap::new());
        let manifest = project.manifest.clone();
        for (operation, _) in manifest.exports() {
            exports.insert(operation.clone(), project.export(session, operation).await?);
        }
        Ok(Self { revision, exports })
    }

    async fn expect_baseline(
        &self,
        project: &mut TestProject,
        group: &[&CheckedCase],
    ) -> Result<(), TestError> {
        for checked in group {
            let exported = self.exports.get(&checked.operation).map(|it| &it.conclusion);
            expect_baseline(project, checked, exported, Some(&self.revision)).await?;
        }
        Ok(())
    }

    async fn matches(
        &self,
        other: &Self,
        project: &mut TestProject,
        tolerance: Option<f64>,
    ) -> Result<bool, Error> {
        Ok(self.difference(other, project, tolerance).await?.is_none())
    }

    /// Compares the exports if there are any, because a document often contains the time at which it
    /// was saved.
    async fn difference(
        &self,
        other: &Self,
        project: &mut TestProject,
        tolerance: Option<f64>,
    ) -> Result<Option<String>, Error> {
        for ((export, first), second) in self.exports.iter().zip(other.exports.values()) {
            let results = [first, second].map(|it| outputs_of(&it.conclusion));
            if let Some(port) = changed_ports(project, results.each_ref(), tolerance).await?.first()
            {
                return Ok(Some(format!("the output {port} of {export} differs; {EXPORT_ADVICE}")));
            }
        }
        let is_same =
            !self.exports.is_empty() || self.revision.saved.state == other.revision.saved.state;
        Ok((!is_same).then(|| "it saves other documents".into()))
    }
}
