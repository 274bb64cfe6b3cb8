//! Reads the results of jobs that have ended, and says whether each still holds.

use std::io;

use stillmade_domain::JobError;
use stillmade_protocol::{
    Digest, ExecutionId,
    admin::UnknownJob,
    journal,
    worker::{
        Conclusion, Error, Event, EventKind, Job, JobResult, JobSummary, ListJobs, Outcome,
        Receipt, Receipts, State,
    },
};
use stillmade_receipt::{Bindings, Claim, Predicate};
use stillmade_store::{Records, Store};
use tracing::info;

use super::signer::parse_keys;

/// A conclusion that has an outcome and nothing else yet.
pub(super) fn conclusion_of(error: Option<&JobError>) -> Conclusion {
    let (outputs, files, assets, revision, stdout, stderr, usage, findings) = Default::default();
    let outcome = error.map_or(Outcome::Succeeded, |it| it.outcome);
    let failure = error.map(|it| it.failure.clone());
    Conclusion {
        outcome,
        failure,
        outputs,
        files,
        assets,
        revision,
        stdout,
        stderr,
        usage,
        findings,
    }
}

/// Describes a job that has ended, even if later changes have superseded its result.
pub fn ended_job(records: &Records, execution: ExecutionId) -> Result<Job, Error> {
    let (bindings, conclusion, receipt) = expect_ended(records, execution)?;
    let superseded = what_has_changed(records, &bindings, &conclusion)?.map(String::from);
    let result = Some(JobResult { conclusion, receipt });
    Ok(Job { execution, state: State::Ended, stage: None, progress: None, result, superseded })
}

/// Returns a result that may be used again, because it has neither expired nor been superseded.
pub fn retained(
    records: &Records,
    execution: ExecutionId,
) -> Result<(Bindings, Conclusion), Error> {
    let (bindings, conclusion, _) = expect_ended(records, execution)?;
    match what_has_changed(records, &bindings, &conclusion)? {
        Some(reason) => Err(Error::ResultSuperseded { execution, reason: reason.into() }),
        None => Ok((bindings, conclusion)),
    }
}

/// Verifies the receipt with this digest, and returns what it says. A receipt outlasts its job's
/// result. `field` is the request's field that named the receipt.
pub fn attested(records: &Records, field: &str, digest: Digest) -> Result<Predicate, Error> {
    let receipt =
        records.receipts().get(digest)?.ok_or_else(|| Error::not_found("receipt", digest))?;
    match stillmade_receipt::verify(&receipt, &parse_keys(records.keys().list()?.keys)?) {
        Ok(verified) => Ok(verified.statement.predicate),
        Err(error) => Err(Error::invalid(field, format!("its receipt: {error}"))),
    }
}

pub fn delete(store: &Store, execution: ExecutionId) -> Result<(), Error> {
    store.write(|records| {
        expect_ended(records, execution).and_then(|_| Ok(records.results().delete(execution)?))
    })?;
    info!(
        message_id = journal::CONTENT_DELETED,
        stillmade_event = "result-deleted",
        stillmade_execution_id = %execution,
        "Deleted the result of job {execution}",
    );
    Ok(())
}

/// The records do not know how far an unfinished job has come, so each is listed as queued.
pub fn summaries(records: &Records, filter: &ListJobs) -> io::Result<Vec<JobSummary>> {
    let summarize = |(number, job): (u64, Bindings)| {
        // The outcome comes from the receipt, because the result may have expired.
        let receipt = records.receipts().of_job(job.execution)?;
        let end = receipt.map(|it| stillmade_receipt::read_unverified(&it)).transpose();
        let end = end.map_err(io::Error::other)?.map(|it| it.statement.predicate);
        Ok(JobSummary {
            execution: job.execution,
            number,
            state: if end.is_some() { State::Ended } else { State::Queued },
            stage: None,
            outcome: end.as_ref().map(|it| it.outcome),
            cause: end.and_then(|it| it.cause),
            submitted_at: job.submitted_at,
            profile: job.profile,
            request_id: job.request_id,
            project: job.project,
            placement: job.placement,
            actor: job.actor,
        })
    };
    records.jobs().list(filter)?.into_iter().map(summarize).collect()
}

pub fn receipts(records: &Records, cursor: u64) -> Result<Receipts, Error> {
    let page = records.receipts().list(cursor)?;
    let cursor = page.last().map_or(cursor, |(last, _)| *last);
    Ok(Receipts { receipts: page.into_iter().map(|(_, receipt)| receipt).collect(), cursor })
}

/// Frees the placement of a job whose outcome is unknown.
pub fn resolve(store: &Store, job: &UnknownJob, evidence: &str) -> io::Result<()> {
    let was_unknown = store.write(|records| -> io::Result<bool> {
        let was_unknown = records.jobs().remove_unknown(job.execution)?;
        if let Some(project) = job.project.as_ref().filter(|_| was_unknown) {
            let lease = job.placement.as_ref().map(|_| EventKind::LeaseReleased);
            for kind in [EventKind::Resolved].into_iter().chain(lease) {
                let (execution, detail) = (Some(job.execution), Some(evidence.into()));
                let event = Event { execution, detail, ..Event::new(kind, job.placement.as_ref()) };
                records.events().add(project, event)?;
            }
        }
        Ok(was_unknown)
    })?;
    if was_unknown {
        info!(
            message_id = journal::UNKNOWN_RESOLVED,
            stillmade_execution_id = %job.execution,
            stillmade_reason = evidence,
            "Resolved the unknown outcome: {evidence}",
        );
    }
    Ok(())
}

fn expect_ended(
    records: &Records,
    execution: ExecutionId,
) -> Result<(Bindings, Conclusion, Receipt), Error> {
    let bindings =
        records.jobs().bindings(execution)?.ok_or_else(|| Error::not_found("job", execution))?;
    let receipt = records.receipts().of_job(execution)?;
    let receipt = receipt.ok_or_else(|| Error::not_found("result of job", execution))?;
    match records.results().get(execution)? {
        Some(conclusion) => Ok((bindings, conclusion, receipt)),
        None => Err(Error::ResultExpired { execution, receipt }),
    }
}

/// Names what has changed since a job's result was accepted, if that supersedes the result. Only a
/// job that ran in a placement, or that read a placement's document, can be superseded.
fn what_has_changed(
    records: &Records,
    job: &Bindings,
    end: &Conclusion,
) -> io::Result<Option<&'static str>> {
    let (Some(project), Outcome::Succeeded) = (&job.project, end.outcome) else { return Ok(None) };
    if let Some(document) = &job.document {
        let current = records.revisions().current(project, &document.placement)?;
        return Ok(current.is_none_or(|it| it.saved.state != document.state).then_some("state"));
    }
    // An export's inputs are the ones that were applied to its session's operation.
    let session = job.export_of.map_or(Ok(None), |it| records.jobs().bindings(it))?;
    let operation = &session.as_ref().unwrap_or(job).operation;
    let (Some(name), Some(operation), Claim::Run) = (&job.placement, operation, job.claim) else {
        return Ok(None);
    };
    let left_at = end.revision.as_ref().map(|it| it.revision).or(job.revision_before);
    let current = records.revisions().current(project, name)?;
    // A session saves as it closes, even if nobody has changed anything since the export.
    let is_saved_again = session.is_some()
        && current.as_ref().map(|it| it.saved.state)
            == end.revision.as_ref().map(|it| it.saved.state);
    Ok(if records.placements().setting(project, name)?.and_then(|it| it.package) != job.package {
        Some("package")
    } else if current.map(|it| it.revision) != left_at && !is_saved_again {
        Some("state")
    } else if records.placements().inputs_digest(project, name, operation)? != Some(job.inputs) {
        Some("input")
    } else {
        None
    })
}
