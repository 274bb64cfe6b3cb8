//! Performs the actions that `step` chooses, and stores the candidate after each one.

use std::sync::Arc;

use jiff::Timestamp;
use stillmade_jobs::Installer;
use stillmade_protocol::{
    Name, journal,
    worker::{Error, Turn},
};
use stillmade_store::Store;
use tokio::sync::Mutex;

use crate::{
    active::ActiveCandidate,
    attempt, candidate,
    cause::{AuthoringCause::MissingRuntime, Stage},
    check,
    client::{JobClient, uninterrupted},
    record::CandidateRecord,
    review::Reviewer,
    setup, spend,
    step::{Action, StepEvent, next_action, step},
    survey, turn,
};

pub struct CandidateDriver {
    pub client: JobClient,
    pub reviewer: Reviewer,
    pub installer: Arc<Installer>,
    /// Held from the reservation of a turn until its outcome is stored.
    pub turn_lock: Mutex<()>,
}

impl CandidateDriver {
    /// Returns once the candidate is admitted or left as a draft. Any error leaves a draft.
    pub async fn drive(&self, active: &ActiveCandidate) {
        let Err(error) = self.run(active).await else { return };
        let mut record = active.get();
        step(&mut record, error.into(), Timestamp::now());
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
                Action::Survey => active.unless_stopped(survey::run(client, active)).await?,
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
                Action::GiveUp(blockers) => (active.get(), StepEvent::GaveUp(blockers)),
            };
            action = self.advance(active, record, event).await?;
        }
    }

    async fn advance(
        &self,
        active: &ActiveCandidate,
        mut record: CandidateRecord,
        event: StepEvent,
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
            () = active.stopped() => {
                return self.advance(active, active.get(), StepEvent::Stopped).await;
            }
            guard = self.turn_lock.lock() => guard,
        };
        let (turn, outcome, note) = turn::take(&self.client, active).await?;
        let (mut record, now) = (active.get(), Timestamp::now());
        let turn = Turn { reason: outcome.blocker(&record).map(|it| it.detail), ..turn };
        record.note(now, Stage::Conversation, note);
        let action = step(&mut record, StepEvent::TurnEnded(outcome), now);
        let save = move |store: &Store| store_turn(store, &turn, &record).map(|()| record);
        active.publish(self.client.store.with(save).await?);
        Ok(action)
    }

    /// The install goes on if the candidate is stopped, so that no runtime is left half installed.
    async fn install(&self, name: Name) -> Result<StepEvent, Error> {
        let (installer, runtime) = (self.installer.clone(), name.clone());
        let install = uninterrupted(async move { installer.install_approved(runtime).await });
        let Err(error) = install.await else {
            return Ok(StepEvent::RuntimeInstalled);
        };
        let detail = format!("the runtime {name} could not be installed: {error}");
        Ok(StepEvent::RuntimeUnavailable(MissingRuntime.because(detail)))
    }
}

/// One transaction stores both the turn and the candidate, so that a paid reply is never lost. The
/// expense is committed even if the candidate cannot be stored because its project is gone.
fn store_turn(store: &Store, turn: &Turn, record: &CandidateRecord) -> Result<(), Error> {
    let (content, mut stored) = (candidate::pin(store, record), Ok(()));
    store.write(|records| -> Result<(), Error> {
        records.turns().put(turn)?;
        stored = content.and_then(|content| candidate::put(records, record, &content));
        Ok(())
    })?;
    spend::log_turn(turn);
    stored
}
