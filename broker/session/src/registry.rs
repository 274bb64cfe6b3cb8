//! The table of this broker's sessions: opening them, finding them, and closing them together.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use stillmade_domain::Cause;
use stillmade_engine::{Engine, Submission};
use stillmade_jobs::SessionPlanner;
use stillmade_policy::{INTERACTIVE, config::Config};
use stillmade_protocol::{
    ExecutionId, Label,
    worker::{self, CreateToken, Error, OpenSession, Permission, PrepareSession, Terms, Token},
};
use tokio::time::{Instant, sleep};

use crate::{
    driver::SessionTask,
    lifetimes::{CloseReason, Lifetimes},
    session::Session,
    shared::SharedState,
};

/// This many ended sessions are remembered, so that their pages can still learn how they ended.
const MAX_ENDED: usize = 256;
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Sessions {
    engine: Arc<Engine>,
    pub(crate) config: Arc<Config>,
    /// Why the broker cannot serve browsers. No session is opened while this is set.
    outage: Option<String>,
    /// The oldest session comes first.
    table: Mutex<Vec<Arc<Session>>>,
    /// Locked while a session is being opened, so that two calls cannot both find a placement free.
    opening: tokio::sync::Mutex<()>,
}

impl Sessions {
    pub fn new(engine: Arc<Engine>, config: Arc<Config>, outage: Option<String>) -> Self {
        Self { engine, config, outage, table: Mutex::default(), opening: Default::default() }
    }

    pub async fn prepare(&self, request: PrepareSession) -> Result<Terms, Error> {
        let PrepareSession { project, placement, draft_only } = request;
        let config = self.config.clone();
        let plan = move |store: &_| {
            SessionPlanner::new(store, config, (project, placement), draft_only, None, None)
        };
        Ok(self.engine.store.with(plan).await?.1.terms())
    }

    /// `hidden` lists paths that the application must not be able to read. Only a review sets it.
    pub async fn open(
        &self,
        request: OpenSession,
        parameters: String,
        hidden: Option<Vec<String>>,
    ) -> Result<ExecutionId, Error> {
        let OpenSession { project, placement, grant, draft_only, ceilings, .. } = request;
        let submission = Submission::new(request.request_id, parameters)?;
        let _opening = self.opening.lock().await;
        if let Some(earlier) = self.engine.find_repeat(&submission).await? {
            return Ok(earlier);
        }
        if let Some(reason) = &self.outage {
            return Err(Cause::SessionsOff.refuse_session(reason));
        }
        if let Some(open) = self.live(|it| it.is_at(&project, &placement)).first() {
            let reason =
                format!("session {} is open in the placement; join it, or close it first", open.id);
            return Err(Cause::SessionOpen.refuse_session(reason));
        }

        let (place, config) = ((project.clone(), placement.clone()), self.config.clone());
        let (planner, plan, granted) = self
            .engine
            .with(move |store| -> Result<_, Error> {
                let (planner, plan) =
                    SessionPlanner::new(store, config, place, draft_only, ceilings, hidden)?;
                // A missing grant is not an error here, because submitting the job refuses it.
                Ok((planner, plan, store.read(|records| records.grants().get(grant))?))
            })
            .await?;
        let (config, expiry) = (&self.config.sessions, granted.as_ref().map(|it| it.expires_at));
        let lifetimes =
            Lifetimes::new(config, request.timeout_seconds, request.idle_seconds, expiry)?;
        let submission = Submission {
            project: Some(project),
            placement: Some(placement),
            actor: Some(request.actor),
            grant: Some(grant),
            revision: request.revision,
            timeout_seconds: Some(lifetimes.wall_seconds()),
            uses_applied: true,
            ..submission
        };
        let has_clipboard =
            granted.is_some_and(|it| it.terms.permissions.contains(&Permission::Clipboard));
        let recorder = (request.record == Some(true)).then(Default::default);
        let shared =
            SharedState { revision: plan.restored.clone(), recorder, ..Default::default() };
        let new_driver = |id| {
            let (session, commands) =
                Session::new(id, self.engine.clone(), planner, shared, has_clipboard);
            tokio::spawn(session.clone().expire_leases());
            self.add(session.clone());
            SessionTask::new(session, commands, lifetimes)
        };
        let identities = request.identities.unwrap_or_default();
        self.engine.submit_session(submission, identities, plan, new_driver).await
    }

    pub fn get(&self, id: ExecutionId) -> Result<Arc<Session>, Error> {
        let found = self.table.lock().iter().find(|it| it.id == id).cloned();
        found.ok_or_else(|| Error::not_found("session", id))
    }

    pub fn create_token(&self, request: CreateToken) -> Result<Token, Error> {
        let page = format!("{}/?session={}", self.config.sessions.public_url(), request.session);
        self.get(request.session)?.create_token(request, page)
    }

    pub fn list(&self, project: Option<&Label>) -> Vec<worker::Session> {
        let sessions = self.live(|it| project.is_none_or(|name| it.planner.project == *name));
        sessions.iter().map(|session| session.describe()).collect()
    }

    /// Saves and ends the sessions that `is_affected` picks. A session that cannot save keeps
    /// running.
    pub async fn close_all(
        &self,
        reason: CloseReason,
        is_affected: impl Fn(&Session) -> bool,
    ) -> Result<(), Error> {
        let sessions = self.live(is_affected);
        join_all(sessions.iter().map(|session| session.close(reason))).await.into_iter().collect()
    }

    /// Saves and ends every session. Also fails if a session ends unsaved meanwhile, as in a crash.
    pub async fn drain(&self) -> Result<(), Error> {
        let sessions = self.live(|_| true);
        self.close_all(CloseReason::Drain, |_| true).await?;
        sessions.iter().try_for_each(|session| {
            let shared = session.read();
            // A session that never started is cancelled, and has nothing to save.
            let is_unsaved = shared.failure.is_some() && shared.ends_at.is_some();
            if is_unsaved { Err(shared.ended_error()) } else { Ok(()) }
        })
    }

    /// Saves and closes the longest idle session when another owner's session waits for its slot.
    /// This runs for as long as the broker does.
    pub async fn close_idle_for_waiting_owners(self: Arc<Self>) {
        let max_idle = Duration::from_secs(self.config.sessions.yield_seconds().into());
        let mut closing: Option<tokio::task::JoinHandle<_>> = None;
        loop {
            sleep(IDLE_CHECK_INTERVAL).await;
            let sessions = self.live(|_| true);
            for session in &sessions {
                session.update_quietly(|shared| shared.observe_idleness(Instant::now()));
            }
            // Sessions are closed one at a time, because one free slot may be enough.
            if sessions.is_empty() || closing.as_ref().is_some_and(|it| !it.is_finished()) {
                continue;
            }
            let blocking = self.engine.blocking_other_owners(&INTERACTIVE);
            let longest_idle = (sessions.into_iter().filter(|it| blocking.contains(&it.id)))
                .filter(|it| it.read().idle_since.is_some_and(|since| since.elapsed() >= max_idle))
                .min_by_key(|it| it.read().idle_since);
            let Some(session) = longest_idle else { continue };
            // A session that cannot save goes on, and is asked again after another idle period.
            session.update_quietly(|shared| shared.idle_since = None);
            closing = Some(tokio::spawn(async move { session.close(CloseReason::Idle).await }));
        }
    }

    fn live(&self, is_wanted: impl Fn(&Session) -> bool) -> Vec<Arc<Session>> {
        self.table.lock().iter().filter(|it| !it.has_ended() && is_wanted(it)).cloned().collect()
    }

    fn add(&self, session: Arc<Session>) {
        let mut table = self.table.lock();
        let surplus = table.iter().filter(|it| it.has_ended()).count().saturating_sub(MAX_ENDED);
        table.extract_if(.., |it| it.has_ended()).take(surplus).for_each(drop);
        table.push(session);
    }
}
