//! From the browser to the display.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use futures_util::{StreamExt, stream::SplitStream};
use jiff::Timestamp;
use stillmade_policy::display;
use stillmade_protocol::{Digest, worker::SessionState};
use tokio::{
    io::AsyncWriteExt,
    net::unix::OwnedWriteHalf,
    sync::oneshot,
    time::{Instant, sleep_until},
};
use tokio_tungstenite::tungstenite::Message;

use super::{Cause, Credential, DISPLAY_CLOSED, STALL_PATIENCE, Socket, Stream};
use crate::{
    board::Board,
    rfb::{Held, Input, InputReader, Pressed},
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
    /// Whether it counts among the board's backlogs.
    has_backlog: bool,
    /// Whether the first of `waiting` may quit the application, and has asked for a recovery point.
    is_quit_announced: bool,
}

impl<'a> Inbound<'a> {
    pub fn new(stream: Stream<'a>, browser: SplitStream<Socket>) -> Self {
        let (display, held, waiting, waiting_bytes, has_backlog, is_quit_announced) =
            Default::default();
        Self {
            stream,
            browser,
            display,
            held,
            waiting,
            waiting_bytes,
            has_backlog,
            is_quit_announced,
        }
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
                Some(Ok(Message::Text(text))) => self.present(Credential::parse(&text)?)?,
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

    fn present(&self, Credential { token, edit }: Credential) -> Result<(), Cause> {
        let Stream { session, id } = self.stream;
        let renew = |board: &mut Board| -> Result<bool, Cause> {
            let is_news = board.renew(id, Digest::of(token), Timestamp::now())?;
            Ok(is_news | (edit == Some(true) && board.prefer(id)))
        };
        session.change_and_tell(renew, |is_news| *is_news == Ok(true)).map(drop)
    }

    async fn take(&mut self, input: Input) -> Result<(), Cause> {
        match input {
            Input::Viewing(_) => self.forward(input).await,
            // This, and not the page, is what keeps a viewer or a second tab from editing.
            _ if !self.stream.may_edit() => Ok(()),
            _ => {
                // A key that was down when the wait began would otherwise repeat until it ends. It
                // stays down only for a drag, whose meaning it may change.
                let is_press = |it: &Input| matches!(it, Input::Pointer { buttons: 1.., .. });
                if self.must_wait()
                    && self.held.ends_repeat(&input)
                    && !self.waiting.iter().any(is_press)
                {
                    self.forward(input.clone()).await?;
                }
                self.waiting.push_back(input);
                self.catch_up().await
            }
        }
    }

    fn must_wait(&self) -> bool {
        self.stream.session.board.borrow().holds_input() && self.stream.is_editors()
    }

    async fn catch_up(&mut self) -> Result<(), Cause> {
        while !self.must_wait() && !self.announce_quit() {
            let Some(input) = self.waiting.pop_front() else {
                self.waiting_bytes = 0;
                break;
            };
            self.is_quit_announced = false;
            self.forward(input).await?;
        }
        self.set_backlog(!self.waiting.is_empty());
        Ok(())
    }

    /// Passes on what a browser sent before it left, once that no longer has to wait.
    pub async fn flush(&mut self) {
        let mut board = self.stream.board();
        while self.catch_up().await.is_ok() && !self.waiting.is_empty() {
            let _ = board.changed().await;
        }
    }

    fn set_backlog(&mut self, has_backlog: bool) {
        if std::mem::replace(&mut self.has_backlog, has_backlog) != has_backlog {
            self.stream.session.change(|board| match has_backlog {
                true => board.backlogs += 1,
                false => board.backlogs -= 1,
            });
        }
    }

    /// An adapter need not notice that its application quits. So if the next input may cause that,
    /// a recovery point is tried first. Returns whether the input has to wait for one.
    fn announce_quit(&mut self) -> bool {
        let session = self.stream.session;
        let is_needed = !self.is_quit_announced && {
            let board = session.board.borrow();
            let width = board.screen_width.unwrap_or(display::INITIAL_WIDTH);
            board.state == SessionState::Running
                && board.pressed != Pressed::Button
                && board.recovery.is_at_risk()
                && self.waiting.front().is_some_and(|input| self.held.may_quit(input, width))
        };
        if !is_needed || !self.stream.is_editors() {
            return false;
        }
        self.is_quit_announced = true;
        session.change(|board| {
            board.recovery.hurry();
            board.pause = Some(Pressed::Key);
        });
        session.edited.notify_one();
        true
    }

    /// Input that has waited is dropped if the lease has moved, but not if only the tab has.
    async fn forward(&mut self, input: Input) -> Result<(), Cause> {
        let stream = self.stream;
        let is_allowed = match input {
            Input::Viewing(bytes) => return self.write(&bytes).await,
            Input::Clipboard(_) => stream.session.has_clipboard && stream.is_editors(),
            _ => stream.is_editors(),
        };
        if !is_allowed {
            return Ok(());
        }
        let is_edit = self.held.is_edit(&input);
        stream.session.board.send_if_modified(|board| {
            board.note_input(&input, Timestamp::now());
            is_edit && board.note_edit(stream.id, Instant::now())
        });
        let bytes = self.change_held(|held| held.pass(input));
        self.write(&bytes).await
    }

    pub async fn release(&mut self) -> Result<(), Cause> {
        match self.change_held(Held::release) {
            bytes if bytes.is_empty() => Ok(()),
            bytes => self.write(&bytes).await,
        }
    }

    /// The attendant times recovery points by when keys and buttons go down and come up.
    fn change_held<T>(&mut self, change: impl FnOnce(&mut Held) -> T) -> T {
        let before = self.held.pressed();
        let (value, pressed) = (change(&mut self.held), self.held.pressed());
        if pressed != before {
            self.stream.session.change_and_tell(|board| board.pressed = pressed, |()| false);
            self.stream.session.edited.notify_one();
        }
        value
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        let display = self.display.as_mut().ok_or("the display speaks first")?;
        display.write_all(bytes).await.map_err(|_| DISPLAY_CLOSED)
    }
}

impl Drop for Inbound<'_> {
    fn drop(&mut self) {
        self.set_backlog(false);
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
