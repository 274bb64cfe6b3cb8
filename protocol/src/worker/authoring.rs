//! Having a model write an adapter, and what that costs.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Baseline, Clue, Dependency, Object, Route};
use crate::{CandidateId, Digest, GrantId, Label, Name, RelativePath, RequestId, TurnId};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetProvider {
    pub probe: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Provider {
    pub enabled: bool,
    pub model: String,
    pub endpoint: String,
    pub obstacle: Option<String>,
    pub notice: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CreateAuthoringGrant {
    pub account: Label,
    pub max_spend_micros: u64,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuthoringGrant {
    pub grant: GrantId,
    pub account: Label,
    pub max_spend_micros: u64,
    pub expires_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AuthoringGrantReply {
    pub grant: AuthoringGrant,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevokeAuthoringGrant {
    pub grant: GrantId,
}

/// What a person gives a candidate. No model or repository can add to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provisions {
    pub grant: Option<GrantId>,
    pub plan: Option<Object>,
    pub baseline: Option<Baseline>,
    pub native: Option<bool>,
    pub runtime: Option<Name>,
    pub large: Option<bool>,
    pub dependencies: Option<Vec<Dependency>>,
    pub data: Option<BTreeMap<Name, Digest>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Author {
    pub request_id: Option<RequestId>,
    pub source: Digest,
    pub project: Option<Label>,
    pub subdir: Option<RelativePath>,
    pub provisions: Provisions,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResumeCandidate {
    pub candidate: CandidateId,
    pub provisions: Provisions,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetCandidate {
    pub candidate: CandidateId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StopCandidate {
    pub candidate: CandidateId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeleteCandidate {
    pub candidate: CandidateId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListCandidates {
    pub before: Option<CandidateId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Candidates {
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub candidate: CandidateId,
    pub created_at: Timestamp,
    pub source: Digest,
    pub commit: String,
    pub url: Option<String>,
    pub project: Option<Label>,
    pub account: Option<Label>,
    pub state: CandidateState,
    pub stage: String,
    pub route: Route,
    pub build: Option<Digest>,
    pub package: Option<Digest>,
    pub review: Option<Digest>,
    pub missing: Vec<Lack>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CandidateDetails {
    pub candidate: Candidate,
    pub browser_candidates: Vec<Clue>,
    pub plan: Option<Object>,
    pub history: Vec<Note>,
    pub turns: Vec<Turn>,
    pub turns_left: Option<u32>,
    pub charged_micros: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CandidateState {
    Running,
    Waiting,
    Draft,
    Admitted,
}

impl CandidateState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Draft | Self::Admitted)
    }
}

impl fmt::Display for CandidateState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lack {
    pub cause: String,
    pub detail: String,
}

impl Lack {
    pub fn new(cause: &str, detail: impl fmt::Display) -> Self {
        Self { cause: cause.into(), detail: detail.to_string().replace('\0', "\u{fffd}") }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    pub number: u64,
    pub at: Timestamp,
    pub stage: String,
    pub text: String,
}

/// One dispatch to the provider.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub turn: TurnId,
    pub at: Timestamp,
    pub candidate: CandidateId,
    pub grant: GrantId,
    pub account: Label,
    pub repository: Option<String>,
    pub git_tree: String,
    pub model: String,
    pub answered_by: Option<String>,
    pub max_output_tokens: u32,
    pub state: TurnState,
    pub reason: Option<String>,
    pub tokens: Option<Tokens>,
    pub reserved_micros: u64,
    pub expense_micros: Option<u64>,
    pub charged_micros: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TurnState {
    Reserved,
    Answered,
    Truncated,
    Refused,
    Rejected,
    Unknown,
    Settled,
}

impl Turn {
    /// A request that the provider turned away never reached the model.
    pub fn counts(&self) -> bool {
        self.state != TurnState::Rejected
    }
}

impl fmt::Display for TurnState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The provider's own figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub input: u32,
    pub cached: u32,
    pub cache_write: u32,
    pub output: u32,
    pub reasoning: u32,
}

/// Whole micro-dollars, for a person.
pub struct Dollars(pub u64);

impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:06}", self.0 % 1_000_000);
        f.pad(&format!("${}.{:0<2}", self.0 / 1_000_000, fraction.trim_end_matches('0')))
    }
}

#[test]
fn money_is_shown_exactly() {
    let shown = [0, 1, 250_000, 12_345_600].map(|micros| Dollars(micros).to_string());
    assert_eq!(shown, ["$0.00", "$0.000001", "$0.25", "$12.3456"]);
}
