//! Notices are the messages that an adapter sends without being asked. `docs/adapters.md` describes
//! their format.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use serde::Deserialize;
use stillmade_protocol::json;
use tokio::{
    io::AsyncReadExt,
    net::UnixListener,
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

const MAX_NOTICE_BYTES: u64 = 1 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(1);
/// The wait between notices limits the broker's work for an application that floods the socket.
const READ_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoticeMessage {
    notice: Notice,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Notice {
    RereadsContext,
    Save,
    Close,
}

/// What the user chose in the application's own interface. Closing includes a save, so `Close`
/// compares greater than `Save` and replaces it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum UserAction {
    Save,
    Close,
}

pub struct Notices {
    /// Whether the adapter has said that it follows a new `context.json`.
    pub rereads_context: Arc<AtomicBool>,
    action: watch::Sender<Option<UserAction>>,
    /// Dropping the task closes the socket.
    _listener: JoinSet<()>,
}

impl Notices {
    /// Accepts notices only from processes that run as `uid`.
    pub fn listen(listener: UnixListener, uid: u32) -> Self {
        let (rereads_context, action) = (Arc::<AtomicBool>::default(), watch::Sender::new(None));
        let (rereads, pending, mut task) =
            (rereads_context.clone(), action.clone(), JoinSet::new());
        let report = move |action| pending.send_modify(|it| *it = (*it).max(Some(action)));
        task.spawn(async move {
            loop {
                match receive(&listener, uid).await {
                    Some(Notice::RereadsContext) => rereads.store(true, Relaxed),
                    Some(Notice::Save) => report(UserAction::Save),
                    Some(Notice::Close) => report(UserAction::Close),
                    None => {}
                }
                sleep(READ_INTERVAL).await;
            }
        });
        Self { rereads_context, action, _listener: task }
    }

    /// Waits for the user's next action. Actions that arrive between two calls count as one.
    pub async fn next_action(&self) -> UserAction {
        let _ = self.action.subscribe().wait_for(Option::is_some).await;
        self.action.send_replace(None).expect("only the session's driver takes actions")
    }
}

/// A notice has no reply, so a notice that cannot be read or understood is ignored.
async fn receive(listener: &UnixListener, uid: u32) -> Option<Notice> {
    // Accepting fails while the broker is out of descriptors, and works again later.
    let (connection, _) = listener.accept().await.ok()?;
    connection.peer_cred().ok().filter(|peer| peer.uid() == uid)?;
    let (mut connection, mut bytes) = (connection.take(MAX_NOTICE_BYTES), Vec::new());
    timeout(READ_TIMEOUT, connection.read_to_end(&mut bytes)).await.ok().and_then(Result::ok)?;
    json::parse(&bytes).ok().map(|NoticeMessage { notice }| notice)
}
