//! Takes a valid plan through its build, the discovery of its artifacts, a trial and the review.

use stillmade_jobs::{assembly, plan_round, sources};
use stillmade_protocol::{
    Digest, RelativePath,
    build::is_only_for_builds,
    tree::{Entry, Kind},
    worker::{
        Build, BuildReport, EditSource, Error, File, GateVerdict, Glue, Object, PlanRound, Review,
        Submit,
    },
};
use stillmade_store::{ReviewBasis, Store};

use crate::{
    active::ActiveCandidate,
    cause::{AuthoringCause::*, Stage},
    client::{FinishedJob, JobClient},
    pattern::pattern,
    plan::{Plan, launch::in_app, promises},
    record::CandidateRecord,
    review::Reviewer,
    setup,
    step::StepEvent,
    test_project::TestProject,
    trial,
};

const MAX_INSTALLED_SHOWN: usize = 60;
/// A person supplies these fields, so the model is not asked to repair them.
const PROVIDED_FIELDS: [&str; 3] = ["build.large", "build.dependencies", "build.data"];
const CODE_FILE: &str = r"\.(so(\.[\d.]+)?|pyc?|lua|[cm]?js|rb|p[lm]|scm|tcl|jar|wasm)\z";

/// The plan is at fault, and the model may be able to repair it from the evidence.
fn failed(stage: Stage, detail: String, evidence: Option<String>) -> StepEvent {
    StepEvent::AttemptFailed { stage, detail, evidence }
}

/// When a package first runs, the baseline is the only part of a request that is still unchecked.
fn blame_baseline(error: Error) -> Error {
    match error {
        Error::InvalidRequest { .. } => BaselineInvalid.refuse(error),
        error => error,
    }
}

/// The error of each method is the event that ends the attempt early.
struct PlanAttempt<'a> {
    client: &'a JobClient,
    active: &'a ActiveCandidate,
    record: CandidateRecord,
    plan: Plan,
}

pub async fn run(
    client: &JobClient,
    reviewer: &Reviewer,
    active: &ActiveCandidate,
    runtime: Digest,
) -> Result<StepEvent, Error> {
    let record = active.get();
    let attempt = PlanAttempt { client, active, plan: record.checked_plan()?, record };
    Ok(attempt.run(reviewer, runtime).await.err().unwrap_or(StepEvent::Admitted))
}

impl PlanAttempt<'_> {
    async fn run(&self, reviewer: &Reviewer, runtime: Digest) -> Result<(), StepEvent> {
        let (receipt, report) = self.build(runtime).await?;
        let package = self.discover(receipt, report).await?;

        let baseline = self.record.provisions.baseline.clone();
        let mut project = TestProject::new(self.client, package).await?;
        let tried = trial::run(&mut project, &self.plan, baseline.as_ref(), self.active).await;
        project.delete().await?;
        if let Some((stage, finding)) = tried.map_err(blame_baseline)? {
            return Err(failed(stage, finding.detail, finding.evidence));
        }

        let on_gate = |gate: &str| self.active.note(Stage::Review, format!("at the gate {gate}"));
        let review = reviewer.review(package, baseline, &on_gate).await;
        let Review { report, evidence, receipt_digest, .. } = review.map_err(blame_baseline)?;
        self.active.record.send_modify(|it| it.summary.review = Some(receipt_digest));
        let gates = |verdict| report.gates.iter().filter(move |it| it.verdict == verdict);
        if let Some(gate) = gates(GateVerdict::Failed).next() {
            let detail = format!("the gate {} failed: {}", gate.name, gate.detail);
            return Err(failed(Stage::Review, detail, evidence));
        }
        if !report.admitted {
            let blockers = gates(GateVerdict::Lacking).map(|it| {
                GateLacking.because(format!("the gate {} cannot run: {}", it.name, it.detail))
            });
            return Err(StepEvent::Blocked(blockers.collect()));
        }
        self.active.note(Stage::Review, format!("package {package} is admitted"));
        Ok(())
    }

    async fn build(&self, runtime: Digest) -> Result<(Digest, BuildReport), StepEvent> {
        let CandidateRecord { summary, provisions, subdir, .. } = &self.record;
        let (mut source, edits) = (summary.source, self.plan.build.edits.clone());
        if !edits.is_empty() {
            let request = EditSource { source, project: summary.project.clone(), edits };
            source = self.client.store.with_source(|it| sources::edit(it, request)).await?.source;
        }
        let build = setup::build_request(&self.plan, provisions, source, runtime);
        let mut build = build.map_err(StepEvent::Blocked)?;
        build.subdir = build.subdir.or(subdir.clone());
        let (receipt, report) = built("the source", self.run_rounds(build).await?)?;
        if report.probe {
            let reasons = report.probe_reasons.join("; ");
            let detail = format!("the build is only a probe, which no review admits: {reasons}");
            return Err(failed(Stage::Build, detail, None));
        }
        self.active.record.send_modify(|it| it.summary.build = Some(receipt));
        Ok((receipt, report))
    }

    /// Builds until no further round would help. Returns the round whose result is the build's.
    async fn run_rounds(&self, wanted: Build) -> Result<FinishedJob, StepEvent> {
        let JobClient { engine, config, .. } = self.client;
        let mut ended: Vec<FinishedJob> = Vec::new();
        loop {
            let rounds = Some(Vec::from_iter(ended.iter().map(|it| it.execution)));
            let project = self.record.summary.project.clone();
            let request = PlanRound { build: wanted.clone(), project, rounds, request_id: None };
            let round = plan_round(engine, config.clone(), request).await;
            let round = round.map_err(|error| refused("the source", error))?;
            round.notes.iter().for_each(|it| self.active.note(Stage::Build, it));
            if round.build.is_none() {
                let result = ended.into_iter().find(|it| Some(it.execution) == round.result);
                return Ok(result.expect("the result is one of the rounds"));
            }
            let job = Submit { build: round.build, ..Submit::default() };
            ended.push(self.compile("the source", job).await?);
        }
    }

    async fn compile(&self, what: &str, job: Submit) -> Result<FinishedJob, StepEvent> {
        let project = self.record.summary.project.clone();
        let job = self.client.submit(Submit { project, ..job }, None).await;
        let job = job.map_err(|error| refused(what, error))?;
        self.active.note(Stage::Build, format!("building {what} as job {}", job.execution));
        let ended = job.finish().await?;
        if let Some(grant) = job.grant {
            self.client.revoke(grant).await?;
        }
        Ok(ended)
    }

    /// Finds the original program in the install tree, compiles any glue, and seals the package.
    async fn discover(
        &self,
        mut build: Digest,
        mut report: BuildReport,
    ) -> Result<Digest, StepEvent> {
        let (store, plan, tree) = (&self.client.store, self.plan.clone(), install_tree(&report));
        let tree = store.with(move |store| store.content.tree(tree)).await.map_err(Error::from)?;
        expect_artifacts(&plan.artifacts, tree.inventory.entries())?;
        let glue = plan.glue_files().into_iter();
        let files = Vec::from_iter(glue.map(|it| File::of_text(it.path.clone(), it.text.clone())));
        if !files.is_empty() {
            let glue = Some(Glue { build, files, libraries: None, target_runtime: None });
            let ended = self.compile("the glue", Submit { glue, ..Submit::default() }).await?;
            (build, report) = built("the glue", ended)?;
        }

        let runtime = self.record.runtime_for(&plan);
        let needed = report.packages.as_deref().unwrap_or_default();
        let manifest = plan.manifest(runtime, Some(build), &report.environment, needed);
        let tree = install_tree(&report);
        let package = match store.with_source(move |it| seal(it, &plan, manifest, tree)).await {
            Err(error @ Error::InvalidRequest { .. }) => {
                let detail = format!("the package is refused: {error}");
                return Err(failed(Stage::Discovery, detail, None));
            }
            package => package?,
        };
        let text = format!("found each artifact, and sealed the draft {package}");
        self.active.note(Stage::Discovery, text);
        let mut record = self.active.get();
        (record.summary.package, record.summary.review) = (Some(package), None);
        Ok(self.active.commit(self.client, record).await.map(|()| package)?)
    }
}

/// Says who must mend a build that the worker refuses: a person, the model or nobody.
fn refused(what: &str, error: Error) -> StepEvent {
    match error {
        Error::InvalidRequest { field, reason }
            if PROVIDED_FIELDS.iter().any(|it| field.starts_with(it)) =>
        {
            ProvisionInvalid.refuse(format!("{field}: {reason}")).into()
        }
        Error::InvalidRequest { .. } => {
            failed(Stage::Build, format!("the build of {what} is refused: {error}"), None)
        }
        error => error.into(),
    }
}

/// Returns the receipt and the report of a build that has succeeded.
fn built(what: &str, ended: FinishedJob) -> Result<(Digest, BuildReport), StepEvent> {
    let (failure, findings) = (ended.conclusion.failure.as_ref(), &ended.conclusion.findings);
    if let (None, Some(report)) = (failure, &findings.report) {
        // A cached build names the first receipt, so that the same plan gives the same package.
        return Ok((findings.cached_from.unwrap_or(ended.receipt), report.clone()));
    }
    let stage = failure.and_then(|it| it.stage.as_deref()).unwrap_or("capture");
    let cause = failure.map_or("", |it| &it.cause);
    let detail = format!("the build of {what} failed in {stage} ({cause})");
    Err(failed(Stage::Build, detail, Some(ended.evidence())))
}

fn install_tree(report: &BuildReport) -> Digest {
    report.tree.expect("the build was asked to install")
}

/// Seals the plan's files and the install `tree` as a package, and stores what its review must know.
fn seal(store: &Store, plan: &Plan, manifest: Object, tree: Digest) -> Result<Digest, Error> {
    let as_on_linux = |text: &str| text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let texts = plan.files.iter().map(|it| (it.path.clone(), as_on_linux(&it.text))).collect();
    let package = assembly::assemble(store, manifest, tree, &texts)?;
    loop {
        let features = plan.features.iter().map(|it| (it.id.clone(), it.operations.clone()));
        let basis = ReviewBasis {
            features: features.collect(),
            program: plan.artifacts.iter().map(in_app).collect(),
            left_out: promises::left_out(plan),
            install_tree: Some(tree),
            ..store.read(|records| records.admissions().basis(package))?.unwrap_or_default()
        };
        let content = store.pin(basis.content())?;
        // A review of the same package may have stored a newer baseline since the read.
        let is_stored = store.write(|records| {
            if records.admissions().basis(package)?.and_then(|it| it.review) != basis.review {
                return Ok(false);
            }
            records.admissions().put_basis(package, &basis, &content).map(|()| true)
        })?;
        if is_stored {
            return Ok(package);
        }
    }
}

/// Checks that each artifact was installed, and that it is code or is a folder with code.
fn expect_artifacts(artifacts: &[RelativePath], entries: &[Entry]) -> Result<(), StepEvent> {
    let paths = entries.iter().map(|it| &it.path);
    let mut installed = Vec::from_iter(paths.filter(|it| !is_only_for_builds(it.as_str())));
    let is_absent =
        |path: &RelativePath| !installed.iter().any(|it| *it == path || it.is_below(path));
    if let Some((index, path)) = artifacts.iter().enumerate().find(|(_, it)| is_absent(it)) {
        installed.sort_by_key(|it| it.folders().count());
        let first = &installed[..installed.len().min(MAX_INSTALLED_SHOWN)];
        let evidence = format!("of its {} files, these come first: {first:?}", installed.len());
        let detail = format!("plan.artifacts[{index}]: the build does not install {path:?}");
        return Err(failed(Stage::Discovery, detail, Some(evidence)));
    }
    let code_file = pattern(CODE_FILE);
    let is_code = |it: &Entry| {
        let is_command_link = it.kind == Kind::Link && it.path.as_str().starts_with("bin/");
        it.executable || is_command_link || code_file.is_match(it.path.as_str())
    };
    for (index, path) in artifacts.iter().enumerate() {
        if !entries.iter().filter(|it| it.path == *path || it.path.is_below(path)).any(is_code) {
            let reason = "it is no program, library or module, and holds none";
            let detail = format!("plan.artifacts[{index}]: {reason}");
            return Err(failed(Stage::Discovery, detail, None));
        }
    }
    Ok(())
}
