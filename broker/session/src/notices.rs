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
pub enum Wish {
    Save,
    Close,
}

#[derive(Default)]
struct Heard {
    rereads_context: bool,
    wish: Option<Wish>,
}

pub struct Notices {
    heard: watch::Sender<Heard>,
    /// Dropping it closes the socket.
    _listener: JoinSet<()>,
}

impl Notices {
    /// Hears only the processes of `uid`.
    pub fn listen(listener: UnixListener, uid: u32) -> Self {
        let (heard, mut tasks) = (watch::Sender::default(), JoinSet::new());
        tasks.spawn(hear_all(listener, uid, heard.clone()));
        Self { heard, _listener: tasks }
    }

    /// Whether the adapter has said that it follows a new `context.json`.
    pub fn rereads_context(&self) -> bool {
        self.heard.borrow().rereads_context
    }

    /// Wishes that were not taken in between count as one.
    pub async fn next_wish(&self) -> Wish {
        let mut changes = self.heard.subscribe();
        loop {
            let mut wish = None;
            self.heard.send_if_modified(|heard| {
                wish = heard.wish.take();
                false
            });
            match wish {
                Some(wish) => return wish,
                None => changes.changed().await.expect("`self` holds a sender"),
            }
        }
    }
}

async fn hear_all(listener: UnixListener, uid: u32, heard: watch::Sender<Heard>) {
    loop {
        // Accepting fails while the broker is out of descriptors, which passes.
        if let Ok((connection, _)) = listener.accept().await
            && let Ok(Some(notice)) = timeout(READ_PATIENCE, read(connection, uid)).await
        {
            heard.send_modify(|heard| match notice {
                Notice::RereadsContext => heard.rereads_context = true,
                Notice::Save => heard.wish = heard.wish.max(Some(Wish::Save)),
                Notice::Close => heard.wish = Some(Wish::Close),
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
