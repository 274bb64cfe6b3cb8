//! Reads a job's result, and says whether it still holds.

use std::io;

use stillmade_protocol::{
    Digest, ExecutionId, journal,
    worker::{
        Conclusion, Error, Job, JobResult, JobSummary, ListJobs, Outcome, Receipt, Receipts, State,
    },
};
use stillmade_receipt::{Bindings, Claim, Predicate};
use stillmade_store::Records;
use tracing::info;

use super::{Ledger, keys};

impl Ledger {
    /// A job that has ended, even if its result is now only history.
    pub fn job(&self, execution: ExecutionId) -> Result<Job, Error> {
        self.store.read(|records| {
            let (bindings, conclusion, receipt) = ended(records, execution)?;
            let superseded = change_since(records, &bindings, &conclusion)?.map(String::from);
            let result = Some(JobResult { conclusion, receipt });
            Ok(Job {
                execution,
                state: State::Ended,
                stage: None,
                progress: None,
                result,
                superseded,
            })
        })
    }

    pub fn delete_result(&self, execution: ExecutionId) -> Result<(), Error> {
        self.write(|records| {
            ended(records, execution).and_then(|_| Ok(records.expire_result(execution)?))
        })?;
        info!(
            message_id = journal::CONTENT_DELETED,
            stillmade_event = "result-deleted",
            stillmade_execution_id = %execution,
            "Deleted the result of job {execution}",
        );
        Ok(())
    }

    /// One that has not ended is given as queued.
    pub fn jobs(&self, filter: &ListJobs) -> io::Result<Vec<JobSummary>> {
        self.store.read(|records| {
            let summarize = |(number, job): (u64, Bindings)| {
                let Bindings { execution, submitted_at, profile, request_id, .. } = job;
                let Bindings { project, placement, actor, .. } = job;
                // The receipt, since the result may have expired.
                let end =
                    records.receipt(execution)?.map(|it| stillmade_receipt::read_unverified(&it));
                let end =
                    end.transpose().map_err(io::Error::other)?.map(|it| it.statement.predicate);
                Ok(JobSummary {
                    execution,
                    number,
                    state: if end.is_some() { State::Ended } else { State::Queued },
                    stage: None,
                    outcome: end.as_ref().map(|it| it.outcome),
                    cause: end.and_then(|it| it.cause),
                    submitted_at,
                    profile,
                    request_id,
                    project,
                    placement,
                    actor,
                })
            };
            records.jobs(filter)?.into_iter().map(summarize).collect()
        })
    }

    pub fn receipts(&self, cursor: u64) -> io::Result<Receipts> {
        let page = self.store.read(|records| records.receipts_after(cursor))?;
        let cursor = page.last().map_or(cursor, |(last, _)| *last);
        Ok(Receipts { receipts: page.into_iter().map(|(_, receipt)| receipt).collect(), cursor })
    }
}

/// A result that may be used again.
pub fn retained(
    records: &Records,
    execution: ExecutionId,
) -> Result<(Bindings, Conclusion), Error> {
    let (bindings, conclusion, _) = ended(records, execution)?;
    match change_since(records, &bindings, &conclusion)? {
        Some(reason) => Err(Error::ResultSuperseded { execution, reason: reason.into() }),
        None => Ok((bindings, conclusion)),
    }
}

/// What the receipt with this digest says. It outlasts the job's result.
pub fn attested(records: &Records, field: &str, digest: Digest) -> Result<Predicate, Error> {
    let receipt =
        records.receipt_by_digest(digest)?.ok_or_else(|| Error::not_found("receipt", digest))?;
    match stillmade_receipt::verify(&receipt, &keys::parse(records.keys()?.keys)?) {
        Ok(verified) => Ok(verified.statement.predicate),
        Err(error) => Err(Error::invalid(field, format!("its receipt: {error}"))),
    }
}

fn ended(
    records: &Records,
    execution: ExecutionId,
) -> Result<(Bindings, Conclusion, Receipt), Error> {
    let bindings =
        records.bindings(execution)?.ok_or_else(|| Error::not_found("job", execution))?;
    let receipt =
        records.receipt(execution)?.ok_or_else(|| Error::not_found("result of job", execution))?;
    match records.conclusion(execution)? {
        Some(conclusion) => Ok((bindings, conclusion, receipt)),
        None => Err(Error::ResultExpired { execution, receipt }),
    }
}

/// Only an accepted result in a placement, or from a placement's document, can be overtaken.
fn change_since(
    records: &Records,
    job: &Bindings,
    end: &Conclusion,
) -> io::Result<Option<&'static str>> {
    if let (Some(project), Some(read), Outcome::Succeeded) =
        (&job.project, &job.document, end.outcome)
    {
        let current = records.current_revision(project, &read.placement)?;
        return Ok(current.is_none_or(|it| it.saved.state != read.state).then_some("state"));
    }
    // An export's inputs are applied to its session.
    let session: Option<Bindings> = job.export_of.map_or(Ok(None), |it| records.bindings(it))?;
    let operation = &session.as_ref().unwrap_or(job).operation;
    let (Some(project), Some(name), Some(operation), Outcome::Succeeded, Claim::Run) =
        (&job.project, &job.placement, operation, end.outcome, job.claim)
    else {
        return Ok(None);
    };
    let left_at = end.revision.as_ref().map(|it| it.revision).or(job.revision_before);
    let current = records.current_revision(project, name)?;
    // A session saves as it closes, even if it was only looked at.
    let is_saved_again = session.is_some()
        && current.as_ref().map(|it| it.saved.state)
            == end.revision.as_ref().map(|it| it.saved.state);
    Ok(if records.setting(project, name)?.and_then(|it| it.package) != job.package {
        Some("package")
    } else if current.map(|it| it.revision) != left_at && !is_saved_again {
        Some("state")
    } else if records.applied_digest(project, name, operation)? != Some(job.inputs) {
        Some("input")
    } else {
        None
    })
}
