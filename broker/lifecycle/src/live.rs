//! A job that has not ended, as its driver and its followers share it.
//!
//! The driver overwrites one value and each follower reads it at its own pace, so a slow client
//! holds up nothing and costs no memory.

use std::os::fd::OwnedFd;

use stillmade_protocol::worker::State;
use tokio::{io::AsyncReadExt, net::unix::pipe, sync::watch};

use crate::{log::LogBuffer, setback::Setback};

pub struct Progress {
    pub state: State,
    pub stage: Option<&'static str>,
    /// Standard output, then standard error.
    pub logs: [LogBuffer; 2],
}

#[derive(Clone)]
pub struct Live {
    pub progress: watch::Sender<Progress>,
    cancelled: watch::Sender<bool>,
}

impl Live {
    pub fn new(state: State) -> Self {
        let progress = Progress { state, stage: None, logs: Default::default() };
        Self { progress: watch::Sender::new(progress), cancelled: watch::Sender::new(false) }
    }

    pub fn enter(&self, stage: &'static str) {
        self.progress.send_if_modified(|progress| {
            progress.state = State::Running;
            progress.stage.replace(stage) != Some(stage)
        });
    }

    pub fn cancel(&self) {
        self.cancelled.send_replace(true);
    }

    pub fn check_cancelled(&self) -> Result<(), Setback> {
        if *self.cancelled.borrow() { Err(Setback::cancelled()) } else { Ok(()) }
    }

    pub async fn cancellation(&self) -> Setback {
        // `self` holds the sender, so this cannot fail.
        let _ = self.cancelled.subscribe().wait_for(|cancelled| *cancelled).await;
        Setback::cancelled()
    }

    /// Drains one of the job's pipes to its end, so that the job never blocks on a write.
    pub async fn drain(self, stream: usize, pipe: OwnedFd) -> std::io::Result<()> {
        let mut pipe = pipe::Receiver::from_owned_fd(pipe)?;
        let mut chunk = vec![0; 64 << 10];
        loop {
            match pipe.read(&mut chunk).await? {
                0 => return Ok(()),
                length => {
                    self.progress.send_if_modified(|it| it.logs[stream].push(&chunk[..length]))
                }
            };
            // A job that floods its pipe gets no more than its turn.
            tokio::task::yield_now().await;
        }
    }
}
