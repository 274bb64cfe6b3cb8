//! Starts, resumes and lists candidates, and manages the grant that pays for the model. A candidate
//! is one attempt to write an adapter for a repository.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stillmade_protocol::{
    CandidateId, GrantId,
    worker::{
        self as wire, Author, Candidate, CandidateDetails, CreateAuthoringGrant, GetCandidate,
        ListCandidates, ResumeCandidate, RevokeAuthoringGrant,
    },
};

use super::{
    follow::{FollowUntil, follow},
    plan,
};
use crate::{
    arguments::{NewCandidate, Payment, Provisions, SourceOptions},
    baseline, build,
    error::Result,
    output::note,
    project::GRANT_LIFETIME,
    shell::this_command,
    signal::{self, StopTarget},
    source, worker,
};

/// The candidate to work on: a new one, or an earlier one to resume.
pub enum Target {
    New(NewCandidate),
    Earlier(CandidateId),
}

/// Returns the grant that `--grant` names, or creates one from `--account` and `--max-spend`.
pub async fn grant(payment: &Payment) -> Result<Option<GrantId>> {
    let Some((account, max_spend_micros)) = payment.account.clone().zip(payment.max_spend) else {
        return Ok(payment.grant);
    };
    let expires_at = Timestamp::now() + GRANT_LIFETIME;
    let request = CreateAuthoringGrant { account, max_spend_micros, expires_at };
    Ok(Some(worker::call(&request).await?.grant.grant))
}

/// Revokes a grant that this command created, but not one that the host made. A failure is ignored,
/// because the grant expires anyway.
pub async fn revoke(grant: Option<GrantId>, payment: &Payment) {
    if let (Some(grant), None) = (grant, payment.grant) {
        let _ = worker::call(&RevokeAuthoringGrant { grant }).await;
    }
}

/// Starts or resumes a candidate, and returns once it has ended or is waiting for a runtime.
pub async fn work_on(
    target: Target,
    given: &Provisions,
    grant: Option<GrantId>,
) -> Result<CandidateDetails> {
    let dependencies = build::dependencies(&given.dependencies, &given.source_dependencies)?;
    let provisions = wire::Provisions {
        grant,
        plan: given.plan.as_deref().map(plan::read).transpose()?,
        baseline: baseline::upload(given.baseline.as_deref()).await?,
        native: given.native.then_some(true),
        runtime: given.runtime.clone(),
        large: given.large.then_some(true),
        dependencies: Some(dependencies).filter(|it| !it.is_empty()),
        data: Some(BTreeMap::from_iter(given.data.clone())).filter(|it| !it.is_empty()),
    };
    let (started, shown) = match target {
        Target::Earlier(candidate) => {
            let history = worker::call(&GetCandidate { candidate }).await?.history;
            let shown = history.last().map_or(0, |it| it.number);
            (worker::call(&ResumeCandidate { candidate, provisions }).await, shown)
        }
        Target::New(NewCandidate { source, commit, subdir, project, request_id }) => {
            let options = SourceOptions { commit, project: project.clone(), ..Default::default() };
            let source = source::find(&source.unwrap_or_default(), &options).await?.id();
            let subdir = subdir.and_then(|it| it.0);
            (worker::call(&Author { request_id, source, project, subdir, provisions }).await, 0)
        }
    };
    let advice =
        &format!("give --plan FILE, or run: {} --account NAME --max-spend DOLLARS", this_command());
    let candidate = started.map_err(|it| it.advise("grant-missing", advice))?.candidate.candidate;
    note!("==> candidate {candidate}");
    let follow = async |candidate| follow(candidate, FollowUntil::Idle, shown).await;
    signal::stoppable(StopTarget::Candidate, async { Ok(candidate) }, follow).await
}

/// Returns every candidate, newest first.
pub async fn all_candidates() -> Result<Vec<Candidate>> {
    let mut candidates: Vec<Candidate> = Vec::new();
    loop {
        let before = candidates.last().map(|it| it.candidate);
        let page = worker::call(&ListCandidates { before }).await?.candidates;
        if page.is_empty() {
            return Ok(candidates);
        }
        candidates.extend(page);
    }
}
