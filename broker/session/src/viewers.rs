//! A session's tokens, and the streams that browsers have opened with them. A stream is one
//! browser tab's connection. There is no I/O here.

use std::collections::{BTreeMap, HashMap, VecDeque};

use jiff::Timestamp;
use stillmade_engine::Expiry;
use stillmade_protocol::{
    Digest, Label,
    worker::{Error, Viewer, ViewerRole},
};

const MAX_TOKENS: usize = 4096;
const MAX_STREAMS: usize = 256;

#[derive(Default)]
pub struct Viewers {
    /// The key is the digest of the token's secret, so the broker does not keep the secret.
    tokens: HashMap<Digest, IssuedToken>,
    /// The token that each stream presented last.
    streams: BTreeMap<StreamId, IssuedToken>,
    /// If several of an actor's streams could edit, only the one nearest to the back does.
    edit_order: VecDeque<StreamId>,
    streams_opened: u64,
}

#[derive(Clone)]
pub struct IssuedToken {
    pub viewer: Viewer,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    /// Use this rather than `expires_at` to check for expiry, because the clock can be set back.
    pub expiry: Expiry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(u64);

/// Why a stream is refused or closed. Browsers and the journal get the name in kebab case, and
/// `docs/embedding.md` explains the names that a browser can get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Disconnect {
    /// The page's origin is not one that the configuration lists.
    Origin,
    SessionUnknown,
    SessionEnded,
    TokenMissing,
    TokenInvalid,
    TokenExpired,
    Revoked,
    TooManyViewers,
    DisplayClosed,
    Stalled,
    /// The browser closed the connection, or the connection broke.
    Dropped,
    /// The browser or the display broke the RFB protocol. The text says how.
    #[strum(to_string = "{0}")]
    Protocol(&'static str),
}

impl Viewers {
    pub fn add_token(&mut self, secret: Digest, token: IssuedToken) -> Result<(), Error> {
        self.tokens.retain(|_, old| !old.expiry.has_passed(token.issued_at));
        if self.tokens.len() == MAX_TOKENS {
            let reason = format!("the session has {MAX_TOKENS} live tokens");
            return Err(Error::Busy { reason });
        }
        self.tokens.insert(secret, token);
        Ok(())
    }

    pub fn revoke(&mut self, actor: &Label) {
        self.tokens.retain(|_, token| token.viewer.actor != *actor);
        self.streams.retain(|_, token| token.viewer.actor != *actor);
        self.edit_order.retain(|stream| self.streams.contains_key(stream));
    }

    pub fn join(&mut self, secret: Digest, now: Timestamp) -> Result<StreamId, Disconnect> {
        let token = self.find_token(secret, now)?;
        if self.streams.len() == MAX_STREAMS {
            return Err(Disconnect::TooManyViewers);
        }
        self.streams_opened += 1;
        let stream = StreamId(self.streams_opened);
        self.streams.insert(stream, token);
        self.edit_order.push_front(stream);
        Ok(stream)
    }

    /// Puts `stream` ahead of its actor's other streams for editing. Returns whether the order
    /// changed.
    pub fn prefer(&mut self, stream: StreamId) -> bool {
        let has_changed = self.edit_order.back() != Some(&stream);
        self.edit_order.retain(|other| *other != stream);
        self.edit_order.push_back(stream);
        has_changed
    }

    /// Gives a stream another token of the same actor. Returns whether the streams must be woken,
    /// which is when the role changes or the new token expires sooner.
    pub fn renew(
        &mut self,
        stream: StreamId,
        secret: Digest,
        now: Timestamp,
    ) -> Result<bool, Disconnect> {
        let (old, new) = (self.token_of(stream, now)?, self.find_token(secret, now)?);
        if old.viewer.actor != new.viewer.actor {
            return Err(Disconnect::TokenInvalid);
        }
        let must_wake = old.viewer.role != new.viewer.role || new.expires_at < old.expires_at;
        self.streams.insert(stream, new);
        Ok(must_wake)
    }

    pub fn leave(&mut self, stream: StreamId) {
        self.streams.remove(&stream);
        self.edit_order.retain(|other| *other != stream);
    }

    /// Fails if the stream's token has expired or was revoked.
    pub fn token_of(&self, stream: StreamId, now: Timestamp) -> Result<&IssuedToken, Disconnect> {
        let token = self.streams.get(&stream).ok_or(Disconnect::Revoked)?;
        if token.expiry.has_passed(now) { Err(Disconnect::TokenExpired) } else { Ok(token) }
    }

    /// Whether the stream has a live token of `actor`, with the role `editor`.
    pub fn could_edit(&self, stream: StreamId, actor: &Label, now: Timestamp) -> bool {
        let viewer = self.token_of(stream, now).map(|token| &token.viewer);
        viewer.is_ok_and(|viewer| viewer.role == ViewerRole::Editor && viewer.actor == *actor)
    }

    /// The one stream that edits while `actor` holds the editor lease.
    pub fn editing_stream(&self, actor: &Label, now: Timestamp) -> Option<StreamId> {
        self.edit_order.iter().copied().rfind(|stream| self.could_edit(*stream, actor, now))
    }

    pub fn connected(&self) -> impl Iterator<Item = &Viewer> {
        self.streams.values().map(|token| &token.viewer)
    }

    fn find_token(&self, secret: Digest, now: Timestamp) -> Result<IssuedToken, Disconnect> {
        let token = self.tokens.get(&secret).filter(|token| !token.expiry.has_passed(now));
        token.cloned().ok_or(Disconnect::TokenInvalid)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    pub fn actor(name: &str) -> Label {
        name.parse().unwrap()
    }

    /// Adds a token that lasts until second 20.
    fn token(viewers: &mut Viewers, name: &str, role: ViewerRole) -> Digest {
        let secret = Digest::of(format!("{name} {role}"));
        let (viewer, expiry) = (Viewer { actor: actor(name), role }, Expiry::new(at(0), at(20)));
        let token = IssuedToken { viewer, issued_at: at(0), expires_at: at(20), expiry };
        viewers.add_token(secret, token).unwrap();
        secret
    }

    pub fn join(viewers: &mut Viewers, name: &str, role: ViewerRole) -> StreamId {
        let secret = token(viewers, name, role);
        viewers.join(secret, at(0)).unwrap()
    }

    #[test]
    fn one_stream_of_an_actor_edits_at_a_time() {
        let mut viewers = Viewers::default();
        let streams = [(); 2].map(|()| join(&mut viewers, "a", ViewerRole::Editor));
        let editing = |viewers: &Viewers| viewers.editing_stream(&actor("a"), at(1));
        assert_eq!(editing(&viewers), Some(streams[0]));
        viewers.prefer(streams[1]);
        assert_eq!(editing(&viewers), Some(streams[1]));
        viewers.leave(streams[1]);
        assert_eq!(editing(&viewers), Some(streams[0]));
    }

    #[test]
    fn a_stream_lasts_only_while_its_own_actor_has_a_token() {
        let mut viewers = Viewers::default();
        let [ours, theirs] = ["a", "b"].map(|name| token(&mut viewers, name, ViewerRole::Viewer));
        let [stream, other] = [ours, theirs].map(|secret| viewers.join(secret, at(0)).unwrap());
        assert_eq!(viewers.renew(stream, theirs, at(1)), Err(Disconnect::TokenInvalid));
        assert_eq!(viewers.token_of(stream, at(20)).err(), Some(Disconnect::TokenExpired));
        assert_eq!(viewers.join(ours, at(0)), Err(Disconnect::TokenInvalid));

        viewers.revoke(&actor("a"));
        assert_eq!(viewers.token_of(stream, at(1)).err(), Some(Disconnect::Revoked));
        assert_eq!(viewers.join(ours, at(1)), Err(Disconnect::TokenInvalid));
        assert!(viewers.token_of(other, at(1)).is_ok());
    }

    #[test]
    fn a_browser_is_told_a_name_or_the_rule_that_it_broke() {
        assert_eq!(Disconnect::TooManyViewers.to_string(), "too-many-viewers");
        assert_eq!(Disconnect::Protocol("only RFB 3.8").to_string(), "only RFB 3.8");
    }
}
