//! Checks the result of a build. The artifacts are inspected in a second sandbox, in which none of
//! the build's code runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    sync::Arc,
};

use stillmade_domain::{Cause, JobError};
use stillmade_engine::{
    Captured, FileSource, GatherError, JobOutputs, MountTree, NextStep, RunPlan, RunResult, Step,
};
use stillmade_package::RESULT_FILE;
use stillmade_policy::{DECODE, Profile, config::Packages, layout::TreeMount};
use stillmade_protocol::{
    DebName, Digest, RelativePath,
    build::{Inspected, Inspection, Need},
    supervisor::Wanted,
    worker::{
        BuildReport, Conclusion, Error, Failure, Feature, INSTALL_FILE, OutputFile, Workaround,
    },
};
use stillmade_receipt::Layer;
use stillmade_source::archive::{self, Top};
use stillmade_store::{NewTree, Store};

use super::{
    diagnosis::{self, BuildFacts},
    features,
    needs::Finder,
    rules,
    systems::Logs,
};
use crate::{downloads::Digests, files::path, layers, sources, tools};

const STAGE: &str = "capture";
const MAX_DIFFERENCES: usize = 1000;
const MAX_PROBE_REASONS: usize = 100;

pub struct BuildCheck {
    pub facts: BuildFacts,
    pub target: Digest,
    /// The layer that the artifacts are inspected on.
    pub target_layer: Option<Arc<Layer>>,
    pub config: Packages,
    /// The Debian packages that the build was given.
    pub packages: Vec<DebName>,
    pub workarounds: Option<Vec<Workaround>>,
    /// The dependencies and data that `/app` held before the build.
    pub prefix: Option<MountTree>,
    pub environment: BTreeMap<String, String>,
    /// Whether an artifact that lacks something fails the job.
    pub is_strict: bool,
    pub install: bool,
    pub data_files: Vec<RelativePath>,
    pub without: Vec<String>,
    pub probe_reasons: Vec<String>,
    /// The cached result to compare this build with, if the request asks whether the build
    /// reproduces.
    pub earlier: Option<Conclusion>,
    pub download_digests: Digests,
}

impl BuildCheck {
    /// Plans the run that this check then judges.
    pub fn into_run(self, profile: Profile, steps: Vec<Step>) -> RunPlan {
        let runtime = self.facts.runtime;
        let stages = Vec::from_iter(steps.iter().map(|it| it.stage));
        let check = move |store: &Store, result| self.check(store, &stages, result);
        RunPlan::new(profile, runtime, steps, Box::new(check))
    }

    fn check(self, store: &Store, stages: &[&str], run: RunResult) -> Result<NextStep, JobError> {
        let RunResult { step, failure, captured, stdout, stderr, .. } = run;
        let logs = Logs { stdout: &stdout.text, stderr: &stderr.text };
        if let Some(failure) = failure {
            let stage = stages[step];
            return self
                .fail(store, diagnosis::diagnose(store, &self.facts, stage, failure, logs)?);
        }
        let says_no_tests = |line| rules::of_systems(|it| it.no_tests).any(|it| *it == line);
        if stages.contains(&"test") && logs.stdout.lines().any(says_no_tests) {
            let failure = Cause::TestFailed.failure("the project defines no tests");
            return Err(Failure { stage: Some("test".into()), ..failure }.into());
        }
        self.inspect_artifacts(store, captured, features::read(logs.stdout))
    }

    /// Names the Debian packages that would supply what is missing. Without a mirror the failure is
    /// still worth reporting.
    fn fail(&self, store: &Store, mut failure: Failure) -> Result<NextStep, JobError> {
        let mut packaged =
            failure.missing.iter_mut().flatten().filter(|it| it.kind.is_packaged()).peekable();
        if packaged.peek().is_some() {
            let finder = Finder::open(store, &self.config, self.facts.runtime, &self.packages);
            match finder.and_then(|finder| packaged.try_for_each(|it| finder.explain(it))) {
                Ok(()) | Err(Error::LayerRefused { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(diagnosis::with_summary(failure).into())
    }

    fn inspect_artifacts(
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
        let data_files = self.data_files.iter().map(ToString::to_string).collect();
        let inputs = vec![
            (None, MountTree::Loose(tools::driver_with(&Inspection { data_files })?)),
            (Some(path("artifacts")), MountTree::Loose(loose)),
        ];
        let mut trees = vec![(TreeMount::Inputs, MountTree::Joined(inputs))];
        trees.extend(
            tree.map(MountTree::Stored).or(self.prefix.clone()).map(|it| (TreeMount::App, it)),
        );
        let (target, config) = (self.target, self.config.clone());
        let layer = self.target_layer.clone();
        let inspected_layer = layer.clone();
        let check = move |store: &Store, result| {
            let inspected = read_inspection(result)?;
            let needed =
                inspected_layer.map(|it| layers::owners(store, &it, &inspected.system_files));
            self.conclude(
                store,
                JobOutputs::of_files(captured),
                tree,
                features,
                inspected,
                needed.transpose()?,
            )
        };
        let steps = vec![tools::driver_step(STAGE, &["inspect"])];
        let report = Some(Wanted::file(path(RESULT_FILE)));
        let mut run =
            RunPlan { trees, report, ..RunPlan::new(DECODE, target, steps, Box::new(check)) };
        layers::add_to_run(&mut run, &config, layer);
        Ok(NextStep::Run(run.into()))
    }

    /// Seals all of `/app`, with the build's own files laid over the files of its dependencies.
    fn seal_install(&self, store: &Store, tar: File) -> Result<Digest, JobError> {
        let refuse = |reason: String| {
            Cause::InstallRefused.failure(format!("the install tree is refused: {reason}"))
        };
        store.content.check_room(2 * tar.metadata()?.len())?;
        let mut contents = store.content.tree_file()?;
        let sealed = archive::seal(tar, Top::AsItIs, sources::scratch(store), &mut contents);
        let inventory = match sealed {
            Ok(inventory) => inventory,
            Err(error) if error.is_worker_fault() => return Err(Error::from(error).into()),
            Err(error) => return Err(refuse(error.to_string()).into()),
        };
        let own = store.content.seal(NewTree { inventory, contents })?;
        let Some(prefix) = self.prefix.clone() else { return Ok(own) };
        let joined = MountTree::Joined(vec![(None, prefix), (None, MountTree::Stored(own))]);
        match joined.gather(store) {
            Ok(gathered) => Ok(gathered.seal(store)?),
            Err(GatherError::Invalid(reason)) => Err(refuse(reason).into()),
            Err(GatherError::Store(error)) => Err(error.into()),
        }
    }

    /// A request may name what to leave out as the project does, or by its Debian package.
    fn unexpectedly_absent<'a>(
        &self,
        store: &Store,
        features: &'a [Feature],
    ) -> Result<Vec<&'a Feature>, Error> {
        let open = || Finder::open(store, &self.config, self.facts.runtime, &[]).ok();
        let (finder, mut absent) = ((!self.without.is_empty()).then(open).flatten(), Vec::new());
        for feature in features::left_out(features) {
            let suppliers = finder.as_ref().map(|it| it.suppliers(Need::Package, &feature.name));
            let suppliers = suppliers.transpose()?.unwrap_or_default();
            let is_it = |name: &String| {
                name.eq_ignore_ascii_case(&feature.name) || suppliers.contains(name)
            };
            absent.extend((!self.without.iter().any(is_it)).then_some(feature));
        }
        Ok(absent)
    }

    fn conclude(
        self,
        store: &Store,
        mut job_outputs: JobOutputs,
        tree: Option<Digest>,
        features: Vec<Feature>,
        Inspected { binaries, missing, .. }: Inspected,
        packages: Option<Vec<DebName>>,
    ) -> Result<NextStep, JobError> {
        let unexpected = self.unexpectedly_absent(store, &features)?;
        let Self {
            target,
            environment,
            is_strict,
            mut probe_reasons,
            earlier,
            workarounds,
            download_digests,
            ..
        } = self;
        if is_strict && !missing.is_empty() {
            let message =
                "the artifacts would not work in their runtime; a probe returns them all the same";
            let failure =
                Failure { missing: Some(missing), ..Cause::ArtifactCheck.failure(message) };
            return Err(diagnosis::with_summary(failure).into());
        }
        probe_reasons.extend(
            unexpected.iter().map(|it| format!("it went without the {} {:?}", it.kind, it.name)),
        );
        probe_reasons.extend((!missing.is_empty()).then(|| "its artifacts lack something".into()));
        probe_reasons.truncate(MAX_PROBE_REASONS);
        let differences = earlier.map(|it| {
            let earlier_tree = it.findings.report.and_then(|it| it.tree);
            differences(store, (&it.files, earlier_tree), (&job_outputs.files, tree))
        });
        job_outputs.findings.report = Some(BuildReport {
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
            packages: packages.filter(|it| !it.is_empty()),
            workarounds,
            download_digests: download_digests.get().filter(|it| !it.is_empty()).cloned(),
        });
        Ok(job_outputs.into())
    }
}

fn read_inspection(result: RunResult) -> Result<Inspected, Failure> {
    let failed = |reason| format!("the check failed on the artifacts: {reason}");
    tools::read_verdict(result).map_err(|reason| Cause::ArtifactCheck.failure(failed(reason)))
}

/// Lists the paths that differ between two builds. Installed files are named by their path in
/// `/app`.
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
