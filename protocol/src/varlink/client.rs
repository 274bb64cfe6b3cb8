//! The calling end of one connection.

use std::{
    io,
    marker::PhantomData,
    os::fd::{BorrowedFd, OwnedFd},
    path::Path,
};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::net::UnixStream;

use super::{
    interface::{Interface, MAX_REPLY_BYTES, Method, Mode},
    stream::{Message, Stream},
};
use crate::json;

#[derive(Debug, thiserror::Error)]
pub enum CallError<E> {
    /// The server answered with one of the interface's own errors.
    #[error("{0}")]
    Refused(E),
    /// No usable answer came, so the call may or may not have had its effect.
    #[error(transparent)]
    Lost(#[from] io::Error),
}

pub struct Client<I> {
    stream: Stream,
    interface: PhantomData<fn() -> I>,
}

#[derive(Debug, Serialize)]
struct Envelope {
    method: &'static str,
    parameters: Box<RawValue>,
}

#[derive(Deserialize)]
struct Reply<'a> {
    error: Option<String>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
}

impl<I: Interface> Client<I> {
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<Self> {
        let stream =
            Stream::new(UnixStream::connect(path).await?, MAX_REPLY_BYTES, I::MAX_DESCRIPTORS);
        Ok(Self { stream, interface: PhantomData })
    }

    pub async fn call<M>(&mut self, method: &M) -> Result<M::Reply, CallError<I::Error>>
    where
        M: Method<Interface = I>,
    {
        self.call_with(method, &[]).await
    }

    pub async fn call_with<M: Method<Interface = I>>(
        &mut self,
        method: &M,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<M::Reply, CallError<I::Error>> {
        self.send(method, Mode::Reply, descriptors).await?;
        Ok(self.receive::<M>().await?.0)
    }

    pub async fn send<M: Method<Interface = I>>(
        &mut self,
        method: &M,
        mode: Mode,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let parameters = serde_json::value::to_raw_value(method)?;
        let call = zlink::Call::new(Envelope { method: M::NAME, parameters })
            .set_more(mode == Mode::More)
            .set_upgrade(mode == Mode::Upgrade)
            .set_oneway(mode == Mode::Oneway);
        self.stream.send(&call, descriptors).await
    }

    /// Returns the next reply, which must answer a call of `M`. Cancelling the future loses no
    /// data.
    pub async fn receive<M: Method<Interface = I>>(
        &mut self,
    ) -> Result<(M::Reply, Vec<OwnedFd>), CallError<I::Error>> {
        let (bytes, descriptors) = match self.stream.receive().await? {
            Message::Whole(bytes, descriptors) => (bytes, descriptors),
            Message::TooLarge => Err(io::Error::other("the reply is too large"))?,
            Message::Stalled => unreachable!("a client's stream has no budget"),
            Message::Closed => Err(io::Error::other("the connection closed before the reply"))?,
        };
        let reply: Reply = serde_json::from_slice(&bytes).map_err(io::Error::from)?;
        if let Some(name) = reply.error {
            let unknown = |_| io::Error::other(format!("the call failed with {name}"));
            return Err(CallError::Refused(serde_json::from_slice(&bytes).map_err(unknown)?));
        }
        let parameters = reply.parameters.map_or("{}", RawValue::get);
        Ok((json::decode(parameters).map_err(io::Error::other)?, descriptors))
    }

    pub fn stream(&mut self) -> &mut Stream {
        &mut self.stream
    }
}
