//! Starts or resumes a candidate, which is one attempt to write an adapter for a repository, and
//! manages the grant that pays for the model.

use jiff::Timestamp;
use stillmade_protocol::{
    CandidateId, GrantId,
    worker::{
        self as wire, CandidateDetails, CreateAuthoringGrant, GetCandidate, ResumeCandidate,
        RevokeAuthoringGrant,
    },
};

use super::{
    follow::{Until, follow},
    plan,
};
use crate::{
    arguments::{Author, Payment, Provisions, SourceOptions},
    baseline, build,
    error::{CommandError, Result},
    output::Output,
    project::GRANT_LIFETIME,
    signal, source,
    worker::{self, Worker},
};

/// The candidate to work on: a new one, or an earlier one to resume.
pub enum Target {
    New(Box<Author>),
    Earlier(CandidateId),
}

pub async fn grant(worker: &mut Worker, payment: &Payment) -> Result<Option<GrantId>> {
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
pub async fn revoke(grant: Option<GrantId>) {
    if let (Some(grant), Ok(mut worker)) = (grant, worker::connect().await) {
        let _ = worker.call(&RevokeAuthoringGrant { grant }).await;
    }
}

/// Starts or resumes a candidate, and returns once it has ended or is waiting for a runtime.
pub async fn work_on(
    worker: &mut Worker,
    target: Target,
    given: Provisions,
    grant: Option<GrantId>,
    output: Output,
) -> Result<CandidateDetails> {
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
        .map_err(CommandError::from)
        .map_err(|error| {
            error.advise("grant-missing", "give --account and --max-spend, or --plan")
        })?
        .candidate
        .candidate;
    output.note(format!("==> candidate {candidate}"));
    let follow = async |candidate| follow(candidate, Until::Idle, shown, output).await;
    signal::stoppable(signal::Work::Candidate, async { Ok(candidate) }, follow).await
}
