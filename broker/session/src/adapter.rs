//! Sends requests to an adapter, the code inside an application that saves and exports for the
//! worker. `docs/adapters.md` describes the protocol, `stillmade.native.adapter/1`.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde_json::{Value, json};
use stillmade_domain::Cause;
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
    reply::{AdapterReply, Context, MAX_REPLY_BYTES, refused},
};

const CONTEXT_FILE: &str = "context.json";
const REQUEST_FILE: &str = "request.json";
const RESPONSE_SOCKET: &str = "response.sock";
const NOTICE_SOCKET: &str = "notice.sock";

/// An adapter session is a series of at most this many requests, under one context.
const MAX_REQUESTS: u32 = 64;
const MAX_REQUEST_BYTES: usize = 32 << 10;
/// How long a request may take once the adapter has said that it is working on it.
const WORKING_TIMEOUT: Duration = Duration::from_secs(300);
/// How long the response socket stays open after a reply, so that a second reply is noticed. The
/// period spans several ticks of the clock that dates files, so a capture also notices a file that
/// is still being written.
const QUIET_PERIOD: Duration = Duration::from_millis(40);

pub struct Adapter {
    channels: Arc<Channels>,
    context: Context,
    /// How long a request may wait for its first reply.
    reply_timeout: Duration,
    /// An inotify descriptor, which gets an event when the application opens a newly published
    /// file.
    opens: pipe::Receiver,
    pub notices: Notices,
    pub requests_left: u32,
}

/// A request that has been published. Dropping this value removes the request's file and socket.
pub struct PendingRequest<'a> {
    pub adapter: &'a Adapter,
    action: &'a str,
    id: String,
    listener: UnixListener,
    /// When the request was written, by the clock that dates files.
    start: i64,
    deadline: Instant,
    heard_another_request: bool,
}

/// The path of a file in one of a run's channels. The channels' folder is not mounted anywhere, so
/// the path has to go through its descriptor.
pub fn channel_path(channels: &Channels, channel: &Channel, file: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{}/{file}", channels.folder.as_raw_fd(), channel.name).into()
}

impl Adapter {
    pub fn open(
        channels: Arc<Channels>,
        application_sha256: Digest,
        reply_timeout: Duration,
    ) -> io::Result<Self> {
        let context = Context::new(Uuid::new_v4().to_string(), application_sha256);
        let opens = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let opens = pipe::Receiver::from_owned_fd_unchecked(opens)?;
        let notices = Notices::listen(listen(&channels, NOTICE_SOCKET)?, channels.job_uid);
        let adapter =
            Self { channels, context, reply_timeout, opens, notices, requests_left: MAX_REQUESTS };
        adapter.publish(CONTEXT_FILE, &serde_json::to_vec(&adapter.context)?)?;
        Ok(adapter)
    }

    /// Waits until the application opens the file that was published last. The first is the
    /// context.
    pub async fn wait_until_read(&self) {
        let mut event = [0; 256];
        while self.opens.readable().await.is_ok() && self.opens.try_read(&mut event).is_err() {}
    }

    pub fn check_size(&self, action: &str, payload: &Value) -> Result<(), Failure> {
        self.request(Uuid::nil(), action, payload).map(drop)
    }

    /// Sends a request and waits for its answer. See [`PendingRequest::answer`].
    pub async fn ask(&mut self, action: &str, payload: &Value) -> Result<Period, Failure> {
        self.send(action, payload)?.answer().await
    }

    pub fn send<'a>(
        &'a mut self,
        action: &'a str,
        payload: &Value,
    ) -> Result<PendingRequest<'a>, Failure> {
        if self.requests_left == 0 {
            self.begin_adapter_session().map_err(fault)?;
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
        let mut pending = PendingRequest {
            listener: listen(&self.channels, RESPONSE_SOCKET).map_err(fault)?,
            adapter: self,
            action,
            id: id.to_string(),
            start: 0,
            deadline: Instant::now() + self.reply_timeout,
            heard_another_request: false,
        };
        pending.start = self.publish(REQUEST_FILE, &request).map_err(fault)?;
        Ok(pending)
    }

    /// An adapter that reads its context only once would ignore every request with another
    /// `sessionId`, so such an adapter keeps its ID.
    fn begin_adapter_session(&mut self) -> io::Result<()> {
        if self.notices.rereads_context.load(Relaxed) {
            let context = Context::new(Uuid::new_v4().to_string(), self.context.application_sha256);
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
        let bytes = request.to_string().into_bytes();
        let size = bytes.len();
        if size > MAX_REQUEST_BYTES {
            let message =
                format!("{action} would take {size} bytes, and the limit is {MAX_REQUEST_BYTES}");
            return Err(Cause::RequestTooLarge.failure(message));
        }
        Ok(bytes)
    }

    /// Creates a file atomically. Returns when the file was written, by the clock that dates files.
    fn publish(&self, name: &str, bytes: &[u8]) -> io::Result<i64> {
        let draft = self.path(".draft");
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        let metadata = file.metadata()?;
        // Discard the events for earlier files, so that the next event is about this file.
        while rustix::io::read(&self.opens, &mut [0; 4096]).is_ok() {}
        inotify::add_watch(&self.opens, &draft, WatchFlags::OPEN | WatchFlags::ONESHOT)?;
        fs::rename(draft, self.path(name))?;
        Ok(metadata.ctime() * 1_000_000 + metadata.ctime_nsec() / 1000)
    }

    fn path(&self, file: &str) -> PathBuf {
        channel_path(&self.channels, &display::ADAPTER, file)
    }
}

impl PendingRequest<'_> {
    /// Returns the period from the request to its answer, in which the files must have been
    /// written.
    pub async fn answer(mut self) -> Result<Period, Failure> {
        let Self { action, start, deadline, adapter, .. } = self;
        let Ok(mut reply) = timeout_at(deadline, self.next_reply()).await else {
            let detail = if self.heard_another_request { ", only another request" } else { "" };
            let seconds = adapter.reply_timeout.as_secs();
            return Err(timed_out(format!("did not answer {action} in {seconds} s{detail}")));
        };
        let (deadline, seconds) = (Instant::now() + WORKING_TIMEOUT, WORKING_TIMEOUT.as_secs());
        while reply.as_ref().is_ok_and(AdapterReply::is_working) {
            let next = timeout_at(deadline, self.next_reply()).await.ok();
            reply = (next.filter(|_| Instant::now() < deadline)).ok_or_else(|| {
                timed_out(format!("was still working on {action} after {seconds} s"))
            })?;
        }
        let (reply, end) = (reply?, Timestamp::now().as_microsecond());
        if timeout(QUIET_PERIOD, self.next_reply()).await.is_ok() {
            return Err(refused("there was a second one"));
        }
        reply.outcome(action).map(|()| Period { start, end })
    }

    /// A slow adapter may still be answering an earlier request, so such a reply is ignored.
    async fn next_reply(&mut self) -> Result<AdapterReply, Failure> {
        loop {
            let (connection, _) = self.listener.accept().await.map_err(fault)?;
            if connection.peer_cred().map_err(fault)?.uid() != self.adapter.channels.job_uid {
                continue;
            }
            let mut bytes = Vec::new();
            connection.take(MAX_REPLY_BYTES + 1).read_to_end(&mut bytes).await.map_err(refused)?;
            let reply = AdapterReply::parse(&bytes)?;
            if reply.request_id == self.id {
                return reply.expect_context(&self.adapter.context).map(|()| reply);
            }
            self.heard_another_request = true;
        }
    }
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        for file in [REQUEST_FILE, RESPONSE_SOCKET] {
            // The request's file is missing if writing it failed, so an error here is ignored.
            let _ = fs::remove_file(self.adapter.path(file));
        }
    }
}

fn listen(channels: &Channels, socket: &str) -> io::Result<UnixListener> {
    let path = channel_path(channels, &display::ADAPTER, socket);
    let listener = UnixListener::bind(&path)?;
    // The open mode is safe: only the application's unit sees the folder, and each peer's UID is
    // checked.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

fn timed_out(what: String) -> Failure {
    Cause::AdapterTimeout.failure(format!("the adapter {what}"))
}

fn fault(error: io::Error) -> Failure {
    Cause::WorkerFault.failure(format!("the adapter's channel failed: {error}"))
}
