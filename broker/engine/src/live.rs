//! A job that has not ended, as its driver and its followers share it.
//!
//! The driver overwrites one value and each follower reads it at its own pace, so a slow client
//! holds up nothing and costs no memory.

use std::{os::fd::OwnedFd, sync::Arc};

use stillmade_protocol::worker::{Checkpointed, Failure, Frames, State};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    sync::{Notify, mpsc, oneshot, watch},
};

use crate::{JobError, log::LogBuffer};

/// Where the answer to one request for a checkpoint goes.
pub type CheckpointRequest = oneshot::Sender<Result<Checkpointed, Failure>>;
pub type CheckpointRequests = mpsc::UnboundedReceiver<CheckpointRequest>;

pub struct Progress {
    pub state: State,
    pub stage: Option<&'static str>,
    pub frames: Option<Frames>,
    /// Standard output, then standard error.
    pub logs: [LogBuffer; 2],
    /// Present from the release of its run. It closes when the commands end.
    pub checkpoints: Option<mpsc::UnboundedSender<CheckpointRequest>>,
    /// An export from this job, which gets a copy of what the job logs meanwhile.
    echo: Option<watch::Sender<Progress>>,
}

#[derive(Clone)]
pub struct Live {
    pub progress: watch::Sender<Progress>,
    /// The queue has given it a slot.
    pub has_slot: Arc<Notify>,
    halted: watch::Sender<Option<JobError>>,
}

impl Progress {
    /// Returns whether that is news.
    fn hear(&mut self, stream: usize, bytes: &[u8]) -> bool {
        let before = self.frames;
        if let Some(Frames { done, total }) = self.frames.as_mut().filter(|_| stream == 0) {
            *done = (*done + bytes.iter().filter(|it| **it == b'\n').count() as u64).min(*total);
        }
        self.logs[stream].push(bytes) || self.frames != before
    }
}

impl Live {
    pub fn new(state: State) -> Self {
        let (stage, frames, logs, checkpoints, echo) = Default::default();
        let progress = Progress { state, stage, frames, logs, checkpoints, echo };
        Self {
            progress: watch::Sender::new(progress),
            has_slot: Arc::default(),
            halted: watch::Sender::new(None),
        }
    }

    pub fn enter(&self, stage: &'static str) {
        self.progress.send_if_modified(|progress| {
            progress.state = State::Running;
            progress.stage.replace(stage) != Some(stage)
        });
    }

    pub fn count_frames(&self, total: u64) {
        self.progress.send_modify(|progress| progress.frames = Some(Frames { done: 0, total }));
    }

    pub fn take_checkpoints(&self) -> CheckpointRequests {
        let (inbox, requests) = mpsc::unbounded_channel();
        // This is no news to a follower.
        self.progress.send_if_modified(|progress| {
            progress.checkpoints = Some(inbox);
            false
        });
        requests
    }

    pub fn echo_to(&self, export: Option<&Self>) {
        self.progress.send_if_modified(|progress| {
            progress.echo = export.map(|export| export.progress.clone());
            false
        });
    }

    /// The first reason stands.
    pub fn halt(&self, reason: JobError) {
        self.halted.send_modify(|halted| _ = halted.get_or_insert(reason));
    }

    pub fn is_wanted(&self) -> Result<(), JobError> {
        self.halted.borrow().clone().map_or(Ok(()), Err)
    }

    pub async fn halted(&self) -> JobError {
        let mut halted = self.halted.subscribe();
        let reason = halted.wait_for(Option::is_some).await.expect("`self` holds the sender");
        reason.clone().expect("that is what was awaited")
    }

    /// Drains one of the job's pipes to its end, so that the job never blocks on a write.
    pub async fn drain(self, stream: usize, pipe: OwnedFd) -> std::io::Result<()> {
        let mut pipe = pipe::Receiver::from_owned_fd(pipe)?;
        let mut chunk = vec![0; 64 << 10];
        loop {
            match pipe.read(&mut chunk).await? {
                0 => return Ok(()),
                length => {
                    let log = |it: &mut Progress| it.hear(stream, &chunk[..length]);
                    self.progress.send_if_modified(log);
                    self.progress.borrow().echo.as_ref().map(|echo| echo.send_if_modified(log))
                }
            };
            // A job that floods its pipe gets no more than its turn.
            tokio::task::yield_now().await;
        }
    }
}
