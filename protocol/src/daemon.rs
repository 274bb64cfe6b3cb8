//! The startup that both daemons share: reading the configuration, taking sockets from systemd,
//! reporting readiness, and answering systemd's watchdog.

use std::{fs, io, process::ExitCode, time::Duration};

use sd_notify::NotifyState;
use stillmade_policy::config::{
    self, Config, DEFAULT_MIRRORS_PATH, DEFAULT_SLOTS_PATH, DefaultSlots,
};
use tokio::net::{UnixListener, UnixStream};
use tracing::error;

use crate::journal;

/// Loads the configuration, or logs why it cannot be used and returns the exit status `EX_CONFIG`.
/// systemd does not restart a daemon after that status.
pub fn read_config() -> Result<Config, ExitCode> {
    load_config().map_err(|error| {
        error!(message_id = journal::WORKER_FAULT, "Cannot use the configuration: {error}");
        ExitCode::from(78)
    })
}

pub fn load_config() -> Result<Config, String> {
    let bytes = fs::read(config::PATH).map_err(|error| format!("{}: {error}", config::PATH))?;
    // Only a comment in the file can hold a byte that is not ASCII, so lossy decoding changes no
    // setting.
    let mut config =
        Config::parse(&String::from_utf8_lossy(&bytes)).map_err(|it| it.to_string())?;
    read_defaults(DEFAULT_MIRRORS_PATH, |text| config.packages.fill_in_mirrors(text))?;
    Ok(match read_defaults(DEFAULT_SLOTS_PATH, DefaultSlots::parse)? {
        Some(slots) => config.with_default_slots(&slots),
        None => config,
    })
}

/// Parses a file that `stillmadectl setup` writes, if the file exists.
fn read_defaults<T>(
    path: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let parsed = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|it| it.to_string()).and_then(|it| parse(&it)),
    };
    parsed
        .map(Some)
        .map_err(|error| format!("{path}: {error}; delete it, and run stillmadectl setup"))
}

pub struct Listener(UnixListener);

impl Listener {
    /// Takes the sockets that systemd passed, in the order of the socket unit's `ListenStream=`
    /// lines.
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

    /// Returns the next client and its UID. If accepting fails, as when the daemon has run out of
    /// file descriptors, this waits and tries again.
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

/// Tells systemd that the daemon is ready. The watchdog is fed from the event loop, so systemd
/// restarts a daemon whose loop hangs.
pub fn notify_ready() -> io::Result<()> {
    if let Some(limit) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            loop {
                // If notifications keep failing, systemd restarts the daemon, so the error needs no
                // handling here.
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
                tokio::time::sleep(limit / 3).await;
            }
        });
    }
    sd_notify::notify(&[NotifyState::Ready])
}
