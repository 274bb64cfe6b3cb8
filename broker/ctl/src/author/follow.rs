//! Prints a candidate's stages, turns and cost as they happen.

use stillmade_protocol::{
    CandidateId,
    varlink::{CallError, Mode},
    worker::{CandidateDetails, CandidateState, Dollars, GetCandidate},
};

use crate::{
    error::Result,
    output::{Output, counted},
    worker,
};

#[derive(Clone, Copy)]
pub enum Until {
    Now,
    /// Follow until the candidate has ended or is waiting for a runtime.
    Idle,
    Ended,
}

/// Prints the candidate's history, starting after the note with the number `shown`.
pub async fn follow(
    candidate: CandidateId,
    until: Until,
    mut shown: u64,
    output: Output,
) -> Result<CandidateDetails> {
    worker::through_restarts(async |worker| {
        follow_on_connection(worker, candidate, until, &mut shown, output).await
    })
    .await
}

pub fn spent(details: &CandidateDetails) -> String {
    let turns = details.turns.iter().filter(|it| it.counts()).count();
    format!("{}, {}", counted(turns, "turn"), Dollars(details.charged_micros))
}

async fn follow_on_connection(
    mut worker: worker::Worker,
    candidate: CandidateId,
    until: Until,
    shown: &mut u64,
    output: Output,
) -> Result<CandidateDetails, CallError<stillmade_protocol::worker::Error>> {
    worker.send(&GetCandidate { candidate }, Mode::More, &[]).await?;
    let mut last_cost = String::new();
    loop {
        let (details, _) = worker.receive::<GetCandidate>().await?;
        for note in details.history.iter().filter(|it| it.number > *shown) {
            output.note(format!("==> {}: {}", note.stage, note.text));
        }
        *shown = details.history.last().map_or(*shown, |it| it.number);
        let (is_settled, cost) =
            (details.turns.last().is_some_and(|it| it.expense_micros.is_some()), spent(&details));
        if is_settled && std::mem::replace(&mut last_cost, cost) != last_cost {
            output.note(format!("    so far: {last_cost}"));
        }
        match (until, details.candidate.state) {
            (Until::Idle | Until::Ended, CandidateState::Running)
            | (Until::Ended, CandidateState::Waiting) => {}
            _ => return Ok(details),
        }
    }
}
