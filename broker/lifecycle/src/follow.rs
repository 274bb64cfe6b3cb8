//! One client's view of a job, from wherever it has read to.

use std::sync::Arc;

use stillmade_protocol::{
    ExecutionId,
    worker::{Error, Job, State, Update},
};
use stillmade_store::Store;
use tokio::sync::watch;

use crate::live::Progress;

pub struct Follower {
    execution: ExecutionId,
    store: Arc<Store>,
    /// `None` once the job has ended.
    progress: Option<watch::Receiver<Progress>>,
    /// How much of each log has been handed out.
    positions: [usize; 2],
}

impl Follower {
    pub(crate) fn new(
        execution: ExecutionId,
        store: Arc<Store>,
        mut progress: Option<watch::Receiver<Progress>>,
    ) -> Self {
        progress.iter_mut().for_each(watch::Receiver::mark_changed);
        Self { execution, store, progress, positions: [0; 2] }
    }

    /// The first call returns at once, and later ones wait for news. The last has the result.
    pub async fn next(&mut self) -> Result<Update, Error> {
        let execution = self.execution;
        if let Some(receiver) = &mut self.progress
            && receiver.changed().await.is_ok()
        {
            let Progress { state, stage, logs } = &*receiver.borrow_and_update();
            let job =
                Job { execution, state: *state, stage: stage.map(String::from), result: None };
            let [stdout, stderr] =
                unread(&mut self.positions, logs.each_ref().map(|log| log.head()));
            return Ok(Update { job, stdout, stderr });
        }
        let result = match self.store.with(move |store| store.records.result(execution)).await? {
            Some(Some(result)) => result,
            Some(None) => {
                let reason =
                    "the job's result could not be stored; a restart of the broker settles it";
                return Err(Error::Fault { reason: reason.into() });
            }
            None => return Err(Error::not_found("job", execution)),
        };
        let texts =
            [&result.conclusion.stdout, &result.conclusion.stderr].map(|log| log.text.as_str());
        let [stdout, stderr] = unread(&mut self.positions, texts);
        let job = Job { execution, state: State::Ended, stage: None, result: Some(result) };
        Ok(Update { job, stdout, stderr })
    }

    pub async fn end(mut self) -> Result<Job, Error> {
        if let Some(mut receiver) = self.progress.take() {
            while receiver.changed().await.is_ok() {}
        }
        Ok(self.next().await?.job)
    }
}

fn unread(positions: &mut [usize; 2], texts: [&str; 2]) -> [Option<String>; 2] {
    [0, 1].map(|stream| {
        let start = std::mem::replace(&mut positions[stream], texts[stream].len());
        texts[stream].get(start..).filter(|text| !text.is_empty()).map(String::from)
    })
}
