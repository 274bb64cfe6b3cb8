//! One browser's WebSocket. Binary messages are RFB, and text messages are tokens and news.
//!
//! Each stream has a connection of its own to the display, and reads from it only as fast as the
//! browser does. So a stalled browser delays nobody, and the display merges what it has missed.

mod inbound;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{SinkExt, StreamExt, stream::SplitSink};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use stillmade_engine::Channels;
use stillmade_policy::display;
use stillmade_protocol::{
    Digest, journal, json,
    worker::{SessionState, Viewer},
};
use tokio::{
    io::AsyncReadExt,
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{oneshot, watch},
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::CloseFrame},
};
use tracing::info;

use self::inbound::Inbound;
use crate::{
    Session,
    adapter::path_in,
    board::{Board, Pass, StreamId},
    rfb::OutputFilter,
};

const TOKEN_PATIENCE: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A browser that neither reads nor answers a ping for this long has dropped.
const STALL_PATIENCE: Duration = Duration::from_secs(15);
const CLOSE_PATIENCE: Duration = Duration::from_millis(400);
const DISPLAY_PATIENCE: Duration = Duration::from_secs(5);
const CLOSE_CODE: u16 = 4000;
const CHUNK_BYTES: usize = 64 << 10;

pub type Socket = WebSocketStream<TokioIo<Upgraded>>;
/// Why a stream ends, as its browser is told.
type Cause = &'static str;
const DISPLAY_CLOSED: Cause = "display-closed";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Credential {
    token: String,
    /// Whether this stream is to take the editing from its actor's other streams.
    edit: Option<bool>,
}

impl Credential {
    fn parse(text: &str) -> Result<Self, Cause> {
        json::parse(text.as_bytes()).map_err(|_| "token-missing")
    }
}

#[derive(Clone, Copy)]
struct Stream<'a> {
    session: &'a Session,
    id: StreamId,
}

/// Waits for the first token.
pub async fn admit(socket: &mut Socket, session: &Session) -> Result<StreamId, Cause> {
    match timeout(TOKEN_PATIENCE, socket.next()).await {
        Ok(Some(Ok(Message::Text(text)))) => {
            let Credential { token, edit } = Credential::parse(&text)?;
            session.change(|board| {
                let stream = board.join(Digest::of(token), Timestamp::now())?;
                // Whoever opens another tab means to work there.
                if edit != Some(false) {
                    board.prefer(stream);
                }
                Ok(stream)
            })
        }
        _ => Err("token-missing"),
    }
}

pub async fn refuse(mut socket: Socket, cause: Cause) {
    let _ = timeout(CLOSE_PATIENCE, socket.send(farewell(cause))).await;
}

pub async fn relay(socket: Socket, session: Arc<Session>, id: StreamId) {
    let stream = Stream { session: &session, id };
    let viewer = session.board.borrow().pass(id, Timestamp::now()).map(|it| it.viewer.clone());
    let log = |event: &str, cause: Option<Cause>| {
        let Ok(Viewer { actor, role }) = &viewer else { return };
        let _span = session.enter_span();
        info!(
            message_id = journal::STREAM_CHANGED,
            stillmade_actor = %actor,
            stillmade_role = %role,
            stillmade_event = event,
            stillmade_cause = cause,
            "A stream {event}",
        );
    };
    log("opened", None);

    let ((mut outbound, browser), (hand_over, connected)) = (socket.split(), oneshot::channel());
    let mut inbound = Inbound::new(stream, browser);
    let Err(cause) = tokio::select! {
        biased;
        ended = stream.watch_standing() => ended,
        ended = async {
            let ended = tokio::select! {
                biased;
                ended = inbound.run(connected) => ended,
                ended = stream.send_all(&mut outbound, hand_over) => ended,
            };
            // The session soon knows why, which is the better answer.
            if ended == Err(DISPLAY_CLOSED) {
                sleep(DISPLAY_PATIENCE).await;
            }
            ended
        } => ended,
    };

    if matches!(cause, "dropped" | "stalled") {
        tokio::select! {
            _ = stream.watch_standing() => {}
            () = inbound.flush() => {}
        }
    }
    let last_news = stream.news().filter(|_| cause == "session-ended");
    session.change(|board| board.leave(id));
    log("closed", Some(cause));
    let say_farewell = async {
        for message in last_news.map(text).into_iter().chain([farewell(cause)]) {
            outbound.send(message).await.ok()?;
        }
        Some(())
    };
    let _ = timeout(CLOSE_PATIENCE, async { tokio::join!(inbound.release(), say_farewell) }).await;
}

impl Stream<'_> {
    fn board(&self) -> watch::Receiver<Board> {
        self.session.board.subscribe()
    }

    fn may_edit(&self) -> bool {
        self.session.board.borrow().may_edit(self.id, Timestamp::now())
    }

    fn is_editors(&self) -> bool {
        self.session.board.borrow().is_editors(self.id, Timestamp::now())
    }

    fn has_clipboard(&self) -> bool {
        self.session.has_clipboard && self.may_edit()
    }

    /// It waits on nothing but the board, so it ends even a stream that is stuck.
    async fn watch_standing(&self) -> Result<Infallible, Cause> {
        let mut board = self.board();
        loop {
            let time_left = {
                let board = board.borrow_and_update();
                let pass = board.pass(self.id, Timestamp::now())?;
                if board.state == SessionState::Ended {
                    return Err("session-ended");
                }
                pass.expiry.time_left(Timestamp::now())
            };
            let _ = timeout(time_left, board.changed()).await;
        }
    }

    /// Sends the display and the news. It also connects to the display, once there is one.
    async fn send_all(
        &self,
        browser: &mut SplitSink<Socket, Message>,
        hand_over: oneshot::Sender<OwnedWriteHalf>,
    ) -> Result<Infallible, Cause> {
        let (mut board, mut hand_over, mut pings) =
            (self.board(), Some(hand_over), interval(PING_INTERVAL));
        let (mut display, mut filter) = (None::<OwnedReadHalf>, OutputFilter::default());
        let (mut told, mut chunk) = (None, vec![0; CHUNK_BYTES]);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        board.mark_changed();
        loop {
            let message = tokio::select! {
                biased;
                _ = board.changed() => {
                    let channels = board.borrow().channels.clone().filter(|_| display.is_none());
                    if let Some(channels) = channels {
                        let (reader, writer) = connect(&channels).await?.into_split();
                        let _ = hand_over.take().map(|it| it.send(writer));
                        display = Some(reader);
                    }
                    match self.news() {
                        Some(news) if told.as_ref() != Some(&news) => text(told.insert(news).clone()),
                        _ => continue,
                    }
                }
                _ = pings.tick() => {
                    // A page cannot see the ping, and its own timers slow down in a hidden tab.
                    send(browser, Message::Ping(Default::default())).await?;
                    text(json!({"type": "alive", "renew": self.is_due()}))
                }
                Some(read) = async { Some(display.as_mut()?.read(&mut chunk).await) } => {
                    let length = read.ok().filter(|length| *length > 0).ok_or(DISPLAY_CLOSED)?;
                    match filter.pass(&chunk[..length], self.has_clipboard()) {
                        Ok(bytes) if bytes.is_empty() => continue,
                        Ok(bytes) => Message::binary(bytes),
                        Err(reason) => return Err(reason),
                    }
                }
            };
            send(browser, message).await?;
        }
    }

    /// Whether its token has less than half of its life left.
    fn is_due(&self) -> bool {
        let (board, now) = (self.session.board.borrow(), Timestamp::now());
        board.pass(self.id, now).is_ok_and(|Pass { issued_at, expires_at, expiry, .. }| {
            2 * expiry.time_left(now) <= issued_at.duration_until(*expires_at).unsigned_abs()
        })
    }

    fn news(&self) -> Option<Value> {
        let (board, now) = (self.session.board.borrow(), Timestamp::now());
        let Viewer { actor, role } = &board.pass(self.id, now).ok()?.viewer;
        let (blueprint, editing) = (&self.session.blueprint, board.may_edit(self.id, now));
        Some(json!({
            "type": "status",
            "state": board.state,
            "application": blueprint.application,
            "exports": Vec::from_iter(blueprint.exports.keys()),
            "actor": actor,
            "role": role,
            "editing": editing,
            "clipboard": editing && self.session.has_clipboard,
            "recording": board.recorder.is_some(),
            "editor": board.lease(now).map(|lease| &lease.actor),
            "viewers": board.viewers().count(),
            "unsaved": board.is_unsaved(),
            "inputWaits": board.is_pause_long,
            "atRisk": board.recovery.is_at_risk(),
            "recoveryPointAt": board.recovery_point_at,
            "recoveryFailure": board.recovery.failure().map(|it| &it.message),
            "recovered": board.failure.as_ref().is_some_and(|it| it.recovered.is_some()),
            "revision": board.revision.as_ref().map(|it| it.number),
            "failure": board.failure.as_ref().map(|it| &it.message),
            "ending": board.ending,
            "endsAt": board.ends_at,
        }))
    }
}

async fn send(browser: &mut SplitSink<Socket, Message>, message: Message) -> Result<(), Cause> {
    timeout(STALL_PATIENCE, browser.send(message))
        .await
        .map_err(|_| "stalled")?
        .map_err(|_| "dropped")
}

pub async fn connect(channels: &Channels) -> Result<UnixStream, Cause> {
    let socket = UnixStream::connect(path_in(channels, &display::VNC, display::VNC_SOCKET)).await;
    let is_display =
        |it: &UnixStream| it.peer_cred().is_ok_and(|it| it.uid() == channels.display_uid);
    socket.ok().filter(is_display).ok_or(DISPLAY_CLOSED)
}

fn text(value: Value) -> Message {
    Message::text(value.to_string())
}

fn farewell(cause: Cause) -> Message {
    Message::Close(Some(CloseFrame { code: CLOSE_CODE.into(), reason: cause.into() }))
}
