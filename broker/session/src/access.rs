//! The host's calls that let people watch and edit a session: tokens and the editor lease.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use ring::rand::{SystemRandom, generate};
use stillmade_engine::Expiry;
use stillmade_protocol::{
    Digest, Label, journal,
    worker::{AcquireLease, CreateToken, Error, Lease, SessionState, Token, Viewer},
};
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::{
    lease::LeaseRequest,
    session::{Command, Session},
    viewers::IssuedToken,
};

/// Tokens and editor leases have the same default and longest term.
const DEFAULT_TERM_SECONDS: u32 = 60;
const MAX_TERM_SECONDS: u32 = 900;

const RECORD_RETRY: Duration = Duration::from_secs(1);

impl Session {
    pub(crate) fn create_token(&self, request: CreateToken, page: String) -> Result<Token, Error> {
        let (CreateToken { actor, role, seconds, .. }, issued_at) = (request, Timestamp::now());
        let expires_at = issued_at + term(seconds)?;
        let secret = generate::<[u8; 32]>(&SystemRandom::new());
        let token = hex::encode(secret.expect("the kernel has random bytes").expose());
        let (viewer, expiry) =
            (Viewer { actor: actor.clone(), role }, Expiry::new(issued_at, expires_at));
        let issued = IssuedToken { viewer, issued_at, expires_at, expiry };
        self.update_quietly(|shared| {
            shared.expect_open()?;
            shared.viewers.add_token(Digest::of(&token), issued)
        })?;
        let _span = self.enter_span();
        info!(
            message_id = journal::TOKEN_CREATED,
            stillmade_actor = %actor,
            stillmade_role = %role,
            stillmade_expires_at = %expires_at,
            "Made a token with the role {role}",
        );
        Ok(Token { token, page, expires_at })
    }

    /// Ends an actor's tokens, streams and editor lease.
    pub async fn revoke(&self, actor: &Label) -> Result<(), Error> {
        self.update_lease(|shared, now| {
            shared.viewers.revoke(actor);
            shared.lease.revoke(actor, now);
        });
        let recorded = self.record_lease().await;
        let _span = self.enter_span();
        info!(
            message_id = journal::VIEWER_REVOKED,
            stillmade_actor = %actor,
            "Revoked an actor's tokens and streams",
        );
        recorded
    }

    pub async fn acquire_lease(&self, request: AcquireLease) -> Result<Lease, Error> {
        let AcquireLease { actor, seconds, take_over, force, .. } = request;
        let (term, is_forced) = (term(seconds)?, force == Some(true));
        let takes_over = take_over == Some(true) || is_forced;
        let request = LeaseRequest { actor, term, takes_over, is_forced };
        let acquired = self.update_lease(|shared, now| {
            shared.expect_open()?;
            let (lease, work) = shared.lease_and_work();
            lease.acquire(&request, work, now)
        });
        match acquired? {
            Some(lease) => self.record_lease().await.map(|()| lease),
            None => self.send(|reply| Command::HandOver { request, reply }).await,
        }
    }

    pub fn renew_lease(&self, actor: Label, seconds: Option<u32>) -> Result<Lease, Error> {
        self.update_lease(|shared, now| {
            shared.expect_open()?;
            shared.lease.editor(&actor, now)?;
            shared.lease.renew(actor, term(seconds)?, now)
        })
    }

    /// Does nothing unless `actor` holds the editor lease.
    pub async fn release_lease(&self, actor: &Label) -> Result<(), Error> {
        self.update_lease(|shared, now| shared.lease.release(actor, now));
        self.record_lease().await
    }

    /// Runs until the session ends. Every input is checked against the lease's expiry in any case.
    /// Removing an expired lease wakes the streams, so that they release the editor's keys.
    pub(crate) async fn expire_leases(self: Arc<Self>) {
        let mut changes = self.subscribe();
        while changes.borrow_and_update().state != SessionState::Ended {
            let time_left = changes.borrow().lease.time_left(Timestamp::now());
            match time_left.unwrap_or(Duration::MAX) {
                Duration::ZERO => {
                    self.update_lease(|shared, now| shared.lease.expire(now));
                    while self.record_lease().await.is_err() {
                        sleep(RECORD_RETRY).await;
                    }
                }
                time_left => drop(timeout(time_left, changes.changed()).await),
            }
        }
    }
}

fn term(seconds: Option<u32>) -> Result<Duration, Error> {
    match seconds.unwrap_or(DEFAULT_TERM_SECONDS) {
        seconds @ 1..=MAX_TERM_SECONDS => Ok(Duration::from_secs(seconds.into())),
        _ => Err(Error::invalid("seconds", format!("it is from 1 to {MAX_TERM_SECONDS}"))),
    }
}
