//! Judges a build. A second sandbox, in which none of the build's code runs, reads its artifacts.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
};

use stillmade_domain::JobError;
use stillmade_engine::{
    Captured, FileSource, JobOutputs, MountTree, NextStep, ResultCheck, RunPlan, RunResult, Step,
};
use stillmade_package::RESULT_FILE;
use stillmade_policy::{DECODE, layout::TreeMount};
use stillmade_protocol::{
    Digest, RelativePath,
    build::{Inspected, Inspection},
    json,
    supervisor::Wanted,
    worker::{BuildReport, Conclusion, Error, Failure, Feature, INSTALL_FILE, OutputFile},
};
use stillmade_source::archive::{self, Top};
use stillmade_store::{NewTree, Store};

use super::{
    diagnosis::{self, Suspects},
    features,
};
use crate::{path, tools};

const STAGE: &str = "capture";
const MAX_DIFFERENCES: usize = 1000;
const MAX_PROBE_REASONS: usize = 100;

pub struct Checks {
    pub suspects: Suspects,
    pub target: Digest,
    /// What `/app` held before the build.
    pub prefix: Option<MountTree>,
    pub environment: BTreeMap<String, String>,
    /// Whether an artifact that lacks something fails the job.
    pub is_strict: bool,
    pub install: bool,
    pub data_files: Vec<RelativePath>,
    pub without: Vec<String>,
    pub probe_reasons: Vec<String>,
    /// The stored result to compare with.
    pub earlier: Option<Conclusion>,
}

impl Checks {
    pub fn into_judge(self, steps: &[Step]) -> ResultCheck {
        let stages: Vec<_> = steps.iter().map(|step| step.stage).collect();
        Box::new(move |store, RunResult { step, failure, captured, stdout, stderr, .. }| {
            let logs = [stdout.text.as_str(), &stderr.text];
            match failure {
                Some(failure) => self.fail(diagnosis::diagnose(
                    store,
                    &self.suspects,
                    stages[step],
                    failure,
                    logs,
                )?),
                // Meson counts that as a success.
                None if stages.contains(&"test")
                    && stdout.text.lines().any(|it| it == "No tests defined.") =>
                {
                    Err(Failure {
                        stage: Some("test".into()),
                        ..Failure::new("test-failed", "the project defines no tests")
                    }
                    .into())
                }
                None => self.examine(store, captured, features::read(&stdout.text)),
            }
        })
    }

    /// The runtime has the list of Debian's packages, so naming one takes a run there.
    fn fail(&self, mut failure: Failure) -> Result<NextStep, JobError> {
        let Some(missing) =
            failure.missing.clone().filter(|it| it.iter().any(|it| it.kind.is_packaged()))
        else {
            return Err(diagnosis::with_summary(failure).into());
        };
        let judge = |_: &Store, evidence| {
            failure.missing = read(evidence).ok().map(|it| it.missing).or(failure.missing);
            Err(diagnosis::with_summary(failure).into())
        };
        inspect(
            self.suspects.runtime,
            "diagnose",
            &Inspection { missing, data_files: Vec::new() },
            Vec::new(),
            None,
            Box::new(judge),
        )
    }

    fn examine(
        self,
        store: &Store,
        captured: Captured,
        features: Vec<Feature>,
    ) -> Result<NextStep, JobError> {
        let (mut loose, mut tree) = (Vec::new(), None);
        for (file, blob) in &captured {
            if self.install && file.path.as_str() == INSTALL_FILE {
                tree = Some(self.seal_install(store, store.content.open(blob.handle())?)?);
            } else {
                loose.push((file.clone(), FileSource::Blob(blob.handle())));
            }
        }
        let order = Inspection {
            missing: Vec::new(),
            data_files: self.data_files.iter().map(ToString::to_string).collect(),
        };
        let (target, app) = (self.target, tree.map(MountTree::Stored).or(self.prefix.clone()));
        let judge = move |store: &Store, evidence| {
            self.conclude(store, JobOutputs::of_files(captured), tree, features, read(evidence)?)
        };
        inspect(target, STAGE, &order, loose, app, Box::new(judge))
    }

    /// Returns all of `/app`, with the build's own files over its dependencies'.
    fn seal_install(&self, store: &Store, tar: File) -> Result<Digest, JobError> {
        let refuse = |reason: String| {
            JobError::from(Failure::new(
                "install-refused",
                format!("the install tree is refused: {reason}"),
            ))
        };
        store.content.check_room(2 * tar.metadata()?.len())?;
        let mut contents = store.content.tree_file()?;
        let inventory =
            archive::seal(tar, Top::AsItIs, crate::sources::scratch(store), &mut contents)
                .map_err(|it| {
                    if it.is_worker_fault() {
                        Error::from(it).into()
                    } else {
                        refuse(it.to_string())
                    }
                })?;
        let own = store.content.seal(NewTree { inventory, contents })?;
        let Some(prefix) = self.prefix.clone() else { return Ok(own) };
        Ok(MountTree::Joined(vec![(None, prefix), (None, MountTree::Stored(own))])
            .gather(store)?
            .map_err(refuse)?
            .seal(store)?)
    }

    fn conclude(
        self,
        store: &Store,
        mut products: JobOutputs,
        tree: Option<Digest>,
        features: Vec<Feature>,
        Inspected { binaries, missing }: Inspected,
    ) -> Result<NextStep, JobError> {
        let Self { target, environment, is_strict, without, mut probe_reasons, earlier, .. } = self;
        if is_strict && !missing.is_empty() {
            let message =
                "the artifacts would not work in their runtime; a probe returns them all the same";
            return Err(diagnosis::with_summary(Failure {
                missing: Some(missing),
                ..Failure::new("artifact-check", message)
            })
            .into());
        }
        let is_promised =
            |it: &&Feature| !without.iter().any(|name| name.eq_ignore_ascii_case(&it.name));
        let left_out = features::left_out(&features).filter(is_promised);
        probe_reasons
            .extend(left_out.map(|it| format!("it went without the {} {:?}", it.kind, it.name)));
        probe_reasons.extend((!missing.is_empty()).then(|| "its artifacts lack something".into()));
        probe_reasons.truncate(MAX_PROBE_REASONS);
        let differences = earlier.map(|it| {
            differences(
                store,
                (&it.files, it.findings.report.and_then(|it| it.tree)),
                (&products.files, tree),
            )
        });
        products.findings.report = Some(BuildReport {
            features,
            probe: !probe_reasons.is_empty(),
            probe_reasons,
            target_runtime: target,
            checked: missing.is_empty(),
            binaries,
            missing,
            tree,
            environment,
            differences: differences.transpose()?,
        });
        Ok(products.into())
    }
}

fn inspect(
    runtime: Digest,
    stage: &'static str,
    order: &Inspection,
    artifacts: Vec<tools::LooseFile>,
    app: Option<MountTree>,
    judge: ResultCheck,
) -> Result<NextStep, JobError> {
    let inputs = vec![
        (None, MountTree::Loose(tools::driver_with(order)?)),
        (Some(path("artifacts")), MountTree::Loose(artifacts)),
    ];
    let mut run =
        RunPlan::new(DECODE, runtime, vec![tools::driver_step(stage, &["inspect"])], judge);
    run.trees.extend(
        [(TreeMount::Inputs, MountTree::Joined(inputs))]
            .into_iter()
            .chain(app.map(|it| (TreeMount::App, it))),
    );
    run.report = Some(Wanted::file(path(RESULT_FILE)));
    Ok(NextStep::Run(run.into()))
}

fn read(RunResult { failure, report, .. }: RunResult) -> Result<Inspected, Failure> {
    report.filter(|_| failure.is_none()).and_then(|it| json::parse(&it).ok()).ok_or_else(|| {
        let reason = failure.map_or("it gave no verdict".into(), |it| it.message);
        Failure::new("artifact-check", format!("the check failed on the artifacts: {reason}"))
    })
}

/// An install tree's files are named by their place in `/app`.
fn differences(
    store: &Store,
    old: (&[OutputFile], Option<Digest>),
    new: (&[OutputFile], Option<Digest>),
) -> io::Result<Vec<String>> {
    let list = |(files, tree): (&[OutputFile], Option<Digest>)| -> io::Result<BTreeSet<_>> {
        let installed = tree.map(|it| store.content.tree(it)).transpose()?;
        let installed = installed
            .iter()
            .flat_map(|it| it.inventory.files())
            .map(|it| (format!("{}/{}", TreeMount::App.path(), it.path), it));
        let loose = files.iter().map(|it| (it.path.to_string(), it.clone()));
        Ok(loose.chain(installed).map(|(path, it)| (path, it.sha256, it.executable)).collect())
    };
    let (old, new) = (list(old)?, list(new)?);
    let paths: BTreeSet<_> =
        old.symmetric_difference(&new).map(|(path, ..)| path.clone()).collect();
    Ok(paths.into_iter().take(MAX_DIFFERENCES).collect())
}
