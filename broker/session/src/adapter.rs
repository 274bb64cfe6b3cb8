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
use stillmade_lifecycle::Channels;
use stillmade_policy::display::{self, Channel};
use stillmade_protocol::{Digest, journal, supervisor::Period, worker::Failure};
use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, unix::pipe},
    time::timeout,
};
use tracing::info;
use uuid::Uuid;

use crate::reply::{Context, MAX_REPLY_BYTES, Reply, refused};

const CONTEXT_FILE: &str = "context.json";
const REQUEST_FILE: &str = "request.json";
const SOCKET: &str = "response.sock";

const MAX_REQUESTS: u32 = 64;
const MAX_REQUEST_BYTES: usize = 32 << 10;
/// How long the endpoint stays after a reply. A second reply shows in that time, and so does a
/// writer that goes on, since it is several ticks of the clock that dates files.
const QUIET: Duration = Duration::from_millis(40);

pub struct Adapter {
    channels: Arc<Channels>,
    context: Context,
    patience: Duration,
    pub requests_left: u32,
}

/// Takes the request and the socket away, however the exchange ends.
struct Endpoint<'a>(&'a Adapter);

/// A file in one of a run's channels. The folder is in no mount table, so this is its only path.
pub fn path_in(channels: &Channels, channel: &Channel, file: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{}/{file}", channels.folder.as_raw_fd(), channel.name).into()
}

impl Adapter {
    /// The future ends when the application first reads its context.
    pub fn open(
        channels: Arc<Channels>,
        application_sha256: Digest,
        patience: Duration,
    ) -> io::Result<(Self, impl Future<Output = ()>)> {
        let context = Context::new(Uuid::new_v4().to_string(), application_sha256);
        let adapter = Self { channels, context, patience, requests_left: MAX_REQUESTS };
        adapter.publish(CONTEXT_FILE, &serde_json::to_vec(&adapter.context)?)?;
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        inotify::add_watch(&events, adapter.path(CONTEXT_FILE), WatchFlags::OPEN)?;
        let events = pipe::Receiver::from_owned_fd_unchecked(events)?;
        Ok((adapter, async move { drop(events.readable().await) }))
    }

    pub fn check_size(&self, action: &str, payload: &Value) -> Result<(), Failure> {
        self.request(Uuid::nil(), action, payload).map(drop)
    }

    /// Returns the time from the request to its acknowledgement.
    pub async fn ask(&mut self, action: &str, payload: &Value) -> Result<Period, Failure> {
        let id = Uuid::new_v4();
        let request = self.request(id, action, payload)?;
        self.requests_left = self.requests_left.checked_sub(1).ok_or_else(|| {
            Failure::new("requests-exhausted", format!("all {MAX_REQUESTS} requests are used"))
        })?;
        info!(
            message_id = journal::ADAPTER_ASKED,
            stillmade_action = action,
            stillmade_adapter_request_id = %id,
            "Asked the adapter for {action}; {} requests are left",
            self.requests_left,
        );

        let _endpoint = Endpoint(self);
        let listener = UnixListener::bind(self.path(SOCKET)).map_err(fault)?;
        // Only the application's unit has this folder, and its UID is checked as well.
        fs::set_permissions(self.path(SOCKET), Permissions::from_mode(0o666)).map_err(fault)?;
        let start = self.publish(REQUEST_FILE, &request).map_err(fault)?;

        let (id, mut heard_other) = (id.to_string(), false);
        let reply = timeout(self.patience, self.reply_to(&id, &listener, &mut heard_other)).await;
        let end = Timestamp::now().as_microsecond();
        let Ok(reply) = reply else {
            let detail = if heard_other { ", only another request" } else { "" };
            let message = format!(
                "the adapter did not answer {action} in {} s{detail}",
                self.patience.as_secs()
            );
            return Err(Failure::new("adapter-timeout", message));
        };
        let reply = reply?;
        if timeout(QUIET, self.reply_to(&id, &listener, &mut heard_other)).await.is_ok() {
            return Err(refused("there was a second one"));
        }
        reply.outcome(action).map(|()| Period { start, end })
    }

    /// A slow handler's answer to an earlier request is passed over, and fails nothing.
    async fn reply_to(
        &self,
        id: &str,
        listener: &UnixListener,
        heard_other: &mut bool,
    ) -> Result<Reply, Failure> {
        loop {
            let (connection, _) = listener.accept().await.map_err(fault)?;
            if connection.peer_cred().map_err(fault)?.uid() != self.channels.job_uid {
                continue;
            }
            let mut bytes = Vec::new();
            connection.take(MAX_REPLY_BYTES + 1).read_to_end(&mut bytes).await.map_err(refused)?;
            let reply = Reply::parse(&bytes, &self.context)?;
            if reply.request_id == id {
                return Ok(reply);
            }
            *heard_other = true;
        }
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
        fs::rename(draft, self.path(name))?;
        Ok(metadata.ctime() * 1_000_000 + metadata.ctime_nsec() / 1000)
    }

    fn path(&self, file: &str) -> PathBuf {
        path_in(&self.channels, &display::ADAPTER, file)
    }
}

impl Drop for Endpoint<'_> {
    fn drop(&mut self) {
        for file in [REQUEST_FILE, SOCKET] {
            // It is absent if the exchange failed before making it.
            let _ = fs::remove_file(self.0.path(file));
        }
    }
}

fn fault(error: io::Error) -> Failure {
    Failure::new("worker-fault", format!("the adapter's channel failed: {error}"))
}
