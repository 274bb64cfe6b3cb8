//! Takes a valid plan through its build, the discovery of its artifacts, a trial and the review.

use serde_json::json;
use stillmade_jobs::{assembly, sources};
use stillmade_protocol::{
    Digest, RelativePath,
    build::is_only_for_builds,
    tree::{Entry, Kind},
    worker::{
        Baseline, BuildReport, EditSource, Error, File, GateVerdict, Glue, Object, Party, Review,
        Submit,
    },
};
use stillmade_receipt::digest;
use stillmade_store::{ReviewBasis, Store};

use crate::{
    active::ActiveCandidate,
    builder::{Builder, built, failed, install_tree},
    cause::{AuthoringCause::*, Stage},
    client::JobClient,
    pattern::pattern,
    plan::{BuildRequest, Plan, launch::in_app, promises},
    record::CandidateRecord,
    review::{Reviewer, WAITING},
    setup,
    step::StepEvent,
    test_project::TestProject,
    trial,
};

const MAX_INSTALLED_SHOWN: usize = 60;
const CODE_FILE: &str = r"\.(so(\.[\d.]+)?|pyc?|lua|[cm]?js|rb|p[lm]|scm|tcl|jar|wasm)\z";

/// The error of each method is the event that ends the attempt early.
struct PlanAttempt<'a> {
    client: &'a JobClient,
    active: &'a ActiveCandidate,
    builder: Builder<'a>,
    record: CandidateRecord,
    plan: Plan,
}

pub async fn run(
    client: &JobClient,
    reviewer: &Reviewer,
    active: &ActiveCandidate,
    runtime: Digest,
) -> Result<StepEvent, Error> {
    let (record, builder) = (active.get(), Builder { client, active });
    let attempt = PlanAttempt { client, active, builder, plan: record.checked_plan()?, record };
    Ok(attempt.run(reviewer, runtime).await.err().unwrap_or(StepEvent::Admitted))
}

impl PlanAttempt<'_> {
    async fn run(&self, reviewer: &Reviewer, runtime: Digest) -> Result<(), StepEvent> {
        let (receipt, report) = self.build(runtime, &self.plan.build).await?;
        self.active.record.send_modify(|it| it.summary.build = Some(receipt));
        let unedited = self.build_unedited(runtime).await?;
        let package = self.discover(receipt, report, unedited).await?;
        if self.record.progress.tried_package != Some(package) {
            self.try_out(package).await?;
        }
        let baseline = self.baseline();
        let known = self.client.store.query(move |records| records.admissions().basis(package));
        let is_known = known.await.map_err(Error::from)?.is_some_and(|it| it.baseline.is_some());
        if baseline.is_none() && !is_known && self.can_ask_for_baseline() {
            return Err(StepEvent::BaselineWanted { faults: Vec::new() });
        }
        self.review(reviewer, package, baseline).await
    }

    /// A person's baseline comes first. A model's serves only the ports that it was written for.
    fn baseline(&self) -> Option<(Baseline, Party)> {
        let written = self.record.progress.baseline.as_ref();
        let written = written.filter(|it| it.interface == digest(&self.plan.interface()));
        let of_model = written.and_then(|it| it.accepted.clone()).map(|it| (it, Party::Model));
        self.record.provisions.baseline.clone().map(|it| (it, Party::Person)).or(of_model)
    }

    fn can_ask_for_baseline(&self) -> bool {
        self.record.provisions.baseline.is_none() && self.record.provisions.grant.is_some()
    }

    /// When a package first runs, the baseline is the only part of a request that is still unchecked.
    fn blame_baseline(&self, error: Error) -> StepEvent {
        let has_persons = self.record.provisions.baseline.is_some();
        match &error {
            // Without a person's baseline, the original's files are those that the plan names.
            Error::InvalidRequest { field, reason }
                if field == "baseline.program" && !has_persons =>
            {
                failed(Stage::Review, format!("plan.artifacts: {reason}"), None)
            }
            Error::InvalidRequest { .. } if self.can_ask_for_baseline() => {
                StepEvent::BaselineWanted { faults: vec![BaselineInvalid.because(error)] }
            }
            Error::InvalidRequest { .. } => BaselineInvalid.refuse(error).into(),
            _ => error.into(),
        }
    }

    async fn try_out(&self, package: Digest) -> Result<(), StepEvent> {
        let mut project = TestProject::new(self.client, package).await?;
        let tried = trial::run(&mut project, &self.plan, self.active).await;
        project.delete().await?;
        let blame = |error| match error {
            error @ Error::InvalidRequest { .. } if self.record.provisions.baseline.is_none() => {
                failed(Stage::Launch, format!("its testInput is refused: {error}"), None)
            }
            error => self.blame_baseline(error),
        };
        if let Some((stage, finding)) = tried.map_err(blame)? {
            return Err(failed(stage, finding.detail, finding.evidence));
        }
        self.active.record.send_modify(|it| it.progress.tried_package = Some(package));
        Ok(())
    }

    async fn review(
        &self,
        reviewer: &Reviewer,
        package: Digest,
        baseline: Option<(Baseline, Party)>,
    ) -> Result<(), StepEvent> {
        let on_gate = |gate: &str| match gate {
            WAITING => self.active.note(Stage::Review, WAITING),
            _ => self.active.note(Stage::Review, format!("at the gate {gate}")),
        };
        let review = reviewer.review(package, baseline, &on_gate).await;
        let Review { report, evidence, receipt_digest, .. } =
            review.map_err(|it| self.blame_baseline(it))?;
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
            return Err(match self.can_ask_for_baseline() {
                true => StepEvent::BaselineWanted { faults: blockers.collect() },
                false => StepEvent::Blocked(blockers.collect()),
            });
        }
        self.active.note(Stage::Review, format!("package {package} is admitted"));
        Ok(())
    }

    async fn build(
        &self,
        runtime: Digest,
        request: &BuildRequest,
    ) -> Result<(Digest, BuildReport), StepEvent> {
        let CandidateRecord { summary, provisions, subdir, .. } = &self.record;
        let (mut source, edits) = (summary.source, request.edits.clone());
        if !edits.is_empty() {
            let request = EditSource { source, project: summary.project.clone(), edits };
            source = self.client.store.with_source(|it| sources::edit(it, request)).await?.source;
        }
        let build = setup::build_request(
            request,
            self.plan.packages_for_build(),
            provisions,
            source,
            runtime,
        );
        let mut build = build.map_err(StepEvent::Blocked)?;
        build.subdir = build.subdir.or(subdir.clone());
        let ended = self.builder.run_rounds(build).await?;
        let evidence = ended.evidence();
        let (receipt, report) = built("the source", ended)?;
        if report.probe {
            let not_found = report.features.into_iter().filter(|it| !it.found).map(|it| it.name);
            self.active.record.send_modify(|it| it.progress.not_found = not_found.collect());
            let reasons = report.probe_reasons.join("; ");
            let detail = format!("the build is only a probe, which no review admits: {reasons}");
            return Err(failed(Stage::Build, detail, Some(evidence)));
        }
        Ok((receipt, report))
    }

    /// An edit could change what the original does, so the worker observes a build without the edits.
    /// Returns that build's receipt and tree, unless the edits are needed for the source to build at all.
    async fn build_unedited(&self, runtime: Digest) -> Result<Option<(Digest, Digest)>, StepEvent> {
        let has_own_results =
            self.record.provisions.baseline.as_ref().is_some_and(|it| it.original.is_none());
        let CandidateRecord { progress, provisions, .. } = &self.record;
        let attempt = Some(digest(&json!([progress.plan, provisions, runtime])));
        let has_failed = progress.failed_unedited_attempt == attempt;
        if self.plan.build.edits.is_empty() || has_own_results || has_failed {
            return Ok(None);
        }
        // A plan could choose options that fail without its edits, so the default build is tried too.
        let as_planned = BuildRequest { edits: Vec::new(), ..self.plan.build.clone() };
        let by_default = BuildRequest { without: as_planned.without.clone(), ..Default::default() };
        for request in [as_planned, by_default] {
            match self.build(runtime, &request).await {
                Ok((receipt, report)) => return Ok(Some((receipt, install_tree(&report)))),
                Err(StepEvent::AttemptFailed { .. }) => {}
                Err(event) => return Err(event),
            }
        }
        self.active.record.send_modify(|it| it.progress.failed_unedited_attempt = attempt);
        Ok(None)
    }

    /// Finds the original program in the install tree, compiles any glue, and seals the package.
    async fn discover(
        &self,
        mut build: Digest,
        mut report: BuildReport,
        unedited: Option<(Digest, Digest)>,
    ) -> Result<Digest, StepEvent> {
        let (store, plan, tree) = (&self.client.store, self.plan.clone(), install_tree(&report));
        let tree = store.with(move |store| store.content.tree(tree)).await.map_err(Error::from)?;
        expect_artifacts(&plan.artifacts, tree.inventory.entries())?;
        let glue = plan.glue_files().into_iter();
        let files = Vec::from_iter(glue.map(|it| File::of_text(it.path.clone(), it.text.clone())));
        if !files.is_empty() {
            let glue = Some(Glue { build, files, libraries: None, target_runtime: None });
            let ended =
                self.builder.compile("the glue", Submit { glue, ..Submit::default() }).await?;
            (build, report) = built("the glue", ended)?;
        }

        let runtime = self.record.runtime_for(&plan);
        let needed = report.packages.as_deref().unwrap_or_default();
        let manifest = plan.manifest(runtime, Some(build), &report.environment, needed);
        let tree = install_tree(&report);
        let package =
            match store.with_source(move |it| seal(it, &plan, manifest, tree, unedited)).await {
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

/// Seals the plan's files and the install `tree` as a package, and stores what its review must know.
fn seal(
    store: &Store,
    plan: &Plan,
    manifest: Object,
    tree: Digest,
    unedited_build: Option<(Digest, Digest)>,
) -> Result<Digest, Error> {
    let as_on_linux = |text: &str| text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let texts = plan.files.iter().map(|it| (it.path.clone(), as_on_linux(&it.text))).collect();
    let package = assembly::assemble(store, manifest, tree, |_| true, &texts)?;
    loop {
        let features = plan.features.iter().map(|it| (it.id.clone(), it.operations.clone()));
        let basis = ReviewBasis {
            features: features.collect(),
            program: plan.artifacts.iter().map(in_app).collect(),
            left_out: promises::left_out(plan),
            install_tree: Some(tree),
            unedited_build,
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
