//! A session's run, which lasts until it is told to end, and is saved and exported from meanwhile.
//!
//! A [`SessionDriver`] says when those things happen. Freezing, accepting and signing stay in the
//! engine, as for any job.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use jiff::Timestamp;
use stillmade_domain::{Cause, Editor, JobError};
use stillmade_protocol::{
    CaptureId, ExecutionId, Label,
    supervisor::Period,
    worker::{Checkpointed, Error, Failure, Identities, Outcome, Revision},
};
use tokio::{sync::Notify, time::sleep};
use tracing::Instrument;

use crate::{
    capture::{CaptureError, CapturedFiles},
    driver::{Attempt, FirstRun},
    engine::Engine,
    job::Job,
    plan::{JobOutputs, JobPlan, NextStep, RunPlan, StateCheck},
    sandbox::{Channels, FinishedRun, RunHistory, Sandbox, WaitOutcome},
    submission::Submission,
    submit::Intake,
};

/// The supervisor kills a run that has been frozen for a minute, and its unsaved work with it.
const DECODE_PATIENCE: Duration = Duration::from_secs(40);

pub trait SessionDriver: Send + 'static {
    /// The run ends when this returns.
    fn drive(
        &mut self,
        run: SessionRun<'_, '_>,
    ) -> impl Future<Output = Result<(), JobError>> + Send;

    /// This is called once the job has its receipt, and before any client can see that it has ended.
    fn ended(self, failure: Option<Failure>);
}

/// The run's commands start only when its sandbox gate is released. The run is over once any method
/// returns a [`JobError`].
pub struct SessionRun<'a, 'job> {
    sandbox: &'a mut Sandbox<'job>,
}

/// A state that has been copied out of a session, and is not yet its recovery point.
#[must_use]
pub struct Snapshot {
    files: CapturedFiles,
    check: StateCheck,
    taken_at: Timestamp,
}

/// An export that has been recorded as a job, and must now be passed to [`SessionRun::export`].
#[must_use]
pub struct Export {
    job: Box<Job>,
    plan: Box<RunPlan>,
}

pub enum Submitted {
    New(Export),
    /// The same request was made before, and this is its job.
    Repeat(ExecutionId),
}

impl Export {
    pub fn execution(&self) -> ExecutionId {
        self.job.id()
    }
}

impl Engine {
    /// Like [`Self::submit`], for a session. `make_driver` is called only if the job is new.
    pub async fn submit_session<D: SessionDriver>(
        self: &Arc<Self>,
        submission: Submission,
        identities: Identities,
        plan: JobPlan,
        make_driver: impl FnOnce(ExecutionId) -> D,
    ) -> Result<ExecutionId, Error> {
        let job = match self.take_in(submission, identities, &plan).await? {
            Intake::New(job) => job,
            Intake::Repeat(first) => return Ok(first),
        };
        let (execution, span) = (job.id(), job.span());
        let mut driver = make_driver(execution);
        let session = async move {
            let failure = job.drive(OpenRun { plan: plan.run, driver: &mut driver }).await;
            driver.ended(failure);
        };
        tokio::spawn(session.instrument(span));
        Ok(execution)
    }
}

struct OpenRun<'a, D> {
    plan: RunPlan,
    driver: &'a mut D,
}

impl<D: SessionDriver> FirstRun for OpenRun<'_, D> {
    async fn perform(self, job: &Job, attempt: &mut Attempt) -> Result<NextStep, JobError> {
        job.await_slot(&self.plan).await?;
        let mut sandbox = Sandbox::prepare(job, &self.plan, None).await?;
        let result = self.driver.drive(SessionRun { sandbox: &mut sandbox }).await;
        sandbox.stop(result, &mut attempt.runs).await.map(|()| JobOutputs::default().into())
    }
}

impl SessionRun<'_, '_> {
    pub fn take_channels(&mut self) -> Result<Channels, JobError> {
        self.sandbox.channels.take().ok_or_else(|| JobError::fault("the run has no channels"))
    }

    pub async fn release(&mut self) -> Result<(), JobError> {
        self.sandbox.release().await.map(drop)
    }

    /// Awaits `work`, unless the run ends or the job is halted first.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, JobError> {
        match self.sandbox.during(work).await? {
            WaitOutcome::Done(value) => Ok(value),
            WaitOutcome::RunEnded(step, ending) => {
                let quit = Cause::ApplicationExited.failure("the application quit without a save");
                Err(self.sandbox.explain_ending(step, &ending).unwrap_or(quit.into()))
            }
        }
    }

    /// Saves the state as a revision. Each document must have been written within `saved`.
    pub async fn checkpoint(
        &mut self,
        saved: Period,
        editor: Option<Editor>,
    ) -> Result<Checkpointed, CaptureError> {
        self.sandbox.checkpoint(Some(saved), editor).await
    }

    /// Copies the state out, and thaws the run at once, because nothing is being accepted. Each
    /// document must have been written within `saved`.
    pub async fn snapshot(&mut self, saved: Period) -> Result<Snapshot, CaptureError> {
        let plan = self.sandbox.plan;
        let (wanted, check) =
            plan.checkpoint.clone().ok_or_else(|| JobError::fault("the run has no state"))?;
        let wanted = wanted.into_iter().map(|it| it.changed_within(Some(saved))).collect();
        let taken_at = Timestamp::now();
        let (freeze, files) = self.sandbox.capture(plan, wanted).await?;
        self.sandbox.resume(freeze).await;
        Ok(Snapshot { files, check, taken_at })
    }

    /// Makes a snapshot the session's recovery point, and returns when the snapshot was taken.
    pub async fn keep_recovery_point(
        &mut self,
        Snapshot { files, check, taken_at }: Snapshot,
        actor: Option<Label>,
    ) -> Result<Timestamp, Failure> {
        let kept = self.sandbox.job.with_acceptor(move |acceptor| {
            let (captured, _) = files.store(acceptor.store, None, None)?;
            acceptor.keep_recovery_point(actor, taken_at, check(acceptor.store, captured)?)
        });
        kept.await.map(|()| taken_at).map_err(|error| error.failure)
    }

    /// Records an export as a job of its own, under the session's grant.
    pub async fn submit_export(
        &mut self,
        submission: Submission,
        plan: JobPlan,
        editor: Option<Editor>,
    ) -> Result<Submitted, Error> {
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
        Ok(match engine.take_in(submission, Identities::default(), &plan).await? {
            Intake::New(job) => {
                Submitted::New(Export { job: Job { editor, ..job }.into(), plan: plan.run.into() })
            }
            Intake::Repeat(first) => Submitted::Repeat(first),
        })
    }

    /// Drives an export to its receipt, and returns the revision that was saved with it. `ask` has
    /// the application write the outputs into `folder`, and then its documents. The run stays frozen
    /// from their capture until the export has ended.
    pub async fn export(
        &mut self,
        Export { job, plan }: Export,
        folder: String,
        ask: impl Future<Output = Result<Period, Failure>> + Send,
    ) -> Result<Revision, CaptureError> {
        let (session, export) = (self.sandbox.job, job.handle.clone());
        let (execution, span, is_frozen) = (job.id(), job.span(), Notify::new());
        let halt_if_late = async move |is_frozen: &Notify| {
            is_frozen.notified().await;
            export.halt(tokio::select! {
                reason = session.handle.halted() => reason,
                () = sleep(DECODE_PATIENCE) => decoder_late(),
            });
            pending::<Infallible>().await
        };
        let (plan, mut left_as) =
            (RunPlan { output_folder: Some(folder), ..*plan }, RunState::Running);
        let run = SessionRun { sandbox: self.sandbox };
        let borrowed = BorrowedRun { run, plan, ask, is_frozen: &is_frozen, left_as: &mut left_as };
        let failure = tokio::select! {
            failure = job.drive(borrowed).instrument(span) => failure,
            never = halt_if_late(&is_frozen) => match never {},
        };
        match left_as {
            RunState::Running => {}
            RunState::Frozen(capture) => {
                // A session that is no longer permitted stays frozen until it is killed.
                session.check().await?;
                self.sandbox.resume(capture).await;
            }
            RunState::Ended(error) => return Err(error.into()),
        }
        failure.map_or(Ok(()), Err)?;
        let result = session.engine.store.query(move |it| it.results().get(execution)).await;
        let revision = result.map_err(JobError::from)?.and_then(|it| it.revision);
        Ok(revision.ok_or_else(|| JobError::fault("the export saved no state"))?)
    }
}

/// How an export has left its session's run.
enum RunState {
    Running,
    Frozen(CaptureId),
    Ended(JobError),
}

/// An export's first run is a capture from its session's run.
struct BorrowedRun<'a, 'job, Ask> {
    run: SessionRun<'a, 'job>,
    plan: RunPlan,
    ask: Ask,
    is_frozen: &'a Notify,
    left_as: &'a mut RunState,
}

impl<Ask: Future<Output = Result<Period, Failure>> + Send> FirstRun for BorrowedRun<'_, '_, Ask> {
    async fn perform(self, job: &Job, attempt: &mut Attempt) -> Result<NextStep, JobError> {
        let Self { mut run, plan, ask, is_frozen, left_as } = self;
        let Sandbox { job: session, id, limits, .. } = *run.sandbox;
        attempt.runs = RunHistory { limits, usage: None, last_run: Some(id) };
        let mut end_session = |error: JobError| {
            *left_as = RunState::Ended(error.clone());
            error
        };

        let echo = session.handle.mirror_logs_to(&job.handle);
        let write_outputs = async {
            job.dispatch(None, id, plan.runtime).await?;
            job.handle.enter("execute");
            let saved = tokio::select! {
                biased;
                reason = job.handle.halted() => return Err(reason),
                saved = ask => saved?,
            };
            job.check().await.map(|()| saved)
        };
        let saved = run.during(write_outputs).await.map_err(&mut end_session)??;

        job.handle.enter("capture");
        // The outputs' folder has a new name, so no output can be older than the request.
        let settled = Some(Period { start: 0, ..saved });
        let outputs = plan.located_outputs()?.into_iter().map(|it| it.changed_within(settled));
        let state = plan.checkpoint.iter().flat_map(|(wanted, _)| wanted.clone());
        let wanted = state.map(|it| it.changed_within(Some(saved))).chain(outputs).collect();
        let (capture, files) =
            run.sandbox.capture(&plan, wanted).await.map_err(|error| match error {
                CaptureError::Failed(failure) => failure.into(),
                CaptureError::RunEnded(error) => end_session(error),
            })?;
        drop(echo);
        *left_as = RunState::Frozen(capture);
        is_frozen.notify_one();
        job.check_run(plan, FinishedRun { step: 0, elapsed: Duration::ZERO, failure: None, files })
            .await
    }
}

fn decoder_late() -> JobError {
    let seconds = DECODE_PATIENCE.as_secs();
    let message =
        format!("the outputs were not decoded within {seconds} s, so the session goes on");
    JobError::new(Outcome::Faulted, Cause::DecoderLate, message)
}
