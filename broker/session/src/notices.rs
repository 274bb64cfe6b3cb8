//! What an adapter says without being asked. `docs/adapters.md` describes the wire.

use std::time::Duration;

use serde::Deserialize;
use stillmade_protocol::json;
use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, UnixStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

const MAX_NOTICE_BYTES: u64 = 1 << 10;
const READ_PATIENCE: Duration = Duration::from_secs(1);
/// This bounds what an application that floods the socket costs the broker.
const INTERVAL: Duration = Duration::from_millis(20);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Message {
    notice: Notice,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Notice {
    RereadsContext,
    Save,
    Close,
}

/// What the application's user has asked for. Closing includes a save, so it outranks one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum UserCommand {
    Save,
    Close,
}

#[derive(Default)]
struct Received {
    rereads_context: bool,
    command: Option<UserCommand>,
}

pub struct Notices {
    received: watch::Sender<Received>,
    /// Dropping it closes the socket.
    _listener: JoinSet<()>,
}

impl Notices {
    /// Hears only the processes of `uid`.
    pub fn listen(listener: UnixListener, uid: u32) -> Self {
        let (received, mut tasks) = (watch::Sender::default(), JoinSet::new());
        tasks.spawn(receive_all(listener, uid, received.clone()));
        Self { received, _listener: tasks }
    }

    /// Whether the adapter has said that it follows a new `context.json`.
    pub fn rereads_context(&self) -> bool {
        self.received.borrow().rereads_context
    }

    /// Commands that were not taken in between count as one.
    pub async fn next_command(&self) -> UserCommand {
        let mut changes = self.received.subscribe();
        loop {
            let mut command = None;
            self.received.send_if_modified(|received| {
                command = received.command.take();
                false
            });
            match command {
                Some(command) => return command,
                None => changes.changed().await.expect("`self` holds a sender"),
            }
        }
    }
}

async fn receive_all(listener: UnixListener, uid: u32, received: watch::Sender<Received>) {
    loop {
        // Accepting fails while the broker is out of descriptors, which passes.
        if let Ok((connection, _)) = listener.accept().await
            && let Ok(Some(notice)) = timeout(READ_PATIENCE, read(connection, uid)).await
        {
            received.send_modify(|received| match notice {
                Notice::RereadsContext => received.rereads_context = true,
                Notice::Save => received.command = received.command.max(Some(UserCommand::Save)),
                Notice::Close => received.command = Some(UserCommand::Close),
            });
        }
        sleep(INTERVAL).await;
    }
}

/// A notice has no answer, so one that cannot be understood is passed over.
async fn read(connection: UnixStream, uid: u32) -> Option<Notice> {
    connection.peer_cred().ok().filter(|peer| peer.uid() == uid)?;
    let mut bytes = Vec::new();
    connection.take(MAX_NOTICE_BYTES).read_to_end(&mut bytes).await.ok()?;
    json::parse(&bytes).ok().map(|Message { notice }| notice)
}
