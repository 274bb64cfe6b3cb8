//! Interactive sessions. `attendant` takes one through its life, and asks the application through
//! `adapter`. `board` decides who may watch and edit, and `relay` holds each browser to that.
//! `recovery` decides when unsaved work is copied out, so that a crash does not lose it.

mod access;
mod adapter;
mod attendant;
mod board;
mod lifetimes;
mod notices;
mod player;
mod recorder;
mod recovery;
mod relay;
pub mod reply;
pub mod rfb;
mod session;
mod sharing;
mod visit;
pub mod web;

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
};

use futures_util::future::join_all;
use stillmade_engine::{Engine, ledger::Submission};
use stillmade_jobs::Blueprint;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    ExecutionId, Label,
    worker::{self, Error, OpenSession, Permission, PrepareSession, Terms},
};

use crate::{attendant::Attendant, lifetimes::Lifetimes};
pub use crate::{lifetimes::Closing, session::Session};

/// Their pages can still learn how they ended. The others have only their jobs' records.
const MAX_ENDED: usize = 256;

pub struct Sessions {
    engine: Arc<Engine>,
    config: Arc<Config>,
    /// Why no browser can be served, if none can.
    outage: Option<String>,
    /// Oldest first.
    table: Mutex<VecDeque<Arc<Session>>>,
    /// Held from the look for a placement's session until the new one is in the table.
    opening: tokio::sync::Mutex<()>,
}

impl Sessions {
    pub fn new(engine: Arc<Engine>, config: Arc<Config>, outage: Option<String>) -> Self {
        Self { engine, config, outage, table: Mutex::default(), opening: Default::default() }
    }

    pub async fn prepare(&self, request: PrepareSession) -> Result<Terms, Error> {
        let PrepareSession { project, placement, draft_only } = request;
        let draw =
            move |store: &_| Blueprint::draw(store, (project, placement), draft_only, None, None);
        Ok(self.engine.ledger.store.with(draw).await?.1.terms())
    }

    /// `hidden` is for a review: the paths that the application cannot read.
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
        if let Some(earlier) = self.engine.earlier(&submission).await? {
            return Ok(earlier);
        }
        if let Some(reason) = &self.outage {
            return Err(Error::session("sessions-off", reason));
        }
        if let Some(open) = self.live(|it| it.is_at(&project, &placement)).first() {
            let reason =
                format!("session {} is open in the placement; join it, or close it first", open.id);
            return Err(Error::session("session-open", reason));
        }

        let place = (project.clone(), placement.clone());
        let (blueprint, plan, granted) = self
            .engine
            .with(move |ledger| -> Result<_, Error> {
                let (blueprint, plan) =
                    Blueprint::draw(&ledger.store, place, draft_only, ceilings, hidden)?;
                // Admission refuses a grant that is missing.
                Ok((blueprint, plan, ledger.grant(grant).ok()))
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
        let restored = plan.restored.clone();
        let attendant = |id| {
            let (session, orders) =
                Session::new(id, self.engine.clone(), blueprint, restored, has_clipboard);
            session.change(|board| {
                board.recorder = (request.record == Some(true)).then(Default::default)
            });
            self.add(session.clone());
            Attendant::new(session, orders, lifetimes)
        };
        let identities = identities.unwrap_or_default();
        self.engine.submit_attended(submission, identities, plan, attendant).await
    }

    pub fn get(&self, id: ExecutionId) -> Result<Arc<Session>, Error> {
        let found = self.table().iter().find(|it| it.id == id).cloned();
        found.ok_or_else(|| Error::not_found("session", id))
    }

    pub fn list(&self, project: Option<&Label>) -> Vec<worker::Session> {
        let sessions = self.live(|it| project.is_none_or(|name| it.blueprint.project == *name));
        sessions.iter().map(|session| session.describe()).collect()
    }

    /// Saves and ends the sessions that a change would overtake. One that cannot save goes on.
    pub async fn close_all(
        &self,
        closing: Closing,
        is_affected: impl Fn(&Session) -> bool,
    ) -> Result<(), Error> {
        let sessions = self.live(is_affected);
        join_all(sessions.iter().map(|session| session.close(closing))).await.into_iter().collect()
    }

    /// Saves and ends every session. One that ends unsaved meanwhile, as by a crash, is an error too.
    pub async fn drain(&self) -> Result<(), Error> {
        let sessions = self.live(|_| true);
        self.close_all(Closing::Drain, |_| true).await?;
        sessions.iter().try_for_each(|session| {
            let board = session.board.borrow();
            // A session that never started is cancelled, and has nothing to save.
            let is_unsaved = board.failure.is_some() && board.ends_at.is_some();
            if is_unsaved { Err(board.ended()) } else { Ok(()) }
        })
    }

    fn live(&self, is_wanted: impl Fn(&Session) -> bool) -> Vec<Arc<Session>> {
        self.table().iter().filter(|it| !it.has_ended() && is_wanted(it)).cloned().collect()
    }

    fn add(&self, session: Arc<Session>) {
        let mut table = self.table();
        let mut surplus =
            table.iter().filter(|it| it.has_ended()).count().saturating_sub(MAX_ENDED);
        table.retain(|it| {
            let goes = surplus > 0 && it.has_ended();
            surplus -= usize::from(goes);
            !goes
        });
        table.push_back(session);
    }

    fn table(&self) -> MutexGuard<'_, VecDeque<Arc<Session>>> {
        self.table.lock().expect("a panic aborts")
    }
}
