//! Sends a browser the display's output, the session's status, and a sign of life each second.

use std::{convert::Infallible, time::Duration};

use futures_util::{SinkExt, stream::SplitSink};
use jiff::Timestamp;
use serde_json::{Value, json};
use stillmade_protocol::worker::Viewer;
use tokio::{
    io::AsyncReadExt,
    net::unix::OwnedReadHalf,
    time::{MissedTickBehavior, interval, timeout},
};
use tokio_tungstenite::tungstenite::Message;

use super::stream::{STALL_TIMEOUT, Socket, Stream, connect_display};
use crate::{rfb::OutputFilter, viewers::Disconnect};

const PING_INTERVAL: Duration = Duration::from_secs(1);
const CHUNK_BYTES: usize = 64 << 10;

type BrowserSink = SplitSink<Socket, Message>;

impl Stream<'_> {
    /// Runs until the stream fails. This function connects to the display once the display exists.
    pub async fn send_all(&self, browser: &mut BrowserSink) -> Result<Infallible, Disconnect> {
        let (mut shared, mut pings) = (self.session.subscribe(), interval(PING_INTERVAL));
        let (mut display, mut filter) = (None::<OwnedReadHalf>, OutputFilter::default());
        let (mut last_sent, mut chunk) = (None, vec![0; CHUNK_BYTES]);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        shared.mark_changed();
        loop {
            let message = tokio::select! {
                biased;
                _ = shared.changed() => {
                    let channels = shared.borrow().channels.clone().filter(|_| display.is_none());
                    if let Some(channels) = channels {
                        let (reader, writer) = connect_display(&channels).await?.into_split();
                        *self.display.lock().await = Some(writer);
                        display = Some(reader);
                    }
                    let status = self.status().filter(|it| last_sent.as_ref() != Some(it));
                    let Some(status) = status else { continue };
                    Message::text(last_sent.insert(status).to_string())
                }
                _ = pings.tick() => {
                    // A page cannot see a ping, and its timers slow down in a hidden tab, so a
                    // text message follows each ping.
                    send(browser, Message::Ping(Default::default())).await?;
                    Message::text(json!({"type": "alive", "renew": self.needs_new_token()}).to_string())
                }
                Some(read) = async { Some(display.as_mut()?.read(&mut chunk).await) } => {
                    let length = read.ok().filter(|length| *length > 0).ok_or(Disconnect::DisplayClosed)?;
                    let with_clipboard = self.session.has_clipboard && self.is_editing();
                    match filter.pass(&chunk[..length], with_clipboard).map_err(Disconnect::Protocol)? {
                        bytes if bytes.is_empty() => continue,
                        bytes => Message::binary(bytes),
                    }
                }
            };
            send(browser, message).await?;
        }
    }

    /// Whether the stream's token has less than half of its life left.
    fn needs_new_token(&self) -> bool {
        let (shared, now) = (self.session.read(), Timestamp::now());
        let Ok(token) = shared.viewers.token_of(self.id, now) else { return false };
        let term = token.issued_at.duration_until(token.expires_at).unsigned_abs();
        2 * token.expiry.time_left(now) <= term
    }

    /// The status message that `docs/embedding.md` describes. A stream without a live token gets
    /// none.
    pub fn status(&self) -> Option<Value> {
        let (shared, now) = (self.session.read(), Timestamp::now());
        let Viewer { actor, role } = &shared.viewers.token_of(self.id, now).ok()?.viewer;
        let (planner, editing) = (&self.session.planner, shared.is_editing(self.id, now));
        Some(json!({
            "type": "status",
            "state": shared.state,
            "application": planner.application,
            "exports": Vec::from_iter(planner.exports.keys()),
            "actor": actor,
            "role": role,
            "editing": editing,
            "clipboard": editing && self.session.has_clipboard,
            "recording": shared.recorder.is_some(),
            "editor": shared.lease.current(now).map(|lease| &lease.actor),
            "viewers": shared.viewers.connected().count(),
            "unsaved": shared.is_unsaved(),
            "inputWaits": shared.is_pause_long,
            "atRisk": shared.recovery.is_at_risk(),
            "recoveryPointAt": shared.recovery_point_at,
            "recoveryFailure": shared.recovery.failure().map(|it| &it.message),
            "recovered": shared.failure.as_ref().is_some_and(|it| it.recovered.is_some()),
            "revision": shared.revision.as_ref().map(|it| it.number),
            "failure": shared.failure.as_ref().map(|it| &it.message),
            "ending": shared.ending,
            "endsAt": shared.ends_at,
        }))
    }
}

async fn send(browser: &mut BrowserSink, message: Message) -> Result<(), Disconnect> {
    let sent = timeout(STALL_TIMEOUT, browser.send(message)).await;
    sent.map_err(|_| Disconnect::Stalled)?.map_err(|_| Disconnect::Dropped)
}
