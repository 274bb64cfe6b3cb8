//! Runs a candidate's builds. Each error is the event that a failed build leads to.

use stillmade_jobs::plan_round;
use stillmade_protocol::{
    Digest, Label,
    worker::{Build, BuildReport, Error, PlanRound, Submit},
};

use crate::{
    active::ActiveCandidate,
    cause::{AuthoringCause::ProvisionInvalid, Stage},
    client::{FinishedJob, JobClient},
    step::StepEvent,
};

/// A person supplies these fields, so the model is not asked to repair them.
const PROVIDED_FIELDS: [&str; 3] = ["build.large", "build.dependencies", "build.data"];

#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub client: &'a JobClient,
    pub active: &'a ActiveCandidate,
}

/// The plan is at fault, and the model may be able to repair it from the evidence.
pub fn failed(stage: Stage, detail: String, evidence: Option<String>) -> StepEvent {
    StepEvent::AttemptFailed { stage, detail, evidence }
}

impl Builder<'_> {
    pub fn project(&self) -> Option<Label> {
        self.active.record.borrow().summary.project.clone()
    }

    /// Builds until no further round would help. Returns the round whose result is the build's.
    pub async fn run_rounds(&self, wanted: Build) -> Result<FinishedJob, StepEvent> {
        let JobClient { engine, config, .. } = self.client;
        let mut ended: Vec<FinishedJob> = Vec::new();
        loop {
            let rounds = Some(Vec::from_iter(ended.iter().map(|it| it.execution)));
            let project = self.project();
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

    pub async fn compile(&self, what: &str, job: Submit) -> Result<FinishedJob, StepEvent> {
        let project = self.project();
        let job = self.client.submit(Submit { project, ..job }, None).await;
        let job = job.map_err(|error| refused(what, error))?;
        self.active.note(Stage::Build, format!("building {what} as job {}", job.execution));
        let ended = job.finish().await?;
        if let Some(grant) = job.grant {
            self.client.revoke(grant).await?;
        }
        Ok(ended)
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
pub fn built(what: &str, ended: FinishedJob) -> Result<(Digest, BuildReport), StepEvent> {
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

pub fn install_tree(report: &BuildReport) -> Digest {
    report.tree.expect("the build was asked to install")
}
