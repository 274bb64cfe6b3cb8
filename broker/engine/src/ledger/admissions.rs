//! Signs reviews, and says which packages they have admitted.

use std::io;

use stillmade_protocol::{
    Digest, ExecutionId, Label, journal,
    worker::{Error, Failure, GateVerdict, Review, ReviewReport},
};
use stillmade_receipt::Bindings;
use stillmade_store::{Dossier, Records};
use tracing::{info, warn};

use super::{Ending, Ledger, accept::add_without_request, announce};
use crate::{JobError, JobOutputs};

impl Ledger {
    /// One transaction signs the report and, if every gate has passed, admits the package that
    /// `bindings` names. A gate that has failed revokes the package's admission on that runtime. One
    /// that only lacks something has shown nothing about the package, and changes nothing.
    pub fn sign_review(
        &self,
        bindings: &Bindings,
        report: ReviewReport,
        evidence: Option<String>,
        dossier: Dossier,
    ) -> Result<Review, Error> {
        let (package, runtime) = (bindings.package.expect("a review has one"), bindings.runtime);
        let outcome = outcome_of(&report);
        let report = ReviewReport { admitted: outcome.is_ok(), ..report };
        let mut conclusion = Ending::from(outcome).conclusion();
        conclusion.findings.review = Some(report.clone());
        let (result, head) = self.write(|records| -> Result<_, Error> {
            expect_reviewable(records, package)?;
            add_without_request(records, bindings)?;
            let (result, head) = self.conclude(records, bindings, None, conclusion)?;
            let mut dossier = Dossier { review: Some(head.digest), ..dossier };
            if report.gates.iter().any(|it| it.verdict == GateVerdict::Failed) {
                records.revoke_admission(package, runtime)?;
            }
            if report.admitted {
                records.add_admission(package, runtime, head.digest)?;
            } else if records.has_been_admitted(package)? {
                // The baseline that admitted it is needed again after a runtime's upgrade, and after
                // a revocation.
                dossier.baseline = records.dossier(package)?.and_then(|it| it.baseline);
            }
            records.put_dossier(package, &dossier)?;
            Ok((result, head))
        })?;
        announce::package_reviewed(bindings, &result.conclusion, head);
        Ok(Review { report, evidence, receipt_digest: head.digest, receipt: result.receipt })
    }

    /// Without a reason, lifts the withdrawal.
    pub fn withdraw(&self, package: Digest, reason: Option<Label>) -> Result<(), Error> {
        self.write(|records| -> Result<_, Error> {
            match &reason {
                Some(reason) if records.is_stored(package)? => records.withdraw(package, reason)?,
                Some(_) => return Err(Error::not_found("package", package)),
                None if records.lift_withdrawal(package)? => {}
                None => return Err(Error::not_found("withdrawal of package", package)),
            }
            Ok(())
        })?;
        match reason {
            Some(reason) => warn!(
                message_id = journal::PACKAGE_WITHDRAWN,
                stillmade_package = %package,
                stillmade_reason = %reason,
                "Withdrew package {package}",
            ),
            None => info!(
                message_id = journal::PACKAGE_REINSTATED,
                stillmade_package = %package,
                "Package {package} may be reviewed again",
            ),
        }
        Ok(())
    }
}

/// Whether a job that was let in under an admission may go on.
pub(super) fn judge(records: &Records, job: ExecutionId) -> Result<(), Error> {
    match records.has_lost_admission(job)? {
        true => Err(withdrawn(
            "the admin, or a review that failed, has withdrawn the package's admission".into(),
        )),
        false => Ok(()),
    }
}

pub fn expect_reviewable(records: &Records, package: Digest) -> Result<(), Error> {
    match records.withdrawal(package)? {
        Some(reason) => Err(withdrawn(format!("the admin has withdrawn the package: {reason}"))),
        None => Ok(()),
    }
}

/// The digest of the receipt that admitted the package on this runtime, or why there is none.
pub fn admission(
    records: &Records,
    package: Digest,
    runtime: Digest,
) -> io::Result<Result<Digest, Error>> {
    if let Some(receipt) = records.admission(package, runtime)? {
        return Ok(Ok(receipt));
    }
    let reason = if records.is_admission_revoked(package, runtime)? {
        "the package has failed a review since it was admitted, and needs a new review"
    } else if records.is_admitted_anywhere(package)? {
        "the package was admitted on another version of its runtime, and needs a new review"
    } else {
        "the package is a draft, which no review has admitted"
    };
    let draft = Error::NotAdmitted { cause: "not-admitted".into(), reason: reason.into() };
    Ok(Err(expect_reviewable(records, package).err().unwrap_or(draft)))
}

fn withdrawn(reason: String) -> Error {
    Error::NotAdmitted { cause: "admission-withdrawn".into(), reason }
}

fn outcome_of(report: &ReviewReport) -> Result<JobOutputs, JobError> {
    let first = |verdict| report.gates.iter().find(|it| it.verdict == verdict);
    let failed = first(GateVerdict::Failed).map(|gate| ("gate-failed", gate));
    let open = first(GateVerdict::Lacking).or(first(GateVerdict::NotRun));
    match failed.or(open.map(|gate| ("gate-lacking", gate))) {
        None => Ok(JobOutputs::default()),
        Some((cause, gate)) => {
            Err(Failure { stage: Some(gate.name.clone()), ..Failure::new(cause, &gate.detail) }
                .into())
        }
    }
}
