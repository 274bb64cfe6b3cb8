//! A candidate that is running or waiting, as its task and its followers share it.

use stillmade_protocol::{journal, worker::Error};
use tokio::sync::watch;
use tracing::info;

use crate::{candidate::Record, desk::Desk};

pub struct Live {
    pub record: watch::Sender<Record>,
    is_stopped: watch::Sender<bool>,
}

impl Live {
    pub fn new(record: Record) -> Self {
        Self { record: watch::Sender::new(record), is_stopped: watch::Sender::new(false) }
    }

    pub fn get(&self) -> Record {
        self.record.borrow().clone()
    }

    /// Followers see it at once. It is stored with the next change.
    pub fn note(&self, stage: &str, text: impl std::fmt::Display) {
        self.record.send_modify(|record| record.note(stage, text));
    }

    /// Nobody sees the change before it is stored.
    pub async fn commit(&self, desk: &Desk, record: Record) -> Result<(), Error> {
        let record = desk.write(|records| record.put(records).map(|()| record)).await?;
        self.publish(record);
        Ok(())
    }

    pub fn publish(&self, record: Record) {
        if self.record.borrow().summary.state != record.summary.state {
            log(&record);
        }
        self.record.send_replace(record);
    }

    pub fn stop(&self) {
        self.is_stopped.send_replace(true);
    }

    /// `None` if the candidate is stopped first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut is_stopped = self.is_stopped.subscribe();
        tokio::select! {
            biased;
            _ = is_stopped.wait_for(|it| *it) => None,
            value = work => Some(value),
        }
    }
}

/// Only the worker's own words: a lack's detail can quote a job.
pub fn log(Record { summary, .. }: &Record) {
    info!(
        message_id = journal::CANDIDATE_CHANGED,
        stillmade_candidate = %summary.candidate,
        stillmade_source = %summary.source,
        stillmade_commit = summary.commit,
        stillmade_project = summary.project.as_ref().map(display),
        stillmade_account = summary.account.as_ref().map(display),
        stillmade_package = summary.package.map(display),
        stillmade_outcome = %summary.state,
        stillmade_cause = summary.missing.last().map(|it| it.cause.as_str()),
        "Candidate {} is now {}",
        summary.candidate,
        summary.state,
    );
}
