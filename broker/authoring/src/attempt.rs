//! Takes a well-formed plan through setup, build, discovery, a trial and the review.

use std::collections::BTreeMap;

use stillmade_jobs::{assembly, sources};
use stillmade_protocol::{
    Digest, RelativePath,
    build::is_only_for_builds,
    tree::{Entry, Kind},
    worker::{
        BuildReport, CandidateState, EditSource, Error, File, GateVerdict, Glue, Lack, Review,
        Submit,
    },
};
use stillmade_store::Dossier;

use crate::{
    Authoring,
    bench::Bench,
    candidate::Record,
    drive::draining,
    live::Live,
    pattern::pattern,
    plan::{Plan, launch::in_app, promises},
    setup::{self, Obstacle},
    trial,
};

const MAX_INSTALLED_SHOWN: usize = 60;
/// A person supplies these, so no turn is spent on repairing them.
const PROVIDED_FIELDS: [&str; 3] = ["build.large", "build.dependencies", "build.data"];

pub enum Outcome {
    Admitted,
    /// No repair could supply these.
    Lacking(Vec<Lack>),
    /// With the evidence for a repair.
    Failed(Lack),
}

/// Ends an attempt early.
enum Halt {
    Outcome(Outcome),
    Trouble(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error {
            Error::NotAdmitted { cause, reason } => Self::lacking(&cause, reason),
            Error::Busy { reason } => {
                Self::lacking("worker-busy", format!("{reason}; it can be resumed"))
            }
            error => Self::Trouble(error),
        }
    }
}

impl Halt {
    fn lacking(cause: &str, detail: impl std::fmt::Display) -> Self {
        Self::Outcome(Outcome::Lacking(vec![Lack::new(cause, detail)]))
    }
}

/// By the time that a package runs, all else in its requests has been checked.
fn blame_baseline(error: Error) -> Halt {
    match error {
        Error::InvalidRequest { .. } => Halt::lacking("baseline-invalid", error),
        error => error.into(),
    }
}

struct Attempt<'a> {
    authoring: &'a Authoring,
    live: &'a Live,
    record: Record,
    plan: Plan,
}

impl Authoring {
    pub(crate) async fn attempt(&self, live: &Live) -> Result<Outcome, Error> {
        let mut record = live.get();
        let plan = Plan::read(record.plan.get_or_insert_default())
            .map_err(|mut faults| Error::from(faults.remove(0)))?;
        match (Attempt { authoring: self, live, record, plan }).run().await {
            Ok(outcome) | Err(Halt::Outcome(outcome)) => Ok(outcome),
            Err(Halt::Trouble(error)) => Err(error),
        }
    }
}

impl Attempt<'_> {
    async fn run(&self) -> Result<Outcome, Halt> {
        let runtime = self.set_up().await?;
        let (receipt, report) = self.build(runtime).await?;
        let package = self.discover(receipt, report).await?;

        let (desk, baseline) = (&self.authoring.desk, self.record.provisions.baseline.clone());
        let mut bench = Bench::new(desk, package).await?;
        let tried = trial::run(&mut bench, &self.plan, baseline.as_ref(), &|stage, text| {
            self.live.note(stage, text)
        })
        .await;
        bench.clear().await?;
        if let Err((stage, finding)) = tried.map_err(blame_baseline)? {
            return Err(self.fail(stage, &finding.detail, finding.evidence));
        }

        let progress = |gate: &str| self.live.note("review", format!("at the gate {gate}"));
        let Review { report, evidence, receipt_digest, .. } =
            self.authoring.review(package, baseline, &progress).await.map_err(blame_baseline)?;
        self.live.record.send_modify(|it| it.summary.review = Some(receipt_digest));
        let with = |verdict| report.gates.iter().filter(move |it| it.verdict == verdict);
        if let Some(gate) = with(GateVerdict::Failed).next() {
            return Err(self.fail(
                "review",
                &format!("the gate {} failed: {}", gate.name, gate.detail),
                evidence,
            ));
        }
        if !report.admitted {
            let lacks = with(GateVerdict::Lacking).map(|it| {
                Lack::new("gate-lacking", format!("the gate {} cannot run: {}", it.name, it.detail))
            });
            return Ok(Outcome::Lacking(lacks.collect()));
        }
        self.live.note("review", format!("package {package} is admitted"));
        Ok(Outcome::Admitted)
    }

    fn fail(&self, stage: &str, detail: &str, evidence: Option<String>) -> Halt {
        self.live.note(stage, detail);
        let evidence = evidence.map(|it| format!("\n{it}")).unwrap_or_default();
        Halt::Outcome(Outcome::Failed(Lack::new(
            &format!("{stage}-failed"),
            format!("{detail}{evidence}"),
        )))
    }

    /// Waits, through any restart, for as long as the runtime is missing.
    async fn set_up(&self) -> Result<Digest, Halt> {
        let (desk, mut has_tried_install) = (&self.authoring.desk, Vec::new());
        let mut news = desk.engine.ledger.runtime_news.subscribe();
        loop {
            let (config, plan, provisions) =
                (desk.config.clone(), self.plan.clone(), self.record.provisions.clone());
            let found =
                desk.store(move |store| setup::runtime(store, &config, &plan, &provisions)).await?;
            let awaited = match found {
                // That is when runtimes are changed, so one that has waited for this goes on waiting.
                Ok(_) if desk.engine.is_draining() => draining(),
                Ok(runtime) => {
                    self.enter(CandidateState::Running, Vec::new()).await?;
                    self.live.note(
                        "setup",
                        format!(
                            "the runtime {} is {runtime}",
                            setup::runtime_name(&self.plan, &self.record.provisions)
                        ),
                    );
                    return Ok(runtime);
                }
                Err(Obstacle::Awaited(lack)) => lack,
                Err(Obstacle::Installable(name)) if has_tried_install.contains(&name) => {
                    setup::absent_runtime(&name)
                }
                Err(Obstacle::Installable(name)) => {
                    self.live.note(
                        "setup",
                        format!("installing the runtime {name}, which the admin has approved"),
                    );
                    has_tried_install.push(name.clone());
                    let Err(error) = self.authoring.install(name.clone()).await else { continue };
                    Lack::new(
                        "missing-runtime",
                        format!("the runtime {name} could not be installed: {error}"),
                    )
                }
            };
            if self.live.record.borrow().summary.missing != [awaited.clone()] {
                self.live.note("setup", format!("waiting, since {}", awaited.detail));
                self.enter(CandidateState::Waiting, vec![awaited]).await?;
            }
            let _ = news.changed().await;
        }
    }

    async fn enter(&self, state: CandidateState, missing: Vec<Lack>) -> Result<(), Error> {
        let mut record = self.live.get();
        (record.summary.state, record.summary.missing) = (state, missing);
        self.live.commit(&self.authoring.desk, record).await
    }

    async fn build(&self, runtime: Digest) -> Result<(Digest, BuildReport), Halt> {
        let (desk, Record { summary, provisions, subdir, .. }) =
            (&self.authoring.desk, &self.record);
        let mut source = summary.source;
        if !self.plan.build.edits.is_empty() {
            let request = EditSource {
                source,
                project: summary.project.clone(),
                edits: self.plan.build.edits.clone(),
            };
            source = desk.with_source(|store| sources::edit(store, request)).await?.source;
        }
        let mut build = setup::build(&self.plan, provisions, source, runtime)
            .map_err(|it| Halt::Outcome(Outcome::Lacking(it)))?;
        build.subdir = build.subdir.or(subdir.clone());
        let (receipt, report) =
            self.compile("the source", Submit { build: Some(build), ..Submit::default() }).await?;
        if report.probe {
            let detail = format!(
                "the build is only a probe, which no review admits: {}",
                report.probe_reasons.join("; ")
            );
            return Err(self.fail("build", &detail, None));
        }
        self.live.record.send_modify(|it| it.summary.build = Some(receipt));
        Ok((receipt, report))
    }

    async fn compile(&self, what: &str, work: Submit) -> Result<(Digest, BuildReport), Halt> {
        let (desk, project) = (&self.authoring.desk, self.record.summary.project.clone());
        let job = match desk.submit(Submit { project, ..work }, None).await {
            Err(Error::InvalidRequest { field, reason })
                if PROVIDED_FIELDS.iter().any(|it| field.starts_with(it)) =>
            {
                return Err(Halt::lacking("provision-invalid", format!("{field}: {reason}")));
            }
            Err(error @ Error::InvalidRequest { .. }) => {
                return Err(self.fail(
                    "build",
                    &format!("the build of {what} is refused: {error}"),
                    None,
                ));
            }
            job => job?,
        };
        self.live.note("build", format!("building {what} as job {}", job.execution));
        let ended = job.finish().await?;
        if let Some(grant) = job.grant {
            desk.revoke(grant).await?;
        }
        match (&ended.conclusion.failure, &ended.conclusion.findings.report) {
            // A repeated build names the first, so that the same plan gives the same package.
            (None, Some(report)) => {
                Ok((ended.conclusion.findings.cached_from.unwrap_or(ended.receipt), report.clone()))
            }
            (failure, _) => {
                let stage =
                    failure.as_ref().and_then(|it| it.stage.as_deref()).unwrap_or("capture");
                let detail = format!(
                    "the build of {what} failed in {stage} ({})",
                    ended.cause().unwrap_or_default()
                );
                Err(self.fail("build", &detail, Some(ended.evidence())))
            }
        }
    }

    /// Each must be installed, and be or hold code.
    fn expect_artifacts(&self, entries: &[Entry]) -> Result<(), Halt> {
        let artifacts = &self.plan.artifacts;
        let mut installed = Vec::from_iter(
            entries.iter().map(|it| &it.path).filter(|it| !is_only_for_builds(it.as_str())),
        );
        let is_absent =
            |path: &RelativePath| !installed.iter().any(|it| *it == path || it.is_below(path));
        if let Some((index, path)) = artifacts.iter().enumerate().find(|(_, it)| is_absent(it)) {
            installed.sort_by_key(|it| it.folders().count());
            let evidence = format!(
                "of its {} files, these come first: {:?}",
                installed.len(),
                &installed[..installed.len().min(MAX_INSTALLED_SHOWN)]
            );
            return Err(self.fail(
                "discovery",
                &format!("plan.artifacts[{index}]: the build does not install {path:?}"),
                Some(evidence),
            ));
        }
        let code = pattern(r"\.(so(\.[\d.]+)?|pyc?|lua|[cm]?js|rb|p[lm]|scm|tcl|jar|wasm)\z");
        let holds_code = |path: &RelativePath| {
            let mut within = entries.iter().filter(|it| it.path == *path || it.path.is_below(path));
            within.any(|it| {
                it.executable
                    || it.kind == Kind::Link && it.path.as_str().starts_with("bin/")
                    || code.is_match(it.path.as_str())
            })
        };
        if let Some(index) = artifacts.iter().position(|it| !holds_code(it)) {
            let detail = format!(
                "plan.artifacts[{index}]: it is no program, library or module, and holds none"
            );
            return Err(self.fail("discovery", &detail, None));
        }
        Ok(())
    }

    /// Looks for the original program in what was installed, and makes the package.
    async fn discover(&self, receipt: Digest, report: BuildReport) -> Result<Digest, Halt> {
        let (desk, plan, tree) =
            (&self.authoring.desk, self.plan.clone(), report.tree.expect("it was installed"));
        let inventory =
            desk.store(move |store| store.content.tree(tree)).await.map_err(Error::from)?.inventory;
        self.expect_artifacts(inventory.entries())?;
        let files = Vec::from_iter(
            plan.glue_files().into_iter().map(|it| File::of_text(it.path.clone(), it.text.clone())),
        );
        let (receipt, report) = match files.is_empty() {
            true => (receipt, report),
            false => {
                let glue = Glue { build: receipt, files, libraries: None, target_runtime: None };
                self.compile("the glue", Submit { glue: Some(glue), ..Submit::default() }).await?
            }
        };

        let manifest = plan.manifest(
            setup::runtime_name(&plan, &self.record.provisions),
            Some(receipt),
            &report.environment,
        );
        let assembled = desk.with_source(move |store| -> Result<_, Error> {
            let texts = BTreeMap::from_iter(plan.files.iter().map(|it| {
                (it.path.clone(), it.text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
            }));
            let package = assembly::assemble(
                store,
                manifest,
                report.tree.expect("it was installed"),
                &texts,
            )?;
            store.write(|records| -> Result<_, Error> {
                let dossier = Dossier {
                    features: plan
                        .features
                        .iter()
                        .map(|it| (it.id.clone(), it.operations.clone()))
                        .collect(),
                    program: plan.artifacts.iter().map(in_app).collect(),
                    left_out: promises::left_out(&plan),
                    install_tree: report.tree,
                    ..records.dossier(package)?.unwrap_or_default()
                };
                Ok(records.put_dossier(package, &dossier)?)
            })?;
            Ok(package)
        });
        let package = match assembled.await {
            Err(error @ Error::InvalidRequest { .. }) => {
                return Err(self.fail(
                    "discovery",
                    &format!("the package is refused: {error}"),
                    None,
                ));
            }
            package => package?,
        };
        self.live.note("discovery", format!("found each artifact, and sealed the draft {package}"));
        let mut record = self.live.get();
        (record.summary.package, record.summary.review) = (Some(package), None);
        Ok(self.live.commit(desk, record).await.map(|()| package)?)
    }
}
