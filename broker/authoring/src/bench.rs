//! A project of its own in which one package is tried out, and which goes afterwards.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use serde_json::json;
use stillmade_engine::ledger::Submission;
use stillmade_jobs::{packages::Package, placements, runtimes};
use stillmade_package::Manifest;
use stillmade_policy::{Ceilings, Limits};
use stillmade_protocol::{
    CandidateId, Digest, GrantId, Label, Name, RelativePath, RevisionId,
    worker::{
        ApplyInputs, Case, Error, Identities, Object, Open, OpenSession, Outcome, PAGE,
        PrepareSession, PutProject, Recording, Revision, Run, SessionState, Submit, Usage,
    },
};
use stillmade_session::Session;

use crate::desk::{self, Desk, Ended, Running, actor};

const PROJECT_PREFIX: &str = "stillmade-review/";

pub struct Bench {
    pub desk: Desk,
    pub project: Label,
    pub package: Digest,
    pub manifest: Arc<Manifest>,
    pub runtime: Digest,
    /// Since the caller last took them.
    pub receipts: Vec<Digest>,
    /// Of each job that was witnessed.
    pub measures: Vec<(Limits, Usage)>,
    is_cleared: bool,
}

/// Why a trial does not go on.
pub enum Stop {
    /// The package is at fault.
    Found(Finding),
    /// The worker is, or the request.
    Trouble(Error),
}

pub struct Finding {
    /// That of the job's failure, if a job failed.
    pub cause: Option<String>,
    /// In the worker's own words, so that it can be signed.
    pub detail: String,
    pub evidence: Option<String>,
}

/// How one job differs from an ordinary one.
#[derive(Clone, Default)]
pub struct Variation {
    pub hidden: Option<Vec<String>>,
    pub ceilings: Option<Ceilings>,
    /// Instead of the current one.
    pub revision: Option<RevisionId>,
    /// Instead of a new one.
    pub grant: Option<GrantId>,
}

/// A session on the bench.
pub struct Sitting {
    pub job: Running,
    session: Arc<Session>,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Trouble(error)
    }
}

impl Stop {
    pub fn found(detail: impl Display) -> Self {
        Self::Found(Finding { cause: None, detail: detail.to_string(), evidence: None })
    }

    pub fn with_evidence(detail: impl Display, evidence: String) -> Self {
        Self::Found(Finding { cause: None, detail: detail.to_string(), evidence: Some(evidence) })
    }

    fn of_job(what: impl Display, cause: &str, ended: &Ended) -> Self {
        let stage = ended.conclusion.failure.as_ref().and_then(|it| it.stage.as_deref());
        if (stage, cause) == (Some(stillmade_jobs::FIND_HIDDEN_STAGE), "exit-status") {
            let reason = ended.conclusion.stderr.text.trim().trim_start_matches("stillmade: ");
            return Error::invalid("baseline.program", reason).into();
        }
        Self::of_failure(what, cause, ended.evidence())
    }

    fn of_failure(what: impl Display, cause: &str, evidence: String) -> Self {
        Self::Found(Finding {
            cause: Some(cause.into()),
            detail: format!("{what} failed ({cause})"),
            evidence: Some(evidence),
        })
    }
}

/// Whether the package got through `tried`. Only trouble is an error.
pub fn succeeded<T>(tried: Result<T, Stop>) -> Result<bool, Stop> {
    match tried {
        Ok(_) => Ok(true),
        Err(Stop::Found(_)) => Ok(false),
        Err(trouble) => Err(trouble),
    }
}

pub fn label(text: &str) -> Label {
    text.parse().expect("it is the worker's own")
}

/// Deletes the benches that an earlier broker left.
pub async fn sweep(desk: &Desk) -> Result<(), Error> {
    loop {
        let projects = desk.ledger(|ledger| ledger.projects(Some(&label(PROJECT_PREFIX)))).await?;
        let is_bench = |it: &&stillmade_protocol::worker::Project| {
            it.project.as_str().starts_with(PROJECT_PREFIX) && it.owner == actor()
        };
        let benches = Vec::from_iter(projects.iter().filter(is_bench));
        for bench in &benches {
            clear(desk.clone(), bench.project.clone()).await?;
        }
        if benches.len() < PAGE {
            return Ok(());
        }
    }
}

async fn clear(desk: Desk, project: Label) -> Result<(), Error> {
    desk.engine.change(Some(project.clone()), move |ledger| ledger.delete_project(&project)).await
}

impl Bench {
    /// On the runtime that the package would get now. A job that would get another is refused.
    pub async fn new(desk: &Desk, package: Digest) -> Result<Self, Error> {
        let desk = desk.clone();
        desk::whole(async move {
            let manifest =
                Arc::new(desk.read(move |records| Package::load(records, package)).await?.manifest);
            let wanted = manifest.runtime.clone();
            let runtime = desk.store(move |store| runtimes::usable(store, &wanted)).await?;
            let project = label(&format!("{PROJECT_PREFIX}{}", CandidateId::random()));
            let request = PutProject {
                project: project.clone(),
                owner: actor(),
                storage_quota_bytes: None,
                slots: None,
            };
            desk.engine.put_project(request).await?;
            let (receipts, measures, is_cleared) = Default::default();
            Ok(Self { desk, project, package, manifest, runtime, receipts, measures, is_cleared })
        })
        .await
    }

    pub async fn clear(mut self) -> Result<(), Error> {
        self.is_cleared = true;
        desk::whole(clear(self.desk.clone(), self.project.clone())).await
    }

    /// A case's values, and its files as assets.
    pub async fn inputs(&mut self, case: &Case) -> Result<Object, Error> {
        let mut inputs = case.inputs.clone().unwrap_or_default();
        for (port, media) in case.input_files.iter().flatten() {
            let request = Submit {
                project: Some(self.project.clone()),
                media: Some((*media).into()),
                ..Submit::default()
            };
            let end = self.desk.submit(request, None).await?.finish().await?.conclusion;
            let reason = end.failure.map(|it| it.message).unwrap_or_default();
            let asset = end
                .assets
                .first()
                .ok_or_else(|| Error::invalid(format!("inputFiles.{port}"), reason))?;
            inputs.insert(port.to_string(), asset.value());
        }
        Ok(inputs)
    }

    pub async fn revision(&self, placement: &str) -> Result<Option<RevisionId>, Error> {
        let (project, placement) = (self.project.clone(), label(placement));
        self.desk
            .read(move |records| {
                Ok(records.current_revision(&project, &placement)?.map(|it| it.revision))
            })
            .await
    }

    /// The digest of each file.
    pub async fn saved(
        &self,
        revision: &Revision,
    ) -> Result<BTreeMap<RelativePath, Digest>, Error> {
        let state = revision.saved.state;
        self.desk
            .store(move |store| {
                Ok(store.content.state(state)?.files().map(|it| (it.path, it.sha256)).collect())
            })
            .await
    }

    pub async fn start(
        &self,
        placement: &str,
        operation: &Name,
        inputs: &Object,
        variation: Variation,
    ) -> Result<Running, Error> {
        let Variation { hidden, ceilings, revision, grant } = variation;
        let run = Run {
            package: self.package,
            operation: Some(operation.clone()),
            inputs: Some(inputs.clone()),
            connections: None,
        };
        let request = Submit {
            project: Some(self.project.clone()),
            placement: Some(label(placement)),
            revision: revision.or(self.revision(placement).await?),
            identities: Some(self.identities()),
            run: Some(run),
            grant,
            ceilings,
            ..Submit::default()
        };
        self.desk.submit(request, hidden).await
    }

    pub async fn run(
        &mut self,
        placement: &str,
        operation: &Name,
        inputs: &Object,
        variation: Variation,
    ) -> Result<Ended, Stop> {
        let ended = self.start(placement, operation, inputs, variation).await?.finish().await?;
        self.expect_success(format!("the operation {operation}"), ended)
    }

    /// Returns as soon as it is queued.
    pub async fn request_session(
        &self,
        placement: &str,
        inputs: &Object,
        variation: Variation,
    ) -> Result<Sitting, Error> {
        let (desk, Variation { hidden, ceilings, revision, grant }) =
            (self.desk.clone(), variation);
        let revision = revision.or(self.revision(placement).await?);
        let (project, placement) = (self.project.clone(), label(placement));
        let open = Open {
            project: project.clone(),
            placement: placement.clone(),
            package: self.package,
            development: Some(true),
        };
        let inputs = Some(inputs.clone());
        desk.engine
            .change(Some(project.clone()), move |ledger| {
                placements::open(ledger, &open)?;
                let (project, placement) = (open.project.clone(), open.placement.clone());
                let apply =
                    ApplyInputs { project, placement, operation: None, inputs, connections: None };
                let applied = placements::check_inputs(&ledger.store, apply)?.applied;
                ledger.apply(&open.project, &open.placement, open.package, &applied)
            })
            .await?;
        let prepare = PrepareSession {
            project: project.clone(),
            placement: placement.clone(),
            draft_only: None,
        };
        let grant = match grant {
            Some(grant) => grant,
            None => desk.grant(project.clone(), desk.sessions.prepare(prepare).await?).await?,
        };
        let (request_id, draft_only, timeout_seconds, idle_seconds, record) = Default::default();
        let (actor, identities) = (actor(), Some(self.identities()));
        let request = OpenSession {
            request_id,
            project,
            placement,
            revision,
            actor,
            grant,
            draft_only,
            identities,
            timeout_seconds,
            idle_seconds,
            ceilings,
            record,
        };
        desk::whole(async move {
            let parameters = json!(request).to_string();
            let id = desk.sessions.open(request, parameters, hidden).await?;
            Ok(Sitting { job: desk.adopt(id, Some(grant)), session: desk.sessions.get(id)? })
        })
        .await
    }

    /// Returns once the application's adapter can answer.
    pub async fn open(
        &mut self,
        placement: &str,
        inputs: &Object,
        variation: Variation,
    ) -> Result<Sitting, Stop> {
        let sitting = self.request_session(placement, inputs, variation).await?;
        sitting.await_start().await;
        if sitting.session.has_adapter() {
            return Ok(sitting);
        }
        let message =
            "the adapter never called poll(), so it was not loaded or its event loop did not run";
        Err(self.give_up(&sitting, "starting the application", "adapter-not-loaded", message).await)
    }

    pub async fn play(&mut self, sitting: &Sitting, recording: &Recording) -> Result<(), Stop> {
        let (cause, message) = match sitting.session.play(recording).await {
            Ok(true) => return Ok(()),
            Ok(false) => ("no-window".into(), "the application showed no window".into()),
            Err(Error::SessionRefused { cause, reason }) => (cause, reason),
            Err(error) => return Err(error.into()),
        };
        Err(self.give_up(sitting, "showing the application", &cause, &message).await)
    }

    /// Returns once the window is drawn. An application may still be loading when its adapter first answers.
    pub async fn await_window(&mut self, sitting: &Sitting) -> Result<(), Stop> {
        self.play(
            sitting,
            &Recording { format_version: Recording::FORMAT_VERSION, steps: Vec::new() },
        )
        .await
    }

    pub async fn save(&mut self, sitting: &Sitting) -> Result<Revision, Stop> {
        match sitting.session.save(None).await {
            Ok(saved) => {
                self.receipts
                    .extend(stillmade_receipt::read_unverified(&saved.receipt).map(|it| it.digest));
                Ok(saved.revision)
            }
            Err(
                Error::CheckpointFailed { cause, reason } | Error::SessionRefused { cause, reason },
            ) => Err(self.give_up(sitting, "the save", &cause, &reason).await),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn export(&mut self, sitting: &Sitting, operation: &Name) -> Result<Ended, Stop> {
        let what = format!("the export {operation}");
        let submission = Submission::new(
            None,
            json!({"session": sitting.job.execution, "operation": operation}).to_string(),
        )?;
        let (cause, message) =
            match sitting.session.export(submission, Some(operation.clone())).await {
                Ok(execution) => {
                    let ended = self.desk.adopt(execution, None).end().await?;
                    self.witness(&ended);
                    let Some(failure) = &ended.conclusion.failure else { return Ok(ended) };
                    (failure.cause.clone(), failure.message.clone())
                }
                Err(
                    Error::CheckpointFailed { cause, reason }
                    | Error::SessionRefused { cause, reason },
                ) => (cause, reason),
                Err(error) => return Err(error.into()),
            };
        Err(self.give_up(sitting, what, &cause, &message).await)
    }

    /// Ends a session without saving.
    pub async fn discard(&mut self, sitting: &Sitting) -> Result<Ended, Error> {
        sitting.job.cancel();
        self.await_end(sitting).await
    }

    pub async fn await_end(&mut self, sitting: &Sitting) -> Result<Ended, Error> {
        let (ended, mut news) = (sitting.job.end().await?, sitting.session.news());
        // Its placement is free only once the session itself knows.
        while !sitting.session.has_ended() && news.changed().await.is_ok() {}
        self.witness(&ended);
        Ok(ended)
    }

    pub fn witness(&mut self, ended: &Ended) {
        self.receipts.push(ended.receipt);
        self.measures.extend(ended.limits.zip(ended.conclusion.usage));
    }

    pub fn expect_success(&mut self, what: impl Display, ended: Ended) -> Result<Ended, Stop> {
        self.witness(&ended);
        match ended.cause() {
            Some(cause) => Err(Stop::of_job(what, cause, &ended)),
            None => Ok(ended),
        }
    }

    /// If the session has ended by itself, that is the better account.
    async fn give_up(
        &mut self,
        sitting: &Sitting,
        what: impl Display,
        cause: &str,
        message: &str,
    ) -> Stop {
        let was_over = sitting.session.has_ended();
        match self.discard(sitting).await {
            Err(error) => error.into(),
            Ok(ended) if ended.conclusion.outcome == Outcome::Failed => {
                Stop::of_job(what, ended.cause().unwrap_or(cause), &ended)
            }
            Ok(ended) if was_over || ended.cause() != Some("cancelled") => Error::Fault {
                reason: format!("session {} was ended from outside", ended.execution),
            }
            .into(),
            Ok(ended) => Stop::of_failure(
                what,
                cause,
                Vec::from_iter([message.into()].into_iter().chain(ended.logs())).join("\n"),
            ),
        }
    }

    fn identities(&self) -> Identities {
        Identities { runtime: Some(self.runtime), ..Identities::default() }
    }
}

impl Sitting {
    /// Or its end.
    pub async fn await_start(&self) {
        let mut news = self.session.news();
        while matches!(self.session.describe().state, SessionState::Queued | SessionState::Starting)
            && news.changed().await.is_ok()
        {}
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if !self.is_cleared {
            tokio::spawn(clear(self.desk.clone(), self.project.clone()));
        }
    }
}
