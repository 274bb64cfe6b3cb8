//! Takes one job through the supervisor's verbs. Nothing here is ever tried twice.

use std::{fs::File, io, os::fd::AsFd, sync::Arc, time::Duration};

use stillmade_policy::{Limits, layout::TreeMount};
use stillmade_protocol::{
    Digest, ExecutionId, RunId, journal,
    supervisor::{
        self, Capture, Cause, Command, Ending, Error, Prepare, Release, Report, Request, Stage,
        Stop, Wait, Wanted,
    },
    tree::{self, Kind},
    varlink::{CallError, Client, Mode},
    worker::{Failure, OutputFile, Usage},
};
use stillmade_store::{self as store, Store};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::info;

use crate::{Plan, Tree, live::Live, setback::Setback};

/// Even with the longest paths, all escaped, a batch fits in one message.
const STAGE_BATCH_ENTRIES: usize = 256;
const LOG_GRACE: Duration = Duration::from_secs(2);
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(60);
const CONFIRM_INTERVAL: Duration = Duration::from_millis(200);

/// What became of a dispatch. Unless its setback is unknown, none of its processes remains.
pub struct Attempt<T> {
    pub result: Result<T, Setback>,
    pub limits: Option<Limits>,
    pub usage: Option<Usage>,
}

impl<T> From<Setback> for Attempt<T> {
    fn from(setback: Setback) -> Self {
        Self { result: Err(setback), limits: None, usage: None }
    }
}

/// What a run left when its commands ended by themselves.
pub struct Harvest {
    pub failure: Option<Failure>,
    /// The plan's outputs unless there is a failure, and last its report if there was one.
    pub files: Vec<OutputFile>,
    /// The bytes of `files`, one after another.
    pub bytes: Option<File>,
}

pub struct Job<'a> {
    pub execution: ExecutionId,
    pub plan: &'a Plan,
    pub timeout_seconds: Option<u64>,
    pub store: &'a Arc<Store>,
    pub live: &'a Live,
}

struct Run<'a> {
    job: Job<'a>,
    id: RunId,
    supervisor: Client<Request>,
    limits: Option<Limits>,
    /// A Wait has been sent and not answered.
    waiting: bool,
}

pub async fn dispatch(job: Job<'_>) -> Attempt<Harvest> {
    job.live.enter("prepare");
    let mut logs = JoinSet::new();
    let mut run = match Run::prepare(job, &mut logs).await {
        Ok(run) => run,
        Err(setback) => return setback.into(),
    };
    let result = run.execute().await;
    let (result, usage) = match run.stop().await {
        Ok(usage) => (result, usage),
        Err(error) => match (confirm_gone(run.id).await, error) {
            (Err(unknown), _) => (Err(unknown), None),
            (Ok(()), CallError::Lost(_)) => (Err(Setback::supervisor_lost()), None),
            (Ok(()), CallError::Refused(_)) => (result, None),
        },
    };
    // With the job gone, the pipes end at once, unless it left one in flight inside a socket.
    let _ = timeout(LOG_GRACE, logs.join_all()).await;
    Attempt { result, limits: run.limits, usage }
}

/// Asks the supervisor, which may first have to restart, until the run has no fence.
pub async fn confirm_gone(run: RunId) -> Result<(), Setback> {
    let mut obstacle = "the supervisor does not answer".to_string();
    let ask = async {
        loop {
            let report =
                async { Client::connect(supervisor::SOCKET).await?.call(&Report {}).await };
            if let Ok(report) = report.await {
                let Some(fence) = report.fences.into_iter().find(|fence| fence.run == run) else {
                    return;
                };
                obstacle = fence.obstacle.unwrap_or_else(|| "its run is still fenced".into());
            }
            sleep(CONFIRM_INTERVAL).await;
        }
    };
    timeout(CONFIRM_TIMEOUT, ask).await.map_err(|_| Setback::unconfirmed(obstacle))
}

impl<'a> Run<'a> {
    async fn prepare(job: Job<'a>, logs: &mut JoinSet<io::Result<()>>) -> Result<Self, Setback> {
        let Job { execution, plan, live, .. } = job;
        let request =
            Prepare { execution, profile: plan.profile.name.into(), runtime: plan.runtime };
        let prepare = async {
            let mut supervisor = Client::connect(supervisor::SOCKET).await?;
            supervisor.send(&request, Mode::Reply, &[]).await?;
            Ok((supervisor.receive::<Prepare>().await?, supervisor))
        };
        let ((prepared, pipes), supervisor) = prepare.await.map_err(|error| match error {
            CallError::Lost(error) => {
                Setback::fault(format!("cannot reach the supervisor: {error}"))
            }
            refusal => refusal.into(),
        })?;
        let role = prepared.roles.first().ok_or_else(|| Setback::fault("the run has no role"))?;
        for (index, pipe) in pipes.into_iter().enumerate() {
            if let Some(stream) = [role.stdout, role.stderr].iter().position(|it| *it == index) {
                logs.spawn(live.clone().drain(stream, pipe));
            }
        }
        Ok(Self { job, id: prepared.run, supervisor, limits: None, waiting: false })
    }

    async fn execute(&mut self) -> Result<Harvest, Setback> {
        let Job { execution, plan, timeout_seconds, store, live } = self.job;
        for (mount, tree) in &plan.trees {
            self.stage(*mount, tree).await?;
        }
        live.check_cancelled()?;
        let run = self.id;
        store.with(move |store| store.records.dispatch(execution, run)).await?;
        info!(message_id = journal::JOB_DISPATCHED, stillmade_run_id = %run, "Dispatched as run {run}");
        let commands = plan.commands().into_iter().map(|arguments| Command { arguments }).collect();
        let release = Release { commands, timeout_seconds };
        let limits = *self.limits.insert(self.supervisor.call(&release).await?.limits);

        let (step, ending) = self.await_ending().await?;
        let setback_of = |ending: &Ending| Setback::of_ending(ending, &plan.steps[step], &limits);
        let failure = match setback_of(&ending) {
            Some(setback) if !matches!(ending.cause, Cause::Exited | Cause::Signaled) => {
                return Err(setback);
            }
            setback => setback.map(|setback| setback.failure),
        };

        let outputs = if failure.is_none() { &plan.outputs[..] } else { &[] };
        let mut wanted = Vec::new();
        for output in outputs {
            let path = plan.locate(output).map_err(Setback::fault)?;
            wanted.push(Wanted { path, max_bytes: None, optional: None });
        }
        wanted.extend(plan.report.clone());
        if failure.is_none() {
            live.enter("capture");
        }
        // Even with nothing to take, the capture checks the limits again.
        let bytes = store.with(|store| tempfile::tempfile_in(store.content.incoming())).await?;
        let request = Capture { files: wanted };
        match self.supervisor.call_with(&request, &[bytes.as_fd()]).await {
            Ok(captured) => Ok(Harvest { failure, files: captured.files, bytes: Some(bytes) }),
            Err(CallError::Refused(Error::OutputRefused { .. })) if failure.is_some() => {
                Ok(Harvest { failure, files: Vec::new(), bytes: None })
            }
            Err(CallError::Refused(Error::OutputRefused { path, refusal })) => {
                let index = request.files.iter().position(|it| it.path == path).unwrap_or_default();
                let mut limits = plan.profile.outputs;
                limits.file_bytes = request.files[index].max_bytes.unwrap_or(limits.file_bytes);
                Err(Setback::of_output(
                    outputs.get(index).cloned().unwrap_or(path),
                    refusal,
                    &limits,
                ))
            }
            Err(CallError::Refused(Error::Ended { ending })) => {
                Err(setback_of(&ending).unwrap_or_else(|| Setback::fault("the run was killed")))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn stage(&mut self, mount: TreeMount, tree: &Tree) -> Result<(), Setback> {
        let tree = tree.clone();
        let (digest, tree) = self.job.store.with(move |store| open(store, tree)).await?;
        let mut rest = tree.inventory.entries();
        loop {
            self.job.live.check_cancelled()?;
            let batch;
            (batch, rest) = rest.split_at(rest.len().min(STAGE_BATCH_ENTRIES));
            let request =
                Stage { mount, tree: digest, entries: batch.into(), last: rest.is_empty() };
            if self.supervisor.call_with(&request, &[tree.contents.as_fd()]).await?.staged {
                return Ok(());
            }
        }
    }

    /// Also returns the index of the step that was running.
    async fn await_ending(&mut self) -> Result<(usize, Ending), Setback> {
        let (steps, live) = (&self.job.plan.steps, self.job.live);
        live.enter(steps[0].stage);
        loop {
            self.supervisor.send(&Wait {}, Mode::Reply, &[]).await.map_err(CallError::Lost)?;
            self.waiting = true;
            let reply = tokio::select! {
                reply = self.supervisor.receive::<Wait>() => reply,
                cancelled = live.cancellation() => return Err(cancelled),
            };
            self.waiting = false;
            let (progress, _) = reply?;
            let step = progress.command.min(steps.len() - 1);
            live.enter(steps[step].stage);
            if let Some(ending) = progress.ending {
                return Ok((step, ending));
            }
        }
    }

    async fn stop(&mut self) -> Result<Option<Usage>, CallError<Error>> {
        self.supervisor.send(&Stop {}, Mode::Reply, &[]).await?;
        if self.waiting {
            self.supervisor.receive::<Wait>().await?;
        }
        Ok(self.supervisor.receive::<Stop>().await?.0.usage)
    }
}

fn open(store: &Store, tree: Tree) -> io::Result<(Digest, store::Tree)> {
    match tree {
        Tree::Stored(digest) => Ok((digest, store.content.tree(digest)?)),
        Tree::File(path, bytes) => {
            let contents = tempfile::tempfile_in(store.content.incoming())?;
            let mut builder = tree::Builder::default();
            let length = bytes.len() as u64;
            builder
                .add(path, Kind::File, false, length, &bytes[..], &contents)
                .map_err(io::Error::other)?;
            let inventory = builder.finish();
            Ok((inventory.write(io::sink())?, store::Tree { inventory, contents }))
        }
    }
}
