//! Runs the gates on a package, and has the report signed. A review trusts nothing that a plan says.

use serde_json::json;
use stillmade_engine::transactions::{
    admissions::{expect_reviewable, sign_review},
    results::attested,
};
use stillmade_jobs::packages::Package;
use stillmade_package::program_behind;
use stillmade_protocol::{
    Digest,
    worker::{Baseline, BuildReport, Error, Feature, GateVerdict, Party, Review, ReviewReport},
};
use stillmade_receipt::{Bindings, Claim, Predicate, digest};
use stillmade_store::{ReviewBasis, Store};
use tokio::sync::{Mutex, Semaphore};

use super::{
    baseline::{CheckedCase, check_cases, load_recordings},
    circular, compute,
    coverage::coverage,
    gaps,
    gates::{GateId, OnGate, ReviewRun},
    interactive,
    original_run::Original,
    program,
};
use crate::{
    client::JobClient,
    original::{self, Procedure},
    test_project::{TestError, TestProject},
};

const MAX_QUEUED: usize = 128;
/// This is reported in place of a gate's name.
pub const WAITING: &str = "waiting for another review to end";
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

    /// `given` is a new baseline and its author. Without one, the package's stored baseline is used.
    pub async fn review(
        &self,
        package: Digest,
        given: Option<(Baseline, Party)>,
        on_gate: OnGate<'_>,
    ) -> Result<Review, Error> {
        let full = |_| Error::Busy { reason: format!("{MAX_QUEUED} reviews are waiting") };
        let _permit = self.queue.try_acquire().map_err(full)?;
        if self.lock.try_lock().is_err() {
            on_gate(WAITING);
        }
        let _lock = self.lock.lock().await;
        let mut project = TestProject::new(&self.client, package).await?;
        let mut original = None;
        let reviewed = conduct(&mut project, &mut original, given, on_gate).await;
        if let Some(original) = original {
            original.project.delete().await?;
        }
        project.delete().await.and(reviewed)
    }
}

/// All that a review knows before it runs anything.
struct Preparation {
    basis: ReviewBasis,
    build: Option<Predicate>,
    cases: Vec<CheckedCase>,
    program: Vec<String>,
    /// The package that holds the original alone, and how to run it.
    original: Option<(Digest, Procedure)>,
    is_circular: bool,
}

fn prepare(
    store: &Store,
    package: Digest,
    given: Option<(Baseline, Party)>,
) -> Result<Preparation, Error> {
    let package = store.read(|records| Package::load(records, package))?;
    let (mut basis, build) = load_basis(store, package.digest, package.manifest.build)?;
    let is_as_admitted = given.as_ref().is_none_or(|(it, _)| Some(it) == basis.baseline.as_ref())
        && store.read(|records| records.admissions().has_been_admitted(package.digest))?;
    if let Some((baseline, party)) = given {
        (basis.baseline, basis.is_models_baseline) = (Some(baseline), party == Party::Model);
    }
    let (mut cases, mut original, mut is_circular) = (Vec::new(), None, false);
    if let Some(baseline) = &basis.baseline {
        let recordings = load_recordings(store, baseline)?;
        cases =
            check_cases(store, &package.manifest, baseline).map_err(|it| it.within("baseline"))?;
        cases.iter_mut().zip(recordings).for_each(|(case, it)| case.recording = it);
    }
    let program = program::find(store, package.digest, &basis, build.as_ref())?;
    match basis.baseline.as_ref().map(|it| (digest(it), &it.original)) {
        Some((_, Some(written))) if !program.is_empty() => {
            let procedure = Procedure::read(written).map_err(|mut faults| faults.remove(0))?;
            original =
                Some((original::package::seal(store, &package, &basis, &procedure)?, procedure));
        }
        Some((baseline, None)) if !is_as_admitted && has_adapter(&package, &program) => {
            is_circular = !store.read(|records| records.admissions().is_independent(baseline))?
                && circular::is_circular(store, &package, &program, &cases)?;
            basis.independent_baseline = (!is_circular).then_some(baseline);
        }
        _ => {}
    }
    Ok(Preparation { basis, build, cases, program, original, is_circular })
}

/// Without an adapter, a package's results are the original's own, so they make an honest baseline.
fn has_adapter(Package { manifest, .. }: &Package, program: &[String]) -> bool {
    let is_original = |started: &str| {
        program.iter().any(|it| it == started || it.ends_with(&format!("bin/{started}")))
    };
    manifest.operations().any(|(_, it)| !it.is_bound() || !is_original(program_behind(&it.command)))
}

/// The caller must delete the project that this puts in `original`.
async fn conduct(
    project: &mut TestProject,
    original: &mut Option<Original>,
    given: Option<(Baseline, Party)>,
    on_gate: OnGate<'_>,
) -> Result<Review, Error> {
    let (client, package) = (project.client.clone(), project.package);
    let prepared = client.store.with_source(move |store| prepare(store, package, given)).await?;
    let Preparation { basis, build, mut cases, program, original: sealed, is_circular } = prepared;
    if let Some((package, procedure)) = sealed {
        *original =
            Some(Original { project: TestProject::new(&client, package).await?, procedure });
    }

    let manifest = project.manifest.clone();
    let mut review = ReviewRun::new(project, original.as_mut(), &program, on_gate);
    let built = build.as_ref().and_then(|it| it.findings.report.as_ref());
    let evidence = match run_gates(&mut review, &mut cases, built, is_circular).await {
        Ok(()) => None,
        Err(TestError::Package(finding)) => {
            review.fail(finding.detail);
            finding.evidence
        }
        Err(TestError::Worker(error)) => return Err(error),
    };
    let (untried, gates) = (std::mem::take(&mut review.untried), review.into_gates());

    let holds = |gate: GateId| {
        matches!(gates[gate as usize].verdict, GateVerdict::Passed | GateVerdict::NotApplicable)
    };
    let agrees = holds(GateId::Baseline) && holds(GateId::Inputs);
    let passed_cases = if agrees { &cases[..] } else { &[] };
    let (exercised, mut not_exercised) = coverage(&manifest, &basis, passed_cases);
    not_exercised.extend(basis.left_out.iter().cloned().chain(untried));
    let is_edited = build
        .as_ref()
        .and_then(|it| it.bindings.source.as_ref())
        .is_some_and(|it| it.edits.is_some());
    if is_edited && original.is_some() && basis.unedited_build.is_none() {
        not_exercised
            .push("the original without the edits of its source, which it was built with".into());
    }
    let features = built.iter().flat_map(|it| &it.features);
    for Feature { kind, name, .. } in features.filter(|it| !it.found && it.kind != "header") {
        not_exercised.push(format!("the {kind} {name:?}, which the build did not find"));
    }
    let by = |is_other: bool, other| {
        basis.baseline.as_ref().map(|_| if is_other { other } else { Party::Person })
    };
    let report = ReviewReport {
        // `sign_review` derives this field from the gates' verdicts.
        admitted: false,
        baseline: basis.baseline.as_ref().map(digest),
        method: basis.baseline.as_ref().map(|it| it.method.clone()),
        cases_by: by(basis.is_models_baseline, Party::Model),
        results_by: by(original.is_some(), Party::Worker),
        original: original.as_ref().map(|it| it.project.package),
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
    cases: &mut [CheckedCase],
    built: Option<&BuildReport>,
    is_circular: bool,
) -> Result<(), TestError> {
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
    let mut gaps = Vec::new();
    if review.program.is_empty() {
        gaps.push((GateId::Original, NO_PROGRAM.into()));
    } else if review.original.is_some() {
        review.enter(GateId::Baseline);
        let (original, program) =
            (review.original.as_mut().expect("it was just seen"), review.program);
        original.observe(cases, program).await?;
    }
    gaps.extend(gaps::find(&review.project.manifest, cases, review.original.is_some()));
    gaps.extend(is_circular.then(|| (GateId::Baseline, circular::ADVICE.into())));
    for (gate, what) in &gaps {
        review.decide(*gate, GateVerdict::Lacking, what);
    }
    if !gaps.is_empty() {
        return Ok(());
    }
    let (of_session, others): (Vec<_>, Vec<_>) = cases.iter().partition(|it| it.is_for_session());
    if !others.is_empty() {
        compute::run_gates(review, &others).await?;
    }
    if !of_session.is_empty() {
        interactive::run_gates(review, &of_session).await?;
    }
    if !review.has_seen(GateId::Inputs) {
        review.skip(&[GateId::Inputs], "the package has no inputs");
    }
    Ok(())
}
