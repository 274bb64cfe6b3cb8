//! Follows a job for one client, from wherever that client has read to.

use std::sync::Arc;

use stillmade_protocol::{
    ExecutionId,
    worker::{Error, Job, Update},
};
use stillmade_store::Store;
use tokio::sync::watch;

use crate::{engine::Engine, handle::Progress, transactions::results::ended_job};

pub struct Follower {
    execution: ExecutionId,
    store: Arc<Store>,
    /// This is `None` once the job has ended.
    progress: Option<watch::Receiver<Progress>>,
    /// How much of each log has been handed out.
    positions: [usize; 2],
}

impl Engine {
    pub fn follow(&self, execution: ExecutionId) -> Follower {
        let mut progress =
            self.table.lock().jobs.get(&execution).map(|it| it.handle.progress.subscribe());
        progress.iter_mut().for_each(watch::Receiver::mark_changed);
        Follower { execution, store: self.store.clone(), progress, positions: [0; 2] }
    }
}

impl Follower {
    /// The first call returns at once, and later ones wait for news. The last update has the result.
    pub async fn next(&mut self) -> Result<Update, Error> {
        let execution = self.execution;
        if let Some(receiver) = &mut self.progress
            && receiver.changed().await.is_ok()
        {
            let Progress { state, stage, frames, logs, .. } = &*receiver.borrow_and_update();
            let job = Job {
                execution,
                state: *state,
                stage: stage.map(String::from),
                progress: *frames,
                result: None,
                superseded: None,
            };
            let [stdout, stderr] =
                unread(&mut self.positions, logs.each_ref().map(|log| log.head()));
            return Ok(Update { job, stdout, stderr });
        }
        let job = self.store.query(move |records| ended_job(records, execution)).await?;
        let end = &job.result.as_ref().expect("the job has ended").conclusion;
        let [stdout, stderr] = unread(&mut self.positions, [&end.stdout.text, &end.stderr.text]);
        Ok(Update { job, stdout, stderr })
    }

    pub async fn end(mut self) -> Result<Job, Error> {
        self.wait().await;
        Ok(self.next().await?.job)
    }

    /// Returns once [`Self::next`] has something to return at once.
    pub async fn wait_for_news(&mut self) {
        if let Some(receiver) = &mut self.progress
            && receiver.changed().await.is_ok()
        {
            receiver.mark_changed();
        }
    }

    /// Returns once the job has ended.
    pub async fn wait(&mut self) {
        if let Some(mut receiver) = self.progress.take() {
            while receiver.changed().await.is_ok() {}
        }
    }
}

fn unread(positions: &mut [usize; 2], texts: [&str; 2]) -> [Option<String>; 2] {
    [0, 1].map(|stream| {
        let start = std::mem::replace(&mut positions[stream], texts[stream].len());
        texts[stream].get(start..).filter(|text| !text.is_empty()).map(String::from)
    })
}
