//! The host's calls that let people watch and edit.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use ring::rand::{SystemRandom, generate};
use stillmade_engine::Expiry;
use stillmade_protocol::{
    Digest, Label, journal,
    worker::{AcquireLease, CreateToken, Error, Lease, SessionState, Token, Viewer},
};
use tokio::time::timeout;
use tracing::info;

use crate::{
    Session, Sessions,
    attendant::Order,
    board::{Claim, Pass},
};

/// For a token and for a lease.
const DEFAULT_SECONDS: u32 = 60;
const MAX_SECONDS: u32 = 900;

impl Sessions {
    pub fn create_token(&self, request: CreateToken) -> Result<Token, Error> {
        let CreateToken { session, actor, role, seconds } = request;
        let (session, issued_at) = (self.get(session)?, Timestamp::now());
        let expires_at = issued_at + term(seconds)?;
        let secret = generate::<[u8; 32]>(&SystemRandom::new());
        let token = hex::encode(secret.expect("the kernel has random bytes").expose());
        let viewer = Viewer { actor: actor.clone(), role };
        let pass =
            Pass { viewer, issued_at, expires_at, expiry: Expiry::new(issued_at, expires_at) };
        session.change_and_tell(|board| board.add_token(Digest::of(&token), pass), |_| false)?;
        let _span = session.enter_span();
        info!(
            message_id = journal::TOKEN_CREATED,
            stillmade_actor = %actor,
            stillmade_role = %role,
            stillmade_expires_at = %expires_at,
            "Made a token with the role {role}",
        );
        let page = format!("{}/?session={}", self.config.sessions.public_url(), session.id);
        Ok(Token { token, page, expires_at })
    }
}

impl Session {
    pub fn revoke(&self, actor: &Label) {
        self.change(|board| board.revoke(actor));
        self.release_lease(actor);
        let _span = self.enter_span();
        info!(
            message_id = journal::VIEWER_REVOKED,
            stillmade_actor = %actor,
            "Revoked an actor's tokens and streams",
        );
    }

    pub async fn acquire_lease(&self, request: AcquireLease) -> Result<Lease, Error> {
        let AcquireLease { actor, seconds, take_over, force, .. } = request;
        let (term, is_forced) = (term(seconds)?, force == Some(true));
        let takes_over = take_over == Some(true) || is_forced;
        let claim = self.board.borrow().claim(&actor, takes_over, Timestamp::now())?;
        match claim {
            Claim::Nothing => Ok(self.grant_lease(actor, term, "acquired")),
            Claim::Save => {
                self.change(|board| board.begin_claim(actor.clone()));
                self.order(|reply| Order::HandOver { actor, term, takes_over, is_forced, reply })
                    .await
            }
        }
    }

    pub fn renew_lease(&self, actor: Label, seconds: Option<u32>) -> Result<Lease, Error> {
        let now = Timestamp::now();
        self.board.borrow().expect_editor(&actor, now)?;
        let lease = Lease { actor, expires_at: now + term(seconds)? };
        self.change(|board| board.set_lease(Some(lease.clone())));
        Ok(lease)
    }

    /// Another's lease stays.
    pub fn release_lease(&self, actor: &Label) {
        if self.expect_editor(Some(actor)).is_ok() {
            self.drop_lease("released");
        }
    }

    /// Without an actor it is the host, which needs no lease.
    pub(crate) fn expect_editor(&self, actor: Option<&Label>) -> Result<(), Error> {
        actor.map_or(Ok(()), |it| self.board.borrow().expect_editor(it, Timestamp::now()))
    }

    pub(crate) fn grant_lease(&self, actor: Label, term: Duration, how: &str) -> Lease {
        let now = Timestamp::now();
        let is_renewal = self.board.borrow().expect_editor(&actor, now).is_ok();
        let lease = Lease { actor, expires_at: now + term };
        self.change(|board| board.set_lease(Some(lease.clone())));
        if !is_renewal {
            self.log_lease(&lease, how);
        }
        lease
    }

    /// Input is checked against the clock anyway. This makes an expiry news, which frees held keys.
    pub(crate) async fn expire_leases(self: Arc<Self>) {
        let mut board = self.board.subscribe();
        while board.borrow_and_update().state != SessionState::Ended {
            let expiry = board.borrow().lease_expiry();
            match expiry.map_or(Duration::MAX, |it| it.time_left(Timestamp::now())) {
                Duration::ZERO => self.drop_lease("expired"),
                left => drop(timeout(left, board.changed()).await),
            }
        }
    }

    fn drop_lease(&self, how: &str) {
        self.change(|board| board.set_lease(None)).iter().for_each(|it| self.log_lease(it, how));
    }

    fn log_lease(&self, lease: &Lease, how: &str) {
        let _span = self.enter_span();
        info!(
            message_id = journal::LEASE_CHANGED,
            stillmade_actor = %lease.actor,
            stillmade_event = how,
            "Editor lease: {how}",
        );
    }
}

pub(crate) fn time_until(time: Timestamp) -> Duration {
    Timestamp::now().duration_until(time).try_into().unwrap_or_default()
}

fn term(seconds: Option<u32>) -> Result<Duration, Error> {
    match seconds.unwrap_or(DEFAULT_SECONDS) {
        seconds @ 1..=MAX_SECONDS => Ok(Duration::from_secs(seconds.into())),
        _ => Err(Error::invalid("seconds", format!("it is from 1 to {MAX_SECONDS}"))),
    }
}
