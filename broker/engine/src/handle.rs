//! What an unfinished job's driver shares with the clients that follow or stop the job.
//!
//! The driver overwrites one value and each follower reads it at its own pace, so a slow client
//! holds up nothing and costs no memory.

use std::{mem, os::fd::OwnedFd, sync::Arc};

use stillmade_domain::JobError;
use stillmade_protocol::worker::{Checkpointed, Failure, Frames, Log, State};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    sync::{Notify, mpsc, oneshot, watch},
};

use crate::{log::LogBuffer, progress::ProgressReader};

/// Where the answer to one request for a checkpoint goes.
pub type CheckpointRequest = oneshot::Sender<Result<Checkpointed, Failure>>;
pub type CheckpointRequests = mpsc::UnboundedReceiver<CheckpointRequest>;

pub struct Progress {
    pub state: State,
    pub stage: Option<&'static str>,
    pub frames: Option<Frames>,
    /// Standard output, then standard error.
    pub logs: [LogBuffer; 2],
    progress_readers: [ProgressReader; 2],
    /// Whether each line of standard output stands for one frame, as in a render.
    counts_lines: bool,
    /// This channel is open from when the run's commands start until they end.
    checkpoints: Option<mpsc::UnboundedSender<CheckpointRequest>>,
    /// While a session is exporting, the export's job gets a copy of what the session logs.
    mirror: Option<watch::Sender<Progress>>,
}

#[derive(Clone)]
pub struct JobHandle {
    pub progress: watch::Sender<Progress>,
    /// The queue notifies this when it gives the job a slot.
    pub has_slot: Arc<Notify>,
    halted: watch::Sender<Option<JobError>>,
}

pub struct LogMirror<'a>(&'a JobHandle);

impl Drop for LogMirror<'_> {
    fn drop(&mut self) {
        self.0.set_mirror(None);
    }
}

impl Progress {
    pub fn to_logs(&self) -> [Log; 2] {
        self.logs.each_ref().map(LogBuffer::to_log)
    }

    /// Returns whether a follower has anything new to see.
    fn append_log(&mut self, stream: usize, bytes: &[u8]) -> bool {
        let before = self.frames;
        if !self.counts_lines {
            self.frames = self.progress_readers[stream].push(bytes).or(before);
        } else if let Some(Frames { done, total }) = self.frames.as_mut().filter(|_| stream == 0) {
            *done = (*done + bytes.iter().filter(|it| **it == b'\n').count() as u64).min(*total);
        }
        self.logs[stream].push(bytes) || self.frames != before
    }
}

impl JobHandle {
    pub fn new(state: State) -> Self {
        let (stage, frames, logs, progress_readers, counts_lines, checkpoints, mirror) =
            Default::default();
        let progress = Progress {
            state,
            stage,
            frames,
            logs,
            progress_readers,
            counts_lines,
            checkpoints,
            mirror,
        };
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

    /// From now on, each line of the job's standard output counts as one more frame.
    pub fn count_frames(&self, total: u64) {
        let frames = Some(Frames { done: 0, total });
        self.progress.send_modify(|it| (it.frames, it.counts_lines) = (frames, true));
    }

    pub fn set_progress(&self, frames: Option<Frames>) {
        self.progress.send_if_modified(|it| mem::replace(&mut it.frames, frames) != frames);
    }

    pub fn accept_checkpoints(&self) -> CheckpointRequests {
        let (inbox, requests) = mpsc::unbounded_channel();
        // Followers are not woken, because nothing has changed for them.
        self.progress.send_if_modified(|progress| {
            progress.checkpoints = Some(inbox);
            false
        });
        requests
    }

    /// If the job's commands are not running, the request is dropped, which closes its channel.
    pub fn request_checkpoint(&self, request: CheckpointRequest) {
        if let Some(inbox) = &self.progress.borrow().checkpoints {
            let _ = inbox.send(request);
        }
    }

    /// Copies this job's output to an export's logs, until the returned guard is dropped.
    pub fn mirror_logs_to(&self, export: &Self) -> LogMirror<'_> {
        self.set_mirror(Some(export));
        LogMirror(self)
    }

    fn set_mirror(&self, export: Option<&Self>) {
        self.progress.send_if_modified(|progress| {
            progress.mirror = export.map(|export| export.progress.clone());
            false
        });
    }

    /// Tells the job to stop. If the job has been halted already, the first reason stands.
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

    /// Reads one of the job's pipes to its end, so that the job never blocks on a write.
    pub async fn read_log(self, stream: usize, pipe: OwnedFd) -> std::io::Result<()> {
        let mut pipe = pipe::Receiver::from_owned_fd(pipe)?;
        let mut chunk = vec![0; 64 << 10];
        loop {
            match pipe.read(&mut chunk).await? {
                0 => return Ok(()),
                length => {
                    let log = |it: &mut Progress| it.append_log(stream, &chunk[..length]);
                    self.progress.send_if_modified(log);
                    self.progress
                        .borrow()
                        .mirror
                        .as_ref()
                        .map(|mirror| mirror.send_if_modified(log))
                }
            };
            // Yielding keeps a job that floods its pipe from delaying other tasks.
            tokio::task::yield_now().await;
        }
    }
}
