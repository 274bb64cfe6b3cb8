//! What both daemons owe systemd: take its socket, say when ready, and answer its watchdog.

use std::{fs, io, process::ExitCode, time::Duration};

use sd_notify::NotifyState;
use stillmade_policy::config::{self, Config, DEFAULT_SLOTS_PATH, DefaultSlots};
use tokio::net::{UnixListener, UnixStream};
use tracing::error;

use crate::journal;

/// The status is `EX_CONFIG`, after which the units do not restart.
pub fn read_config() -> Result<Config, ExitCode> {
    load_config().map_err(|error| {
        error!(message_id = journal::WORKER_FAULT, "Cannot use the configuration: {error}");
        ExitCode::from(78)
    })
}

pub fn load_config() -> Result<Config, String> {
    let bytes = fs::read(config::PATH).map_err(|error| format!("{}: {error}", config::PATH))?;
    // Only a comment can hold a byte that is not ASCII, and its encoding does not matter.
    let config = Config::parse(&String::from_utf8_lossy(&bytes)).map_err(|it| it.to_string())?;
    let defaults = match fs::read_to_string(DEFAULT_SLOTS_PATH) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(config),
        text => text.map_err(|it| it.to_string()).and_then(|it| DefaultSlots::parse(&it)),
    };
    let advice =
        |error| format!("{DEFAULT_SLOTS_PATH}: {error}; delete it, and run stillmadectl setup");
    Ok(config.with_default_slots(&defaults.map_err(advice)?))
}

pub struct Listener(UnixListener);

impl Listener {
    /// In the order of the socket unit's `ListenStream=` lines.
    pub fn from_systemd<const N: usize>() -> io::Result<[Self; N]> {
        let (mut passed, mut listeners) = (listenfd::ListenFd::from_env(), Vec::new());
        while let Some(socket) = passed.take_unix_listener(listeners.len())? {
            socket.set_nonblocking(true)?;
            listeners.push(Self(UnixListener::from_std(socket)?));
        }
        let advice =
            |_| io::Error::other(format!("it needs {N} from its socket unit; restart that"));
        listeners.try_into().map_err(advice)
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
