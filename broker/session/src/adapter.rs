//! The worker's end of `stillmade.native.adapter/1`. `docs/adapters.md` describes the wire.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde_json::{Value, json};
use stillmade_engine::Channels;
use stillmade_policy::display::{self, Channel};
use stillmade_protocol::{Digest, journal, supervisor::Period, worker::Failure};
use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, unix::pipe},
    time::{Instant, timeout, timeout_at},
};
use tracing::info;
use uuid::Uuid;

use crate::{
    notices::Notices,
    reply::{Context, MAX_REPLY_BYTES, Reply, refused},
};

const CONTEXT_FILE: &str = "context.json";
const REQUEST_FILE: &str = "request.json";
const RESPONSE_SOCKET: &str = "response.sock";
const NOTICE_SOCKET: &str = "notice.sock";

/// For each adapter session.
const MAX_REQUESTS: u32 = 64;
const MAX_REQUEST_BYTES: usize = 32 << 10;
/// How long a request may take once the adapter has said that it is working on it.
const MAX_WORKING: Duration = Duration::from_secs(300);
/// How long the endpoint stays after a reply. A second reply shows in that time, and so does a
/// writer that goes on, since it is several ticks of the clock that dates files.
const QUIET: Duration = Duration::from_millis(40);

pub struct Adapter {
    channels: Arc<Channels>,
    context: Context,
    /// How long a request may wait for its first reply.
    patience: Duration,
    /// Has an event each time that the application opens a newly published file.
    opens: pipe::Receiver,
    pub notices: Notices,
    pub requests_left: u32,
}

/// One request, from its publication. Dropping it takes the request and its socket away.
pub struct Exchange<'a> {
    adapter: &'a Adapter,
    action: &'a str,
    id: String,
    listener: UnixListener,
    /// When the request was written, by the clock that dates files.
    start: i64,
    deadline: Instant,
    heard_another_request: bool,
}

/// A file in one of a run's channels. The folder is in no mount table, so this is its only path.
pub fn path_in(channels: &Channels, channel: &Channel, file: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{}/{file}", channels.folder.as_raw_fd(), channel.name).into()
}

impl Adapter {
    pub fn open(
        channels: Arc<Channels>,
        application_sha256: Digest,
        patience: Duration,
    ) -> io::Result<Self> {
        let context = Context::new(Uuid::new_v4().to_string(), application_sha256);
        let opens = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let opens = pipe::Receiver::from_owned_fd_unchecked(opens)?;
        let notices = Notices::listen(listen(&channels, NOTICE_SOCKET)?, channels.job_uid);
        let adapter =
            Self { channels, context, patience, opens, notices, requests_left: MAX_REQUESTS };
        adapter.publish(CONTEXT_FILE, &serde_json::to_vec(&adapter.context)?)?;
        Ok(adapter)
    }

    /// Waits until the application opens the file that was published last: at first, its context.
    pub async fn await_read(&self) {
        let mut event = [0; 256];
        while self.opens.readable().await.is_ok() && self.opens.try_read(&mut event).is_err() {}
    }

    pub fn check_size(&self, action: &str, payload: &Value) -> Result<(), Failure> {
        self.request(Uuid::nil(), action, payload).map(drop)
    }

    /// Returns the time from the request to its acknowledgement.
    pub async fn ask(&mut self, action: &str, payload: &Value) -> Result<Period, Failure> {
        self.send(action, payload)?.answer().await
    }

    pub fn send<'a>(
        &'a mut self,
        action: &'a str,
        payload: &Value,
    ) -> Result<Exchange<'a>, Failure> {
        if self.requests_left == 0 {
            self.begin_next_session().map_err(fault)?;
        }
        let id = Uuid::new_v4();
        let request = self.request(id, action, payload)?;
        self.requests_left -= 1;
        info!(
            message_id = journal::ADAPTER_ASKED,
            stillmade_action = action,
            stillmade_adapter_request_id = %id,
            "Asked the adapter for {action}",
        );
        let mut exchange = Exchange {
            listener: listen(&self.channels, RESPONSE_SOCKET).map_err(fault)?,
            adapter: self,
            action,
            id: id.to_string(),
            start: 0,
            deadline: Instant::now() + self.patience,
            heard_another_request: false,
        };
        exchange.start = self.publish(REQUEST_FILE, &request).map_err(fault)?;
        Ok(exchange)
    }

    /// An adapter that reads its context only once would ignore every request with another
    /// `sessionId`, so that one keeps the ID that it has.
    fn begin_next_session(&mut self) -> io::Result<()> {
        if self.notices.rereads_context() {
            let context = self.context.with_session_id(Uuid::new_v4().to_string());
            self.publish(CONTEXT_FILE, &serde_json::to_vec(&context)?)?;
            self.context = context;
        }
        self.requests_left = MAX_REQUESTS;
        Ok(())
    }

    fn request(&self, id: Uuid, action: &str, payload: &Value) -> Result<Vec<u8>, Failure> {
        let mut request = json!(self.context);
        (request["requestId"], request["action"]) = (id.to_string().into(), action.into());
        request["payload"] = payload.clone();
        match request.to_string().into_bytes() {
            bytes if bytes.len() <= MAX_REQUEST_BYTES => Ok(bytes),
            bytes => Err(Failure::new(
                "request-too-large",
                format!(
                    "{action} would take {} bytes, and the limit is {MAX_REQUEST_BYTES}",
                    bytes.len()
                ),
            )),
        }
    }

    /// The file appears whole. Returns when it was written, by the clock that dates files.
    fn publish(&self, name: &str, bytes: &[u8]) -> io::Result<i64> {
        let draft = self.path(".draft");
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        let metadata = file.metadata()?;
        // What the application opened earlier says nothing about this file.
        while rustix::io::read(&self.opens, &mut [0; 4096]).is_ok() {}
        inotify::add_watch(&self.opens, &draft, WatchFlags::OPEN | WatchFlags::ONESHOT)?;
        fs::rename(draft, self.path(name))?;
        Ok(metadata.ctime() * 1_000_000 + metadata.ctime_nsec() / 1000)
    }

    fn path(&self, file: &str) -> PathBuf {
        path_in(&self.channels, &display::ADAPTER, file)
    }
}

impl Exchange<'_> {
    /// Waits until the application has taken the request.
    pub async fn await_read(&self) {
        self.adapter.await_read().await;
    }

    /// Returns the time from the request to its acknowledgement.
    pub async fn answer(mut self) -> Result<Period, Failure> {
        let Self { action, start, deadline, adapter, .. } = self;
        let Ok(mut reply) = timeout_at(deadline, self.next_reply()).await else {
            let detail = if self.heard_another_request { ", only another request" } else { "" };
            let seconds = adapter.patience.as_secs();
            return Err(late(format!("did not answer {action} in {seconds} s{detail}")));
        };
        let (deadline, seconds) = (Instant::now() + MAX_WORKING, MAX_WORKING.as_secs());
        while reply.as_ref().is_ok_and(Reply::is_working) {
            let next = timeout_at(deadline, self.next_reply()).await.ok();
            reply = (next.filter(|_| Instant::now() < deadline))
                .ok_or_else(|| late(format!("was still working on {action} after {seconds} s")))?;
        }
        let (reply, end) = (reply?, Timestamp::now().as_microsecond());
        if timeout(QUIET, self.next_reply()).await.is_ok() {
            return Err(refused("there was a second one"));
        }
        reply.outcome(action).map(|()| Period { start, end })
    }

    /// A slow handler's answer to an earlier request is passed over, and fails nothing.
    async fn next_reply(&mut self) -> Result<Reply, Failure> {
        loop {
            let (connection, _) = self.listener.accept().await.map_err(fault)?;
            if connection.peer_cred().map_err(fault)?.uid() != self.adapter.channels.job_uid {
                continue;
            }
            let mut bytes = Vec::new();
            connection.take(MAX_REPLY_BYTES + 1).read_to_end(&mut bytes).await.map_err(refused)?;
            let reply = Reply::parse(&bytes)?;
            if reply.request_id == self.id {
                return reply.expect_context(&self.adapter.context).map(|()| reply);
            }
            self.heard_another_request = true;
        }
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        for file in [REQUEST_FILE, RESPONSE_SOCKET] {
            // The request is absent if it could not be written.
            let _ = fs::remove_file(self.adapter.path(file));
        }
    }
}

fn listen(channels: &Channels, socket: &str) -> io::Result<UnixListener> {
    let path = path_in(channels, &display::ADAPTER, socket);
    let listener = UnixListener::bind(&path)?;
    // Only the application's unit has this folder, and each peer's UID is checked as well.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

fn late(what: String) -> Failure {
    Failure::new("adapter-timeout", format!("the adapter {what}"))
}

fn fault(error: io::Error) -> Failure {
    Failure::new("worker-fault", format!("the adapter's channel failed: {error}"))
}
