//! The socket to the supervisor, which the gate keeps as its standard input.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use nix::unistd::dup2_stdin;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use stillmade_gate::{Order, Report};
use stillmade_policy::layout;

use crate::error::Result;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(3));

pub struct Pipes {
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub stdin: Option<OwnedFd>,
}

impl Pipes {
    pub fn of(descriptors: Vec<OwnedFd>) -> Result<Self> {
        let mut pipes = descriptors.into_iter();
        let (stdout, stderr) =
            pipes.next().zip(pipes.next()).ok_or("the order has no log pipes")?;
        Ok(Self { stdout, stderr, stdin: pipes.next() })
    }
}

pub fn connect() -> Result<()> {
    Ok(dup2_stdin(UnixStream::connect(layout::GATE_SOCKET)?)?)
}

pub fn send(report: &Report, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
    let message = serde_json::to_string(report)? + "\0";
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    // One call is enough, because a blocking socket sends a message this short in one piece.
    sendmsg(io::stdin(), &[IoSlice::new(message.as_bytes())], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Waits for the next order. Returns `None` if the supervisor closes the socket to abandon the run.
pub fn receive() -> Result<Option<(Order, Vec<OwnedFd>)>> {
    let (mut message, mut descriptors) = (Vec::new(), Vec::new());
    while message.pop_if(|last| *last == 0).is_none() {
        let mut chunk = [0; 16 << 10];
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let slices = &mut [IoSliceMut::new(&mut chunk)];
        match recvmsg(io::stdin(), slices, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes {
            0 => return Ok(None),
            length => message.extend_from_slice(&chunk[..length]),
        }
        for received in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = received {
                descriptors.extend(received);
            }
        }
    }
    Ok(Some((serde_json::from_slice(&message)?, descriptors)))
}

pub fn await_close() -> Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
