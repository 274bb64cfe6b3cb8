//! Ctrl-C stops the job or the candidate that the command is following.

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering},
};

use stillmade_protocol::{
    CandidateId, ExecutionId,
    varlink::Mode,
    worker::{Cancel, StopCandidate},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Mutex,
};

use crate::{
    error::{CommandError, ExitStatus, Result},
    output::note,
    progress, worker,
};

pub enum StopTarget {
    Job(ExecutionId),
    Candidate(CandidateId),
}

/// The work that a signal stops. The lock is held while work is submitted, so that a signal at that
/// moment still stops it.
static RUNNING: Mutex<Option<StopTarget>> = Mutex::const_new(None);

static HAS_COME: AtomicBool = AtomicBool::new(false);

/// Whether a signal has asked the command to stop.
pub fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}

/// Awaits `start`, which submits the work, and then `follow`. A signal in between asks the worker
/// to stop the work.
pub async fn stoppable<Id: Copy, T>(
    kind: fn(Id) -> StopTarget,
    start: impl Future<Output = Result<Id>>,
    follow: impl AsyncFnOnce(Id) -> Result<T>,
) -> Result<T> {
    let mut running = RUNNING.lock().await;
    cancel_on_signal().map_err(CommandError::fault)?;
    let id = start.await?;
    *running = Some(kind(id));
    drop(running);
    let result = follow(id).await;
    *RUNNING.lock().await = None;
    result
}

/// Installs the signal handler, once. A second signal, or a signal while no work is running, exits
/// the command.
fn cancel_on_signal() -> io::Result<()> {
    static IS_LISTENING: AtomicBool = AtomicBool::new(false);
    if IS_LISTENING.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            HAS_COME.store(true, Ordering::Relaxed);
            worker::STOP_RETRYING.notify_one();
            let was_submitting = RUNNING.try_lock().is_err();
            let Some(work) = RUNNING.lock().await.take() else {
                if was_submitting {
                    // The submission has failed, so the command is about to clean up and say why.
                    continue;
                }
                progress::clear();
                std::process::exit(ExitStatus::Fault as i32)
            };
            // No reply is needed, because the connection that follows the work receives the
            // outcome.
            let _ = match work {
                StopTarget::Job(execution) => {
                    worker::send(&Cancel { execution }, Mode::Oneway).await
                }
                StopTarget::Candidate(candidate) => {
                    note!(
                        "==> stopping once the model has answered any turn in progress; interrupt again to exit without waiting"
                    );
                    worker::send(&StopCandidate { candidate }, Mode::Oneway).await
                }
            };
        }
    });
    Ok(())
}
