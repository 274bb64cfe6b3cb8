//! `stillmadectl author`.

mod candidate;
mod evaluate;
mod follow;
mod plan;
mod present;
mod spend;

use serde_json::json;
use stillmade_protocol::worker::{self as wire, DeleteCandidate, ListCandidates, StopCandidate};

use self::{
    candidate::{Target, grant, revoke, work_on},
    follow::{Until, follow},
    present::present,
};
use crate::{
    arguments::{Author, AuthorCommand, JobOptions},
    error::{ExitStatus, Result},
    job,
    output::Output,
    worker::{self, Worker},
};

pub async fn run(mut arguments: Author, output: Output) -> Result<ExitStatus> {
    let mut worker = worker::connect().await?;
    let (target, provisions) = match arguments.command.take() {
        None => {
            let provisions = std::mem::take(&mut arguments.provisions);
            (Target::New(arguments.into()), provisions)
        }
        Some(AuthorCommand::Resume { candidate, provisions }) => {
            (Target::Earlier(candidate), *provisions)
        }
        Some(AuthorCommand::Show { candidate, follow: follows, out }) => {
            let details =
                follow(candidate, if follows { Until::Ended } else { Until::Now }, 0, output)
                    .await?;
            return present(&mut worker, &details, out.as_deref(), output).await;
        }
        Some(AuthorCommand::Stop { candidate }) => {
            let details = worker.call(&StopCandidate { candidate }).await?;
            return present(&mut worker, &details, None, output).await.map(|_| ExitStatus::Success);
        }
        Some(AuthorCommand::Delete { candidate }) => {
            output.document(&worker.call(&DeleteCandidate { candidate }).await?);
            return Ok(ExitStatus::Success);
        }
        Some(AuthorCommand::List) => return list(&mut worker, output).await,
        Some(AuthorCommand::Evaluate { list, payment }) => {
            return evaluate::evaluate(&mut worker, &list, payment, output).await;
        }
        Some(AuthorCommand::Spend) => return spend::spend(output).await,
        Some(AuthorCommand::Settle { turn, cost }) => {
            return spend::settle(turn, cost, output).await;
        }
    };
    let (out, is_own_grant) = (provisions.out.clone(), provisions.payment.grant.is_none());
    job::check_destination(&JobOptions { out: out.clone(), ..JobOptions::default() }, &[])?;
    let grant = grant(&mut worker, &provisions.payment).await?;
    let details = work_on(&mut worker, target, provisions, grant, output).await;
    // Revoke the grant only when the work is over. A candidate that is waiting for a runtime may
    // still need the model to repair its plan.
    if is_own_grant
        && details.as_ref().map_or_else(
            |error| error.status == ExitStatus::Refused,
            |it| it.candidate.state.has_ended(),
        )
    {
        revoke(grant).await;
    }
    present(&mut worker::connect().await?, &details?, out.as_deref(), output).await
}

async fn list(worker: &mut Worker, output: Output) -> Result<ExitStatus> {
    let mut candidates: Vec<wire::Candidate> = Vec::new();
    while let mut page = worker
        .call(&ListCandidates { before: candidates.last().map(|it| it.candidate) })
        .await?
        .candidates
        && !page.is_empty()
    {
        candidates.append(&mut page);
    }
    output.document(&json!({"candidates": candidates}));
    let row = |it: wire::Candidate| {
        let lack = it.missing.last().map_or("-".into(), |it| it.cause.clone());
        [
            it.candidate.to_string(),
            it.state.to_string(),
            it.stage,
            lack,
            it.account.map_or("-".into(), |it| it.to_string()),
            it.url.unwrap_or(it.commit),
        ]
    };
    output.table(
        ["CANDIDATE", "STATE", "STAGE", "LACKS", "ACCOUNT", "SOURCE"],
        candidates.into_iter().map(row),
    );
    Ok(ExitStatus::Success)
}
