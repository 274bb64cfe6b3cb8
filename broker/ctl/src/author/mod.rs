//! `stillmadectl author`.

mod baseline;
mod candidate;
mod evaluate;
mod follow;
mod plan;
mod present;
mod spend;

use serde_json::json;
use stillmade_protocol::worker::{DeleteCandidate, StopCandidate};

pub use self::candidate::all_candidates;
use self::{
    candidate::{Target, grant, revoke, work_on},
    follow::{FollowUntil, follow},
    present::present,
};
use crate::{
    arguments::{Author, AuthorCommand, Provisions},
    error::{ExitStatus, Result},
    job,
    output::{self, Table, or_dash},
    worker,
};

pub async fn run(Author { command, new, provisions }: Author) -> Result<ExitStatus> {
    let Some(command) = command else { return author(Target::New(new), &provisions).await };
    match command {
        AuthorCommand::Resume { candidate, provisions } => {
            author(Target::Earlier(candidate), &provisions).await
        }
        AuthorCommand::Show { candidate, follow: follows, out } => {
            let until = if follows { FollowUntil::Ended } else { FollowUntil::Now };
            present(&follow(candidate, until, 0).await?, out.as_deref()).await
        }
        AuthorCommand::Stop { candidate } => {
            present(&worker::call(&StopCandidate { candidate }).await?, None).await?;
            Ok(ExitStatus::Success)
        }
        AuthorCommand::Delete { candidate } => {
            output::document(&worker::call(&DeleteCandidate { candidate }).await?);
            Ok(ExitStatus::Success)
        }
        AuthorCommand::List => list().await,
        AuthorCommand::Evaluate { list, payment } => evaluate::evaluate(&list, &payment).await,
        AuthorCommand::Spend => spend::spend().await,
        AuthorCommand::Settle { turn, cost } => spend::settle(turn, cost).await,
    }
}

async fn author(target: Target, provisions: &Provisions) -> Result<ExitStatus> {
    job::check_destination(provisions.out.as_deref(), &[])?;
    let grant = grant(&provisions.payment).await?;
    let details = work_on(target, provisions, grant).await;
    // Revoke the grant only when the work is over. A candidate that is waiting for a runtime may
    // still need the model to repair its plan.
    let is_over = match &details {
        Ok(details) => details.candidate.state.has_ended(),
        Err(error) => error.status == ExitStatus::Refused,
    };
    if is_over {
        revoke(grant, &provisions.payment).await;
    }
    present(&details?, provisions.out.as_deref()).await
}

async fn list() -> Result<ExitStatus> {
    let candidates = all_candidates().await?;
    output::document(&json!({"candidates": candidates}));
    Table::of(&candidates)
        .column("CANDIDATE", |it| it.candidate)
        .column("STATE", |it| it.state)
        .column("STAGE", |it| &it.stage)
        .column("LACKS", |it| or_dash(it.missing.last().map(|blocker| &blocker.cause)))
        .column("ACCOUNT", |it| or_dash(it.account.as_ref()))
        .column("SOURCE", |it| it.url.as_ref().unwrap_or(&it.commit))
        .print();
    Ok(ExitStatus::Success)
}
