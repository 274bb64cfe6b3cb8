//! The calls that the daemon makes: on candidates, reviews, grants and the spending ledger.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use stillmade_engine::Engine;
use stillmade_jobs::Installer;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    CandidateId, Digest, GrantId, TurnId,
    admin::{SettleTurn, Spend},
    journal, json, threads,
    worker::{
        self, Author, AuthoringGrant, Baseline, Candidate, CandidateDetails, CandidateState,
        CreateAuthoringGrant, Error, Party, ResumeCandidate, Review, SealOriginal, Turn, TurnState,
    },
};
use stillmade_session::Sessions;
use stillmade_store::Records;
use tokio::sync::{self, watch};
use tracing::{Instrument, info_span};

use crate::{
    active::ActiveCandidate,
    candidate,
    cause::{AuthoringCause::*, unsettled},
    client::JobClient,
    driver::CandidateDriver,
    original,
    provider::{self, Provider},
    record::{CandidateRecord, ResumePoint},
    review::{OnGate, Reviewer},
    spend,
    step::{Action, StepEvent, step},
    test_project,
};

const MAX_ACTIVE: usize = 64;

pub struct Authoring {
    client: JobClient,
    driver: CandidateDriver,
    active: Mutex<HashMap<CandidateId, Arc<ActiveCandidate>>>,
    /// Held from the check that a candidate may start until the candidate is in `active`.
    start_lock: sync::Mutex<()>,
}

impl Authoring {
    pub async fn start(
        engine: Arc<Engine>,
        sessions: Arc<Sessions>,
        config: Arc<Config>,
        installer: Arc<Installer>,
    ) -> Arc<Self> {
        let client = JobClient { store: engine.store.clone(), engine, sessions, config };
        let (active, start_lock, turn_lock) = Default::default();
        let reviewer = Reviewer::new(client.clone());
        let driver = CandidateDriver { client: client.clone(), reviewer, installer, turn_lock };
        let authoring = Arc::new(Self { client, driver, active, start_lock });
        // The worker must start even on a full disk, so that the admin can make room.
        if let Err(error) = authoring.recover().await {
            let message_id = journal::WORKER_FAULT;
            tracing::error!(message_id, "Cannot settle what authoring had under way: {error}");
        }
        authoring
    }

    /// Settles the turns, reviews and candidates that an earlier broker or a backup left unfinished.
    pub async fn recover(self: &Arc<Self>) -> Result<(), Error> {
        let _start_lock = self.start_lock.lock().await;
        if let Ok(_turn_lock) = self.driver.turn_lock.try_lock() {
            self.write(spend::mark_reserved_unknown).await?.iter().for_each(spend::log_turn);
        }
        if self.active.lock().is_empty()
            && let Ok(_review_lock) = self.driver.reviewer.lock.try_lock()
        {
            test_project::delete_leftovers(&self.client).await?;
        }
        let store = &self.client.store;
        for id in store.query(|records| records.candidates().unended()).await? {
            if self.active.lock().contains_key(&id) {
                continue;
            }
            let mut record = self.record(id).await?;
            let open_turns = store.query(|records| records.turns().unsettled()).await?;
            let own_turns = open_turns.iter().filter(|it| it.candidate == id).map(|it| it.turn);
            let event = StepEvent::Restarted { unsettled_turns: own_turns.collect() };
            match step(&mut record, event, Timestamp::now()) {
                Action::Finish => candidate::log(&candidate::save(&self.client, record).await?),
                _ => self.spawn_driver(record),
            }
        }
        Ok(())
    }

    /// Waits for the turn that is under way, because a restart would leave its cost unknown.
    /// Returns the number of turns that are still under way after `patience`.
    pub async fn await_turn(&self, patience: Duration) -> usize {
        tokio::time::timeout(patience, self.driver.turn_lock.lock()).await.is_err().into()
    }

    pub async fn provider(&self, probe: bool) -> worker::Provider {
        let config = self.client.config.clone();
        let obstacle = threads::run(move || match Provider::new(&config.authoring) {
            Ok(provider) if probe => provider.probe().err().map(|it| it.detail),
            unprobed => unprobed.err().map(|it| it.to_string()),
        });
        let (obstacle, settings) = (obstacle.await, &self.client.config.authoring);
        let open_turns = self.client.store.query(|records| records.turns().unsettled()).await;
        let unknown = open_turns.iter().flatten().find(|it| it.state == TurnState::Unknown);
        worker::Provider {
            enabled: settings.enabled,
            model: settings.model().unwrap_or_default().into(),
            endpoint: settings.endpoint().into(),
            obstacle: obstacle.or(unknown.map(|it| unsettled(it.turn))),
            notice: provider::shut_down_notice(settings),
        }
    }

    pub async fn create_grant(&self, grant: CreateAuthoringGrant) -> Result<AuthoringGrant, Error> {
        let grant = self.write(|records| spend::create_grant(records, grant)).await?;
        spend::log_grant(&grant);
        self.client.engine.watch_expiry(grant.grant, grant.expires_at);
        Ok(grant)
    }

    pub async fn revoke_grant(&self, id: GrantId) -> Result<AuthoringGrant, Error> {
        self.write(move |records| spend::revoke_grant(records, id)).await.inspect(spend::log_grant)
    }

    pub async fn spend(&self, before: Option<TurnId>) -> Result<Spend, Error> {
        let config = self.client.config.clone();
        self.client.store.query(move |it| spend::report(it, &config.authoring, before)).await
    }

    pub async fn settle(&self, request: SettleTurn) -> Result<Turn, Error> {
        // If no turn is under way, a turn that is still reserved had an outcome that was not stored.
        let turn_lock = self.driver.turn_lock.try_lock();
        let is_idle = turn_lock.is_ok();
        let settled = self.write(move |records| {
            is_idle.then(|| spend::mark_reserved_unknown(records)).transpose()?;
            spend::settle(records, request.turn, request.expense_micros)
        });
        settled.await.inspect(spend::log_turn)
    }

    /// `parameters` is `author` as it was sent. A repeated call must have the same digest.
    pub async fn author(
        self: &Arc<Self>,
        author: Author,
        parameters: String,
    ) -> Result<CandidateDetails, Error> {
        let digest =
            move || json::decode(&parameters).map(|it: Value| stillmade_receipt::digest(&it));
        let request = threads::run(digest).await?;
        let (_start_lock, client) = (self.start_lock.lock().await, &self.client);
        if let Some(id) = author.request_id.clone()
            && let Some::<CandidateRecord>(earlier) =
                client.store.query(move |records| records.candidates().by_request(&id)).await?
        {
            let id = earlier.summary.candidate;
            if earlier.request == request {
                return self.get(id).await;
            }
            let reason =
                format!("the request ID belongs to candidate {id}, which had other parameters");
            return Err(RequestConflict.refuse(reason));
        }
        let config = client.config.clone();
        let record =
            client.store.with_source(move |it| candidate::create(it, &config, author, request));
        self.activate(record.await?).await
    }

    pub async fn resume(
        self: &Arc<Self>,
        ResumeCandidate { candidate: id, provisions }: ResumeCandidate,
    ) -> Result<CandidateDetails, Error> {
        let _start_lock = self.start_lock.lock().await;
        let record = self.record(id).await?;
        if record.summary.state == CandidateState::Running && self.active.lock().contains_key(&id) {
            return Err(InProgress.refuse(format!("candidate {id} is running")));
        }
        let record = self.client.store.with(|store| candidate::supply(store, record, provisions));
        self.activate(record.await?).await
    }

    /// The caller must hold `start_lock`.
    async fn activate(
        self: &Arc<Self>,
        record: CandidateRecord,
    ) -> Result<CandidateDetails, Error> {
        let Candidate { candidate: id, ref account, .. } = record.summary;
        if matches!(record.progress.next, ResumePoint::Ask | ResumePoint::AskShorter) {
            let (config, grant) = (self.client.config.clone(), record.provisions.grant);
            threads::run(move || Provider::new(&config.authoring)).await?;
            self.client.store.query(move |records| spend::valid_grant(records, grant)).await?;
        }
        let mut others = self.active.lock().clone();
        others.remove(&id);
        for other in others.values() {
            let CandidateRecord { summary, identity, .. } = &*other.record.borrow();
            let Candidate { candidate: other, state, .. } = summary;
            let is_same_account = account.is_some() && summary.account == *account;
            if is_same_account && identity.is_same(&record.identity) && !state.has_ended() {
                let holder = format!("the account has candidate {other} for this source");
                return Err(InProgress.refuse(format!("{holder}, which is {state}")));
            }
        }
        if others.len() >= MAX_ACTIVE {
            let reason = format!("{MAX_ACTIVE} candidates are running or waiting");
            return Err(Error::Busy { reason });
        }
        self.stop_driver(id).await;
        let record = candidate::save(&self.client, record).await?;
        candidate::log(&record);
        self.spawn_driver(record);
        self.get(id).await
    }

    pub async fn get(&self, id: CandidateId) -> Result<CandidateDetails, Error> {
        let record = self.record(id).await?;
        self.client.store.query(|records| candidate::details(records, record)).await
    }

    /// Returns a channel that signals each change of a running or waiting candidate.
    pub fn news(&self, id: CandidateId) -> Option<watch::Receiver<impl Sized + use<>>> {
        self.active.lock().get(&id).map(|it| it.record.subscribe())
    }

    pub async fn list(&self, before: Option<CandidateId>) -> Result<Vec<Candidate>, Error> {
        let stored = self.client.store.query(move |it| it.candidates().list(before)).await?;
        let active = self.active.lock();
        let latest = |stored: Candidate| {
            active.get(&stored.candidate).map_or(stored, |it| it.record.borrow().summary.clone())
        };
        Ok(stored.into_iter().map(latest).collect())
    }

    pub async fn stop(&self, id: CandidateId) -> Result<CandidateDetails, Error> {
        self.stop_driver(id).await;
        self.get(id).await
    }

    pub async fn delete(&self, id: CandidateId) -> Result<(), Error> {
        let _start_lock = self.start_lock.lock().await;
        if !self.record(id).await?.summary.state.has_ended() && self.active.lock().contains_key(&id)
        {
            return Err(InProgress.refuse(format!("candidate {id} has not ended; stop it first")));
        }
        self.write(move |records| Ok(records.candidates().delete(id)?)).await
    }

    pub async fn review(
        &self,
        package: Digest,
        baseline: Option<Baseline>,
        on_gate: OnGate<'_>,
    ) -> Result<Review, Error> {
        self.driver.reviewer.review(package, baseline.map(|it| (it, Party::Person)), on_gate).await
    }

    pub async fn seal_original(&self, request: SealOriginal) -> Result<Digest, Error> {
        self.client
            .store
            .with_source(|store| original::package::seal_for_person(store, request))
            .await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Records) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.client.store.with(|store| store.write(work)).await
    }

    fn spawn_driver(self: &Arc<Self>, record: CandidateRecord) {
        let (id, this) = (record.summary.candidate, self.clone());
        let active = Arc::new(ActiveCandidate::new(record));
        self.active.lock().insert(id, active.clone());
        let task = async move {
            this.driver.drive(&active).await;
            this.active.lock().remove(&id);
        };
        tokio::spawn(task.instrument(info_span!("candidate", stillmade_candidate = %id)));
    }

    /// Returns once the candidate's driver has ended, which closes the channel of its record.
    async fn stop_driver(&self, id: CandidateId) {
        let news =
            self.active.lock().get(&id).inspect(|it| it.stop()).map(|it| it.record.subscribe());
        if let Some(mut news) = news {
            while news.changed().await.is_ok() {}
        }
    }

    async fn record(&self, id: CandidateId) -> Result<CandidateRecord, Error> {
        let active = self.active.lock().get(&id).map(|it| it.get());
        match active {
            Some(record) => Ok(record),
            None => self.client.store.query(move |records| candidate::load(records, id)).await,
        }
    }
}
