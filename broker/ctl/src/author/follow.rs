//! Prints a candidate's stages, turns and cost as they happen.

use stillmade_protocol::{
    CandidateId,
    worker::{CandidateDetails, CandidateState, Dollars, GetCandidate},
};

use crate::{
    error::Result,
    output::{counted, note},
    worker,
};

#[derive(Clone, Copy)]
pub enum FollowUntil {
    Now,
    /// Follow until the candidate has ended or is waiting for a runtime.
    Idle,
    Ended,
}

/// Prints the candidate's history, starting after the note with the number `shown`.
pub async fn follow(
    id: CandidateId,
    until: FollowUntil,
    mut shown: u64,
) -> Result<CandidateDetails> {
    let mut shown_cost = String::new();
    let mut on_update = |details: CandidateDetails| {
        for entry in details.history.iter().filter(|it| it.number > shown) {
            note!("==> {}: {}", entry.stage, entry.text);
        }
        shown = details.history.last().map_or(shown, |it| it.number);
        let is_settled = details.turns.last().is_some_and(|it| it.expense_micros.is_some());
        if is_settled && spent(&details) != shown_cost {
            shown_cost = spent(&details);
            note!("    so far: {shown_cost}");
        }
        match (until, details.candidate.state) {
            (FollowUntil::Idle | FollowUntil::Ended, CandidateState::Running)
            | (FollowUntil::Ended, CandidateState::Waiting) => None,
            _ => Some(details),
        }
    };
    let request = GetCandidate { candidate: id };
    worker::through_restarts(async || worker::watch(&request, &mut on_update).await).await
}

pub fn spent(details: &CandidateDetails) -> String {
    let turns = details.turns.iter().filter(|it| it.counts()).count();
    format!("{}, {}", counted(turns, "turn"), Dollars(details.charged_micros))
}
