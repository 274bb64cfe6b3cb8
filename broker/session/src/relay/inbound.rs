//! From the browser to the display.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use futures_util::{StreamExt, stream::SplitStream};
use jiff::Timestamp;
use tokio::{
    io::AsyncWriteExt,
    net::unix::OwnedWriteHalf,
    sync::oneshot,
    time::{Instant, sleep_until},
};
use tokio_tungstenite::tungstenite::Message;

use super::{Cause, DISPLAY_CLOSED, STALL_PATIENCE, Socket, Stream, secret_in};
use crate::{
    board::Board,
    rfb::{Held, Input, InputReader},
};

/// Far above a fast pen. It bounds what a flood costs the broker and the display.
const MAX_MESSAGES_PER_SECOND: u32 = 4000;
/// With this much waiting for a save, the browser is no longer read.
const MAX_WAITING_BYTES: usize = 256 << 10;

pub(super) struct Inbound<'a> {
    stream: Stream<'a>,
    browser: SplitStream<Socket>,
    display: Option<OwnedWriteHalf>,
    held: Held,
    /// The editor's input since a save began.
    waiting: VecDeque<Input>,
    waiting_bytes: usize,
}

impl<'a> Inbound<'a> {
    pub fn new(stream: Stream<'a>, browser: SplitStream<Socket>) -> Self {
        let (display, held, waiting, waiting_bytes) = Default::default();
        Self { stream, browser, display, held, waiting, waiting_bytes }
    }

    pub async fn run(
        &mut self,
        mut connected: oneshot::Receiver<OwnedWriteHalf>,
    ) -> Result<Infallible, Cause> {
        let (mut board, mut reader) = (self.stream.board(), InputReader::default());
        let (mut pace, mut heard_at) = (Pace::default(), Instant::now());
        loop {
            let has_room = self.waiting_bytes < MAX_WAITING_BYTES;
            let message = tokio::select! {
                biased;
                Ok(display) = &mut connected, if self.display.is_none() => {
                    self.display = Some(display);
                    continue;
                }
                _ = board.changed() => {
                    if !self.stream.may_edit() {
                        self.release().await?;
                    }
                    self.catch_up().await?;
                    heard_at = if has_room { heard_at } else { Instant::now() };
                    continue;
                }
                message = self.browser.next(), if has_room => message,
                () = sleep_until(heard_at + STALL_PATIENCE), if has_room => return Err("stalled"),
            };
            match message {
                Some(Ok(Message::Binary(bytes))) => {
                    self.waiting_bytes += bytes.len() * usize::from(!self.waiting.is_empty());
                    reader.push(&bytes);
                }
                Some(Ok(Message::Text(text))) => {
                    let (Stream { session, id }, secret) = (self.stream, secret_in(&text)?);
                    let renew =
                        |board: &mut crate::board::Board| board.renew(id, secret, Timestamp::now());
                    session.change_and_tell(renew, |renewed| *renewed == Ok(true))?;
                }
                None | Some(Err(_) | Ok(Message::Close(_))) => return Err("dropped"),
                Some(Ok(_)) => {}
            }
            pace.step().await;
            while let Some(input) = reader.next_input()? {
                self.take(input).await?;
                pace.step().await;
            }
            heard_at = Instant::now();
        }
    }

    async fn take(&mut self, input: Input) -> Result<(), Cause> {
        self.catch_up().await?;
        match input {
            Input::Viewing(_) => self.forward(input).await,
            Input::Pointer { .. }
                if self.must_wait() && self.waiting.is_empty() && !self.held.is_edit(&input) =>
            {
                Ok(())
            }
            _ if self.must_wait() => {
                self.waiting.push_back(input);
                Ok(())
            }
            _ => self.forward(input).await,
        }
    }

    fn must_wait(&self) -> bool {
        self.stream.session.board.borrow().is_busy() && self.stream.may_edit()
    }

    async fn catch_up(&mut self) -> Result<(), Cause> {
        while !self.must_wait() {
            let Some(input) = self.waiting.pop_front() else {
                self.waiting_bytes = 0;
                break;
            };
            self.forward(input).await?;
        }
        Ok(())
    }

    /// This, and not the page, is what keeps a viewer from editing.
    async fn forward(&mut self, input: Input) -> Result<(), Cause> {
        let (stream, is_edit) = (self.stream, self.held.is_edit(&input));
        if !matches!(input, Input::Viewing(_)) {
            let is_allowed = match input {
                Input::Clipboard(_) => stream.has_clipboard(),
                _ => stream.may_edit(),
            };
            if !is_allowed {
                return Ok(());
            }
            stream.session.board.send_if_modified(|board: &mut Board| {
                let now = Timestamp::now();
                board.recorder.iter_mut().for_each(|recorder| recorder.note(&input, now));
                board.note_input(stream.id, is_edit, now)
            });
        }
        let bytes = self.held.pass(input);
        self.write(&bytes).await
    }

    pub async fn release(&mut self) -> Result<(), Cause> {
        match self.held.release() {
            bytes if bytes.is_empty() => Ok(()),
            bytes => self.write(&bytes).await,
        }
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        let display = self.display.as_mut().ok_or("the display speaks first")?;
        display.write_all(bytes).await.map_err(|_| DISPLAY_CLOSED)
    }
}

#[derive(Default)]
struct Pace {
    second: Option<Instant>,
    messages: u32,
}

impl Pace {
    async fn step(&mut self) {
        let second = *self.second.get_or_insert_with(Instant::now);
        self.messages += 1;
        if self.messages == MAX_MESSAGES_PER_SECOND {
            sleep_until(second + Duration::from_secs(1)).await;
            *self = Self::default();
        }
    }
}
