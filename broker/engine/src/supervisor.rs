//! The way to the supervisor, and the calls on it that belong to no run.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd},
    pin::Pin,
    time::Duration,
};

use stillmade_domain::JobError;
use stillmade_protocol::{
    Digest, ExecutionId, RunId,
    supervisor::{self, Progress, RemoveRuntime, Report, Request, SealRuntime, Wait},
    varlink::{CallError, Client, Method, Mode},
    worker::Error,
};
use tokio::time::{Instant, sleep, timeout};

/// How long a job waits for proof that its run is gone, before the job ends as unknown.
const PROOF_PATIENCE: Duration = Duration::from_secs(20);
const ASK_INTERVAL: Duration = Duration::from_millis(200);

pub type Connecting = Pin<Box<dyn Future<Output = io::Result<Client<Request>>> + Send>>;
pub type CallResult<T> = Result<T, CallError<supervisor::Error>>;

/// Whatever answers `io.stillmade.Supervisor`. Each connection has at most one run, which ends with it.
pub trait Supervisor: Send + Sync {
    fn connect(&self) -> Connecting;
}

/// The root daemon of this package.
pub struct InstalledSupervisor;

impl Supervisor for InstalledSupervisor {
    fn connect(&self) -> Connecting {
        Box::pin(Client::connect(supervisor::SOCKET))
    }
}

impl dyn Supervisor {
    /// `digest` is the image's digest according to the runtime's signed manifest.
    pub async fn seal_image(&self, release: &File, digest: Digest) -> Result<(), Error> {
        let call =
            async { self.connect().await?.call_with(&SealRuntime {}, &[release.as_fd()]).await };
        match call.await.map_err(to_worker_error)?.runtime {
            sealed if sealed == digest => Ok(()),
            _ => Err(Error::Fault { reason: "the release changed while it was read".into() }),
        }
    }

    pub async fn delete_image(&self, runtime: Digest) -> Result<(), Error> {
        let call = async { self.connect().await?.call(&RemoveRuntime { runtime }).await };
        call.await.map(drop).map_err(to_worker_error)
    }

    /// Asks again and again until the job has no fence, since the supervisor may have to restart first.
    pub(crate) async fn await_gone(
        &self,
        job: ExecutionId,
        run: Option<RunId>,
    ) -> Result<(), JobError> {
        let deadline = Instant::now() + PROOF_PATIENCE;
        while let Err(obstacle) = self.confirm_gone(job, run).await {
            if Instant::now() >= deadline {
                return Err(JobError::end_not_observed(obstacle));
            }
            sleep(ASK_INTERVAL).await;
        }
        Ok(())
    }

    /// The error says why the job's processes may still exist.
    pub(crate) async fn confirm_gone(
        &self,
        job: ExecutionId,
        run: Option<RunId>,
    ) -> Result<(), String> {
        let report = async { self.connect().await?.call(&Report {}).await };
        let Ok(Ok(report)) = timeout(PROOF_PATIENCE, report).await else {
            return Err("the supervisor does not answer".into());
        };
        let mut fences = report.fences.into_iter();
        match fences.find(|fence| Some(fence.run) == run || fence.execution == Some(job)) {
            Some(fence) => Err(fence.obstacle.unwrap_or_else(|| "its run is still fenced".into())),
            None => Ok(()),
        }
    }
}

/// The connection that one run belongs to.
pub struct RunConnection {
    client: Client<Request>,
    /// Whether a `Wait` has been sent and has not been answered yet.
    is_waiting: bool,
}

impl RunConnection {
    pub fn new(client: Client<Request>) -> Self {
        Self { client, is_waiting: false }
    }

    /// Any call makes the supervisor answer a pending `Wait` first. That answer can be dropped,
    /// because the next `Wait` repeats the news.
    pub async fn call<M: Method<Interface = Request>>(
        &mut self,
        method: &M,
        descriptors: &[BorrowedFd<'_>],
    ) -> CallResult<M::Reply> {
        self.client.send(method, Mode::Reply, descriptors).await?;
        if std::mem::take(&mut self.is_waiting) {
            self.client.receive::<Wait>().await?;
        }
        Ok(self.client.receive::<M>().await?.0)
    }

    /// Sends a `Wait`, unless one is pending. This future must not be dropped before it is done.
    pub async fn ask_for_progress(&mut self) -> CallResult<()> {
        if !std::mem::replace(&mut self.is_waiting, true) {
            self.client.send(&Wait {}, Mode::Reply, &[]).await?;
        }
        Ok(())
    }

    /// Receives the answer to the pending `Wait`. Dropping this future loses nothing.
    pub async fn progress(&mut self) -> CallResult<Progress> {
        let reply = self.client.receive::<Wait>().await;
        self.is_waiting = false;
        Ok(reply?.0)
    }
}

fn to_worker_error(error: CallError<supervisor::Error>) -> Error {
    use supervisor::Error::{DiskFull, RuntimeRefused};
    match error {
        CallError::Refused(RuntimeRefused { cause, reason }) => {
            Error::RuntimeRefused { cause, reason }
        }
        CallError::Refused(DiskFull { reason }) => Error::DiskFull { reason },
        other => Error::Fault { reason: format!("the supervisor failed: {other}") },
    }
}
