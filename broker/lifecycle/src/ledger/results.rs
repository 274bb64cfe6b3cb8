//! Reads a job's result, and says whether it still holds.

use std::io;

use stillmade_protocol::{
    Digest, ExecutionId,
    worker::{Conclusion, Error, Job, JobResult, Outcome, Receipt, State},
};
use stillmade_receipt::{Bindings, Predicate, PublicKey};
use stillmade_store::Records;

use super::Ledger;

impl Ledger {
    /// A job that has ended, even if its result is now only history.
    pub fn job(&self, execution: ExecutionId) -> Result<Job, Error> {
        self.store.read(|records| {
            let (bindings, conclusion, receipt) = ended(records, execution)?;
            let superseded = change_since(records, &bindings, &conclusion)?.map(String::from);
            let result = Some(JobResult { conclusion, receipt });
            Ok(Job { execution, state: State::Ended, stage: None, result, superseded })
        })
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
pub fn attested(records: &Records, digest: Digest) -> Result<Predicate, Error> {
    let receipt =
        records.receipt_by_digest(digest)?.ok_or_else(|| Error::not_found("receipt", digest))?;
    let verified = stillmade_receipt::verify(&receipt, &trusted_keys(records)?);
    Ok(verified.map_err(io::Error::other)?.statement.predicate)
}

pub(super) fn trusted_keys(records: &Records) -> io::Result<Vec<PublicKey>> {
    let pems: String = records.keys()?.into_iter().map(|key| key.public_key).collect();
    PublicKey::all_from_pem(&pems).map_err(io::Error::other)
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

/// Only an accepted result in a placement can be overtaken.
fn change_since(
    records: &Records,
    job: &Bindings,
    end: &Conclusion,
) -> io::Result<Option<&'static str>> {
    let (Some(project), Some(name), Some(operation), Outcome::Succeeded) =
        (&job.project, &job.placement, &job.operation, end.outcome)
    else {
        return Ok(None);
    };
    let left_at = end.revision.as_ref().map(|it| it.revision).or(job.revision_before);
    Ok(if records.setting(project, name)?.and_then(|it| it.package) != job.package {
        Some("package")
    } else if records.current_revision(project, name)?.map(|it| it.revision) != left_at {
        Some("state")
    } else if records.applied_digest(project, name, operation)? != Some(job.inputs) {
        Some("input")
    } else {
        None
    })
}
