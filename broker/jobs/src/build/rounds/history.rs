//! The rounds of a build so far, and which of them came furthest.

use std::collections::BTreeSet;

use stillmade_engine::transactions::results::ended_job;
use stillmade_package::ensure;
use stillmade_protocol::{
    ExecutionId, Label,
    worker::{Build, Conclusion, Error, Failure, Outcome, SubmittedBuild, Workaround},
};
use stillmade_store::Store;

use crate::{kinds::build::normalized, submitted_build};

/// The stages at which a build can fail, in order.
const STAGES: [&str; 5] = ["configure", "compile", "link", "test", "capture"];

pub struct EndedRound {
    pub execution: ExecutionId,
    pub build: Build,
    pub conclusion: Conclusion,
}

pub struct History(Vec<EndedRound>);

impl EndedRound {
    pub fn failure(&self) -> Option<&Failure> {
        self.conclusion.failure.as_ref()
    }

    /// A round that was cancelled, or that the worker could not run, says nothing about the project.
    pub fn has_run(&self) -> bool {
        matches!(self.conclusion.outcome, Outcome::Succeeded | Outcome::Failed)
    }

    fn progress(&self) -> Option<usize> {
        let Some(failure) = self.failure() else { return Some(STAGES.len()) };
        STAGES.iter().position(|it| Some(*it) == failure.stage.as_deref())
    }
}

impl History {
    pub fn load(
        store: &Store,
        project: Option<&Label>,
        wanted: &Build,
        rounds: &[ExecutionId],
    ) -> Result<Self, Error> {
        let load = |&execution: &ExecutionId| {
            let submitted = submitted_build(store, execution)?;
            ensure(
                is_round_of(&submitted, project, wanted),
                "rounds",
                format!(
                    "job {execution} built another source, with other options, or in another project"
                ),
            )?;
            let job = store.read(|records| ended_job(records, execution))?;
            Ok(EndedRound {
                execution,
                build: submitted.build,
                conclusion: job.result.expect("the job has ended").conclusion,
            })
        };
        rounds.iter().map(load).collect::<Result<_, Error>>().map(Self)
    }

    pub fn last(&self) -> Option<&EndedRound> {
        self.0.last()
    }

    pub fn successes(&self) -> usize {
        self.0.iter().filter(|it| it.conclusion.outcome == Outcome::Succeeded).count()
    }

    /// Returns the round whose end is the build's. Among equals that is the latest, unless it only
    /// tried another way to build, whose failure would hide the true cause.
    pub fn best(&self) -> &EndedRound {
        // What kept the last round from starting, such as a wrong download, is all that is left to mend.
        let never_started = |it: &&EndedRound| it.progress().is_none() && self.successes() == 0;
        if let Some(last) = self.last().filter(never_started) {
            return last;
        }
        let first = &self.0[0].build;
        let is_usual_way = |it: &Build| {
            let is_same = |workaround| it.uses(workaround) == first.uses(workaround);
            it.system == first.system
                && is_same(Workaround::Regenerate)
                && is_same(Workaround::Qt6)
                && self.withdrawn(it).is_empty()
        };
        let rank = |it: &&EndedRound| (it.progress(), is_usual_way(&it.build));
        self.0.iter().max_by_key(rank).expect("there has been a round")
    }

    /// Returns the round to go on from: the furthest with the build system of the last one. A round
    /// that failed because a package was withdrawn from it has shown only that the package is needed.
    pub fn furthest(&self) -> &EndedRound {
        let system = self.last().and_then(|it| it.build.system);
        let rounds = self.0.iter().filter(|it| it.build.system == system);
        let lacks_withdrawn = |round: &EndedRound| {
            let missing = round.failure().into_iter().flat_map(|it| it.missing.iter().flatten());
            let withdrawn = self.withdrawn(&round.build);
            missing.flat_map(|it| &it.debian_packages).any(|it| withdrawn.contains(it))
        };
        let rank = |it: &&EndedRound| (!lacks_withdrawn(it), it.progress());
        rounds.max_by_key(rank).expect("there has been a round")
    }

    /// A package is the same to a build whether it is required or optional.
    pub fn has_tried(&self, build: &Build) -> bool {
        let essence = |it: &Build| {
            let workarounds =
                BTreeSet::from_iter(it.workarounds.iter().flatten().map(ToString::to_string));
            let pinned = (
                it.downloads.as_ref().map_or(0, Vec::len),
                it.dependencies.as_ref().map_or(0, Vec::len),
            );
            (
                BTreeSet::from_iter(it.all_packages()),
                workarounds,
                pinned,
                it.system,
                it.generator,
                it.large,
            )
        };
        self.0.iter().any(|it| essence(&it.build) == essence(build))
    }

    pub fn has_tried_workaround(&self, build: &Build, workaround: Workaround) -> bool {
        self.0.iter().any(|it| it.build.system == build.system && it.build.uses(workaround))
    }

    /// Lists the optional packages of the first round with this build system that `build` lacks.
    pub fn withdrawn(&self, build: &Build) -> Vec<String> {
        let is_alike = |it: &&EndedRound| {
            it.build.system == build.system
                && it.build.uses(Workaround::Qt6) == build.uses(Workaround::Qt6)
        };
        let (first, kept) = (self.0.iter().find(is_alike), build.all_packages());
        let optional = first.into_iter().flat_map(|it| it.build.optional_packages.iter().flatten());
        optional.filter(|it| !kept.contains(it)).map(ToString::to_string).collect()
    }
}

/// Whether a job's request is what a round could have made of the caller's.
pub fn is_round_of(job: &SubmittedBuild, project: Option<&Label>, wanted: &Build) -> bool {
    fn keeps<T: PartialEq>(all: &Option<Vec<T>>, callers: &Option<Vec<T>>) -> bool {
        all.as_deref().unwrap_or_default().starts_with(callers.as_deref().unwrap_or_default())
    }
    let SubmittedBuild { project: owner, build } = job;
    owner.as_ref() == project
        && constant_part(build) == constant_part(wanted)
        && keeps(&build.packages, &wanted.packages)
        && keeps(&build.dependencies, &wanted.dependencies)
        && keeps(&build.downloads, &wanted.downloads)
}

/// Returns a request without the fields that differ from round to round.
fn constant_part(build: &Build) -> Build {
    normalized(&Build {
        packages: None,
        optional_packages: None,
        dependencies: None,
        downloads: None,
        workarounds: None,
        system: None,
        generator: None,
        large: None,
        cache: None,
        ..build.clone()
    })
}
