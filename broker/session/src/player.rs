//! Plays a recording into a session's display, as its editor's browser would have sent it.
//!
//! The application may be slower than during the recording, so each new gesture waits for the
//! screen to be still.

use std::{io, time::Duration};

use jiff::Timestamp;
use stillmade_domain::Cause;
use stillmade_protocol::worker::{Error, Gesture, Recording};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::{Instant, timeout, timeout_at},
};

use crate::{
    relay::connect_display,
    rfb::{self, Input, PressTracker},
    session::Session,
};

const WINDOW_TIMEOUT: Duration = Duration::from_secs(30);
const STILL_FOR: Duration = Duration::from_millis(500);
/// The wait for a still screen has a limit, because an animation may never stop.
const STILLNESS_TIMEOUT: Duration = Duration::from_secs(5);
/// A press that follows sooner than this continues a gesture, such as a double click or a word.
const GESTURE_GAP_MILLISECONDS: u32 = 300;
const DEFAULT_WAIT_MILLISECONDS: u32 = 30;
const MAX_PLAYING: Duration = Duration::from_secs(600);
/// A change of fewer pixels than this, such as a pointer or a blinking caret, is ignored.
const NOTABLE_PIXELS: usize = 4096;
/// The RFB message that asks for one byte per pixel, which is enough to notice a change.
const PIXEL_FORMAT: [u8; 20] = [0, 0, 0, 0, 8, 8, 0, 1, 0, 7, 0, 7, 0, 3, 5, 2, 0, 0, 0, 0];

struct Player {
    display: BufReader<UnixStream>,
    presses: PressTracker,
    size: [u16; 2],
    screen_id: u32,
    changed_at: Instant,
    has_window: bool,
}

impl Session {
    /// Returns whether the application showed a window. Without a window, nothing is played.
    pub async fn play(&self, recording: &Recording) -> Result<bool, Error> {
        let channels = self.read().channels.clone();
        let play = async {
            let display =
                connect_display(channels.as_deref().ok_or(io::ErrorKind::NotConnected)?).await;
            let display = display.map_err(|reason| io::Error::other(reason.to_string()))?;
            let mut player = Player::handshake(display).await?;
            player.watch(WINDOW_TIMEOUT, |it| it.has_window.then(Instant::now)).await?;
            if player.has_window {
                player.play(recording).await?;
            }
            io::Result::Ok(player.has_window)
        };
        let played = timeout(MAX_PLAYING, play).await;
        self.update(|shared| shared.note_use(Timestamp::now()));
        let Ok(played) = played else {
            let reason = format!("it did not end within {} s", MAX_PLAYING.as_secs());
            return Err(Cause::RecordingTooLong.refuse_session(reason));
        };
        played
            .map_err(|it| Cause::DisplayClosed.refuse_session(format!("the display is gone: {it}")))
    }
}

impl Player {
    async fn handshake(display: UnixStream) -> io::Result<Self> {
        let mut display = BufReader::new(display);
        skip(&mut display, 12).await?;
        display.write_all(rfb::VERSION).await?;
        let kinds = display.read_u8().await?;
        skip(&mut display, kinds.into()).await?;
        display.write_u8(rfb::NO_SECURITY).await?;
        skip(&mut display, 4).await?;
        display.write_u8(rfb::SHARED).await?;
        let size = [display.read_u16().await?, display.read_u16().await?];
        skip(&mut display, 16).await?;
        let name_bytes = display.read_u32().await?;
        skip(&mut display, name_bytes.into()).await?;
        let encodings = [rfb::RAW, rfb::EXTENDED_DESKTOP_SIZE].map(i32::to_be_bytes).concat();
        let settings = [&PIXEL_FORMAT[..], &[rfb::SET_ENCODINGS, 0, 0, 2], &encodings].concat();
        display.write_all(&settings).await?;
        let (presses, changed_at) = (PressTracker::default(), Instant::now());
        let mut player =
            Self { display, presses, size, screen_id: 0, changed_at, has_window: false };
        player.ask_for_update(false).await.map(|()| player)
    }

    async fn play(&mut self, recording: &Recording) -> io::Result<()> {
        self.wait_until_still().await?;
        for step in &recording.steps {
            let wait = step.wait.unwrap_or(DEFAULT_WAIT_MILLISECONDS);
            self.pause(wait).await?;
            if self.presses.is_empty() && wait >= GESTURE_GAP_MILLISECONDS {
                self.wait_until_still().await?;
            }
            match step.gesture().map_err(io::Error::other)? {
                Gesture::Nothing => {}
                Gesture::Key { symbol, is_down } => {
                    self.send(Input::Key { is_down, symbol }).await?
                }
                Gesture::Text(text) => {
                    for symbol in text.chars().filter(|it| *it != '\r').map(keysym) {
                        self.send(Input::Key { is_down: true, symbol }).await?;
                        self.send(Input::Key { is_down: false, symbol }).await?;
                        self.pause(DEFAULT_WAIT_MILLISECONDS).await?;
                    }
                }
                Gesture::Pointer { x, y, buttons } => {
                    let position = (u32::from(x) << 16 | u32::from(y)).to_be_bytes();
                    self.send(Input::Pointer { buttons, position }).await?;
                }
                Gesture::Resize { width, height } => {
                    let size = [width, height].map(u16::to_be_bytes).concat();
                    let screen =
                        [&self.screen_id.to_be_bytes()[..], &[0; 4], &size, &[0; 4]].concat();
                    let message =
                        [&[rfb::SET_DESKTOP_SIZE, 0][..], &size, &[1, 0], &screen].concat();
                    self.send(Input::Resize(message)).await?;
                    self.changed_at = Instant::now();
                    self.wait_until_still().await?;
                }
            }
        }
        self.display.write_all(&self.presses.release()).await?;
        self.changed_at = Instant::now();
        self.wait_until_still().await
    }

    async fn send(&mut self, input: Input) -> io::Result<()> {
        self.display.write_all(&self.presses.pass(input)).await
    }

    async fn pause(&mut self, milliseconds: u32) -> io::Result<()> {
        self.watch(Duration::from_millis(milliseconds.into()), |_| None).await
    }

    async fn wait_until_still(&mut self) -> io::Result<()> {
        self.watch(STILLNESS_TIMEOUT, |it| Some(it.changed_at + STILL_FOR)).await
    }

    /// Reads screen updates until the time that `until` gives, or for at most `limit`.
    async fn watch(
        &mut self,
        limit: Duration,
        until: fn(&Self) -> Option<Instant>,
    ) -> io::Result<()> {
        let latest = Instant::now() + limit;
        loop {
            let deadline = until(self).map_or(latest, |it| it.min(latest));
            if deadline <= Instant::now() {
                return Ok(());
            }
            // Only a message's first byte is read with a timeout, so that no message is left half
            // read.
            let Ok(kind) = timeout_at(deadline, self.display.read_u8()).await else {
                return Ok(());
            };
            match kind? {
                rfb::UPDATE => self.read_update().await?,
                rfb::BELL => {}
                rfb::DISPLAY_CUT_TEXT => {
                    skip(&mut self.display, 3).await?;
                    let length = self.display.read_u32().await?;
                    skip(&mut self.display, length.into()).await?;
                }
                _ => return Err(io::Error::other("it sent an unknown message")),
            }
        }
    }

    async fn read_update(&mut self) -> io::Result<()> {
        let (display, mut changed, mut lit) = (&mut self.display, 0, 0);
        skip(display, 1).await?;
        for _ in 0..display.read_u16().await? {
            skip(display, 4).await?;
            let [width, height] = [display.read_u16().await?, display.read_u16().await?];
            match display.read_i32().await? {
                rfb::RAW => {
                    let mut row = vec![0; width.into()];
                    for _ in 0..height {
                        changed += display.read_exact(&mut row).await?;
                        lit += row.iter().filter(|pixel| **pixel != 0).count();
                    }
                }
                rfb::EXTENDED_DESKTOP_SIZE => {
                    self.size = [width, height];
                    for _ in 0..display.read_u32().await? >> 24 {
                        self.screen_id = display.read_u32().await?;
                        skip(display, 12).await?;
                    }
                }
                _ => return Err(io::Error::other("it used an encoding that was not asked for")),
            }
        }
        self.has_window |= lit >= NOTABLE_PIXELS;
        if changed >= NOTABLE_PIXELS {
            self.changed_at = Instant::now();
        }
        self.ask_for_update(true).await
    }

    async fn ask_for_update(&mut self, only_changes: bool) -> io::Result<()> {
        let size = self.size.map(u16::to_be_bytes).concat();
        let header = [rfb::UPDATE_REQUEST, only_changes.into(), 0, 0, 0, 0];
        self.display.write_all(&[&header, &size[..]].concat()).await
    }
}

async fn skip(display: &mut BufReader<UnixStream>, bytes: u64) -> io::Result<()> {
    match tokio::io::copy(&mut display.take(bytes), &mut tokio::io::sink()).await? == bytes {
        true => Ok(()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn keysym(character: char) -> u32 {
    const UNICODE: u32 = 0x0100_0000;
    match character {
        '\n' => 0xff0d,
        '\t' => 0xff09,
        '\0'..='\u{ff}' => character.into(),
        _ => UNICODE | u32::from(character),
    }
}
