//! Everything that is stored about a candidate, which is enough to continue after a restart.

use std::fmt::Display;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stillmade_jobs::sources;
use stillmade_protocol::{
    Digest, Name, RelativePath, RequestId, json,
    worker::{Baseline, Blocker, Candidate, Clue, Error, Note, Object, PAGE, Provisions, Route},
};
use stillmade_source::Files;
use stillmade_store::Store;

use crate::{
    cause::Stage,
    conversation::{opening::SourceOverview, reading::ReadHistory},
    plan::Plan,
};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CandidateRecord {
    pub format_version: u32,
    pub summary: Candidate,
    pub request_id: Option<RequestId>,
    /// The digest of the `Author` call's parameters, which a repeated call must match.
    pub request: Digest,
    pub subdir: Option<RelativePath>,
    pub identity: SourceIdentity,
    /// What a person has supplied. A supplied plan is kept in `progress` instead.
    pub provisions: Provisions,
    pub browser_candidates: Vec<Clue>,
    /// Preflight's findings, in the form that the model is shown.
    pub clues: Value,
    /// Faults of the source that no plan could overcome.
    pub obstacles: Vec<Blocker>,
    pub opening: SourceOverview,
    pub reading: ReadHistory,
    #[serde(flatten)]
    pub progress: CandidateProgress,
}

/// How far a candidate has got. Every candidate starts from the default.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CandidateProgress {
    pub next: ResumePoint,
    /// Whether the model has found the browser route unusable.
    pub has_left_browser: bool,
    /// The latest plan, whether or not it is valid.
    pub plan: Option<Object>,
    pub is_persons_plan: bool,
    /// Whether the plan cites lines that the model had not seen. Checking the plan marked those
    /// lines as shown, so a second check would wrongly pass.
    #[serde(default)]
    pub has_guessed: bool,
    /// The latest valid plan. A repair must keep its features.
    pub promised: Option<Object>,
    /// What is wrong with the latest plan.
    pub faults: Vec<Blocker>,
    /// The digest of `faults`, and how many plans in a row have had the same faults.
    pub streak: Option<(Digest, u32)>,
    /// What the next turn tells the model about its latest reply.
    pub notices: Vec<String>,
    pub history: Vec<Note>,
    /// What the default build showed, in the form that the model is shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub survey: Option<Value>,
    /// The latest package that passed its trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tried_package: Option<Digest>,
    /// Whether the next turn belongs to the conversation that writes the baseline. `faults` and
    /// `notices` are then that conversation's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_baseline_turn: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<WrittenBaseline>,
    /// The inputs and operations that the next repair may drop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unprovable: Vec<Name>,
    /// What the latest probe build looked for in vain. A repair may agree to go without these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_found: Vec<String>,
    /// Identifies the last attempt whose source did not build without its edits. A failed build is in
    /// no cache, and would otherwise run again for each new baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_unedited_attempt: Option<Digest>,
    /// The runtimes that this plan has asked to install, so that a failed install is not repeated.
    #[serde(skip)]
    pub tried_installs: Vec<Name>,
}

/// The latest baseline that the model has written.
#[derive(Clone, Serialize, Deserialize)]
pub struct WrittenBaseline {
    pub reply: Value,
    /// The digest of the interface that the baseline was written for.
    pub interface: Digest,
    /// The baseline, unless the reply was refused or the review has found fault with it.
    pub accepted: Option<Baseline>,
}

/// What the next turn is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Browser,
    Adapter,
    Baseline,
}

/// The point from which a candidate continues.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ResumePoint {
    #[default]
    Ask,
    /// The latest reply was truncated, so the model gets one chance to write a shorter one.
    AskShorter,
    /// This reply has been paid for, and has not been read yet.
    Read(String),
    Check,
    Try,
}

/// Identifies a source in the spending ledger. Two sources are the same if either field matches.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceIdentity {
    pub repository: Option<String>,
    pub git_tree: String,
}

impl SourceIdentity {
    pub fn is_same(&self, other: &Self) -> bool {
        self.git_tree == other.git_tree
            || self.repository.is_some() && self.repository == other.repository
    }
}

impl CandidateRecord {
    pub fn open_source(&self, store: &Store) -> Result<Files, Error> {
        let (id, project) = (self.summary.source, self.summary.project.as_ref());
        sources::open(store, store.read(|records| sources::load(records, id, project))?.tree)
    }

    /// Returns the runtime that a person chose, or otherwise the one that the plan names.
    pub fn runtime_for<'a>(&'a self, plan: &'a Plan) -> &'a Name {
        self.provisions.runtime.as_ref().unwrap_or(&plan.runtime)
    }

    /// Returns the latest plan, which must have passed its check.
    pub fn checked_plan(&self) -> Result<Plan, Error> {
        let mut plan = self.progress.plan.clone().unwrap_or_default();
        Plan::read(&mut plan).map_err(|mut faults| faults.remove(0).into())
    }

    /// Whether the model must still judge the browser route before it may plan a native adapter.
    pub fn is_browser_turn(&self) -> bool {
        self.summary.route == Route::TryBrowser
            && self.provisions.native != Some(true)
            && !self.progress.has_left_browser
            && self.progress.plan.is_none()
    }

    /// Whether a model is about to be asked for a plan or a baseline, and has not seen the default build.
    pub fn wants_survey(&self) -> bool {
        self.progress.survey.is_none() && self.provisions.grant.is_some() && !self.is_browser_turn()
    }

    pub fn topic(&self) -> Topic {
        match self.progress.is_baseline_turn {
            _ if self.is_browser_turn() => Topic::Browser,
            true => Topic::Baseline,
            false => Topic::Adapter,
        }
    }

    pub fn browser_clues(&self) -> String {
        let describe = |it: &Clue| format!("{} at line {} of {:?}", it.name, it.line, it.file.path);
        Vec::from_iter(self.browser_candidates.iter().map(describe)).join(", ")
    }

    /// Adds a line to the history, which keeps only the latest page of lines.
    pub fn note(&mut self, at: Timestamp, stage: Stage, text: impl Display) {
        let history = &mut self.progress.history;
        let number = history.last().map_or(1, |it| it.number + 1);
        history.push(Note { number, at, stage: stage.to_string(), text: json::shorten(text) });
        history.drain(..history.len().saturating_sub(PAGE));
        self.summary.stage = stage.to_string();
    }
}
