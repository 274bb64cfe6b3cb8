//! Relays one stream, which is a browser's WebSocket. Binary messages carry RFB, and text messages
//! carry tokens and the session's status.
//!
//! Each stream has its own connection to the display, and reads from it only as fast as the browser
//! does. A stalled browser therefore delays nobody, and the display merges the updates it missed.

mod inbound;
mod outbound;
mod stream;

use std::{sync::Arc, time::Duration};

use futures_util::{SinkExt, StreamExt};
use jiff::Timestamp;
use stillmade_protocol::{Digest, journal, worker::Viewer};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::{Message, protocol::CloseFrame};
use tracing::{field, info};

pub use self::stream::{Socket, connect_display};
use self::{
    inbound::Inbound,
    stream::{Stream, TokenMessage},
};
use crate::{
    session::Session,
    viewers::{Disconnect, StreamId},
};

const TOKEN_TIMEOUT: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(400);
/// A display usually closes because its session is ending, which is the more useful thing to tell
/// the browser. A stream waits this long for that ending before it reports the closed display.
const WAIT_FOR_ENDING: Duration = Duration::from_secs(5);
const CLOSE_CODE: u16 = 4000;

/// Waits for the browser's first token, and adds the stream to the session.
pub async fn join(socket: &mut Socket, session: &Session) -> Result<StreamId, Disconnect> {
    let Ok(Some(Ok(Message::Text(text)))) = timeout(TOKEN_TIMEOUT, socket.next()).await else {
        return Err(Disconnect::TokenMissing);
    };
    let TokenMessage { token, edit } = TokenMessage::parse(&text)?;
    session.update(|shared| {
        let stream = shared.viewers.join(Digest::of(token), Timestamp::now())?;
        // Someone who opens another tab usually means to work in that tab.
        if edit != Some(false) {
            shared.viewers.prefer(stream);
        }
        Ok(stream)
    })
}

pub async fn refuse(mut socket: Socket, reason: Disconnect) {
    let _ = timeout(CLOSE_TIMEOUT, socket.send(close_message(reason))).await;
}

/// Runs a stream that has joined, until the stream ends.
pub async fn relay(socket: Socket, session: Arc<Session>, id: StreamId) {
    let stream = Stream { session: &session, id, display: Default::default() };
    let viewer = session.read().viewers.token_of(id, Timestamp::now()).map(|it| it.viewer.clone());
    let log = |event: &str, reason: Option<Disconnect>| {
        let Ok(Viewer { actor, role }) = &viewer else { return };
        let _span = session.enter_span();
        info!(
            message_id = journal::STREAM_CHANGED,
            stillmade_actor = %actor,
            stillmade_role = %role,
            stillmade_event = event,
            stillmade_cause = reason.map(field::display),
            "A stream {event}",
        );
    };
    log("opened", None);

    let (mut outbound, browser) = socket.split();
    let mut inbound = Inbound::new(&stream, browser);
    let Err(reason) = tokio::select! {
        biased;
        ended = stream.watch_access() => ended,
        ended = async {
            let ended = tokio::select! {
                biased;
                ended = inbound.run() => ended,
                ended = stream.send_all(&mut outbound) => ended,
            };
            if ended == Err(Disconnect::DisplayClosed) {
                sleep(WAIT_FOR_ENDING).await;
            }
            ended
        } => ended,
    };

    if matches!(reason, Disconnect::Dropped | Disconnect::Stalled) {
        tokio::select! {
            _ = stream.watch_access() => {}
            () = inbound.flush() => {}
        }
    }
    let last_status = stream.status().filter(|_| reason == Disconnect::SessionEnded);
    session.update(|shared| {
        shared.viewers.leave(id);
        shared.streams_with_backlog.remove(&id);
    });
    log("closed", Some(reason));
    let close = async {
        if let Some(status) = last_status {
            outbound.send(Message::text(status.to_string())).await?;
        }
        outbound.send(close_message(reason)).await
    };
    let _ = timeout(CLOSE_TIMEOUT, async { tokio::join!(inbound.release_keys(), close) }).await;
}

fn close_message(reason: Disconnect) -> Message {
    Message::Close(Some(CloseFrame { code: CLOSE_CODE.into(), reason: reason.to_string().into() }))
}
