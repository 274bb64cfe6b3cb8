//! Decides what a candidate does next. Nothing here does I/O or reads a clock.
//!
//! The driver performs an [`Action`], and passes what happened to [`step`] as an [`StepEvent`]. `step`
//! updates the candidate's record and returns the next action.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde_json::Value;
use stillmade_domain::Cause;
use stillmade_protocol::{
    Digest, Name, TurnId,
    json::Error as Fault,
    worker::{Baseline, Blocker, CandidateState, Error, Object},
};

use crate::{
    cause::{AuthoringCause::*, Stage, unsettled},
    record::{CandidateRecord, ResumePoint, WrittenBaseline},
};

pub const MAX_FAULTS: usize = 32;
/// An account never gets its turns for a source back, so one fault must not use them all.
const MAX_EQUAL_FAILURES: u32 = 3;
const WRITE_LESS: &str = "your reply was cut at the limit on output tokens, and is lost; you have one more try, so reason less and write less";
const NO_PROGRESS: &str =
    "three plans in a row failed in the same way, so the baseline or the source may be at fault";

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Build the source with default settings, to show the model.
    Survey,
    AskModel,
    ReadReply(String),
    CheckPlan,
    FindRuntime,
    InstallRuntime(Name),
    /// Wait until the installed runtimes change or a drain ends, and then look again.
    AwaitRuntime,
    /// Build, try and review the plan in this runtime.
    Attempt(Digest),
    /// Leave the candidate as a draft that lacks these things.
    GiveUp(Vec<Blocker>),
    Finish,
}

/// What came of an action, or what happened to the candidate from outside.
pub enum StepEvent {
    /// A person started or resumed the candidate. `has_news` is true if they supplied anything
    /// that could make the same plan end differently.
    Supplied { plan: Option<Object>, has_news: bool },
    /// The default build has ended, and this is what the model will be shown of it.
    Surveyed(Value),
    /// The provider was asked once.
    TurnEnded(TurnOutcome),
    /// The reply asked to see more of the source, or was malformed. The notices say what came of it.
    ReplyAnswered { notices: Vec<String> },
    /// The reply was a plan, which has not been checked yet.
    PlanProposed(Object),
    /// The reply said whether the repository's own browser build is usable.
    BrowserJudged { is_usable: bool, reason: String },
    /// The reply judged the browser build, but was malformed or cited the source wrongly.
    BrowserVerdictRefused(Vec<Fault>),
    /// The plan is valid if there are no faults.
    PlanChecked { faults: Vec<Fault>, has_guessed: bool },
    /// The runtime is installed, and has a display if the plan needs one.
    RuntimeFound { name: Name, digest: Digest },
    /// The runtime is absent, and the admin has approved it, so the worker may install it.
    RuntimeInstallable { name: Name, blocker: Blocker },
    /// The worker installed an approved runtime.
    RuntimeInstalled,
    /// The runtime cannot be used until the admin acts, or until a drain ends.
    RuntimeUnavailable(Blocker),
    /// The plan failed in a way that the model may be able to repair.
    AttemptFailed { stage: Stage, detail: String, evidence: Option<String> },
    /// The package has passed its trial, and has no baseline or one with these faults.
    BaselineWanted { faults: Vec<Blocker> },
    /// The reply was a baseline, which fits the package or has faults.
    BaselineProposed { reply: Value, outcome: Result<Baseline, Vec<Fault>> },
    /// The reply said that no baseline can show anything for these inputs or operations.
    FoundUnprovable(Vec<Name>),
    /// The review admitted the package.
    Admitted,
    /// The action needs something that neither the worker nor the model can supply.
    Blocked(Vec<Blocker>),
    /// A person stopped the candidate.
    Stopped,
    /// The worker could not perform the action or store the candidate.
    WorkerFailed(String),
    /// A new broker found the candidate unfinished, with these of its turns unsettled.
    Restarted { unsettled_turns: Vec<TurnId> },
    /// The driver performed [`Action::GiveUp`].
    GaveUp(Vec<Blocker>),
}

/// An error that a person can remedy blocks the candidate. Any other error is the worker's fault.
impl From<Error> for StepEvent {
    fn from(error: Error) -> Self {
        let blocker = match error {
            Error::AuthoringRefused { cause, reason } => Blocker::new(&cause, reason),
            Error::NotAdmitted { cause, reason } => Blocker::new(&cause, reason),
            Error::LayerRefused { cause, reason } => match cause.parse() {
                // The plan can name other packages, but only the admin can mend the mirror.
                Ok(Cause::PackageUnknown | Cause::PackageNotAllowed | Cause::LayerTooLarge) => {
                    let detail = format!("its Debian packages are refused ({cause}): {reason}");
                    return Self::AttemptFailed { stage: Stage::Setup, detail, evidence: None };
                }
                _ => Blocker::new(&cause, reason),
            },
            Error::Busy { reason } => WorkerBusy.because(format!("{reason}; it can be resumed")),
            error => return Self::WorkerFailed(error.to_string()),
        };
        Self::Blocked(vec![blocker])
    }
}

pub enum TurnOutcome {
    /// The model wrote a whole reply.
    Reply(String),
    /// The reply reached the limit on output tokens.
    Truncated { max_output_tokens: u32 },
    /// The model answered, but refused, or was not the model that was asked.
    Unusable(Blocker),
    /// The provider rejected the request, or its answer never arrived.
    Unanswered(Blocker),
}

impl TurnOutcome {
    /// Says why the conversation cannot continue after this turn, if it cannot.
    pub fn blocker(&self, record: &CandidateRecord) -> Option<Blocker> {
        let is_revision = record.progress.next == ResumePoint::AskShorter;
        match self {
            Self::Truncated { max_output_tokens } if is_revision => {
                let both = "a reply and its shorter revision were both cut";
                Some(ReplyTruncated.because(format!("{both} at {max_output_tokens} tokens")))
            }
            Self::Reply(_) | Self::Truncated { .. } => None,
            Self::Unusable(blocker) | Self::Unanswered(blocker) => Some(blocker.clone()),
        }
    }
}

pub fn step(record: &mut CandidateRecord, event: StepEvent, now: Timestamp) -> Action {
    let progress = &mut record.progress;
    match event {
        StepEvent::Supplied { plan, has_news } => take_supplies(record, plan, has_news),
        StepEvent::Surveyed(found) => progress.survey = Some(found),
        StepEvent::TurnEnded(outcome) => end_turn(record, outcome),
        StepEvent::ReplyAnswered { notices } => {
            (progress.next, progress.notices) = (ResumePoint::Ask, notices.clone());
            notices.iter().for_each(|it| record.note(now, Stage::Conversation, it));
        }
        StepEvent::PlanProposed(plan) => {
            (progress.plan, progress.is_persons_plan) = (Some(plan), false);
            progress.next = ResumePoint::Check;
        }
        StepEvent::BrowserJudged { is_usable, reason } => {
            judge_browser(record, is_usable, &reason, now)
        }
        StepEvent::BrowserVerdictRefused(faults) => refuse_plan(record, &faults, now),
        StepEvent::PlanChecked { faults, has_guessed } => {
            progress.has_guessed = has_guessed;
            if faults.is_empty() {
                (progress.promised, progress.next) = (progress.plan.clone(), ResumePoint::Try);
                progress.faults.clear();
                progress.unprovable.clear();
                let text = "the plan is well-formed, and has proved nothing yet";
                record.note(now, Stage::Plan, text);
            } else {
                refuse_plan(record, &faults, now);
            }
        }
        StepEvent::RuntimeFound { name, digest } => {
            progress.tried_installs.clear();
            enter(record, CandidateState::Running, Vec::new());
            record.note(now, Stage::Setup, format!("the runtime {name} is {digest}"));
            return Action::Attempt(digest);
        }
        StepEvent::RuntimeInstallable { name, .. } if !progress.tried_installs.contains(&name) => {
            progress.tried_installs.push(name.clone());
            let text = format!("installing the runtime {name}, which the admin has approved");
            record.note(now, Stage::Setup, text);
            return Action::InstallRuntime(name);
        }
        StepEvent::RuntimeInstalled => {}
        StepEvent::RuntimeInstallable { blocker, .. } | StepEvent::RuntimeUnavailable(blocker) => {
            if record.summary.missing != [blocker.clone()] {
                record.note(now, Stage::Setup, format!("waiting, since {}", blocker.detail));
                enter(record, CandidateState::Waiting, vec![blocker]);
            }
            return Action::AwaitRuntime;
        }
        StepEvent::AttemptFailed { stage, detail, evidence } => {
            record.note(now, stage, &detail);
            let evidence = evidence.map(|it| format!("\n{it}")).unwrap_or_default();
            ask_for_repair(record, vec![Failed(stage).because(detail + &evidence)]);
        }
        StepEvent::BaselineWanted { faults } => {
            progress.baseline.iter_mut().for_each(|it| it.accepted = None);
            (progress.is_baseline_turn, progress.notices) = (true, Vec::new());
            let text = faults.first().map_or("the package needs a baseline", |it| &it.detail);
            record.note(now, Stage::Conversation, text);
            ask_for_repair(record, faults);
        }
        StepEvent::BaselineProposed { reply, outcome } => {
            take_baseline(record, reply, outcome, now)
        }
        StepEvent::FoundUnprovable(names) => excuse(record, names, now),
        StepEvent::Admitted => record.summary.state = CandidateState::Admitted,
        StepEvent::Blocked(blockers) => block(record, blockers),
        StepEvent::Stopped => {
            block(record, vec![Stopped.because("it was stopped, and can be resumed")])
        }
        StepEvent::WorkerFailed(error) => {
            let fault = WorkerFault.because(format!("{error}; it can be resumed"));
            enter(record, CandidateState::Draft, vec![fault]);
        }
        // No job or turn is ever retried, so only a waiting candidate continues by itself.
        StepEvent::Restarted { .. } if record.summary.state == CandidateState::Waiting => {}
        StepEvent::Restarted { unsettled_turns } => {
            let cut = Interrupted.because("the broker stopped while it ran, and it can be resumed");
            let turns = unsettled_turns.into_iter().map(|it| TurnUnsettled.because(unsettled(it)));
            enter(record, CandidateState::Draft, [cut].into_iter().chain(turns).collect());
        }
        StepEvent::GaveUp(blockers) => enter(record, CandidateState::Draft, blockers),
    }
    next_action(record)
}

/// Returns the action with which a stored candidate continues.
pub fn next_action(record: &CandidateRecord) -> Action {
    let progress = &record.progress;
    match &progress.next {
        _ if record.summary.state.has_ended() => Action::Finish,
        // A source that this worker cannot build may still have a usable browser route.
        _ if !record.obstacles.is_empty() && !record.is_browser_turn() => {
            Action::GiveUp(record.obstacles.clone())
        }
        ResumePoint::Ask
            if progress.streak.is_some_and(|(_, count)| count >= MAX_EQUAL_FAILURES) =>
        {
            Action::GiveUp(
                [progress.faults.clone(), vec![NoProgress.because(NO_PROGRESS)]].concat(),
            )
        }
        ResumePoint::Ask if record.wants_survey() => Action::Survey,
        ResumePoint::Ask | ResumePoint::AskShorter => Action::AskModel,
        ResumePoint::Read(reply) => Action::ReadReply(reply.clone()),
        ResumePoint::Check => Action::CheckPlan,
        ResumePoint::Try => Action::FindRuntime,
    }
}

fn take_supplies(record: &mut CandidateRecord, plan: Option<Object>, has_news: bool) {
    let progress = &mut record.progress;
    // A person who supplies only a grant wants a repair, and not the same plan tried again.
    let wants_retry = has_news || record.provisions.grant.is_none();
    let has_unread_reply = matches!(progress.next, ResumePoint::Read(_));
    if plan.is_some() {
        (progress.plan, progress.is_persons_plan, progress.next) = (plan, true, ResumePoint::Check);
    } else if progress.plan.is_some() && wants_retry && !progress.has_guessed && !has_unread_reply {
        progress.next = ResumePoint::Check;
    }
    progress.is_baseline_turn &= progress.next != ResumePoint::Check;
    (progress.streak, progress.tried_installs) = (None, Vec::new());
    enter(record, CandidateState::Running, Vec::new());
}

fn end_turn(record: &mut CandidateRecord, outcome: TurnOutcome) {
    let blocker = outcome.blocker(record);
    let progress = &mut record.progress;
    (progress.next, progress.notices) = match outcome {
        // The model may never have seen the prompt, so a resumed candidate asks the same one.
        TurnOutcome::Unanswered(blocker) => return block(record, vec![blocker]),
        TurnOutcome::Reply(text) => (ResumePoint::Read(text), Vec::new()),
        _ if blocker.is_some() => (ResumePoint::Ask, Vec::new()),
        _ => (ResumePoint::AskShorter, vec![WRITE_LESS.into()]),
    };
    if let Some(blocker) = blocker {
        block(record, vec![blocker]);
    }
}

fn judge_browser(record: &mut CandidateRecord, is_usable: bool, reason: &str, now: Timestamp) {
    (record.progress.next, record.progress.faults) = (ResumePoint::Ask, Vec::new());
    if is_usable {
        let clues = record.browser_clues();
        let detail = format!(
            "a browser route is preferred ({clues}), and this worker builds none; ask for a native adapter to go on here; the model says, unverified: {reason}"
        );
        enter(record, CandidateState::Draft, vec![BrowserRoute.because(detail)]);
    } else {
        record.progress.has_left_browser = true;
        let text = format!("the model finds the browser route unusable: {reason}");
        record.note(now, Stage::Plan, text);
    }
}

fn take_baseline(
    record: &mut CandidateRecord,
    reply: Value,
    outcome: Result<Baseline, Vec<Fault>>,
    now: Timestamp,
) {
    let interface = stillmade_receipt::digest(&record.checked_plan().ok().map(|it| it.interface()));
    let progress = &mut record.progress;
    progress.baseline =
        Some(WrittenBaseline { reply, interface, accepted: outcome.as_ref().ok().cloned() });
    if let Err(faults) = outcome {
        ask_for_repair(
            record,
            faults.iter().take(MAX_FAULTS).map(|it| BaselineInvalid.because(it)).collect(),
        );
        return record.note(
            now,
            Stage::Conversation,
            format!("the baseline is refused: {}", faults[0]),
        );
    }
    (progress.is_baseline_turn, progress.next, progress.faults) =
        (false, ResumePoint::Try, Vec::new());
    record.note(
        now,
        Stage::Conversation,
        "the baseline is well-formed, and the original has yet to run",
    );
}

/// The next repair may drop these, because a conversation that never saw the adapter has given up on them.
fn excuse(record: &mut CandidateRecord, names: Vec<Name>, now: Timestamp) {
    let listed = Vec::from_iter(names.iter().map(Name::as_str)).join(", ");
    (record.progress.is_baseline_turn, record.progress.unprovable) = (false, names);
    let detail = format!(
        "the baseline's author can show nothing for {listed}; drop that, or describe it better"
    );
    record.note(now, Stage::Review, &detail);
    ask_for_repair(record, vec![Failed(Stage::Review).because(detail)]);
}

fn refuse_plan(record: &mut CandidateRecord, faults: &[Fault], now: Timestamp) {
    ask_for_repair(
        record,
        faults.iter().take(MAX_FAULTS).map(|it| PlanInvalid.because(it)).collect(),
    );
    let text = format!("the plan is refused; fault 1 of {} is {}", faults.len(), faults[0]);
    record.note(now, Stage::Plan, text);
}

fn ask_for_repair(record: &mut CandidateRecord, faults: Vec<Blocker>) {
    let (progress, digest) = (&mut record.progress, stillmade_receipt::digest(&faults));
    let repeats = progress.streak.filter(|(last, _)| *last == digest).map_or(0, |(_, count)| count);
    progress.streak = Some((digest, repeats + 1));
    (progress.faults, progress.next) = (faults, ResumePoint::Ask);
}

/// Leaves a draft that lists the faults of its latest plan, and then `blockers`.
fn block(record: &mut CandidateRecord, mut blockers: Vec<Blocker>) {
    let faults = record.progress.faults.clone();
    // A person whose own plan failed never asked for a model, so a missing grant is no news to them.
    blockers.retain(|it| faults.is_empty() || it.cause != GrantMissing.to_string());
    enter(record, CandidateState::Draft, [faults, blockers].concat());
}

fn enter(record: &mut CandidateRecord, state: CandidateState, missing: Vec<Blocker>) {
    (record.summary.state, record.summary.missing) = (state, missing);
}
