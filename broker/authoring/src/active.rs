//! A running or waiting candidate, shared between its driver and the callers that follow it.

use std::fmt::Display;

use jiff::Timestamp;
use stillmade_protocol::worker::Error;
use tokio::sync::watch;

use crate::{candidate, cause::Stage, client::JobClient, record::CandidateRecord, step::StepEvent};

pub struct ActiveCandidate {
    pub record: watch::Sender<CandidateRecord>,
    is_stopped: watch::Sender<bool>,
}

impl ActiveCandidate {
    pub fn new(record: CandidateRecord) -> Self {
        Self { record: watch::Sender::new(record), is_stopped: watch::Sender::new(false) }
    }

    pub fn get(&self) -> CandidateRecord {
        self.record.borrow().clone()
    }

    /// Followers see the note at once, but the note is stored only with the next commit.
    pub fn note(&self, stage: Stage, text: impl Display) {
        self.record.send_modify(|record| record.note(Timestamp::now(), stage, text));
    }

    /// Stores the record first, so that no follower sees a state that a crash could undo.
    pub async fn commit(&self, client: &JobClient, record: CandidateRecord) -> Result<(), Error> {
        self.publish(candidate::save(client, record).await?);
        Ok(())
    }

    pub fn publish(&self, record: CandidateRecord) {
        if self.record.borrow().summary.state != record.summary.state {
            candidate::log(&record);
        }
        self.record.send_replace(record);
    }

    pub fn stop(&self) {
        self.is_stopped.send_replace(true);
    }

    pub async fn stopped(&self) {
        let _ = self.is_stopped.subscribe().wait_for(|it| *it).await;
    }

    /// Returns the event that ends `action`, and the record as `action` has left it. A stop drops
    /// `action`, which cancels its jobs.
    pub async fn unless_stopped(
        &self,
        action: impl Future<Output = Result<StepEvent, Error>>,
    ) -> Result<(CandidateRecord, StepEvent), Error> {
        let event = tokio::select! {
            biased;
            () = self.stopped() => StepEvent::Stopped,
            event = action => event?,
        };
        Ok((self.get(), event))
    }
}
