//! Plans the rounds of a build. A round is an ordinary job, and the caller submits it, so planning
//! keeps no state: the next round follows from the requests and results of the earlier ones.

mod history;
mod pinned;
mod planner;
mod remedies;
mod supply;

use std::sync::Arc;

use stillmade_engine::Engine;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    ExecutionId, RequestId,
    worker::{Build, BuildForecast, Error, PlanRound, Round},
};
use stillmade_source::Files;
use stillmade_store::Store;

use self::{
    history::{History, is_round_of},
    planner::Planner,
    supply::{Proposal, Supply},
};
use super::{needs::Certainty, steps::check_count};
use crate::{
    kinds::build::{load_source, normalized},
    sources, submitted_build,
};

const MAX_ROUNDS: usize = 12;

pub async fn plan_round(
    engine: &Arc<Engine>,
    config: Arc<Config>,
    request: PlanRound,
) -> Result<Round, Error> {
    let (settings, project) = (config.clone(), request.project.clone());
    let Plan { next, last, best, mut notes } =
        engine.store.with_source(move |store| plan(store, &settings, request)).await?;
    let mut build = None;
    if let Some(next) = next {
        let whole = pinned::with_repositories(engine, &config, project.as_ref(), next, &mut notes);
        // If no repository could be fetched, the request may be the one that has just failed.
        build = Some(normalized(&whole.await?)).filter(|it| Some(it) != last.as_ref());
    }
    Ok(Round { result: best.filter(|_| build.is_none()), build, notes })
}

/// What can be decided without running a job.
struct Plan {
    next: Option<Proposal>,
    /// The request of the last round.
    last: Option<Build>,
    /// The round whose end is the build's, if there is no further one.
    best: Option<ExecutionId>,
    notes: Vec<String>,
}

fn plan(store: &Store, config: &Config, request: PlanRound) -> Result<Plan, Error> {
    let PlanRound { build: wanted, project, rounds, request_id } = request;
    let (project, rounds) = (project.as_ref(), rounds.unwrap_or_default());
    check_count("rounds", rounds.len(), MAX_ROUNDS)?;
    let files = sources::open(store, load_source(store, wanted.source, project)?.tree)?;
    let planner = Planner::new(store, config, &files, project, &wanted)?;
    let history = History::load(store, project, &planner.first, &rounds)?;
    let mut notes = Vec::new();

    let Some(last) = history.last() else {
        if let (None, Some(folder)) = (&wanted.subdir, &planner.first.subdir) {
            notes.push(format!("Building the folder {folder:?}, the only one with a build file."));
        }
        let next = match repeated_request(&planner, request_id.as_ref())? {
            Some(build) => build.into(),
            None => planner.first_round(&mut notes)?,
        };
        return Ok(Plan { next: Some(next), last: None, best: None, notes });
    };
    let mut next = None;
    if rounds.len() == MAX_ROUNDS {
        notes.push(format!("Stopping, since a build has at most {MAX_ROUNDS} rounds."));
    } else if last.has_run() {
        next = planner.next_round(&history, &mut notes)?;
    }
    let best = if last.has_run() { history.best() } else { last };
    if next.is_none() {
        planner.remember(best)?;
    }
    Ok(Plan { next, last: Some(normalized(&last.build)), best: Some(best.execution), notes })
}

/// Returns the first round of an earlier build under this request ID. A new plan could differ from
/// it, and the repeat would then be refused.
fn repeated_request(planner: &Planner, id: Option<&RequestId>) -> Result<Option<Build>, Error> {
    let earlier = id.map(|id| planner.store.read(|records| records.jobs().by_request(id)));
    let Some((job, _)) = earlier.transpose()?.flatten() else { return Ok(None) };
    match submitted_build(planner.store, job) {
        Ok(it) if is_round_of(&it, planner.project, &planner.first) => Ok(Some(it.build)),
        Ok(_) | Err(Error::NotFound { .. }) => Err(Error::RequestConflict { execution: job }),
        Err(error) => Err(error),
    }
}

/// Says how the first round would build a source, if the worker knows how to build it.
pub fn forecast(
    store: &Store,
    config: &Config,
    files: &Files,
    wanted: &Build,
) -> Result<Option<BuildForecast>, Error> {
    let planner = match Planner::new(store, config, files, None, wanted) {
        Err(Error::InvalidRequest { .. } | Error::NotFound { .. }) => return Ok(None),
        planner => planner?,
    };
    let mut supply = Supply::new(&planner, planner.first.clone(), Certainty::Forecast)?;
    supply.add_what_the_source_asks_for()?;
    Ok(Some(BuildForecast {
        system: planner.system_of(&planner.first)?.about().id,
        subdir: planner.first.subdir.clone(),
        packages: supply.build.all_packages(),
        download_bytes: supply.download_bytes()?,
        obstacle: supply.obstacle,
    }))
}
