//! Signs reviews, and says which packages they have admitted.

use stillmade_domain::{Cause, JobError};
use stillmade_protocol::{
    Digest, Label, journal,
    worker::{Error, Failure, GateVerdict, Review, ReviewReport},
};
use stillmade_receipt::Bindings;
use stillmade_store::{Records, ReviewBasis, Store};
use tracing::{info, warn};

use super::{results::conclusion_of, signer::Signer};

/// Signs a review's report, and in the same transaction admits the package if every gate has passed.
/// A failed gate revokes the package's admission on that runtime. A gate that only lacks something
/// has shown nothing about the package, and changes nothing.
pub fn sign_review(
    store: &Store,
    signer: &Signer,
    review: &Bindings,
    report: ReviewReport,
    evidence: Option<String>,
    mut basis: ReviewBasis,
) -> Result<Review, Error> {
    let package = review.package.expect("a review has a package");
    let runtime = review.layer_id().unwrap_or(review.runtime);
    let mut conclusion = conclusion_of(first_obstacle(&report).as_ref());
    let report = ReviewReport { admitted: conclusion.failure.is_none(), ..report };
    conclusion.findings.review = Some(report.clone());
    if !report.admitted && store.read(|records| records.admissions().has_been_admitted(package))? {
        // The baseline that admitted the package is needed again after an upgrade or a revocation.
        let earlier = store.read(|records| records.admissions().basis(package))?;
        let ReviewBasis { baseline, is_models_baseline, independent_baseline, .. } =
            earlier.unwrap_or_default();
        basis = ReviewBasis { baseline, is_models_baseline, independent_baseline, ..basis };
    }
    let content = store.pin(basis.content())?;
    let (receipt, position) = store.write(|records| -> Result<_, Error> {
        expect_reviewable(records, package)?;
        records.jobs().add(review, None, None)?;
        let (receipt, position) = signer.conclude(records, review, None, &conclusion)?;
        if report.gates.iter().any(|it| it.verdict == GateVerdict::Failed) {
            records.admissions().revoke(package, runtime)?;
        }
        if report.admitted {
            records.admissions().add(package, runtime, position.digest)?;
        }
        basis.review = Some(position.digest);
        records.admissions().put_basis(package, &basis, &content)?;
        Ok((receipt, position))
    })?;
    info!(
        message_id = journal::PACKAGE_REVIEWED,
        stillmade_execution_id = %review.execution,
        stillmade_package = %package,
        stillmade_runtime = %review.runtime,
        stillmade_profile = review.profile,
        stillmade_outcome = %conclusion.outcome,
        stillmade_cause = conclusion.failure.as_ref().map(|it| it.cause.as_str()),
        stillmade_receipt_sequence = position.sequence,
        stillmade_receipt = %position.digest,
        "Package {package} {}",
        if report.admitted { "is admitted" } else { "did not pass its review" },
    );
    Ok(Review { report, evidence, receipt_digest: position.digest, receipt })
}

pub fn withdraw(store: &Store, package: Digest, reason: &Label) -> Result<(), Error> {
    if !store.contains(package)? {
        return Err(Error::not_found("package", package));
    }
    store.write(|records| records.admissions().withdraw(package, reason))?;
    warn!(
        message_id = journal::PACKAGE_WITHDRAWN,
        stillmade_package = %package,
        stillmade_reason = %reason,
        "Withdrew package {package}",
    );
    Ok(())
}

pub fn lift_withdrawal(store: &Store, package: Digest) -> Result<(), Error> {
    if !store.write(|records| records.admissions().lift_withdrawal(package))? {
        return Err(Error::not_found("withdrawal of package", package));
    }
    info!(
        message_id = journal::PACKAGE_REINSTATED,
        stillmade_package = %package,
        "Package {package} may be reviewed again",
    );
    Ok(())
}

pub fn expect_reviewable(records: &Records, package: Digest) -> Result<(), Error> {
    let Some(reason) = records.admissions().withdrawal(package)? else { return Ok(()) };
    let reason = format!("the admin has withdrawn the package: {reason}");
    Err(Cause::AdmissionWithdrawn.refuse_package(reason))
}

/// Returns the digest of the receipt that admitted the package on this runtime or layer. If there is none,
/// the error is `NotAdmitted` and says why.
pub fn expect_admitted(
    records: &Records,
    package: Digest,
    runtime: Digest,
) -> Result<Digest, Error> {
    let admissions = records.admissions();
    if let Some(receipt) = admissions.receipt(package, runtime)? {
        return Ok(receipt);
    }
    expect_reviewable(records, package)?;
    Err(Cause::NotAdmitted.refuse_package(if admissions.is_revoked(package, runtime)? {
        "the package has failed a review since it was admitted, and needs a new review"
    } else if admissions.is_admitted_anywhere(package)? {
        "the package was admitted on another version of its runtime or its layer, and needs a new review"
    } else {
        "the package is a draft, which no review has admitted"
    }))
}

fn first_obstacle(report: &ReviewReport) -> Option<JobError> {
    let first = |verdict| report.gates.iter().find(|it| it.verdict == verdict);
    let failed = first(GateVerdict::Failed).map(|gate| (Cause::GateFailed, gate));
    let open = first(GateVerdict::Lacking).or(first(GateVerdict::NotRun));
    let (cause, gate) = failed.or(open.map(|gate| (Cause::GateLacking, gate)))?;
    Some(Failure { stage: Some(gate.name.clone()), ..cause.failure(&gate.detail) }.into())
}
