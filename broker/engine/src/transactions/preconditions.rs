//! Gathers the facts that decide whether an unfinished job may go on.

use std::io;

use jiff::Timestamp;
use stillmade_domain::{Cause, CurrentState, JobClaim, JobError, Preconditions, RuntimeVersion};
use stillmade_protocol::{ExecutionId, Label, worker::Error};
use stillmade_store::Records;

/// Fails if the job may not go on. A job outside any project has no preconditions to return.
pub fn check(records: &Records, job: ExecutionId) -> Result<Option<Preconditions>, Error> {
    records.runtimes().of_job(job)?.iter().try_for_each(RuntimeVersion::check_usable)?;
    if records.admissions().is_lost_by(job)? {
        let reason = "the admin, or a review that failed, has withdrawn the package's admission";
        return Err(Cause::AdmissionWithdrawn.refuse_package(reason));
    }
    let Some(preconditions) = records.jobs().preconditions(job)? else { return Ok(None) };
    preconditions.check(&gather_facts(records, &preconditions)?).map(|()| Some(preconditions))
}

/// Like [`check`], for a transaction that changes the job and so must also have its claim.
pub(super) fn check_claimed(
    records: &Records,
    claim: &JobClaim,
) -> Result<Option<Preconditions>, Error> {
    if !records.claims().assert(claim)? {
        return Err(Error::Fault { reason: "the job has ended, or another broker has it".into() });
    }
    check(records, claim.execution)
}

/// The unfinished jobs that may not go on, in one project or in all, each with the reason.
pub fn broken(
    records: &Records,
    project: Option<&Label>,
) -> Result<Vec<(ExecutionId, JobError)>, Error> {
    let mut broken = Vec::new();
    for job in records.jobs().unfinished(project)? {
        match check(records, job) {
            Ok(_) => {}
            Err(error @ Error::Fault { .. }) => return Err(error),
            Err(reason) => broken.push((job, reason.into())),
        }
    }
    Ok(broken)
}

/// Marks the project's affected jobs so that none of them can ever be accepted.
pub(super) fn void(
    records: &Records,
    project: &Label,
    reason: &str,
    is_affected: impl Fn(&Preconditions) -> bool,
) -> io::Result<()> {
    for (job, mut preconditions) in records.jobs().preconditions_in(project)? {
        if preconditions.voided.is_none() && is_affected(&preconditions) {
            preconditions.voided = Some(reason.into());
            records.jobs().set_preconditions(job, &preconditions)?;
        }
    }
    Ok(())
}

fn gather_facts(records: &Records, job: &Preconditions) -> io::Result<CurrentState> {
    let (project, mut facts) =
        (&job.project, CurrentState { now: Timestamp::now(), ..CurrentState::default() });
    if let Some((_, grant)) = job.approval {
        facts.grant = records.grants().get(grant)?;
        facts.grant_has_expired = records.grants().is_marked_expired(grant)?;
    }
    if let Some(placement) = &job.placement {
        facts.revision = records.revisions().current_id(project, placement)?;
        facts.blocker = records.placements().blocker(project, placement)?;
    }
    if let Some(placement) = &job.document {
        facts.document = records.revisions().current(project, placement)?.map(|it| it.saved.state);
    }
    Ok(facts)
}
