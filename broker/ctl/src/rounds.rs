//! Runs a build in rounds. The worker plans each round from the source and from the rounds before it,
//! and each round is a job of its own.

use serde::Serialize;
use stillmade_protocol::{
    Digest, ExecutionId, Label, RequestId,
    worker::{Build, Failure, Outcome, PlanRound, Receipt, Round, Submit},
};

use crate::{
    arguments::JobOptions,
    error::{Result, broker_lost},
    job::EndedJob,
    output::note,
    progress::LiveLine,
    project, signal, worker,
};

/// What `--json` lists for each job of a build.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RoundSummary {
    execution: ExecutionId,
    /// What the worker changed for this round, and why.
    notes: Vec<String>,
    outcome: Outcome,
    failure: Option<Failure>,
    receipt_digest: Digest,
    receipt: Receipt,
}

/// A round that has ended, with the request that it ran.
pub struct EndedRound {
    pub build: Build,
    pub job: EndedJob,
}

/// Runs the jobs of one `stillmadectl build`, and saves the outputs of none.
pub struct Rounds<'a> {
    project: Option<Label>,
    options: &'a JobOptions,
    pub summaries: Vec<RoundSummary>,
}

impl<'a> Rounds<'a> {
    pub fn new(project: Option<Label>, options: &'a JobOptions) -> Self {
        Self { project, options, summaries: Vec::new() }
    }

    /// Runs rounds until no further one would help. Returns the round whose result is the build's.
    pub async fn run_all(&mut self, wanted: &Build) -> Result<EndedRound> {
        let mut ended: Vec<EndedRound> = Vec::new();
        loop {
            let planned = self.plan(wanted.clone(), &ended).await;
            if !planned.as_ref().is_ok_and(|it| it.build.is_none()) {
                ended.last().inspect(|it| note_ending(ended.len(), &it.job));
            }
            let planned = planned?;
            if planned.build.is_some() && !ended.is_empty() {
                note!("==> round {}", ended.len() + 1);
            }
            planned.notes.iter().for_each(|it| note!("==> {it}"));
            let Some(build) = planned.build else {
                let result = ended.into_iter().find(|it| Some(it.job.execution) == planned.result);
                return result.ok_or_else(|| broker_lost("it named no round as the result"));
            };
            let round = self.run_one(build, planned.notes).await?;
            // A signal can come too late to cancel its round, and must still prevent the next.
            let has_run = matches!(round.job.outcome(), Outcome::Succeeded | Outcome::Failed);
            if !has_run || signal::has_come() {
                return Ok(round);
            }
            ended.push(round);
        }
    }

    async fn plan(&self, build: Build, ended: &[EndedRound]) -> Result<Round> {
        let rounds = Some(Vec::from_iter(ended.iter().map(|it| it.job.execution)));
        let request_id = self.options.request_id.clone();
        let request = PlanRound { build, project: self.project.clone(), rounds, request_id };
        let _live_line = LiveLine::start("finding what the build needs");
        worker::through_restarts(async || worker::call(&request).await).await
    }

    pub async fn run_one(&mut self, build: Build, notes: Vec<String>) -> Result<EndedRound> {
        let number = self.summaries.len() + 1;
        let request_id = self.options.request_id.as_ref().map(|it| request_id(it, number));
        let options = JobOptions { out: None, timeout: self.options.timeout, request_id };
        let project = self.project.clone();
        let work = Submit { project, build: Some(build.clone()), ..Submit::default() };
        let job = project::run_job(work, &options).await?;
        self.summaries.push(RoundSummary {
            execution: job.execution,
            notes,
            outcome: job.outcome(),
            failure: job.result.conclusion.failure.clone(),
            receipt_digest: job.receipt_digest,
            receipt: job.result.receipt.clone(),
        });
        Ok(EndedRound { build, job })
    }
}

fn note_ending(number: usize, job: &EndedJob) {
    let ending = job.failure().unwrap_or_else(|| format!("job {} succeeded", job.execution));
    note!("==> round {number}: {}", ending.lines().next().unwrap_or_default());
}

/// The first round has the user's own ID. Later rounds use its digest, because the ID may already be
/// as long as an ID can be. The Node client derives the same IDs.
fn request_id(given: &RequestId, round: usize) -> RequestId {
    if round == 1 {
        return given.clone();
    }
    let derived = format!("{}/round-{round}", Digest::of(given.as_str()));
    derived.parse().expect("it is short, and has no space")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_round_of_each_request_has_its_own_id_however_long_the_request_id_is() {
        let given = ["a", "b"].map(|last| ("x".repeat(127) + last).parse::<RequestId>().unwrap());
        let ids = given.iter().flat_map(|id| (1..=12).map(|it| request_id(id, it).to_string()));
        assert_eq!(BTreeSet::from_iter(ids).len(), 24);
        assert_eq!(request_id(&given[0], 1), given[0]);
    }
}
