//! Runs the gates on a package, and has the report signed. A review trusts nothing that a plan says.

use serde_json::json;
use stillmade_engine::transactions::{
    admissions::{expect_reviewable, sign_review},
    results::attested,
};
use stillmade_protocol::{
    Digest,
    worker::{Baseline, BuildReport, Error, Feature, GateVerdict, Review, ReviewReport},
};
use stillmade_receipt::{Bindings, Claim, Predicate, digest};
use stillmade_store::{ReviewBasis, Store};
use tokio::sync::{Mutex, Semaphore};

use super::{
    baseline::{self, CheckedCase, check_cases, load_recordings},
    compute,
    coverage::coverage,
    gates::{GateId, OnGate, ReviewRun},
    interactive, program,
};
use crate::{
    client::JobClient,
    test_project::{TestError, TestProject},
};

const MAX_QUEUED: usize = 128;
const NO_PROGRAM: &str =
    "no file of the package comes from a build, so the baseline must name the original program";
const BUILD_IS_COMPLETE: &str =
    "it was built from a complete source, and lacks nothing that was not declared";

/// Runs reviews one at a time.
pub struct Reviewer {
    client: JobClient,
    /// Held while a review runs.
    pub lock: Mutex<()>,
    /// Each review that runs or waits holds one permit.
    queue: Semaphore,
}

impl Reviewer {
    pub fn new(client: JobClient) -> Self {
        Self { client, lock: Mutex::new(()), queue: Semaphore::new(MAX_QUEUED) }
    }

    pub async fn review(
        &self,
        package: Digest,
        given: Option<Baseline>,
        on_gate: OnGate<'_>,
    ) -> Result<Review, Error> {
        let full = |_| Error::Busy { reason: format!("{MAX_QUEUED} reviews are waiting") };
        let _permit = self.queue.try_acquire().map_err(full)?;
        let _lock = self.lock.lock().await;
        let mut project = TestProject::new(&self.client, package).await?;
        let reviewed = conduct(&mut project, given, on_gate).await;
        project.delete().await.and(reviewed)
    }
}

async fn conduct(
    project: &mut TestProject,
    given: Option<Baseline>,
    on_gate: OnGate<'_>,
) -> Result<Review, Error> {
    let (client, package) = (project.client.clone(), project.package);
    let manifest = project.manifest.clone();
    let loaded = client.store.with(move |store| -> Result<_, Error> {
        let (mut basis, build) = load_basis(store, package, manifest.build)?;
        basis.baseline = given.or(basis.baseline);
        let mut cases = Vec::new();
        if let Some(baseline) = &basis.baseline {
            cases = check_cases(&manifest, baseline).map_err(|it| it.within("baseline"))?;
            let recordings = load_recordings(store, baseline)?;
            cases.iter_mut().zip(recordings).for_each(|(case, it)| case.recording = it);
        }
        let program = program::find(store, package, &basis, build.as_ref())?;
        Ok((basis, build, cases, program))
    });
    let (basis, build, cases, program) = loaded.await?;

    let manifest = project.manifest.clone();
    let mut review = ReviewRun::new(project, &program, on_gate);
    let built = build.as_ref().and_then(|it| it.findings.report.as_ref());
    let evidence = match run_gates(&mut review, &cases, built).await {
        Ok(()) => None,
        Err(TestError::Package(finding)) => {
            review.fail(finding.detail);
            finding.evidence
        }
        Err(TestError::Worker(error)) => return Err(error),
    };
    let gates = review.into_gates();

    let agrees = gates[GateId::Baseline as usize].verdict == GateVerdict::Passed;
    let passed_cases = if agrees { &cases[..] } else { &[] };
    let (exercised, mut not_exercised) = coverage(&manifest, &basis, passed_cases);
    not_exercised.extend(basis.left_out.iter().cloned());
    let features = built.iter().flat_map(|it| &it.features);
    for Feature { kind, name, .. } in features.filter(|it| !it.found && it.kind != "header") {
        not_exercised.push(format!("the {kind} {name:?}, which the build did not find"));
    }
    let report = ReviewReport {
        // `sign_review` derives this field from the gates' verdicts.
        admitted: false,
        baseline: basis.baseline.as_ref().map(digest),
        method: basis.baseline.as_ref().map(|it| it.method.clone()),
        program,
        gates,
        exercised,
        not_exercised,
    };
    let request = digest(&json!({"package": package, "baseline": report.baseline}));
    let digests = [request, digest(&basis.baseline), digest(&json!({}))];
    let bindings = Bindings {
        package: Some(package),
        build: manifest.build,
        layer: project.tested_layer().await?,
        source: build.and_then(|it| it.bindings.source),
        ..Bindings::new(Claim::Admission, &manifest.profile, project.runtime, digests)
    };
    // A failed review revokes any earlier admission, which stops the jobs that relied on that
    // admission.
    let signer = client.engine.signer.clone();
    let sign = move |store: &Store| sign_review(store, &signer, &bindings, report, evidence, basis);
    client.engine.change(None, sign).await
}

/// Returns what is known about a package, and what the receipt of its `build` attests.
fn load_basis(
    store: &Store,
    package: Digest,
    build: Option<Digest>,
) -> Result<(ReviewBasis, Option<Predicate>), Error> {
    store.read(|records| {
        expect_reviewable(records, package)?;
        let build = build.map(|it| attested(records, "manifest.build", it)).transpose()?;
        let mut basis = records.admissions().basis(package)?.unwrap_or_default();
        if let Some(tree) = build.as_ref().and_then(|it| it.findings.report.as_ref()?.tree) {
            basis.install_tree = store.content.contains(tree).then_some(tree);
        }
        Ok((basis, build))
    })
}

async fn run_gates(
    review: &mut ReviewRun<'_>,
    cases: &[CheckedCase],
    built: Option<&BuildReport>,
) -> Result<(), TestError> {
    let mut gaps = baseline::gaps(&review.project.manifest, cases);
    gaps.extend(review.program.is_empty().then(|| (GateId::Original, NO_PROGRAM.into())));
    for (gate, what) in &gaps {
        review.decide(*gate, GateVerdict::Lacking, what);
    }
    review.enter(GateId::Build);
    match built {
        None => review.skip(&[GateId::Build], "the package names no build"),
        Some(report) if report.probe => {
            let reasons = report.probe_reasons.join("; ");
            return Err(TestError::package(format!("its build is a probe: {reasons}")));
        }
        Some(_) => review.note(BUILD_IS_COMPLETE),
    }
    if review.project.manifest.session.is_none() {
        review.skip(&[GateId::Edit, GateId::Restore], "a compute package has no display");
    }
    if !gaps.is_empty() {
        return Ok(());
    }
    let (of_session, others): (Vec<_>, Vec<_>) = cases.iter().partition(|it| it.is_for_session);
    if !others.is_empty() {
        compute::run_gates(review, &others).await?;
    }
    if !of_session.is_empty() {
        interactive::run_gates(review, &of_session).await?;
    }
    Ok(())
}
