//! What both daemons owe systemd: take its socket, say when ready, and answer its watchdog.

use std::{io, time::Duration};

use sd_notify::NotifyState;
use tokio::net::{UnixListener, UnixStream};
use tracing::error;

use crate::journal;

pub struct Listener(UnixListener);

impl Listener {
    pub fn from_systemd() -> io::Result<Self> {
        let socket = listenfd::ListenFd::from_env()
            .take_unix_listener(0)?
            .ok_or_else(|| io::Error::other("no socket was passed; start this through systemd"))?;
        socket.set_nonblocking(true)?;
        UnixListener::from_std(socket).map(Self)
    }

    /// Returns the next client and its UID. Running out of descriptors only delays that.
    pub async fn accept(&self) -> (UnixStream, u32) {
        const PAUSE: Duration = Duration::from_millis(250);
        loop {
            let accepted = self.0.accept().await;
            match accepted.and_then(|(socket, _)| Ok((socket.peer_cred()?.uid(), socket))) {
                Ok((uid, socket)) => return (socket, uid),
                Err(error) => {
                    error!(message_id = journal::WORKER_FAULT, "Cannot accept a client: {error}");
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }
}

/// The watchdog is fed from the event loop, so a loop that hangs gets its daemon restarted.
pub fn notify_ready() -> io::Result<()> {
    if let Some(limit) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            loop {
                // A notification that is lost ends in a restart, which is the right answer.
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
                tokio::time::sleep(limit / 3).await;
            }
        });
    }
    sd_notify::notify(&[NotifyState::Ready])
}
