//! What both directions of a stream use: its rights in the session, and its two sockets.

use std::{convert::Infallible, time::Duration};

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use serde::Deserialize;
use stillmade_engine::Channels;
use stillmade_policy::display::{VNC, VNC_SOCKET};
use stillmade_protocol::{json, worker::SessionState};
use tokio::{
    net::{UnixStream, unix::OwnedWriteHalf},
    sync::Mutex,
    time::timeout,
};
use tokio_tungstenite::WebSocketStream;

use crate::{
    adapter::channel_path,
    session::Session,
    viewers::{Disconnect, StreamId},
};

/// A browser that neither reads nor answers a ping for this long is disconnected.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(15);

pub type Socket = WebSocketStream<TokioIo<Upgraded>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenMessage {
    pub token: String,
    /// Whether this stream is to edit in place of its actor's other streams.
    pub edit: Option<bool>,
}

impl TokenMessage {
    pub fn parse(text: &str) -> Result<Self, Disconnect> {
        json::parse(text.as_bytes()).map_err(|_| Disconnect::TokenMissing)
    }
}

pub struct Stream<'a> {
    pub session: &'a Session,
    pub id: StreamId,
    /// The writing half of the connection to the display, once the application has started.
    pub display: Mutex<Option<OwnedWriteHalf>>,
}

impl Stream<'_> {
    pub fn is_editing(&self) -> bool {
        self.session.read().is_editing(self.id, Timestamp::now())
    }

    /// Returns once the token has expired or was revoked, or the session has ended. This function
    /// waits on no socket, so it also ends a stream that is stuck.
    pub async fn watch_access(&self) -> Result<Infallible, Disconnect> {
        let mut changes = self.session.subscribe();
        loop {
            let time_left = {
                let (shared, now) = (changes.borrow_and_update(), Timestamp::now());
                let token = shared.viewers.token_of(self.id, now)?;
                if shared.state == SessionState::Ended {
                    return Err(Disconnect::SessionEnded);
                }
                token.expiry.time_left(now)
            };
            let _ = timeout(time_left, changes.changed()).await;
        }
    }
}

/// Connects to the run's VNC server, and checks that the peer runs as the display's user.
pub async fn connect_display(channels: &Channels) -> Result<UnixStream, Disconnect> {
    let socket = UnixStream::connect(channel_path(channels, &VNC, VNC_SOCKET)).await;
    let is_display =
        |it: &UnixStream| it.peer_cred().is_ok_and(|it| it.uid() == channels.display_uid);
    socket.ok().filter(is_display).ok_or(Disconnect::DisplayClosed)
}
