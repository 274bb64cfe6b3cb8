//! Performs the actions that `step` chooses, and stores the candidate after each one.

use jiff::Timestamp;
use stillmade_protocol::{
    Name, journal,
    worker::{Error, Turn},
};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::{
    active::ActiveCandidate,
    attempt, candidate,
    cause::{AuthoringCause::MissingRuntime, Stage, TurnError, draining},
    check,
    client::Client,
    record::CandidateRecord,
    review::Reviewer,
    setup, spend,
    step::{Action, Event, next_action, step},
    turn,
};

/// An approved runtime to install, and the channel that receives the result.
pub type Installation = (Name, oneshot::Sender<Result<(), Error>>);

pub struct Driver {
    pub client: Client,
    pub reviewer: Reviewer,
    pub installs: mpsc::UnboundedSender<Installation>,
    /// Held from the reservation of a turn until its outcome is stored.
    pub turn_lock: Mutex<()>,
}

impl Driver {
    /// Returns once the candidate is admitted or left as a draft.
    pub async fn drive(&self, active: &ActiveCandidate) {
        let Err(error) = self.run(active).await else { return };
        let mut record = active.get();
        step(&mut record, Event::WorkerFailed(error.to_string()), Timestamp::now());
        if let Err(error) = active.commit(&self.client, record.clone()).await {
            let (message_id, id) = (journal::WORKER_FAULT, record.summary.candidate);
            tracing::error!(message_id, "Cannot store candidate {id}: {error}");
            active.publish(record);
        }
    }

    async fn run(&self, active: &ActiveCandidate) -> Result<(), Error> {
        let client = &self.client;
        let mut runtime_news = client.engine.runtime_news.subscribe();
        let mut action = next_action(&active.get());
        loop {
            let (record, event) = match action {
                Action::Finish => return Ok(()),
                Action::AskModel => {
                    action = self.ask_model(active).await?;
                    continue;
                }
                Action::ReadReply(text) => check::read_reply(client, active.get(), text).await?,
                Action::CheckPlan => check::check_plan(client, active.get()).await?,
                Action::FindRuntime => {
                    runtime_news.mark_unchanged();
                    active.unless_stopped(setup::find_runtime(client, active.get())).await?
                }
                Action::AwaitRuntime => {
                    let wait = async {
                        let _ = runtime_news.changed().await;
                        setup::find_runtime(client, active.get()).await
                    };
                    active.unless_stopped(wait).await?
                }
                Action::InstallRuntime(name) => active.unless_stopped(self.install(name)).await?,
                Action::Attempt(runtime) => {
                    let attempt = attempt::run(client, &self.reviewer, active, runtime);
                    active.unless_stopped(attempt).await?
                }
                Action::GiveUp(lacks) => (active.get(), Event::GaveUp(lacks)),
            };
            action = self.advance(active, record, event).await?;
        }
    }

    async fn advance(
        &self,
        active: &ActiveCandidate,
        mut record: CandidateRecord,
        event: Event,
    ) -> Result<Action, Error> {
        let missing = record.summary.missing.clone();
        let action = step(&mut record, event, Timestamp::now());
        // A candidate that keeps waiting for the same thing needs no write, even on a full disk.
        if action == Action::AwaitRuntime && record.summary.missing == missing {
            return Ok(action);
        }
        active.commit(&self.client, record).await.map(|()| action)
    }

    /// A stop never interrupts a turn that has begun, because the turn's cost would be unknown.
    async fn ask_model(&self, active: &ActiveCandidate) -> Result<Action, Error> {
        // The ledger allows one open turn, so other candidates wait here instead of being refused.
        let _turn_lock = tokio::select! {
            biased;
            () = active.stopped() => return self.advance(active, active.get(), Event::Stopped).await,
            guard = self.turn_lock.lock() => guard,
        };
        let taken = match self.client.engine.is_draining() {
            true => Err(draining().into()),
            false => turn::take(&self.client, active).await,
        };
        let (turn, outcome, note) = match taken {
            Ok(taken) => taken,
            Err(TurnError::Worker(error)) => return Err(error),
            Err(TurnError::Lacking(lack)) => {
                return self.advance(active, active.get(), Event::Blocked(vec![lack])).await;
            }
        };
        let (mut record, now) = (active.get(), Timestamp::now());
        let turn = Turn { reason: outcome.blocker(&record).map(|it| it.detail), ..turn };
        record.note(now, Stage::Conversation, note);
        let action = step(&mut record, Event::TurnEnded(outcome), now);
        let stored = self.client.store(move |store| {
            // One transaction stores both, so that a paid reply is never lost. The expense is
            // committed even if the candidate cannot be stored because its project is gone.
            let (content, mut stored) = (candidate::pin(store, &record), Ok(()));
            store.write(|records| {
                records.turns().put(&turn)?;
                stored = content.and_then(|content| candidate::put(records, &record, &content));
                Ok::<_, Error>(())
            })?;
            spend::log_turn(&turn);
            stored.map(|()| record)
        });
        active.publish(stored.await?);
        Ok(action)
    }

    async fn install(&self, name: Name) -> Result<Event, Error> {
        let (reply, result) = oneshot::channel();
        let _ = self.installs.send((name.clone(), reply));
        Ok(match result.await.expect("the daemon answers every installation") {
            Ok(()) => Event::RuntimeInstalled,
            Err(error) => Event::RuntimeUnavailable(
                MissingRuntime.lack(format!("the runtime {name} could not be installed: {error}")),
            ),
        })
    }
}
