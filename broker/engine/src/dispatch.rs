//! Takes one run through the supervisor's verbs. Nothing here is ever tried twice.

use std::{
    io,
    net::TcpStream,
    os::fd::{BorrowedFd, OwnedFd},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use stillmade_policy::{Ceilings, Limits};
use stillmade_protocol::{
    CaptureId, Label, RelativePath, RunId,
    supervisor::{
        self, Cause, Command, Ending, Error, Period, Prepare, Refusal, Release, Request, Resume,
        Stop, Wait, Wanted,
    },
    varlink::{CallError, Client, Method, Mode},
    worker::{Checkpointed, Failure, Outcome, Usage},
};
use stillmade_receipt::Bindings;
use stillmade_store::Priority;
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tracing::{Instrument, Span};

use crate::{
    Channels, JobError, Proxy, RunPlan,
    drive::Job,
    live::CheckpointRequests,
    reconcile,
    transfer::{self, Inbound},
};

const LOG_GRACE: Duration = Duration::from_secs(2);

/// The limits and usage are those of the job's first run, which is the job's own code.
#[derive(Default)]
pub struct Observed {
    pub limits: Option<Limits>,
    pub usage: Option<Usage>,
    last_run: Option<RunId>,
}

impl Observed {
    /// For a job whose first run is another's.
    pub fn after(sandbox: &Sandbox) -> Self {
        Self { limits: sandbox.limits, usage: None, last_run: Some(sandbox.id) }
    }
}

/// What a run left when its commands ended by themselves.
pub struct Harvest {
    pub step: usize,
    pub elapsed: Duration,
    pub failure: Option<Failure>,
    /// The outputs unless there is a failure, and the report if there was one.
    pub capture: Inbound,
}

pub struct Sandbox<'a> {
    pub job: &'a Job,
    run: &'a RunPlan,
    pub id: RunId,
    pub channels: Option<Channels>,
    /// The job's run before this one.
    previous: Option<RunId>,
    supervisor: Client<Request>,
    limits: Option<Limits>,
    /// A Wait has been sent and not answered.
    waiting: bool,
    logs: JoinSet<io::Result<()>>,
    /// Dropping it closes the proxy's port.
    _proxy: JoinSet<io::Result<()>>,
}

pub async fn dispatch(
    job: &Job,
    run: &RunPlan,
    observed: &mut Observed,
) -> Result<Harvest, JobError> {
    let mut sandbox = Sandbox::prepare(job, run, observed).await?;
    let result = sandbox.execute().await;
    sandbox.stop(result, observed).await
}

/// Only the run's own processes can reach this socket. One connection is answered at a time.
async fn answer(socket: OwnedFd, serve: Arc<dyn Fn(TcpStream) + Send + Sync>) -> io::Result<()> {
    let listener = std::net::TcpListener::from(socket);
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (connection, serve, span) =
            (listener.accept().await?.0.into_std()?, serve.clone(), Span::current());
        connection.set_nonblocking(false)?;
        tokio::task::spawn_blocking(move || span.in_scope(|| serve(connection))).await?;
    }
}

impl<'a> Sandbox<'a> {
    pub async fn prepare(
        job: &'a Job,
        run: &'a RunPlan,
        observed: &Observed,
    ) -> Result<Self, JobError> {
        let previous = observed.last_run;
        job.live.enter(if previous.is_some() { run.steps[0].stage } else { "prepare" });
        let request = Prepare {
            execution: job.bindings.execution,
            profile: run.profile.name.into(),
            runtime: run.runtime,
            ceilings: Some(Ceilings::of(&run.profile.limits)),
            fresh: run.is_fresh.then_some(true),
        };
        let unreachable = |error| {
            JobError::fault(format!(
                "cannot reach the supervisor: {error}; see stillmadectl doctor"
            ))
        };
        let mut supervisor = Client::connect(supervisor::SOCKET).await.map_err(unreachable)?;
        let (prepared, pipes) = loop {
            supervisor.send(&request, Mode::Reply, &[]).await.map_err(unreachable)?;
            match supervisor.receive::<Prepare>().await {
                // A run that is still fenced has the slot. Nothing was started, so this is waiting.
                Err(CallError::Refused(Error::Busy { .. })) => job.live.is_wanted()?,
                Err(CallError::Lost(error)) => return Err(unreachable(error)),
                other => break other?,
            }
        };
        let role = prepared.roles.first().ok_or_else(|| JobError::fault("the run has no role"))?;
        let (mut logs, mut _proxy, mut channels) = (JoinSet::new(), JoinSet::new(), None);
        for (index, pipe) in pipes.into_iter().enumerate() {
            if let Some(stream) = [role.stdout, role.stderr].iter().position(|it| *it == index) {
                logs.spawn(job.live.clone().drain(stream, pipe));
            } else if let Some(proxy) = run.proxy.as_ref().filter(|_| role.proxy == Some(index)) {
                _proxy.spawn(answer(pipe, proxy.serve.clone()).in_current_span());
            } else if let ([job, display], true) =
                (&prepared.roles[..], prepared.channels == Some(index))
            {
                channels =
                    Some(Channels { folder: pipe, job_uid: job.uid, display_uid: display.uid });
            }
        }
        Ok(Self {
            job,
            run,
            id: prepared.run,
            channels,
            previous,
            supervisor,
            limits: None,
            waiting: false,
            logs,
            _proxy,
        })
    }

    /// Unless the setback is unknown, none of the job's processes remains afterwards.
    pub async fn stop<T>(
        mut self,
        result: Result<T, JobError>,
        observed: &mut Observed,
    ) -> Result<T, JobError> {
        let early = Some(result.is_ok() && self.job.live.is_wanted().is_ok());
        let (result, usage) = match self.call(&Stop { early }, &[]).await {
            Ok(stopped) => (result, stopped.usage),
            Err(error) => {
                match (
                    reconcile::await_gone(self.job.bindings.execution, Some(self.id)).await,
                    error,
                ) {
                    (Err(unknown), _) => (Err(unknown), None),
                    (Ok(()), CallError::Lost(_)) => (Err(JobError::supervisor_lost()), None),
                    (Ok(()), CallError::Refused(_)) => (result, None),
                }
            }
        };
        // With the job gone, the pipes end at once, unless it left one in flight inside a socket.
        let _ = timeout(LOG_GRACE, self.logs.join_all()).await;
        if observed.last_run.replace(self.id).is_none() {
            (observed.limits, observed.usage) = (self.limits, usage);
        }
        result
    }

    pub async fn release(&mut self) -> Result<CheckpointRequests, JobError> {
        let Self { job, run, id, previous, .. } = *self;
        for (mount, tree) in &run.trees {
            let store = &job.engine.ledger.store;
            transfer::stage(&mut self.supervisor, store, *mount, tree.clone(), &job.live).await?;
        }
        job.live.is_wanted()?;
        if let Some(&Proxy { used, most, allowance, .. }) = run.proxy.as_ref() {
            let bindings = job.bindings.clone();
            job.engine
                .with(move |ledger| ledger.reserve_traffic(&bindings, used, most, allowance))
                .await?;
        }
        job.dispatch(previous, id, run.runtime).await?;
        run.frames.iter().for_each(|total| job.live.count_frames(*total));
        let commands = run.commands().into_iter().map(|arguments| Command { arguments }).collect();
        let timeout_seconds =
            if previous.is_none() { job.timeout_seconds } else { run.timeout_seconds };
        // Before the call, because a client may see the job's output before the reply is here.
        let checkpoints = job.live.take_checkpoints();
        let released = self.call(&Release { commands, timeout_seconds }, &[]).await;
        self.limits = Some(released.map_err(|error| self.setback_of_call(error))?.limits);
        job.live.enter(run.steps[0].stage);
        Ok(checkpoints)
    }

    async fn execute(&mut self) -> Result<Harvest, JobError> {
        let Self { job, run, previous, .. } = *self;
        let checkpoints = self.release().await?;
        let released = Instant::now();
        let (step, ending) = self.await_ending(checkpoints).await?;
        let elapsed = released.elapsed();
        let failure = match self.setback_of(step, &ending) {
            Some(setback) if !matches!(ending.cause, Cause::Exited | Cause::Signaled) => {
                return Err(setback);
            }
            setback => setback.map(|setback| setback.failure),
        };
        let mut wanted = Vec::new();
        if failure.is_none() {
            wanted = run.located_outputs()?;
            if run.proxy.is_none() && (!wanted.is_empty() || previous.is_none()) {
                job.live.enter("capture");
            }
        }
        wanted.extend(run.report.clone());
        // Even with nothing to take, the capture checks the limits again.
        match (self.capture(run, wanted).await?, failure) {
            (Ok((_, capture)), failure) => Ok(Harvest { step, elapsed, failure, capture }),
            (Err(refused), failure) => Err(failure.unwrap_or(refused).into()),
        }
    }

    /// Takes checkpoints meanwhile. Also returns the index of the step that was running.
    async fn await_ending(
        &mut self,
        mut checkpoints: CheckpointRequests,
    ) -> Result<(usize, Ending), JobError> {
        loop {
            let request = match self.during(checkpoints.recv()).await? {
                Ok(request) => request.expect("the job's progress holds a sender"),
                Err(ended) => return Ok(ended),
            };
            // Only a job's first run has state to save.
            if self.previous.is_some() {
                continue;
            }
            let taken = self.checkpoint(None, None).await;
            let _ = request.send(match &taken {
                Ok(answer) => answer.clone(),
                Err(setback) => Err(setback.failure.clone()),
            });
            drop(taken?);
        }
    }

    /// The inner error is the step in which the commands ended before `work` did, and how.
    pub async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<Result<T, (usize, Ending)>, JobError> {
        let (steps, live, mut work) = (&self.run.steps, &self.job.live, pin!(work));
        loop {
            if !std::mem::replace(&mut self.waiting, true) {
                self.supervisor.send(&Wait {}, Mode::Reply, &[]).await.map_err(CallError::Lost)?;
            }
            let reply = tokio::select! {
                biased;
                setback = live.halted() => return Err(setback),
                reply = self.supervisor.receive::<Wait>() => reply,
                value = &mut work => return Ok(Ok(value)),
            };
            self.waiting = false;
            let (progress, _) = reply?;
            let step = progress.command.min(steps.len() - 1);
            live.enter(steps[step].stage);
            if let Some(ending) = progress.ending {
                return Ok(Err((step, ending)));
            }
        }
    }

    /// The run stays frozen until the revision is accepted. After the inner error it goes on.
    pub async fn checkpoint(
        &mut self,
        saved: Option<Period>,
        actor: Option<Label>,
    ) -> Result<Result<Checkpointed, Failure>, JobError> {
        let Some((wanted, saver)) = self.run.checkpoint.clone() else {
            return Ok(Err(Failure::new(
                "not-declared",
                "the operation allows no checkpoints; set checkpoints in its manifest",
            )));
        };
        let wanted = wanted.into_iter().map(|it| it.changed_within(saved)).collect();
        let (capture, inbound) = match self.capture(self.run, wanted).await? {
            Ok(captured) => captured,
            Err(refused) => return Ok(Err(refused)),
        };
        let (mut bindings, live, limits) =
            (Bindings::clone(&self.job.bindings), self.job.live.clone(), self.limits);
        bindings.actor = actor.or(bindings.actor);
        let accepted = self.job.engine.with(move |ledger| {
            let (captured, _) = inbound.store(&ledger.store, None, None)?;
            let products = saver(&ledger.store, captured)?;
            ledger.checkpoint(&bindings, limits, products, || live.is_wanted())
        });
        match accepted.await {
            Err(setback) if setback.outcome == Outcome::Cancelled => Err(setback),
            accepted => {
                self.resume(capture).await;
                Ok(accepted.map_err(|setback| setback.failure))
            }
        }
    }

    /// What was accepted must be reported even if this fails. A run that stays frozen ends by itself.
    pub async fn resume(&mut self, capture: CaptureId) {
        let _ = self.call(&Resume { capture }, &[]).await;
    }

    /// The inner error is a file that was refused, as `run` names it, or a disk without room for
    /// the files. The run is then thawed.
    pub async fn capture(
        &mut self,
        run: &RunPlan,
        files: Vec<Wanted>,
    ) -> Result<Result<(CaptureId, Inbound), Failure>, JobError> {
        if !files.is_empty() {
            self.job.check().await?;
        }
        // An export can be repeated, so it leaves the room for saves alone.
        let is_save = run.profile.has_display() && run.output_folder.is_none();
        let priority = if is_save { Priority::Save } else { Priority::Running };
        match transfer::capture(self, files.clone(), priority).await {
            Ok(taken) => Ok(taken.map_err(|setback| setback.failure)),
            Err(CallError::Refused(Error::OutputRefused { path, refusal })) => {
                Ok(Err(refusal_of(run, &files, path, refusal)))
            }
            Err(error @ CallError::Refused(Error::DiskFull { .. })) => {
                Ok(Err(JobError::from(error).failure))
            }
            Err(error) => Err(self.setback_of_call(error)),
        }
    }

    /// Any call makes the supervisor answer a pending Wait first. The next Wait repeats an ending.
    pub async fn call<M: Method<Interface = Request>>(
        &mut self,
        method: &M,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<M::Reply, CallError<Error>> {
        self.supervisor.send(method, Mode::Reply, descriptors).await?;
        if std::mem::take(&mut self.waiting) {
            self.supervisor.receive::<Wait>().await?;
        }
        Ok(self.supervisor.receive::<M>().await?.0)
    }

    pub fn setback_of(&self, step: usize, ending: &Ending) -> Option<JobError> {
        let limits = self.limits.unwrap_or(self.run.profile.limits);
        crate::explain::run_ending(ending, &self.run.steps[step].command[0], &limits)
    }

    fn setback_of_call(&self, error: CallError<Error>) -> JobError {
        match error {
            CallError::Refused(Error::Ended { ending }) => {
                self.setback_of(0, &ending).unwrap_or_else(|| JobError::fault("the run was killed"))
            }
            other => other.into(),
        }
    }
}

fn refusal_of(run: &RunPlan, wanted: &[Wanted], path: RelativePath, refusal: Refusal) -> Failure {
    let mut limits = run.profile.outputs;
    let most = wanted.iter().find(|it| it.path == path).and_then(|it| it.max_bytes);
    limits.file_bytes = most.unwrap_or(limits.file_bytes);
    let folder = wanted.iter().find(|it| path.is_below(&it.path));
    limits.files = folder.and_then(|it| it.max_files).unwrap_or(limits.files);
    let is_it = |it: &&Wanted| run.locate(&it.path).is_ok_and(|located| located == path);
    let name = run.outputs.iter().find(is_it).map(|it| it.path.clone());
    crate::explain::refused_output(name.unwrap_or(path), refusal, &limits)
}
