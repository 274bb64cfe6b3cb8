//! A job whose run lasts until it is told to end, and is saved and exported from meanwhile.
//!
//! Its attendant says when. Freezing, accepting and signing stay here, as for any job.

use std::{convert::Infallible, future::pending, os::fd::OwnedFd, sync::Arc, time::Duration};

use jiff::Timestamp;
use stillmade_protocol::{
    CaptureId, ExecutionId, Label,
    supervisor::{Period, Wanted},
    worker::{Checkpointed, Error, Failure, Identities, Revision},
};
use tokio::time::sleep;
use tracing::Instrument;

use crate::{
    Engine, Intake, JobError, JobOutputs, JobPlan, NextStep, RunPlan, StateCheck,
    dispatch::{Harvest, Observed, Sandbox},
    drive::Job,
    ledger::Submission,
    span_of,
    transfer::Inbound,
};

/// The supervisor kills a run that has been frozen for a minute, and its unsaved work with it.
const DECODE_PATIENCE: Duration = Duration::from_secs(40);

pub trait SessionDriver: Send + 'static {
    /// Has the run for as long as that is to last.
    fn attend(
        &mut self,
        console: SessionRun<'_, '_>,
    ) -> impl Future<Output = Result<(), JobError>> + Send;

    /// The job has its receipt, and nobody has been able to see that yet.
    fn ended(self, failure: Option<Failure>);
}

/// A run that is held at its gate at first. After a [`JobError`] from any method, it is over.
pub struct SessionRun<'a, 'job> {
    sandbox: &'a mut Sandbox<'job>,
    run: &'a RunPlan,
}

/// A state that was copied out of a session, and is not yet its recovery point.
#[must_use]
pub struct Snapshot {
    capture: Inbound,
    saver: StateCheck,
    taken_at: Timestamp,
}

/// The ways into a run with a display.
pub struct Channels {
    pub folder: OwnedFd,
    pub job_uid: u32,
    pub display_uid: u32,
}

/// An export that is recorded, and must now be passed to [`SessionRun::export`].
#[must_use]
pub struct Export(Job, Box<RunPlan>);

pub enum CaptureError {
    /// Only this attempt failed, and the run goes on.
    Failed(Failure),
    /// The run is over.
    RunEnded(JobError),
}

impl From<Failure> for CaptureError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<JobError> for CaptureError {
    fn from(error: JobError) -> Self {
        Self::RunEnded(error)
    }
}

pub enum Submitted {
    New(Export),
    Repeat(ExecutionId),
}

impl SessionRun<'_, '_> {
    pub async fn checkpoint(
        &mut self,
        saved: Period,
        actor: Option<Label>,
    ) -> Result<Checkpointed, CaptureError> {
        Ok(self.old_checkpoint(saved, actor).await??)
    }

    pub async fn snapshot(&mut self, saved: Period) -> Result<Snapshot, CaptureError> {
        Ok(self.old_snapshot(saved).await??)
    }

    pub async fn submit_export(
        &mut self,
        submission: Submission,
        plan: JobPlan,
    ) -> Result<Submitted, Error> {
        Ok(self.old_enrol(submission, plan).await?.map_or_else(Submitted::Repeat, Submitted::New))
    }

    pub async fn export(
        &mut self,
        export: Export,
        folder: String,
        ask: impl Future<Output = Result<Period, Failure>>,
    ) -> Result<Revision, CaptureError> {
        Ok(self.old_export(export, folder, ask).await??)
    }
}

impl Engine {
    /// Like [`Self::submit`]. `attendant` is called only if the job is new.
    pub async fn submit_attended<A: SessionDriver>(
        self: &Arc<Self>,
        submission: Submission,
        identities: Identities,
        plan: JobPlan,
        attendant: impl FnOnce(ExecutionId) -> A,
    ) -> Result<ExecutionId, Error> {
        let job = match self.enrol(submission, identities, &plan).await? {
            Intake::New(job) => job,
            Intake::Repeat(first) => return Ok(first),
        };
        let (execution, span) = (job.bindings.execution, span_of(&job.bindings));
        tokio::spawn(job.attend(plan.run, attendant(execution)).instrument(span));
        Ok(execution)
    }
}

impl Job {
    async fn attend(self, run: RunPlan, mut attendant: impl SessionDriver) {
        let mut observed = Observed::default();
        let session = async {
            self.await_slot(&run).await?;
            let mut sandbox = Sandbox::prepare(&self, &run, &observed).await?;
            let attended = attendant.attend(SessionRun { sandbox: &mut sandbox, run: &run }).await;
            sandbox.stop(attended, &mut observed).await.map(|()| JobOutputs::default())
        };
        let result = self.until_expiry(session).await;
        let ending = self.ending(result, observed);
        attendant.ended(self.end(ending).await);
    }
}

impl SessionRun<'_, '_> {
    pub fn take_channels(&mut self) -> Result<Channels, JobError> {
        self.sandbox.channels.take().ok_or_else(|| JobError::fault("the run has no channels"))
    }

    pub async fn release(&mut self) -> Result<(), JobError> {
        self.sandbox.release().await.map(drop)
    }

    /// Waits for `work`, unless the run ends or the job is halted first.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, JobError> {
        let (step, ending) = match self.sandbox.during(work).await? {
            Ok(value) => return Ok(value),
            Err(ended) => ended,
        };
        let quit = "the application quit without a save";
        Err((self.sandbox.setback_of(step, &ending))
            .unwrap_or_else(|| Failure::new("application-exited", quit).into()))
    }

    /// Each document must have been written within `saved`. After the inner error the run goes on.
    async fn old_checkpoint(
        &mut self,
        saved: Period,
        actor: Option<Label>,
    ) -> Result<Result<Checkpointed, Failure>, JobError> {
        self.sandbox.checkpoint(Some(saved), actor).await
    }

    /// Copies the state out, and lets the run go on at once: nothing is accepted, so nothing has to
    /// stay frozen. Each document must have been written within `saved`.
    async fn old_snapshot(&mut self, saved: Period) -> Result<Result<Snapshot, Failure>, JobError> {
        let (wanted, saver) =
            self.run.checkpoint.clone().ok_or_else(|| JobError::fault("the run has no state"))?;
        let wanted = wanted.into_iter().map(|it| it.changed_within(Some(saved))).collect();
        let taken_at = Timestamp::now();
        let (freeze, capture) = match self.sandbox.capture(self.run, wanted).await? {
            Ok(captured) => captured,
            Err(refused) => return Ok(Err(refused)),
        };
        self.sandbox.resume(freeze).await;
        Ok(Ok(Snapshot { capture, saver, taken_at }))
    }

    /// Makes `snapshot` the session's recovery point, and returns when it was taken.
    pub async fn keep_recovery_point(
        &mut self,
        Snapshot { capture, saver, taken_at }: Snapshot,
        actor: Option<Label>,
    ) -> Result<Timestamp, Failure> {
        let Job { engine, bindings, .. } = self.sandbox.job;
        let session = bindings.execution;
        let kept = engine.with(move |ledger| {
            let (captured, _) = capture.store(&ledger.store, None, None)?;
            ledger.keep_recovery_point(session, actor, taken_at, saver(&ledger.store, captured)?)
        });
        kept.await.map(|()| taken_at).map_err(|setback| setback.failure)
    }

    /// Records an export as a job of its own. The inner error is the job that it repeats.
    async fn old_enrol(
        &mut self,
        submission: Submission,
        plan: JobPlan,
    ) -> Result<Result<Export, ExecutionId>, Error> {
        let Job { engine, bindings, .. } = self.sandbox.job;
        let submission = Submission {
            project: bindings.project.clone(),
            placement: bindings.placement.clone(),
            revision: plan.restored.as_ref().map(|it| it.revision),
            actor: submission.actor.or(bindings.actor.clone()),
            grant: bindings.grant,
            session: Some(bindings.clone()),
            ..submission
        };
        Ok(match engine.enrol(submission, Identities::default(), &plan).await? {
            Intake::New(job) => Ok(Export(job, plan.run.into())),
            Intake::Repeat(first) => Err(first),
        })
    }

    /// `ask` has the application write the outputs into `folder`, and then its documents. The run
    /// stays frozen from their capture until the export has its receipt, which the inner result repeats.
    async fn old_export(
        &mut self,
        Export(job, run): Export,
        folder: String,
        ask: impl Future<Output = Result<Period, Failure>>,
    ) -> Result<Result<Revision, Failure>, JobError> {
        let (session, span) = (&self.sandbox.job.live, span_of(&job.bindings));
        let (engine, execution) = (job.engine.clone(), job.bindings.execution);
        let run = RunPlan { output_folder: Some(folder), ..*run };
        let work = async {
            session.echo_to(Some(&job.live));
            let taken = self.take(&job, &run, ask).await;
            session.echo_to(None);

            let mut observed = Observed::after(self.sandbox);
            let (result, capture) = match taken {
                Ok(Ok((capture, harvest))) => {
                    let halt = async {
                        job.live.halt(tokio::select! {
                            setback = session.halted() => setback,
                            () = sleep(DECODE_PATIENCE) => decoder_late(),
                        });
                        pending::<Infallible>().await
                    };
                    let result = tokio::select! {
                        result = examine(&job, run, harvest, &mut observed) => result,
                        never = halt => match never {},
                    };
                    (result, Ok(Some(capture)))
                }
                Ok(Err(setback)) => (Err(setback), Ok(None)),
                Err(setback) => (Err(setback.clone()), Err(setback)),
            };
            let ending = job.ending(result, observed);
            (job.end(ending).await, capture)
        };
        let (failure, capture) = work.instrument(span).await;
        if let Some(capture) = capture? {
            // A conflict or a lost grant leaves it frozen until it is killed.
            self.sandbox.job.check().await?;
            self.sandbox.resume(capture).await;
        }
        if let Some(failure) = failure {
            return Ok(Err(failure));
        }
        let accepted = engine.with(move |ledger| ledger.job(execution)).await?.result;
        let revision = accepted.and_then(|it| it.conclusion.revision);
        revision.map(Ok).ok_or_else(|| JobError::fault("the export saved no state"))
    }

    /// The inner error ends only the export.
    async fn take(
        &mut self,
        job: &Job,
        run: &RunPlan,
        ask: impl Future<Output = Result<Period, Failure>>,
    ) -> Result<Result<(CaptureId, Harvest), JobError>, JobError> {
        let id = self.sandbox.id;
        let wanted = self.during(async {
            job.dispatch(None, id, run.runtime).await?;
            job.live.enter("execute");
            let saved = tokio::select! {
                biased;
                setback = job.live.halted() => return Err(setback),
                saved = ask => saved?,
            };
            job.check().await?;
            job.live.enter("capture");
            // Their folder's name is new, so an output cannot be older than the request.
            let settled = Some(Period { start: 0, ..saved });
            let outputs = run.located_outputs()?.into_iter().map(|it| it.changed_within(settled));
            let state = run.checkpoint.iter().flat_map(|(wanted, _)| wanted.clone());
            Ok(state.map(|it: Wanted| it.changed_within(Some(saved))).chain(outputs).collect())
        });
        let wanted = match wanted.await? {
            Ok(wanted) => wanted,
            Err(setback) => return Ok(Err(setback)),
        };
        let harvest =
            |capture| Harvest { step: 0, elapsed: Duration::ZERO, failure: None, capture };
        let captured = self.sandbox.capture(run, wanted).await?;
        Ok(captured.map(|(id, inbound)| (id, harvest(inbound))).map_err(JobError::from))
    }
}

impl Export {
    pub fn execution(&self) -> ExecutionId {
        self.0.bindings.execution
    }
}

fn decoder_late() -> JobError {
    let seconds = DECODE_PATIENCE.as_secs();
    let message =
        format!("the outputs were not decoded within {seconds} s, so the session goes on");
    JobError::new(
        stillmade_protocol::worker::Outcome::Faulted,
        stillmade_domain::Cause::DecoderLate,
        message,
    )
}

async fn examine(
    job: &Job,
    run: RunPlan,
    harvest: Harvest,
    observed: &mut Observed,
) -> Result<JobOutputs, JobError> {
    match job.judge(run, harvest).await? {
        NextStep::Accept(products) => Ok(*products),
        NextStep::Run(next) => job.produce(*next, observed).await,
    }
}
