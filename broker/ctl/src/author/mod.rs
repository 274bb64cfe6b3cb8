//! `stillmadectl author`.

mod evaluate;
mod follow;
mod plan;
mod present;
mod spend;

use jiff::Timestamp;
use serde_json::json;
use stillmade_protocol::{
    CandidateId, GrantId,
    worker::{
        self as wire, CandidateDetails, CreateAuthoringGrant, DeleteCandidate, GetCandidate,
        ListCandidates, ResumeCandidate, RevokeAuthoringGrant, StopCandidate,
    },
};

use self::{
    follow::{Until, follow},
    present::present,
};
use crate::{
    arguments::{Author, AuthorCommand, JobOptions, Payment, Provisions, SourceOptions},
    baseline, build, job,
    output::Output,
    project::GRANT_LIFETIME,
    signal, source,
    stop::{Status, Stop},
    worker::{self, Worker},
};

pub async fn run(mut arguments: Author, output: Output) -> Result<Status, Stop> {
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
            return present(&mut worker, &details, None, output).await.map(|_| Status::Success);
        }
        Some(AuthorCommand::Delete { candidate }) => {
            output.document(&worker.call(&DeleteCandidate { candidate }).await?);
            return Ok(Status::Success);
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
        && details
            .as_ref()
            .map_or_else(|stop| stop.status == Status::Refused, |it| it.candidate.state.has_ended())
    {
        revoke(grant).await;
    }
    present(&mut worker::connect().await?, &details?, out.as_deref(), output).await
}

enum Target {
    New(Box<Author>),
    Earlier(CandidateId),
}

async fn grant(worker: &mut Worker, payment: &Payment) -> Result<Option<GrantId>, Stop> {
    let Some((account, max_spend_micros)) = payment.account.clone().zip(payment.max_spend) else {
        return Ok(payment.grant);
    };
    let request = CreateAuthoringGrant {
        account,
        max_spend_micros,
        expires_at: Timestamp::now() + GRANT_LIFETIME,
    };
    Ok(Some(worker.call(&request).await?.grant.grant))
}

/// Revokes a grant. A failure is ignored, because the grant expires anyway.
async fn revoke(grant: Option<GrantId>) {
    if let (Some(grant), Ok(mut worker)) = (grant, worker::connect().await) {
        let _ = worker.call(&RevokeAuthoringGrant { grant }).await;
    }
}

/// Starts or resumes a candidate, and returns once it has ended or is waiting for a runtime.
async fn work_on(
    worker: &mut Worker,
    target: Target,
    given: Provisions,
    grant: Option<GrantId>,
    output: Output,
) -> Result<CandidateDetails, Stop> {
    let dependencies = build::dependencies(&given.dependencies, &given.source_dependencies)?;
    let mut provisions = wire::Provisions {
        grant,
        plan: given.plan.as_deref().map(plan::read).transpose()?,
        baseline: None,
        native: given.native.then_some(true),
        runtime: given.runtime,
        large: given.large.then_some(true),
        dependencies: Some(dependencies).filter(|it| !it.is_empty()),
        data: Some(given.data.into_iter().collect())
            .filter(|it: &std::collections::BTreeMap<_, _>| !it.is_empty()),
    };
    if let Some(file) = &given.baseline {
        provisions.baseline = Some(baseline::upload(worker, file).await?);
    }
    let (started, shown) = match target {
        Target::Earlier(candidate) => {
            let shown = worker
                .call(&GetCandidate { candidate })
                .await?
                .history
                .last()
                .map_or(0, |it| it.number);
            (worker.call(&ResumeCandidate { candidate, provisions }).await, shown)
        }
        Target::New(author) => {
            let Author { source, commit, subdir, project, request_id, .. } = *author;
            let options =
                SourceOptions { commit, project: project.clone(), ..SourceOptions::default() };
            let source =
                source::find(&source.unwrap_or_default(), options, None, output).await?.id();
            (
                worker
                    .call(&wire::Author {
                        request_id,
                        source,
                        project,
                        subdir: subdir.and_then(|it| it.0),
                        provisions,
                    })
                    .await,
                0,
            )
        }
    };
    let candidate = started
        .map_err(Stop::from)
        .map_err(|stop| stop.advise("grant-missing", "give --account and --max-spend, or --plan"))?
        .candidate
        .candidate;
    output.note(format!("==> candidate {candidate}"));
    let follow = async |candidate| follow(candidate, Until::Idle, shown, output).await;
    signal::stoppable(signal::Work::Candidate, async { Ok(candidate) }, follow).await
}

async fn list(worker: &mut Worker, output: Output) -> Result<Status, Stop> {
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
    Ok(Status::Success)
}
