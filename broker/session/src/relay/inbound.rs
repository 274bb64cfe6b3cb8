//! Passes a browser's input to the display, if the browser may edit and the input is not paused.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use futures_util::{StreamExt, stream::SplitStream};
use jiff::Timestamp;
use stillmade_policy::display::INITIAL_WIDTH;
use stillmade_protocol::{Digest, worker::SessionState};
use tokio::{
    io::AsyncWriteExt,
    time::{Instant, sleep_until},
};
use tokio_tungstenite::tungstenite::Message;

use super::stream::{STALL_TIMEOUT, Socket, Stream, TokenMessage};
use crate::{
    rfb::{Input, InputReader, PressTracker, Pressed},
    shared::SharedState,
    viewers::Disconnect,
};

/// The limit is far above what a fast pen sends. It bounds the work that a flood can cause.
const MAX_MESSAGES_PER_SECOND: u32 = 4000;
/// Once this much input is queued during a pause, the relay stops reading from the browser.
const MAX_BACKLOG_BYTES: usize = 256 << 10;

pub struct Inbound<'a> {
    stream: &'a Stream<'a>,
    browser: SplitStream<Socket>,
    presses: PressTracker,
    backlog: Backlog,
}

/// The editor's input that arrived during a pause, and that the display has not been sent yet.
#[derive(Default)]
struct Backlog {
    inputs: VecDeque<Input>,
    bytes: usize,
    /// Whether a recovery point has already been requested for the first input.
    has_requested_point: bool,
}

impl<'a> Inbound<'a> {
    pub fn new(stream: &'a Stream<'a>, browser: SplitStream<Socket>) -> Self {
        Self { stream, browser, presses: PressTracker::default(), backlog: Backlog::default() }
    }

    /// Runs until the stream fails.
    pub async fn run(&mut self) -> Result<Infallible, Disconnect> {
        let (mut shared, mut reader) = (self.stream.session.subscribe(), InputReader::default());
        let (mut rate_limit, mut heard_at) = (RateLimit::default(), Instant::now());
        loop {
            let has_room = self.backlog.bytes < MAX_BACKLOG_BYTES;
            let message = tokio::select! {
                biased;
                _ = shared.changed() => {
                    if !self.stream.is_editing() {
                        self.release_keys().await?;
                    }
                    self.drain_backlog().await?;
                    heard_at = if has_room { heard_at } else { Instant::now() };
                    continue;
                }
                message = self.browser.next(), if has_room => message,
                () = sleep_until(heard_at + STALL_TIMEOUT), if has_room => return Err(Disconnect::Stalled),
            };
            match message {
                Some(Ok(Message::Binary(bytes))) => {
                    if !self.backlog.inputs.is_empty() {
                        self.backlog.bytes += bytes.len();
                    }
                    reader.push(&bytes);
                }
                Some(Ok(Message::Text(text))) => self.renew_token(TokenMessage::parse(&text)?)?,
                None | Some(Err(_) | Ok(Message::Close(_))) => return Err(Disconnect::Dropped),
                Some(Ok(_)) => {}
            }
            rate_limit.step().await;
            while let Some(input) = reader.next_input().map_err(Disconnect::Protocol)? {
                self.receive(input).await?;
                rate_limit.step().await;
            }
            heard_at = Instant::now();
        }
    }

    fn renew_token(&self, TokenMessage { token, edit }: TokenMessage) -> Result<(), Disconnect> {
        let Stream { session, id, .. } = *self.stream;
        let renew = |shared: &mut SharedState| -> Result<bool, Disconnect> {
            let must_wake = shared.viewers.renew(id, Digest::of(token), Timestamp::now())?;
            Ok(must_wake | (edit == Some(true) && shared.viewers.prefer(id)))
        };
        session.update_and_wake_if(renew, |must_wake| *must_wake == Ok(true)).map(drop)
    }

    async fn receive(&mut self, input: Input) -> Result<(), Disconnect> {
        if let Input::Viewing(bytes) = &input {
            return self.write(bytes).await;
        }
        // This check keeps a viewer or a second tab from editing. The page is not trusted to.
        if !self.stream.is_editing() {
            return Ok(());
        }
        // A key that is down when a pause begins would repeat throughout, so its release is sent at
        // once. The exception is a queued drag, whose meaning the key may change.
        let is_press = |it: &Input| matches!(it, Input::Pointer { buttons: 1.., .. });
        let would_repeat = self.must_wait() && self.presses.ends_repeat(&input);
        if would_repeat && !self.backlog.inputs.iter().any(is_press) {
            self.forward(input.clone()).await?;
        }
        self.backlog.inputs.push_back(input);
        self.drain_backlog().await
    }

    fn must_wait(&self) -> bool {
        let shared = self.stream.session.read();
        shared.is_input_paused() && shared.editor_of(self.stream.id, Timestamp::now()).is_some()
    }

    async fn drain_backlog(&mut self) -> Result<(), Disconnect> {
        while !self.must_wait() && !self.request_point_before_quit() {
            let Some(input) = self.backlog.inputs.pop_front() else {
                self.backlog.bytes = 0;
                break;
            };
            self.backlog.has_requested_point = false;
            self.forward(input).await?;
        }
        let note = |shared: &mut SharedState| match self.backlog.inputs.is_empty() {
            true => shared.streams_with_backlog.remove(&self.stream.id),
            false => shared.streams_with_backlog.insert(self.stream.id),
        };
        self.stream.session.update_and_wake_if(note, |has_changed| *has_changed);
        Ok(())
    }

    /// Sends the backlog of a browser that has gone, as soon as the input is no longer paused.
    pub async fn flush(&mut self) {
        let mut shared = self.stream.session.subscribe();
        while self.drain_backlog().await.is_ok() && !self.backlog.inputs.is_empty() {
            let _ = shared.changed().await;
        }
    }

    /// An adapter may not notice that its application is quitting, so a recovery point is tried
    /// before any input that may cause that. Returns whether the next input must wait for the
    /// point.
    fn request_point_before_quit(&mut self) -> bool {
        let Stream { session, id, .. } = *self.stream;
        let next = self.backlog.inputs.front().filter(|_| !self.backlog.has_requested_point);
        let Some(next) = next else { return false };
        let request = |shared: &mut SharedState| {
            let is_needed = shared.state == SessionState::Running
                && shared.pressed != Pressed::Button
                && shared.recovery.is_at_risk()
                && self.presses.may_quit(next, shared.screen_width.unwrap_or(INITIAL_WIDTH))
                && shared.editor_of(id, Timestamp::now()).is_some();
            if is_needed {
                shared.recovery.make_urgent();
                shared.pause_threshold = Some(Pressed::Key);
            }
            is_needed
        };
        let is_requested = session.update_and_wake_if(request, |is_needed| *is_needed);
        if is_requested {
            self.backlog.has_requested_point = true;
            session.wake_driver.notify_one();
        }
        is_requested
    }

    /// Sends an editor's input to the display. Queued input is dropped if its actor has lost the
    /// editor lease meanwhile, but not if the actor has only moved to another tab.
    async fn forward(&mut self, input: Input) -> Result<(), Disconnect> {
        let Stream { session, id, .. } = *self.stream;
        if matches!(input, Input::Clipboard(_)) && !session.has_clipboard {
            return Ok(());
        }
        // Checking the lease and noting the edit are one step, so a new editor cannot get the lease
        // in between and miss the unsaved work.
        let note = |shared: &mut SharedState| {
            let editor = shared.editor_of(id, Timestamp::now())?.clone();
            shared.note_input(&input, Timestamp::now());
            Some(self.presses.is_edit(&input) && shared.note_edit(editor, Instant::now()))
        };
        if session.update_and_wake_if(note, |has_changed| *has_changed == Some(true)).is_none() {
            return Ok(());
        }
        let bytes = self.change_presses(|presses| presses.pass(input));
        self.write(&bytes).await
    }

    pub async fn release_keys(&mut self) -> Result<(), Disconnect> {
        let bytes = self.change_presses(PressTracker::release);
        if bytes.is_empty() { Ok(()) } else { self.write(&bytes).await }
    }

    /// Wakes the driver when keys or buttons go down or up, because recovery points wait for that.
    fn change_presses<T>(&mut self, change: impl FnOnce(&mut PressTracker) -> T) -> T {
        let before = self.presses.pressed();
        let (value, pressed) = (change(&mut self.presses), self.presses.pressed());
        if pressed != before {
            self.stream.session.update_quietly(|shared| shared.pressed = pressed);
            self.stream.session.wake_driver.notify_one();
        }
        value
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Disconnect> {
        let mut display = self.stream.display.lock().await;
        let display = display.as_mut().ok_or(Disconnect::Protocol("the display speaks first"))?;
        display.write_all(bytes).await.map_err(|_| Disconnect::DisplayClosed)
    }
}

#[derive(Default)]
struct RateLimit {
    second: Option<Instant>,
    messages: u32,
}

impl RateLimit {
    async fn step(&mut self) {
        let second = *self.second.get_or_insert_with(Instant::now);
        self.messages += 1;
        if self.messages == MAX_MESSAGES_PER_SECOND {
            sleep_until(second + Duration::from_secs(1)).await;
            *self = Self::default();
        }
    }
}
