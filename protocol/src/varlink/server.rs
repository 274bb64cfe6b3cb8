//! The serving end of one connection. Only well-formed calls of the interface get past it.

use std::{
    io,
    marker::PhantomData,
    os::fd::{BorrowedFd, OwnedFd},
};

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use tokio::net::UnixStream;
use tracing::warn;
use zlink::varlink_service::{self as standard, Error as StandardError};

use super::{Interface, MAX_REQUEST_BYTES, Message, Mode, Stream};
use crate::{journal, json};

const STANDARD: &str = "org.varlink.service";

pub struct Call<I> {
    pub request: I,
    /// The parameters as they were sent.
    pub parameters: String,
    pub mode: Mode,
    pub descriptors: Vec<OwnedFd>,
}

pub struct Server<I> {
    stream: Stream,
    /// Of the call that is being answered.
    method: String,
    mode: Mode,
    subject: Subject,
    interface: PhantomData<fn() -> I>,
}

/// What a call is about, for the journal entry if it is refused.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subject {
    execution: Option<String>,
    request_id: Option<String>,
    project: Option<String>,
    placement: Option<String>,
    actor: Option<String>,
    grant: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    method: String,
    parameters: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GetInterfaceDescription {
    interface: String,
}

impl<I: Interface> Server<I> {
    pub fn new(socket: UnixStream) -> Self {
        let stream = Stream::new(socket, MAX_REQUEST_BYTES, I::MAX_DESCRIPTORS);
        let (method, subject, interface) = Default::default();
        Self { stream, method, mode: Mode::Reply, subject, interface }
    }

    /// Returns the next call, or `None` once the client has closed the connection.
    pub async fn next(&mut self) -> io::Result<Option<Call<I>>> {
        loop {
            (self.method, self.mode, self.subject) =
                (String::new(), Mode::Reply, Subject::default());
            match self.stream.receive().await? {
                Message::Closed => return Ok(None),
                Message::TooLarge => self.refuse(I::too_large(MAX_REQUEST_BYTES as u64)).await?,
                Message::Whole(bytes, descriptors) => match json::parse(&bytes) {
                    Err(error) => self.refuse(error.into()).await?,
                    Ok(call) => {
                        if let Some(call) = self.route(&call, descriptors).await? {
                            return Ok(Some(call));
                        }
                    }
                },
            }
            // A client that pipelines bad calls gets no more than its turn.
            tokio::task::yield_now().await;
        }
    }

    pub async fn reply(&mut self, parameters: impl Serialize) -> io::Result<()> {
        self.reply_with(parameters, &[]).await
    }

    pub async fn reply_with(
        &mut self,
        parameters: impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.send(&zlink::Reply::new(Some(parameters)), descriptors).await
    }

    /// Sends one of several replies, to a call that asked for [`Mode::More`].
    pub async fn reply_and_continue(&mut self, parameters: impl Serialize) -> io::Result<()> {
        self.send(&zlink::Reply::new(Some(parameters)).set_continues(Some(true)), &[]).await
    }

    pub async fn answer(&mut self, result: Result<impl Serialize, I::Error>) -> io::Result<()> {
        match result {
            Ok(parameters) => self.reply(parameters).await,
            Err(error) => self.refuse(error).await,
        }
    }

    pub async fn refuse(&mut self, error: I::Error) -> io::Result<()> {
        let reason = error.to_string();
        self.send_error(error, &reason).await
    }

    /// Answers the first call of a client that may not be here, whatever that call is.
    pub async fn deny(mut self) -> io::Result<()> {
        self.stream.has_input().await;
        self.send_error(StandardError::PermissionDenied, "this account may not call").await
    }

    /// Gives a wait up if its client goes, which would otherwise keep its connection until the end.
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

    async fn route(
        &mut self,
        call: &zlink::Call<Envelope>,
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<Option<Call<I>>> {
        let Envelope { method, parameters } = call.method();
        let parameters = parameters.as_deref().map_or("{}", RawValue::get);
        self.method = json::shorten(method);
        self.subject = serde_json::from_str(parameters).unwrap_or_default();
        self.mode = match (call.oneway(), call.upgrade(), call.more()) {
            (true, _, _) => Mode::Oneway,
            (_, true, _) => Mode::Upgrade,
            (_, _, true) => Mode::More,
            _ => Mode::Reply,
        };
        let (interface, name) = method.rsplit_once('.').unwrap_or((method, ""));
        match (interface, name) {
            // Serde would take an array as the fields in order.
            _ if !parameters.starts_with('{') => {
                self.refuse(json::Error::new("parameters", "expected an object").into()).await?;
            }
            (STANDARD, "GetInfo") => self.reply(Self::info()).await?,
            (STANDARD, "GetInterfaceDescription") => match json::decode(parameters) {
                Ok(GetInterfaceDescription { interface }) => self.describe(&interface).await?,
                Err(error) => self.refuse(error.into()).await?,
            },
            (STANDARD, _) => self.no_such_method().await?,
            _ if interface != I::NAME => self.no_such_interface(interface).await?,
            _ => match I::parse(name, parameters) {
                Some(Ok(request)) => {
                    let (parameters, mode) = (parameters.into(), self.mode);
                    return Ok(Some(Call { request, parameters, mode, descriptors }));
                }
                Some(Err(error)) => self.refuse(error.into()).await?,
                None => self.no_such_method().await?,
            },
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
        let interface = json::shorten(interface).into();
        self.send_error(StandardError::InterfaceNotFound { interface }, "no such interface").await
    }

    async fn no_such_method(&mut self) -> io::Result<()> {
        let method = self.method.clone().into();
        self.send_error(StandardError::MethodNotFound { method }, "no such method").await
    }

    async fn send_error(&mut self, error: impl Serialize, reason: &str) -> io::Result<()> {
        let mut error = serde_json::to_value(error)?;
        let name = error["error"].as_str().unwrap_or_default();
        // Its reason can quote the faulty value, which may be a secret. The field says enough.
        let field =
            error["parameters"]["field"].as_str().filter(|_| name.ends_with(".InvalidRequest"));
        let reason = field.map_or(reason.into(), |field| format!("invalid: {field}"));
        let Subject { execution, request_id, project, placement, actor, grant } = &self.subject;
        let short = |text: &Option<String>| text.as_ref().map(json::shorten);
        warn!(
            message_id = journal::REQUEST_REFUSED,
            stillmade_method = self.method,
            stillmade_error = name,
            stillmade_cause = error["parameters"]["cause"].as_str(),
            stillmade_reason = reason,
            stillmade_execution_id = short(execution),
            stillmade_request_id = short(request_id),
            stillmade_project = short(project),
            stillmade_placement = short(placement),
            stillmade_actor = short(actor),
            stillmade_grant = short(grant),
            "Refused a call with {name}: {reason:?}",
        );
        // The reference clients expect the key, even for an error without fields.
        if error["parameters"].is_null() {
            error["parameters"] = json!({});
        }
        self.send(&error, &[]).await
    }

    async fn send(&mut self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        match self.mode {
            Mode::Oneway => Ok(()),
            _ => self.stream.send(message, fds).await,
        }
    }
}
