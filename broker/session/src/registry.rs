//! The table of this broker's sessions: opening them, finding them, and closing them together.

use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::future::join_all;
use stillmade_domain::Cause;
use stillmade_engine::{Engine, Submission};
use stillmade_jobs::SessionPlanner;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    ExecutionId, Label,
    worker::{self, CreateToken, Error, OpenSession, Permission, PrepareSession, Terms, Token},
};

use crate::{
    driver::SessionTask,
    lifetimes::{CloseReason, Lifetimes},
    session::Session,
    shared::SharedState,
};

/// This many ended sessions are remembered, so that their pages can still learn how they ended.
const MAX_ENDED: usize = 256;

pub struct Sessions {
    pub(crate) engine: Arc<Engine>,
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
        let draw = move |store: &_| {
            SessionPlanner::new(store, (project, placement), draft_only, None, None)
        };
        Ok(self.engine.store.with(draw).await?.1.terms())
    }

    /// `hidden` lists paths that the application must not be able to read. Only a review sets it.
    pub async fn open(
        &self,
        request: OpenSession,
        parameters: String,
        hidden: Option<Vec<String>>,
    ) -> Result<ExecutionId, Error> {
        let OpenSession { request_id, project, placement, revision, actor, grant, .. } = request;
        let OpenSession { draft_only, identities, timeout_seconds, idle_seconds, ceilings, .. } =
            request;
        let submission = Submission::new(request_id, parameters)?;
        let _turn = self.opening.lock().await;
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

        let place = (project.clone(), placement.clone());
        let (planner, plan, granted) = self
            .engine
            .with(move |store| -> Result<_, Error> {
                let (planner, plan) =
                    SessionPlanner::new(store, place, draft_only, ceilings, hidden)?;
                // A missing grant is not an error here, because submitting the job refuses it.
                Ok((planner, plan, store.read(|records| records.grants().get(grant))?))
            })
            .await?;
        let expiry = granted.as_ref().map(|it| it.expires_at);
        let lifetimes =
            Lifetimes::new(&self.config.sessions, timeout_seconds, idle_seconds, expiry)?;
        let submission = Submission {
            project: Some(project),
            placement: Some(placement),
            actor: Some(actor),
            grant: Some(grant),
            revision,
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
        let identities = identities.unwrap_or_default();
        self.engine.submit_session(submission, identities, plan, new_driver).await
    }

    pub fn get(&self, id: ExecutionId) -> Result<Arc<Session>, Error> {
        let found = self.table().iter().find(|it| it.id == id).cloned();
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
        closing: CloseReason,
        is_affected: impl Fn(&Session) -> bool,
    ) -> Result<(), Error> {
        let sessions = self.live(is_affected);
        join_all(sessions.iter().map(|session| session.close(closing))).await.into_iter().collect()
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

    pub(crate) fn live(&self, is_wanted: impl Fn(&Session) -> bool) -> Vec<Arc<Session>> {
        self.table().iter().filter(|it| !it.has_ended() && is_wanted(it)).cloned().collect()
    }

    fn add(&self, session: Arc<Session>) {
        let mut table = self.table();
        let surplus = table.iter().filter(|it| it.has_ended()).count().saturating_sub(MAX_ENDED);
        table.extract_if(.., |it| it.has_ended()).take(surplus).for_each(drop);
        table.push(session);
    }

    fn table(&self) -> MutexGuard<'_, Vec<Arc<Session>>> {
        self.table.lock().expect("a panic aborts")
    }
}
