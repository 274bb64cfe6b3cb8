//! From a source to an admitted package.
//!
//! `drive` takes a candidate through its steps: a `turn` with the model, the `check` of a plan, and an
//! `attempt` at it, which ends in the `review`. `spend` is the ledger, and `provider` alone holds the key.

mod attempt;
mod bench;
mod candidate;
mod check;
mod conversation;
mod desk;
mod drive;
mod live;
mod pattern;
pub mod plan;
mod provider;
mod review;
mod setup;
mod spend;
mod trial;
mod turn;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use stillmade_engine::Engine;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    CandidateId, Digest, GrantId, Name, TurnId,
    admin::{SettleTurn, Spend},
    worker::{
        self, Author, AuthoringGrant, Baseline, Candidate, CandidateDetails, CandidateState,
        CreateAuthoringGrant, Error, Lack, ResumeCandidate, Review, Turn,
    },
};
use stillmade_session::Sessions;
use tokio::sync::{self, mpsc, oneshot, watch};
use tracing::{Instrument, info_span};

pub use crate::conversation::reply::Reply;
use crate::{
    candidate::{Next, Record, refusal},
    desk::Desk,
    live::Live,
    provider::Provider,
};

/// Those that run or wait.
const MAX_LIVE: usize = 64;
const MAX_REVIEWS: usize = 2 * MAX_LIVE;

/// An approved runtime to install, and where to say how that went.
pub type Installation = (Name, oneshot::Sender<Result<(), Error>>);

pub struct Authoring {
    desk: Desk,
    installs: mpsc::UnboundedSender<Installation>,
    live: Mutex<HashMap<CandidateId, Arc<Live>>>,
    /// Held from the look at a candidate until it is live.
    starting: sync::Mutex<()>,
    /// Held from a turn's reservation until its outcome is recorded.
    dispatching: sync::Mutex<()>,
    reviewing: sync::Mutex<()>,
    /// A permit for each review that runs or waits.
    review_queue: sync::Semaphore,
}

impl Authoring {
    pub async fn start(
        engine: Arc<Engine>,
        sessions: Arc<Sessions>,
        config: Arc<Config>,
        installs: mpsc::UnboundedSender<Installation>,
    ) -> Arc<Self> {
        let (live, starting, dispatching, reviewing) = Default::default();
        let authoring = Arc::new(Self {
            desk: Desk { engine, sessions, config },
            installs,
            live,
            starting,
            dispatching,
            reviewing,
            review_queue: sync::Semaphore::new(MAX_REVIEWS),
        });
        // On a full disk the worker must still start, so that room can be made.
        if let Err(error) = authoring.recover().await {
            tracing::error!(
                message_id = stillmade_protocol::journal::WORKER_FAULT,
                "Cannot settle what authoring had under way: {error}"
            );
        }
        authoring
    }

    /// Settles what an earlier broker or a backup has left. Only waiting goes on by itself.
    pub async fn recover(self: &Arc<Self>) -> Result<(), Error> {
        let _turn = self.starting.lock().await;
        if let Ok(_none_under_way) = self.dispatching.try_lock() {
            self.desk.write(spend::doubt_reserved).await?.iter().for_each(spend::log);
        }
        if self.live().is_empty()
            && let Ok(_none_under_way) = self.reviewing.try_lock()
        {
            bench::sweep(&self.desk).await?;
        }
        for id in self.desk.read(|records| Ok(records.unended_candidates()?)).await? {
            if self.live().contains_key(&id) {
                continue;
            }
            let (mut record, doubts) = self
                .desk
                .read(move |records| Ok((Record::load(records, id)?, records.open_turns()?)))
                .await?;
            if record.summary.state == CandidateState::Waiting {
                self.launch(record);
                continue;
            }
            let doubts = doubts
                .into_iter()
                .filter(|it| it.candidate == id)
                .map(|it| spend::unsettled(it.turn));
            let cut =
                Lack::new("interrupted", "the broker stopped while it ran, and it can be resumed");
            record.leave_as_draft([cut].into_iter().chain(doubts).collect());
            live::log(&self.desk.write(|records| record.put(records).map(|()| record)).await?);
        }
        Ok(())
    }

    pub async fn provider(&self, probe: bool) -> worker::Provider {
        let config = self.desk.config.clone();
        self.desk
            .store(move |store| {
                let settings = &config.authoring;
                let checked =
                    Provider::new(settings).and_then(|it| if probe { it.probe() } else { Ok(()) });
                let doubt = store
                    .read(|it| it.open_turns())
                    .into_iter()
                    .flatten()
                    .find(|it| it.state == worker::TurnState::Unknown);
                worker::Provider {
                    enabled: settings.enabled,
                    model: settings.model().unwrap_or_default().into(),
                    endpoint: settings.endpoint().into(),
                    obstacle: checked
                        .err()
                        .or(doubt.map(|it| spend::unsettled(it.turn)))
                        .map(|it| it.detail),
                    notice: provider::shut_down_notice(settings),
                }
            })
            .await
    }

    pub async fn create_grant(
        &self,
        request: CreateAuthoringGrant,
    ) -> Result<AuthoringGrant, Error> {
        self.desk
            .write(|records| spend::create_grant(records, request))
            .await
            .inspect(spend::log_grant)
    }

    pub async fn revoke_grant(&self, id: GrantId) -> Result<AuthoringGrant, Error> {
        self.desk
            .write(move |records| spend::revoke_grant(records, id))
            .await
            .inspect(spend::log_grant)
    }

    pub async fn spend(&self, before: Option<TurnId>) -> Result<Spend, Error> {
        let config = self.desk.config.clone();
        self.desk.read(move |records| spend::report(records, &config.authoring, before)).await
    }

    pub async fn settle(
        &self,
        SettleTurn { turn, expense_micros }: SettleTurn,
    ) -> Result<Turn, Error> {
        // With no dispatch under way, a reservation is one whose outcome could not be stored.
        let idle = self.dispatching.try_lock();
        let is_idle = idle.is_ok();
        let settle = move |records: &stillmade_store::Records| {
            is_idle.then(|| spend::doubt_reserved(records)).transpose()?;
            spend::settle(records, turn, expense_micros)
        };
        self.desk.write(settle).await.inspect(spend::log)
    }

    /// `request` is the digest of the parameters as they were sent.
    pub async fn author(
        self: &Arc<Self>,
        author: Author,
        request: Digest,
    ) -> Result<CandidateDetails, Error> {
        let _turn = self.starting.lock().await;
        if let Some(id) = author.request_id.clone()
            && let Some(earlier) = self
                .desk
                .read(move |records| Ok(records.requested_candidate::<Record>(&id)?))
                .await?
        {
            let id = earlier.summary.candidate;
            return match earlier.request == request {
                true => self.get(id).await,
                false => Err(Error::authoring(
                    "request-conflict",
                    format!("the request ID belongs to candidate {id}, which had other parameters"),
                )),
            };
        }
        let budget = self.desk.config.authoring.source_bytes();
        let record =
            self.desk.with_source(move |store| Record::new(store, budget, author, request)).await?;
        self.admit(record).await
    }

    pub async fn resume(
        self: &Arc<Self>,
        ResumeCandidate { candidate: id, provisions }: ResumeCandidate,
    ) -> Result<CandidateDetails, Error> {
        let _turn = self.starting.lock().await;
        let mut record = self.record(id).await?;
        if record.summary.state == CandidateState::Running && self.live().contains_key(&id) {
            return Err(Error::authoring("in-progress", format!("candidate {id} is running")));
        }
        let record =
            self.desk.store(|store| record.provide(store, provisions).map(|()| record)).await?;
        self.admit(record).await
    }

    /// The caller has the turn.
    async fn admit(self: &Arc<Self>, record: Record) -> Result<CandidateDetails, Error> {
        let Candidate { candidate: id, ref account, .. } = record.summary;
        if matches!(record.next, Next::Ask | Next::AskShorter) {
            let (config, grant) = (self.desk.config.clone(), record.provisions.grant);
            self.desk
                .read(move |records| {
                    Provider::new(&config.authoring)
                        .and(spend::standing_grant(records, grant)?)
                        .map_err(refusal)
                })
                .await?;
        }
        let others = Vec::from_iter(
            self.live().iter().filter(|(other, _)| **other != id).map(|(_, it)| it.clone()),
        );
        for other in &others {
            let Record { summary, identity, .. } = &*other.record.borrow();
            if account.is_some()
                && summary.account == *account
                && identity.is_same(&record.identity)
                && !summary.state.has_ended()
            {
                return Err(Error::authoring(
                    "in-progress",
                    format!(
                        "the account has candidate {} for this source, which is {}",
                        summary.candidate, summary.state
                    ),
                ));
            }
        }
        if others.len() >= MAX_LIVE {
            return Err(Error::Busy {
                reason: format!("{MAX_LIVE} candidates are running or waiting"),
            });
        }
        self.halt(id).await;
        let record = self.desk.write(|records| record.put(records).map(|()| record)).await?;
        live::log(&record);
        self.launch(record);
        self.get(id).await
    }

    fn launch(self: &Arc<Self>, record: Record) {
        let (id, live, this) =
            (record.summary.candidate, Arc::new(Live::new(record)), self.clone());
        self.live().insert(id, live.clone());
        let task = async move {
            this.drive(&live).await;
            this.live().remove(&id);
        };
        tokio::spawn(task.instrument(info_span!("candidate", stillmade_candidate = %id)));
    }

    pub async fn get(&self, id: CandidateId) -> Result<CandidateDetails, Error> {
        let record = self.record(id).await?;
        self.desk.read(|records| record.details(records)).await
    }

    /// Changes whenever [`Self::get`] may. `None` if the candidate is not live.
    pub fn news(&self, id: CandidateId) -> Option<watch::Receiver<impl Sized + use<>>> {
        self.live().get(&id).map(|it| it.record.subscribe())
    }

    pub async fn list(&self, before: Option<CandidateId>) -> Result<Vec<Candidate>, Error> {
        let stored: Vec<Candidate> =
            self.desk.read(move |records| Ok(records.candidates(before)?)).await?;
        let live = self.live();
        Ok(stored
            .into_iter()
            .map(|it| {
                live.get(&it.candidate).map_or(it, |live| live.record.borrow().summary.clone())
            })
            .collect())
    }

    pub async fn stop(&self, id: CandidateId) -> Result<CandidateDetails, Error> {
        self.halt(id).await;
        self.get(id).await
    }

    pub async fn delete(&self, id: CandidateId) -> Result<(), Error> {
        let _turn = self.starting.lock().await;
        if !self.record(id).await?.summary.state.has_ended() && self.live().contains_key(&id) {
            return Err(Error::authoring(
                "in-progress",
                format!("candidate {id} has not ended; stop it first"),
            ));
        }
        self.desk.write(move |records| Ok(records.delete_candidate(id)?)).await
    }

    pub async fn review(
        &self,
        package: Digest,
        baseline: Option<Baseline>,
        progress: review::Progress<'_>,
    ) -> Result<Review, Error> {
        let full = |_| Error::Busy { reason: format!("{MAX_REVIEWS} reviews are waiting") };
        let _place = self.review_queue.try_acquire().map_err(full)?;
        let _turn = self.reviewing.lock().await;
        review::review(&self.desk, package, baseline, progress).await
    }

    /// Returns once the candidate is not live.
    async fn halt(&self, id: CandidateId) {
        let news = self.live().get(&id).inspect(|live| live.stop()).map(|it| it.record.subscribe());
        if let Some(mut news) = news {
            while news.changed().await.is_ok() {}
        }
    }

    async fn record(&self, id: CandidateId) -> Result<Record, Error> {
        let live = self.live().get(&id).map(|it| it.get());
        match live {
            Some(record) => Ok(record),
            None => self.desk.read(move |records| Record::load(records, id)).await,
        }
    }

    async fn install(&self, name: Name) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.installs.send((name, reply));
        answer.await.expect("the daemon answers each")
    }

    fn live(&self) -> MutexGuard<'_, HashMap<CandidateId, Arc<Live>>> {
        self.live.lock().expect("a panic aborts")
    }
}
