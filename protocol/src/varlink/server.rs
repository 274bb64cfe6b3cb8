//! The serving end of one connection. The server passes on only well-formed calls of its interface,
//! and answers every other message itself.
//!
//! With a [`Budget`], a large call holds two reservations of memory in turn. The stream's
//! reservation covers the raw bytes while they arrive, and the server's reservation covers the
//! parsed call until the call is answered. A large reply then takes a reservation of its own. Each
//! reservation is given back only once the next has been granted.

use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
    sync::Arc,
};

use serde::Serialize;
use serde_json::json;
use tokio::net::UnixStream;
use tracing::warn;
use zlink::varlink_service::{self as standard, Error as StandardError};

use super::{
    budget::Budget,
    budget::{Reservation, SMALL_MESSAGE_BYTES, SMALL_PARSED_BYTES, estimate_parsed_bytes},
    interface::{Interface, MAX_REQUEST_BYTES, Mode},
    parse::{Body, Excerpt, Header, Parsed, STANDARD, Subject, parse},
    stream::frame,
    stream::{Message, Stream},
};
use crate::{
    journal,
    threads::{self, ThreadLimit},
};

pub struct Call<I> {
    pub request: I,
    /// The parameters as the JSON text that was sent. A request's digest is computed from this text
    /// and not from `request`, so that the client can compute the same digest.
    pub parameters: String,
    pub mode: Mode,
    pub descriptors: Vec<OwnedFd>,
}

pub struct Server<I: Interface> {
    stream: Stream,
    /// The header of the call that is being answered.
    header: Header,
    budget: Option<Arc<Budget>>,
    /// The memory for the call that is being answered, if that call is large.
    reservation: Option<Reservation>,
    busy: Option<fn(String) -> I::Error>,
}

impl<I: Interface> Server<I> {
    /// Serves a trusted peer that has few connections, and so needs no memory budget.
    pub fn new(socket: UnixStream) -> Self {
        let stream = Stream::new(socket, MAX_REQUEST_BYTES, I::MAX_DESCRIPTORS);
        Self { stream, header: Header::default(), budget: None, reservation: None, busy: None }
    }

    /// Serves a client within a shared memory budget. `busy` makes the error that tells a client to
    /// send its call again.
    pub fn within(socket: UnixStream, budget: Arc<Budget>, busy: fn(String) -> I::Error) -> Self {
        let server = Self::new(socket);
        let stream = server.stream.within(budget.clone());
        Self { stream, budget: Some(budget), busy: Some(busy), ..server }
    }

    /// Returns the next call, or `None` once the client has closed the connection.
    pub async fn next(&mut self) -> io::Result<Option<Call<I>>> {
        loop {
            (self.header, self.reservation, self.stream.reservation) = Default::default();
            match self.stream.receive().await? {
                Message::Closed => return Ok(None),
                Message::TooLarge => self.refuse(I::too_large(MAX_REQUEST_BYTES as u64)).await?,
                // The client sent its call too slowly, while other clients waited for the memory.
                Message::Stalled => {
                    let busy = self.busy.expect("only a stream with a budget drops a call");
                    let reason = "the call stopped arriving while others waited for its memory";
                    self.refuse(busy(reason.into())).await?;
                }
                Message::Whole(bytes, descriptors) => {
                    let Parsed { header, body } = self.parse(bytes).await;
                    self.header = header;
                    if let Some((request, parameters)) = self.route(body).await? {
                        let mode = self.header.mode;
                        return Ok(Some(Call { request, parameters, mode, descriptors }));
                    }
                }
            }
            // Yielding keeps a client that sends many bad calls at once from starving other
            // connections.
            tokio::task::yield_now().await;
        }
    }

    /// Gives back the call's memory before a long wait. The caller must have dropped the call's
    /// parameters.
    pub fn release_call(&mut self) {
        self.reservation = None;
    }

    /// Waits for the memory that a transfer of raw bytes buffers, and holds it until the next call.
    pub async fn reserve_transfer(&mut self, bytes: usize) {
        if let Some(budget) = &self.budget {
            self.stream.reservation = Some(budget.transfers.reserve(bytes).await);
        }
    }

    /// Answers like [`Self::answer`], with a reply that can be much larger than its call. `build`
    /// must not wait for anything but the disk, because only a few replies are built at a time.
    pub async fn answer_large<T: Serialize + Send + 'static>(
        &mut self,
        build: impl Future<Output = Result<T, I::Error>>,
    ) -> io::Result<()> {
        self.answer_large_part(build, |_| false).await.map(drop)
    }

    /// Sends one large reply to a call with [`Mode::More`], and returns whether another reply is
    /// due. `continues` decides that, unless `build` fails.
    pub async fn answer_large_part<T: Serialize + Send + 'static>(
        &mut self,
        build: impl Future<Output = Result<T, I::Error>>,
        continues: impl FnOnce(&T) -> bool,
    ) -> io::Result<bool> {
        let budget = self.budget.clone();
        let permit = match &budget {
            Some(budget) => budget.reply_builders.acquire().await.ok(),
            None => None,
        };
        // A new limit of one thread replaces the limit that the caller shares with other calls.
        // Otherwise this call could hold one of the few permits while it queues for a thread.
        let thread = ThreadLimit::new(1);
        let parameters = match thread.apply(build).await {
            Ok(parameters) => parameters,
            Err(error) => {
                drop(permit);
                return self.refuse(error).await.map(|()| false);
            }
        };
        let continues = continues(&parameters);
        let reply = zlink::Reply::new(Some(parameters)).set_continues(continues.then_some(true));
        let bytes = thread.apply(threads::run(move || frame(&reply))).await?;
        let reservation = self.reserve_reply(&bytes).await;
        drop(permit);
        self.send_frame(&bytes, &[], reservation).await.map(|()| continues)
    }

    /// Answers the current call with success.
    pub async fn reply(&mut self, parameters: impl Serialize) -> io::Result<()> {
        self.reply_with(parameters, &[]).await
    }

    /// Answers the current call with success, and passes file descriptors along with the reply.
    pub async fn reply_with(
        &mut self,
        parameters: impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.send(zlink::Reply::new(Some(parameters)), descriptors).await
    }

    /// Sends one of several replies, to a call that asked for [`Mode::More`].
    pub async fn reply_and_continue(&mut self, parameters: impl Serialize) -> io::Result<()> {
        self.send(zlink::Reply::new(Some(parameters)).set_continues(Some(true)), &[]).await
    }

    /// Calls [`Self::reply`] for `Ok`, and [`Self::refuse`] for `Err`.
    pub async fn answer(&mut self, result: Result<impl Serialize, I::Error>) -> io::Result<()> {
        match result {
            Ok(parameters) => self.reply(parameters).await,
            Err(error) => self.refuse(error).await,
        }
    }

    /// Answers the current call with one of the interface's errors, and logs the refusal. The
    /// connection stays open.
    pub async fn refuse(&mut self, error: I::Error) -> io::Result<()> {
        let reason = error.to_string();
        self.send_error(error, &reason).await
    }

    /// Refuses a client that may not use this socket, by answering its first call with
    /// `PermissionDenied` and then closing the connection.
    pub async fn deny(mut self) -> io::Result<()> {
        // Wait until the client has sent something. A client that met a closed socket would report
        // a broken pipe instead of the refusal.
        self.stream.has_input().await;
        self.send_error(StandardError::PermissionDenied, "this account may not call").await
    }

    /// Awaits `wait`, but gives up if the client disconnects. Otherwise a departed client would
    /// occupy a connection until the wait ends.
    pub async fn while_connected<T>(&mut self, wait: impl Future<Output = T>) -> io::Result<T> {
        tokio::select! {
            biased;
            value = wait => Ok(value),
            () = self.stream.hung_up() => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    pub fn stream(&mut self) -> &mut Stream {
        &mut self.stream
    }

    /// A large call waits for the memory that it will take, and is parsed off the event loop.
    async fn parse(&mut self, bytes: Vec<u8>) -> Parsed<I> {
        // The raw bytes keep their reservation until this function returns.
        let _raw_reservation = self.stream.reservation.take();
        let Some(budget) = &self.budget else { return parse(&bytes) };
        // The estimate scans the whole message, so a long message is scanned off the event loop.
        // Even a short message can need much memory, if it has many small objects.
        let (needed, bytes) = match bytes.len() {
            ..=SMALL_MESSAGE_BYTES => (estimate_parsed_bytes(&bytes), bytes),
            _ => threads::run(|| (estimate_parsed_bytes(&bytes), bytes)).await,
        };
        if needed <= SMALL_PARSED_BYTES {
            return parse(&bytes);
        }
        self.reservation = Some(budget.parsed_calls.reserve(needed).await);
        let budget = budget.clone();
        threads::run(move || {
            budget.prepare_to_parse(needed);
            parse(&bytes)
        })
        .await
    }

    /// Returns a well-formed request of the interface, and answers any other message.
    async fn route(&mut self, body: Body<I>) -> io::Result<Option<(I, String)>> {
        match body {
            Body::Request(request, parameters) => return Ok(Some((request, parameters))),
            Body::GetInfo => self.reply(Self::info()).await?,
            Body::GetInterfaceDescription(interface) => self.describe(&interface).await?,
            Body::NoSuchInterface(interface) => self.no_such_interface(&interface).await?,
            Body::NoSuchMethod => self.no_such_method().await?,
            Body::Invalid(error) => self.refuse(error.into()).await?,
        }
        Ok(None)
    }

    fn info() -> impl Serialize {
        json!({
            "vendor": "StillMade",
            "product": "stillmade-worker",
            "version": env!("CARGO_PKG_VERSION"),
            "url": "file:///usr/share/doc/stillmade-worker/README.md",
            "interfaces": [STANDARD, I::NAME],
        })
    }

    async fn describe(&mut self, interface: &str) -> io::Result<()> {
        let description = match interface {
            STANDARD => standard::DESCRIPTION.to_string(),
            _ if interface == I::NAME => I::DESCRIPTION.into(),
            _ => return self.no_such_interface(interface).await,
        };
        self.reply(json!({"description": description})).await
    }

    async fn no_such_interface(&mut self, interface: &str) -> io::Result<()> {
        let interface = interface.to_owned().into();
        self.send_error(StandardError::InterfaceNotFound { interface }, "no such interface").await
    }

    async fn no_such_method(&mut self) -> io::Result<()> {
        let method = self.header.method.clone().into();
        self.send_error(StandardError::MethodNotFound { method }, "no such method").await
    }

    async fn send_error(&mut self, error: impl Serialize, reason: &str) -> io::Result<()> {
        let mut error = serde_json::to_value(error)?;
        let name = error["error"].as_str().unwrap_or_default();
        // The reason of an `InvalidRequest` can quote the faulty value, which may be a secret, so
        // the journal gets only the field's name.
        let field =
            error["parameters"]["field"].as_str().filter(|_| name.ends_with(".InvalidRequest"));
        let reason = field.map_or(reason.into(), |field| format!("invalid: {field}"));
        let Subject { execution, request_id, project, placement, actor, grant } =
            &self.header.subject;
        let text_of = |field: &Option<Excerpt>| field.as_ref().map(|Excerpt(text)| text.clone());
        warn!(
            message_id = journal::REQUEST_REFUSED,
            stillmade_method = self.header.method,
            stillmade_error = name,
            stillmade_cause = error["parameters"]["cause"].as_str(),
            stillmade_reason = reason,
            stillmade_execution_id = text_of(execution),
            stillmade_request_id = text_of(request_id),
            stillmade_project = text_of(project),
            stillmade_placement = text_of(placement),
            stillmade_actor = text_of(actor),
            stillmade_grant = text_of(grant),
            "Refused a call with {name}: {reason:?}",
        );
        // Varlink's reference clients expect "parameters" even in an error that has no fields.
        if error["parameters"].is_null() {
            error["parameters"] = json!({});
        }
        self.send(error, &[]).await
    }

    async fn send(&mut self, message: impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let bytes = frame(&message)?;
        drop(message);
        let reservation = self.reserve_reply(&bytes).await;
        self.send_frame(&bytes, fds, reservation).await
    }

    /// Reserves memory for a reply, and gives back the call's own memory so that a client that does
    /// not read cannot keep it.
    async fn reserve_reply(&mut self, bytes: &[u8]) -> Option<Reservation> {
        // The call keeps its reservation until this function returns.
        let _call_reservation = self.reservation.take();
        let budget = self.budget.as_ref().filter(|_| bytes.len() > SMALL_MESSAGE_BYTES)?;
        Some(budget.replies.reserve(bytes.len()).await)
    }

    async fn send_frame(
        &mut self,
        bytes: &[u8],
        descriptors: &[BorrowedFd<'_>],
        reservation: Option<Reservation>,
    ) -> io::Result<()> {
        match self.header.mode {
            Mode::Oneway => Ok(()),
            _ => self.stream.send_frame(bytes, descriptors, reservation).await,
        }
    }
}
