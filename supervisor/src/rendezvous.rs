//! The socket on which the supervisor waits for one new gate to connect.
//!
//! Handing systemd a connected socket would be shorter, but that descriptor would cross the system
//! bus, and the SELinux policy of older Fedora releases refuses it there.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use stillmade_policy::unit;
use tokio::{
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};

use crate::{
    error::{Context, Result},
    gate::READY_TIMEOUT,
    systemd::Manager,
};

const UNIT_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Rendezvous {
    service: String,
    listener: UnixListener,
}

impl Rendezvous {
    /// Only root can enter the socket's folder, so the only other way to the socket is the unit's
    /// bind mount. The socket's mode lets any account connect, so that the verdict can report a
    /// gate that has the wrong account.
    pub fn open(service: &str) -> io::Result<Self> {
        let path = unit::gate_socket(service);
        let rendezvous = Self { service: service.into(), listener: UnixListener::bind(&path)? };
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        Ok(rendezvous)
    }

    /// Accepts one connection and closes the socket, before any of the job's code runs.
    pub async fn accept(self, systemd: &Manager) -> Result<UnixStream> {
        const STEP: &str = "hear from the gate";
        let unit_ended = async {
            sleep(UNIT_POLL_INTERVAL).await;
            while !systemd.has_ended(&self.service).await {
                sleep(UNIT_POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            // Prefer the connection, because a gate that connected and then exited has written its
            // reason there.
            biased;
            accepted = timeout(READY_TIMEOUT, self.listener.accept()) => {
                Ok(accepted.context(STEP)?.context(STEP)?.0)
            }
            () = unit_ended => Err("its unit ended first; see systemd's journal").context(STEP),
        }
    }
}

impl Drop for Rendezvous {
    fn drop(&mut self) {
        // If this fails, systemd still removes the folder when the supervisor stops.
        let _ = fs::remove_file(unit::gate_socket(&self.service));
    }
}
