//! Plans the rounds of a build. A round is an ordinary job, and the caller submits it, so planning
//! keeps no state: the next round follows from the requests and results of the earlier ones.

mod history;
mod pinned;
mod remedies;
mod supply;

use std::sync::Arc;

use serde_json::json;
use stillmade_domain::Cause;
use stillmade_engine::{CachePolicy, Engine};
use stillmade_policy::{LARGE_BUILD, config::Config};
use stillmade_protocol::{
    Digest, Label,
    worker::{Build, BuildForecast, CacheUse, Error, Outcome, PlanRound, Round},
};
use stillmade_source::Files;
use stillmade_store::Store;

use self::{
    history::{EndedRound, History},
    supply::Supply,
};
use super::{
    detect,
    needs::{Certainty, Finder},
    pins::{self, Project, Repository},
    steps::check_count,
};
use crate::{
    kinds::build::{load_source, normalized},
    sources, submitted_build,
};

const MAX_ROUNDS: usize = 12;
/// A build that succeeds is done again only this often, for optional packages that its log names.
const MAX_SUCCESSES: usize = 2;

pub async fn plan_round(
    engine: &Arc<Engine>,
    config: Arc<Config>,
    request: PlanRound,
) -> Result<Round, Error> {
    let (settings, project) = (config.clone(), request.project.clone());
    let Planned { mut round, fetching } =
        engine.store.with_source(move |store| plan(store, &settings, request)).await?;
    let Some(Fetching { mut build, repositories, last }) = fetching else { return Ok(round) };
    let notes = &mut round.notes;
    pinned::add_repositories(engine, &config, project.as_ref(), &mut build, repositories, notes)
        .await?;
    let build = normalized(&build);
    Ok(if build == last { round } else { Round { build: Some(build), result: None, ..round } })
}

/// `round` is the answer, unless `fetching` leads to a new request.
struct Planned {
    round: Round,
    fetching: Option<Fetching>,
}

/// A request that has the pinned files which the `last` one failed for, and waits for repositories.
struct Fetching {
    build: Build,
    repositories: Vec<Repository>,
    last: Build,
}

impl From<Round> for Planned {
    fn from(round: Round) -> Self {
        Self { round, fetching: None }
    }
}

/// Says how the first round would build a source, if the worker knows how to build it.
pub fn forecast(
    store: &Store,
    config: &Config,
    files: &Files,
    wanted: &Build,
) -> Result<Option<BuildForecast>, Error> {
    let planner = match Planner::new(store, config, files, wanted) {
        Err(Error::InvalidRequest { .. } | Error::NotFound { .. }) => return Ok(None),
        planner => planner?,
    };
    let (system, build_file) =
        detect::build_system(&files.inventory, wanted.subdir.as_ref(), None)?;
    let mut supply = Supply::new(&planner, planner.first.clone(), Certainty::Forecast)?;
    supply.add_what_the_source_asks_for()?;
    Ok(Some(BuildForecast {
        system: system.about().id,
        subdir: detect::folder_of(&build_file),
        packages: supply.build.all_packages(),
        download_bytes: supply.download_bytes()?,
        obstacle: supply.obstacle,
    }))
}

/// What every round of one build shares.
struct Planner<'a> {
    store: &'a Store,
    config: &'a Config,
    files: &'a Files,
    runtime: Digest,
    /// The caller's request, with its folder filled in.
    first: Build,
}

fn plan(store: &Store, config: &Config, request: PlanRound) -> Result<Planned, Error> {
    let PlanRound { build: wanted, project, rounds } = request;
    let rounds = rounds.unwrap_or_default();
    check_count("rounds", rounds.len(), MAX_ROUNDS)?;
    let source = load_source(store, wanted.source, project.as_ref())?;
    let files = sources::open(store, source.tree)?;
    let planner = Planner::new(store, config, &files, &wanted)?;
    let history = History::load(store, project.as_ref(), &planner.first, &rounds)?;
    let key = planner.key(project.as_ref());
    let known = planner.known_request(key)?;

    let Some(last) = history.last() else {
        let mut notes = Vec::new();
        if let (None, Some(folder)) = (&wanted.subdir, &planner.first.subdir) {
            notes.push(format!("Building the folder {folder:?}, the only one with a build file."));
        }
        let build = known.map_or_else(|| planner.first_round(&mut notes), Ok)?;
        return Ok(Round { build: Some(build), notes, result: None }.into());
    };
    let mut notes = Vec::new();
    let next = match last.conclusion.outcome {
        _ if rounds.len() == MAX_ROUNDS => {
            notes.push(format!("Stopping, since a build has at most {MAX_ROUNDS} rounds."));
            None
        }
        Outcome::Succeeded
            if history.successes() == MAX_SUCCESSES || known.as_ref() == Some(&last.build) =>
        {
            None
        }
        Outcome::Succeeded | Outcome::Failed => planner.next_round(&history, &mut notes)?,
        _ => return Ok(Round { build: None, notes, result: Some(last.execution) }.into()),
    };
    if next.is_some() {
        return Ok(Round { build: next, notes, result: None }.into());
    }
    let result = history.best();
    if result.conclusion.outcome == Outcome::Succeeded && !planner.lacks_its_mirror() {
        store.write(|records| records.results().cache(key, result.execution))?;
    }
    // A dependency is downloaded only if no Debian package has taken its place.
    let lacks_download = last.failure().is_some_and(|it| it.cause == Cause::DownloadAttempt);
    let may_go_on = rounds.len() < MAX_ROUNDS && history.successes() == 0;
    let fetching = (lacks_download && may_go_on).then(|| planner.pinned_for(last, &mut notes));
    let round = Round { build: None, notes, result: Some(result.execution) };
    Ok(Planned { round, fetching: fetching.transpose()? })
}

impl<'a> Planner<'a> {
    fn new(
        store: &'a Store,
        config: &'a Config,
        files: &'a Files,
        wanted: &Build,
    ) -> Result<Self, Error> {
        let (_, build_file) =
            detect::build_system(&files.inventory, wanted.subdir.as_ref(), wanted.system)?;
        let first = normalized(&Build { subdir: detect::folder_of(&build_file), ..wanted.clone() });
        let (runtime, _) = detect::choose_runtime(store, files, &first, &build_file)?;
        Ok(Self { store, config, files, runtime, first })
    }

    fn key(&self, project: Option<&Label>) -> Digest {
        let settings =
            format!("{:?} {}", self.config.packages, self.config.slots(&LARGE_BUILD) > 0);
        let work = json!({"rounds": Build { cache: None, ..self.first.clone() }, "runtime": self.runtime, "settings": settings});
        CachePolicy::new(project, &work, CacheUse::Reuse).key
    }

    /// Returns the request with which the same build last succeeded, so that no failure is repeated.
    fn known_request(&self, key: Digest) -> Result<Option<Build>, Error> {
        let cache = self.first.cache;
        match self.store.read(|records| records.results().cached(key))? {
            Some(job) if cache != Some(CacheUse::Refresh) => {
                let build = Build { cache, ..submitted_build(self.store, job)?.build };
                // A pinned repository that is no longer stored has to be fetched again.
                for source in build.dependencies.iter().flatten().filter_map(|it| it.source) {
                    if !self.store.contains(source)? {
                        return Ok(None);
                    }
                }
                Ok(Some(build))
            }
            _ => Ok(None),
        }
    }

    /// A build that went without packages because of an outage must not be remembered as the right one.
    fn lacks_its_mirror(&self) -> bool {
        let config = &self.config.packages;
        config.mirror().is_some() && Finder::open(self.store, config, self.runtime, &[]).is_err()
    }

    fn project(&self) -> Project<'_> {
        Project {
            files: self.files,
            folder: self.first.subdir.as_ref(),
            config: &self.config.sources,
        }
    }

    fn pinned_for(&self, round: &EndedRound, notes: &mut Vec<String>) -> Result<Fetching, Error> {
        let mut pins = pins::of_failed_round(self.project(), &round.conclusion)?;
        let mut build = round.build.clone();
        notes.append(&mut pins.refusals);
        pinned::add_files(&mut build, pins.files, notes);
        Ok(Fetching { build, repositories: pins.repositories, last: normalized(&round.build) })
    }

    fn first_round(&self, notes: &mut Vec<String>) -> Result<Build, Error> {
        let mut supply = Supply::new(self, self.first.clone(), Certainty::Likely)?;
        supply.add_what_the_source_asks_for()?;
        Ok(supply.finish(notes))
    }

    /// A missing package is the plainest cause, so it is tried before any departure from the project's
    /// own settings.
    fn next_round(
        &self,
        history: &History,
        notes: &mut Vec<String>,
    ) -> Result<Option<Build>, Error> {
        let last = history.last().expect("there has been a round");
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
}
