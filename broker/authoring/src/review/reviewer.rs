//! Runs the gates on a package, and has the report signed. A review trusts nothing that a plan says.

use serde_json::json;
use stillmade_engine::transactions::{
    admissions::{expect_reviewable, sign_review},
    results::attested,
};
use stillmade_protocol::{
    Digest,
    worker::{Baseline, BuildReport, Error, Review, ReviewReport},
};
use stillmade_receipt::{Bindings, Claim, digest};
use stillmade_store::Dossier;
use tokio::sync::{Mutex, Semaphore};

use super::{
    baseline::{self, CheckedCase},
    compute,
    coverage::coverage,
    gates::{Gate, GateResults, OnGate},
    interactive, program,
};
use crate::{
    client::Client,
    test_project::{TestError, TestProject},
};

const MAX_QUEUED: usize = 128;

/// Runs reviews one at a time.
pub struct Reviewer {
    /// Held while a review runs.
    pub lock: Mutex<()>,
    /// Each review that runs or waits holds one permit.
    queue: Semaphore,
}

impl Reviewer {
    pub fn new() -> Self {
        Self { lock: Mutex::new(()), queue: Semaphore::new(MAX_QUEUED) }
    }

    pub async fn review(
        &self,
        client: &Client,
        package: Digest,
        given: Option<Baseline>,
        on_gate: OnGate<'_>,
    ) -> Result<Review, Error> {
        let full = |_| Error::Busy { reason: format!("{MAX_QUEUED} reviews are waiting") };
        let _permit = self.queue.try_acquire().map_err(full)?;
        let _lock = self.lock.lock().await;
        let mut project = TestProject::new(client, package).await?;
        let reviewed = conduct(&mut project, given, on_gate).await;
        project.delete().await.and(reviewed)
    }
}

async fn conduct(
    project: &mut TestProject,
    given: Option<Baseline>,
    on_gate: OnGate<'_>,
) -> Result<Review, Error> {
    let (client, package, manifest) =
        (project.client.clone(), project.package, project.manifest.clone());
    let (dossier, cases, build, program) = client
        .store(move |store| -> Result<_, Error> {
            let (dossier, build) = store.read(|records| -> Result<_, Error> {
                expect_reviewable(records, package)?;
                let build =
                    manifest.build.map(|it| attested(records, "manifest.build", it)).transpose()?;
                let mut dossier = records.admissions().dossier(package)?.unwrap_or_default();
                if let Some(tree) = build.as_ref().and_then(|it| it.findings.report.as_ref()?.tree)
                {
                    dossier.install_tree = store.content.contains(tree).then_some(tree);
                }
                Ok((dossier, build))
            })?;
            let dossier = Dossier { baseline: given.or(dossier.baseline), ..dossier };
            let mut cases = Vec::new();
            if let Some(baseline) = &dossier.baseline {
                cases = baseline::check_cases(&manifest, baseline)
                    .map_err(|it| it.within("baseline"))?;
                let recordings = baseline::load_recordings(store, baseline)?;
                cases.iter_mut().zip(recordings).for_each(|(case, it)| case.recording = it);
            }
            let program = program::find(store, package, &dossier, build.as_ref())?;
            Ok((dossier, cases, build, program))
        })
        .await?;

    let (manifest, mut gates) = (project.manifest.clone(), GateResults::new(on_gate));
    let built = build.as_ref().and_then(|it| it.findings.report.as_ref());
    for (gate, lack) in baseline::lacks(&manifest, &cases) {
        gates.lack(gate, lack);
    }
    if program.is_empty() {
        gates.lack(Gate::Original, "no file of the package comes from a build, so the baseline must name the original program".into());
    }
    let evidence = match run_gates(project, &mut gates, &cases, &program, built).await {
        Ok(()) => None,
        Err(TestError::Package(finding)) => {
            gates.fail(project, finding.detail);
            finding.evidence
        }
        Err(TestError::Worker(error)) => return Err(error),
    };

    let passed_cases = if gates.has_passed(Gate::Baseline) { &cases[..] } else { &[] };
    let (exercised, mut not_exercised) = coverage(&manifest, &dossier, passed_cases);
    not_exercised.extend(dossier.left_out.iter().cloned());
    let absent =
        built.iter().flat_map(|it| &it.features).filter(|it| !it.found && it.kind != "header");
    not_exercised.extend(
        absent.map(|it| format!("the {} {:?}, which the build did not find", it.kind, it.name)),
    );
    let gates = gates.into_gates();
    let report = ReviewReport {
        // `sign_review` derives this field from the gates' verdicts.
        admitted: false,
        baseline: dossier.baseline.as_ref().map(digest),
        method: dossier.baseline.as_ref().map(|it| it.method.clone()),
        program,
        gates,
        exercised,
        not_exercised,
    };
    let request = digest(&json!({"package": package, "baseline": report.baseline}));
    let digests = [request, digest(&dossier.baseline), digest(&json!({}))];
    let bindings = Bindings {
        package: Some(package),
        build: manifest.build,
        source: build.and_then(|it| it.bindings.source),
        ..Bindings::new(Claim::Admission, &manifest.profile, project.runtime, digests)
    };
    // A failed review revokes any earlier admission, which stops the jobs that relied on that
    // admission.
    let signer = client.engine.signer.clone();
    client
        .engine
        .change(None, move |store| {
            sign_review(store, &signer, &bindings, report, evidence, dossier)
        })
        .await
}

async fn run_gates(
    project: &mut TestProject,
    gates: &mut GateResults<'_>,
    cases: &[CheckedCase],
    program: &[String],
    built: Option<&BuildReport>,
) -> Result<(), TestError> {
    gates.enter(project, Gate::Build);
    match built {
        None => gates.skip(&[Gate::Build], "the package names no build"),
        Some(report) if report.probe => {
            let reasons = report.probe_reasons.join("; ");
            return Err(TestError::package(format!("its build is a probe: {reasons}")));
        }
        Some(_) => gates.pass(
            Gate::Build,
            "it was built from a complete source, and lacks nothing that was not declared",
        ),
    }
    if project.manifest.session.is_none() {
        gates.skip(&[Gate::Edit, Gate::Restore], "a compute package has no display");
    }
    if gates.lacks_something() {
        return Ok(());
    }
    let (of_session, of_operations): (Vec<_>, Vec<_>) =
        cases.iter().partition(|it| it.is_for_session);
    if !of_operations.is_empty() {
        compute::run_gates(project, gates, &of_operations, program).await?;
    }
    if !of_session.is_empty() {
        interactive::run_gates(project, gates, &of_session, program).await?;
    }
    gates.settle(project);
    Ok(())
}
