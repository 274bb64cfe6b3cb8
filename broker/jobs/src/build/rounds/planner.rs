//! Chooses the request for each round of one build.

use serde_json::json;
use stillmade_domain::Cause;
use stillmade_engine::CachePolicy;
use stillmade_policy::{LARGE_BUILD, config::Config};
use stillmade_protocol::{
    Digest, Label,
    worker::{Build, CacheUse, Error, Outcome},
};
use stillmade_source::Files;
use stillmade_store::Store;

use super::{
    history::{EndedRound, History},
    pinned, remedies,
    supply::{Proposal, Supply},
};
use crate::{
    build::{
        detect,
        needs::{Certainty, Finder},
        pins::{self, Project},
        systems::{BuildSystem, Folder},
    },
    kinds::build::normalized,
    submitted_build,
};

/// A build that succeeds is done again only this often, for optional packages that its log names.
const MAX_SUCCESSES: usize = 2;

/// What every round of one build shares.
pub struct Planner<'a> {
    pub store: &'a Store,
    pub config: &'a Config,
    pub files: &'a Files,
    pub project: Option<&'a Label>,
    pub runtime: Digest,
    /// The caller's request, with its folder filled in.
    pub first: Build,
}

impl<'a> Planner<'a> {
    pub fn new(
        store: &'a Store,
        config: &'a Config,
        files: &'a Files,
        project: Option<&'a Label>,
        wanted: &Build,
    ) -> Result<Self, Error> {
        let (_, build_file) =
            detect::build_system(&files.inventory, wanted.subdir.as_ref(), wanted.system)?;
        let first = normalized(&Build { subdir: detect::folder_of(&build_file), ..wanted.clone() });
        let (runtime, _) = detect::choose_runtime(store, files, &first, &build_file)?;
        Ok(Self { store, config, files, project, runtime, first })
    }

    pub fn first_round(&self, notes: &mut Vec<String>) -> Result<Proposal, Error> {
        if let Some(build) = self.known_request()? {
            return Ok(build.into());
        }
        let mut supply = Supply::new(self, self.first.clone(), Certainty::Likely)?;
        supply.add_what_the_source_asks_for()?;
        Ok(supply.finish(notes))
    }

    /// A missing package is the plainest cause, so it is tried before a download, and before any
    /// departure from the project's own settings.
    pub fn next_round(
        &self,
        history: &History,
        notes: &mut Vec<String>,
    ) -> Result<Option<Proposal>, Error> {
        let last = history.last().expect("there has been a round");
        if last.failure().is_none()
            && (history.successes() == MAX_SUCCESSES
                || self.known_request()?.as_ref() == Some(&last.build))
        {
            return Ok(None);
        }
        let mut supply = Supply::new(self, last.build.clone(), Certainty::Likely)?;
        supply.add_what_was_missing(last, history)?;
        // This adds something only if the mirror was out of reach when the first round was planned.
        supply.add_what_the_source_asks_for()?;
        if !history.has_tried(&supply.build) {
            return Ok(Some(supply.finish(notes)));
        }
        if history.successes() > 0 {
            let note = "The project fails with the further optional packages, so the earlier round stands.";
            notes.extend(last.failure().map(|_| note.into()));
            return Ok(None);
        }
        notes.append(&mut supply.refusals);
        if last.failure().is_some_and(|it| it.cause == Cause::DownloadAttempt) {
            return self.with_pins(last, notes).map(Some);
        }
        for (build, note) in remedies::for_failure(self, history)? {
            let mut supply = Supply::new(self, build, Certainty::Likely)?;
            supply.unwanted.extend(history.withdrawn(&supply.build));
            supply.add_what_the_source_asks_for()?;
            if !history.has_tried(&supply.build) {
                notes.push(note);
                return Ok(Some(supply.finish(notes)));
            }
        }
        Ok(None)
    }

    /// Lets the same build start at this round in future, so that no failure is repeated.
    pub fn remember(&self, round: &EndedRound) -> Result<(), Error> {
        if round.conclusion.outcome == Outcome::Succeeded && !self.lacks_its_mirror() {
            self.store.write(|records| records.results().cache(self.key(), round.execution))?;
        }
        Ok(())
    }

    pub fn system_of(&self, round: &Build) -> Result<&'static dyn BuildSystem, Error> {
        Ok(detect::build_system(&self.files.inventory, round.subdir.as_ref(), round.system)?.0)
    }

    pub fn folder(&self) -> Folder<'_> {
        Folder { inventory: &self.files.inventory, path: self.first.subdir.as_ref() }
    }

    pub fn pin_context(&self, python_minor: Option<u32>) -> Project<'_> {
        let folder = self.first.subdir.as_ref();
        Project { files: self.files, folder, config: &self.config.sources, python_minor }
    }

    fn with_pins(&self, failed: &EndedRound, notes: &mut Vec<String>) -> Result<Proposal, Error> {
        let mut pins = pins::of_failed_round(self.pin_context(None), &failed.conclusion)?;
        let mut build = failed.build.clone();
        notes.append(&mut pins.refusals);
        pinned::add_files(&mut build, pins.files, notes);
        Ok(Proposal { build, repositories: pins.repositories })
    }

    fn key(&self) -> Digest {
        let Config { packages, sources, .. } = self.config;
        let work = json!({
            "rounds": Build { cache: None, ..self.first.clone() },
            "runtime": self.runtime,
            "settings": format!("{packages:?} {}", self.config.slots(&LARGE_BUILD) > 0),
            "sources": [Vec::from_iter(sources.hosts()), vec![sources.crates(), sources.wheels()]],
        });
        CachePolicy::new(self.project, &work, CacheUse::Reuse).key
    }

    /// Returns the request with which the same build last succeeded.
    fn known_request(&self) -> Result<Option<Build>, Error> {
        let cache = self.first.cache;
        let job = self.store.read(|records| records.results().cached(self.key()))?;
        let Some(job) = job.filter(|_| cache != Some(CacheUse::Refresh)) else { return Ok(None) };
        let build = Build { cache, ..submitted_build(self.store, job)?.build };
        // A pinned repository that is no longer stored has to be fetched again.
        for source in build.dependencies.iter().flatten().filter_map(|it| it.source) {
            if !self.store.contains(source)? {
                return Ok(None);
            }
        }
        Ok(Some(build))
    }

    /// A build that went without packages because of an outage must not be remembered as the right one.
    fn lacks_its_mirror(&self) -> bool {
        let config = &self.config.packages;
        config.mirror().is_some() && Finder::open(self.store, config, self.runtime, &[]).is_err()
    }
}
