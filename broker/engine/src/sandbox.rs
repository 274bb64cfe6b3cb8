//! Takes one run through the supervisor's calls. Nothing here is ever tried twice.

use std::{
    io,
    net::TcpStream,
    os::fd::OwnedFd,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use stillmade_domain::{Cause, Editor, JobError};
use stillmade_policy::{Ceilings, Limits};
use stillmade_protocol::{
    CaptureId, RelativePath, RunId,
    supervisor::{
        self, Command, Error, Period, Prepare, Refusal, Release, Resume, RunEnding, Stop, Wanted,
    },
    varlink::{CallError, Mode},
    worker::{Checkpointed, Failure, Outcome, Usage},
};
use stillmade_store::Priority;
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tracing::{Instrument, Span};

use crate::{
    capture::{self, CaptureError, CapturedFiles, CopyError},
    explain,
    handle::CheckpointRequests,
    job::Job,
    plan::{Proxy, RunPlan},
    stage::stage,
    supervisor::RunConnection,
    transactions::{accept::Acceptor, submit::reserve_traffic},
};

/// A job's pipes end with its processes, unless it has left one in flight inside a socket.
const LOG_GRACE: Duration = Duration::from_secs(2);

/// The limits and the usage come from the job's first run, which has the job's own code.
#[derive(Clone, Copy, Default)]
pub struct RunHistory {
    pub limits: Option<Limits>,
    pub usage: Option<Usage>,
    pub last_run: Option<RunId>,
}

/// What a run left when its commands ended by themselves.
pub struct FinishedRun {
    pub step: usize,
    pub elapsed: Duration,
    pub failure: Option<Failure>,
    /// The outputs, unless there is a failure, and the report if the run wrote one.
    pub files: CapturedFiles,
}

/// The folder through which the broker talks to a session's adapter and display.
pub struct Channels {
    pub folder: OwnedFd,
    pub job_uid: u32,
    pub display_uid: u32,
}

pub enum WaitOutcome<T> {
    Done(T),
    /// The run's commands ended first, during the step with this index.
    RunEnded(usize, RunEnding),
}

pub struct Sandbox<'a> {
    pub job: &'a Job,
    pub plan: &'a RunPlan,
    pub id: RunId,
    pub channels: Option<Channels>,
    /// The limits that the supervisor confirmed just before it started the run's commands.
    pub limits: Option<Limits>,
    previous_run: Option<RunId>,
    supervisor: RunConnection,
    logs: JoinSet<io::Result<()>>,
    /// Dropping this task closes the proxy's port.
    _proxy: JoinSet<io::Result<()>>,
}

impl<'a> Sandbox<'a> {
    /// Has the supervisor start a sandbox, whose gate runs no command until the `Release` call.
    pub async fn prepare(
        job: &'a Job,
        plan: &'a RunPlan,
        previous_run: Option<RunId>,
    ) -> Result<Self, JobError> {
        job.handle.enter(if previous_run.is_some() { plan.steps[0].stage } else { "prepare" });
        let request = Prepare {
            execution: job.id(),
            profile: plan.profile.name.into(),
            runtime: plan.runtime,
            ceilings: Some(Ceilings::of(&plan.profile.limits)),
            fresh: plan.is_fresh.then_some(true),
        };
        let unreachable = |error| {
            JobError::fault(format!(
                "cannot reach the supervisor: {error}; see stillmadectl doctor"
            ))
        };
        let mut client = job.engine.supervisor.connect().await.map_err(unreachable)?;
        let (prepared, pipes) = loop {
            client.send(&request, Mode::Reply, &[]).await.map_err(unreachable)?;
            match client.receive::<Prepare>().await {
                // An earlier run still has the slot. Nothing was started, so asking again is safe.
                Err(CallError::Refused(Error::Busy { .. })) => job.handle.is_wanted()?,
                Err(CallError::Lost(error)) => return Err(unreachable(error)),
                other => break other?,
            }
        };
        let role = prepared.roles.first().ok_or_else(|| JobError::fault("the run has no role"))?;
        let (mut logs, mut proxy_task, mut channels) = (JoinSet::new(), JoinSet::new(), None);
        for (index, pipe) in pipes.into_iter().enumerate() {
            if let Some(stream) = [role.stdout, role.stderr].iter().position(|it| *it == index) {
                logs.spawn(job.handle.clone().read_log(stream, pipe));
            } else if let Some(proxy) = plan.proxy.as_ref().filter(|_| role.proxy == Some(index)) {
                proxy_task.spawn(serve_proxy(pipe, proxy.serve.clone()).in_current_span());
            } else if let [job, display] = &prepared.roles[..]
                && prepared.channels == Some(index)
            {
                channels =
                    Some(Channels { folder: pipe, job_uid: job.uid, display_uid: display.uid });
            }
        }
        Ok(Self {
            job,
            plan,
            id: prepared.run,
            channels,
            limits: None,
            previous_run,
            supervisor: RunConnection::new(client),
            logs,
            _proxy: proxy_task,
        })
    }

    /// Stages the run's files, records the dispatch, and only then lets the commands start.
    pub async fn release(&mut self) -> Result<CheckpointRequests, JobError> {
        let Self { job, plan, id, previous_run, .. } = *self;
        for (mount, tree) in &plan.trees {
            stage(&mut self.supervisor, &job.engine.store, *mount, tree.clone(), &job.handle)
                .await?;
        }
        job.handle.is_wanted()?;
        if let Some(&Proxy { used, most, allowance, .. }) = plan.proxy.as_ref() {
            let bindings = job.bindings.clone();
            job.engine
                .with(move |it| reserve_traffic(it, &bindings, used, most, allowance))
                .await?;
        }
        job.dispatch(previous_run, id, plan.runtime).await?;
        plan.frames.iter().for_each(|total| job.handle.count_frames(*total));
        let commands = plan.commands().into_iter().map(|arguments| Command { arguments }).collect();
        let timeout_seconds =
            if previous_run.is_none() { job.timeout_seconds } else { plan.timeout_seconds };
        // A client may see the job's output, and ask for a checkpoint, before the reply arrives here.
        let checkpoints = job.handle.accept_checkpoints();
        let released = self.supervisor.call(&Release { commands, timeout_seconds }, &[]).await;
        self.limits = Some(released.map_err(|error| self.explain_refusal(error))?.limits);
        job.handle.enter(plan.steps[0].stage);
        Ok(checkpoints)
    }

    pub async fn run_to_end(&mut self) -> Result<FinishedRun, JobError> {
        let Self { job, plan, previous_run, .. } = *self;
        let checkpoints = self.release().await?;
        let released_at = Instant::now();
        let (step, ending) = self.take_checkpoints_until_end(checkpoints).await?;
        let elapsed = released_at.elapsed();
        // Only a run whose commands have ended by themselves is still there to be captured.
        let is_killed =
            !matches!(ending.cause, supervisor::Cause::Exited | supervisor::Cause::Signaled);
        let failure = match self.explain_ending(step, &ending) {
            Some(error) if is_killed => return Err(error),
            error => error.map(|error| error.failure),
        };
        let mut wanted = Vec::new();
        if failure.is_none() {
            wanted = plan.located_outputs()?;
            if plan.proxy.is_none() && (!wanted.is_empty() || previous_run.is_none()) {
                job.handle.enter("capture");
            }
        }
        wanted.extend(plan.report.clone());
        // A capture checks the limits again, so it is needed even when there is nothing to take.
        match self.capture(plan, wanted).await {
            Ok((_, files)) => Ok(FinishedRun { step, elapsed, failure, files }),
            Err(CaptureError::Failed(refusal)) => Err(failure.unwrap_or(refusal).into()),
            Err(CaptureError::RunEnded(error)) => Err(error),
        }
    }

    /// Ends the run. Unless the returned error is an unknown outcome, none of its processes remains.
    pub async fn stop<T>(
        mut self,
        mut result: Result<T, JobError>,
        history: &mut RunHistory,
    ) -> Result<T, JobError> {
        let early = Some(result.is_ok() && self.job.handle.is_wanted().is_ok());
        let stopped = self.supervisor.call(&Stop { early }, &[]).await;
        if let Err(error) = &stopped {
            match self.job.engine.supervisor.await_gone(self.job.id(), Some(self.id)).await {
                Err(unknown) => result = Err(unknown),
                Ok(()) if matches!(error, CallError::Lost(_)) => {
                    result = Err(JobError::supervisor_lost())
                }
                Ok(()) => {}
            }
        }
        let _ = timeout(LOG_GRACE, self.logs.join_all()).await;
        if history.last_run.replace(self.id).is_none() {
            (history.limits, history.usage) = (self.limits, stopped.ok().and_then(|it| it.usage));
        }
        result
    }

    /// Awaits `work` while following the run. Fails if the job is halted meanwhile.
    pub async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<WaitOutcome<T>, JobError> {
        let (steps, handle, mut work) = (&self.plan.steps, &self.job.handle, pin!(work));
        loop {
            self.supervisor.ask_for_progress().await?;
            let progress = tokio::select! {
                biased;
                reason = handle.halted() => return Err(reason),
                progress = self.supervisor.progress() => progress?,
                value = &mut work => return Ok(WaitOutcome::Done(value)),
            };
            let step = progress.command.min(steps.len() - 1);
            handle.enter(steps[step].stage);
            if let Some(ending) = progress.ending {
                return Ok(WaitOutcome::RunEnded(step, ending));
            }
        }
    }

    /// Saves the run's state as a revision. The run stays frozen until the revision is accepted.
    pub async fn checkpoint(
        &mut self,
        written_within: Option<Period>,
        editor: Option<Editor>,
    ) -> Result<Checkpointed, CaptureError> {
        let (wanted, check) = self.plan.checkpoint.clone().ok_or_else(|| {
            let message = "the operation allows no checkpoints; set checkpoints in its manifest";
            Cause::NotDeclared.failure(message)
        })?;
        let wanted = wanted.into_iter().map(|it| it.changed_within(written_within)).collect();
        let ((freeze, files), limits) = (self.capture(self.plan, wanted).await?, self.limits);
        let accepted = self.job.with_acceptor(move |acceptor| {
            let (captured, _) = files.store(acceptor.store, None, None)?;
            let outputs = check(acceptor.store, captured)?;
            Acceptor { editor: editor.as_ref(), ..acceptor }.checkpoint(limits, outputs)
        });
        match accepted.await {
            // A job that is no longer permitted stays frozen until it is killed.
            Err(error) if error.outcome == Outcome::Cancelled => Err(error.into()),
            accepted => {
                self.resume(freeze).await;
                accepted.map_err(|error| error.failure.into())
            }
        }
    }

    /// An error is ignored, because what was accepted must be reported anyway. A run that stays
    /// frozen is ended by the supervisor.
    pub async fn resume(&mut self, capture: CaptureId) {
        let _ = self.supervisor.call(&Resume { capture }, &[]).await;
    }

    /// Freezes the run and copies files out. `plan` is the run's own or an export's, and gives the
    /// names and limits by which a refused file is reported.
    pub async fn capture(
        &mut self,
        plan: &RunPlan,
        files: Vec<Wanted>,
    ) -> Result<(CaptureId, CapturedFiles), CaptureError> {
        if !files.is_empty() {
            self.job.check().await?;
        }
        // An export can be repeated, so it leaves alone the disk space that is kept for saves.
        let is_save = plan.profile.has_display() && plan.output_folder.is_none();
        let priority = if is_save { Priority::Save } else { Priority::Running };
        let captured =
            capture::capture(&mut self.supervisor, &self.job.engine.store, files.clone(), priority)
                .await;
        captured.map_err(|error| match error {
            CopyError::Store(error) => JobError::from(error).failure.into(),
            CopyError::Supervisor(CallError::Refused(Error::OutputRefused { path, refusal })) => {
                explain_refused_file(plan, &files, path, refusal).into()
            }
            CopyError::Supervisor(error @ CallError::Refused(Error::DiskFull { .. })) => {
                JobError::from(error).failure.into()
            }
            CopyError::Supervisor(error) => self.explain_refusal(error).into(),
        })
    }

    /// Returns `None` if the run's last command succeeded.
    pub fn explain_ending(&self, step: usize, ending: &RunEnding) -> Option<JobError> {
        let limits = self.limits.unwrap_or(self.plan.profile.limits);
        explain::run_ending(ending, &self.plan.steps[step].program, &limits)
    }

    fn explain_refusal(&self, error: CallError<Error>) -> JobError {
        match error {
            CallError::Refused(Error::Ended { ending }) => self
                .explain_ending(0, &ending)
                .unwrap_or_else(|| JobError::fault("the run was killed")),
            other => other.into(),
        }
    }

    /// Returns the index of the step that was running at the end, and how the run ended.
    async fn take_checkpoints_until_end(
        &mut self,
        mut requests: CheckpointRequests,
    ) -> Result<(usize, RunEnding), JobError> {
        loop {
            let reply = match self.during(requests.recv()).await? {
                WaitOutcome::Done(reply) => reply.expect("the job's handle holds a sender"),
                WaitOutcome::RunEnded(step, ending) => return Ok((step, ending)),
            };
            // Only a job's first run has state to save.
            if self.previous_run.is_some() {
                continue;
            }
            match self.checkpoint(None, None).await {
                Ok(saved) => drop(reply.send(Ok(saved))),
                Err(CaptureError::Failed(failure)) => drop(reply.send(Err(failure))),
                Err(CaptureError::RunEnded(error)) => {
                    let _ = reply.send(Err(error.failure.clone()));
                    return Err(error);
                }
            }
        }
    }
}

/// Answers one connection at a time. Only the run's own processes can reach the socket.
async fn serve_proxy(
    socket: OwnedFd,
    serve: Arc<dyn Fn(TcpStream) + Send + Sync>,
) -> io::Result<()> {
    let listener = std::net::TcpListener::from(socket);
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    loop {
        let connection = listener.accept().await?.0.into_std()?;
        connection.set_nonblocking(false)?;
        let (serve, span) = (serve.clone(), Span::current());
        tokio::task::spawn_blocking(move || span.in_scope(|| serve(connection))).await?;
    }
}

fn explain_refused_file(
    plan: &RunPlan,
    wanted: &[Wanted],
    path: RelativePath,
    refusal: Refusal,
) -> Failure {
    let mut limits = plan.profile.outputs;
    let file = wanted.iter().find(|it| it.path == path);
    limits.file_bytes = file.and_then(|it| it.max_bytes).unwrap_or(limits.file_bytes);
    let folder = wanted.iter().find(|it| path.is_below(&it.path));
    limits.files = folder.and_then(|it| it.max_files).unwrap_or(limits.files);
    let is_refused = |it: &&Wanted| plan.locate(&it.path).is_ok_and(|located| located == path);
    let as_requested = plan.outputs.iter().find(is_refused).map(|it| it.path.clone());
    explain::refused_output(as_requested.unwrap_or(path), refusal, &limits)
}
