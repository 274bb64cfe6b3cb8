//! Reads and writes NUL-terminated messages, and the file descriptors that come with them, in
//! bounded memory.

use std::{
    ffi::CStr,
    io::{self, IoSlice, IoSliceMut},
    mem::{self, MaybeUninit},
    os::fd::{BorrowedFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::UnixStream,
};

use super::budget::{Budget, Reservation, SMALL_MESSAGE_BYTES, Transfer};

const READ_BYTES: usize = 64 << 10;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(8));

pub enum Message {
    Whole(Vec<u8>, Vec<OwnedFd>),
    /// The message is over the size limit. The stream skips the rest of the message.
    TooLarge,
    /// The message was dropped unfinished, because other connections were waiting for its memory.
    /// The stream skips the rest of the message.
    Stalled,
    Closed,
}

pub struct Stream {
    socket: UnixStream,
    max_bytes: usize,
    max_descriptors: usize,
    buffer: Vec<u8>,
    /// How much of the buffer is known to hold no NUL.
    searched: usize,
    skipping: bool,
    /// Each received descriptor, with the buffer's length when the descriptor arrived. The kernel
    /// ends a read at a message that carries descriptors, so that length identifies the message.
    descriptors: Vec<(usize, OwnedFd)>,
    budget: Option<Arc<Budget>>,
    /// The memory for a large message while it arrives, or for the buffers of a transfer of raw
    /// bytes.
    pub(super) reservation: Option<Reservation>,
}

impl Stream {
    pub fn new(socket: UnixStream, max_bytes: usize, max_descriptors: usize) -> Self {
        let (buffer, descriptors) = Default::default();
        Self {
            socket,
            max_bytes,
            max_descriptors,
            buffer,
            searched: 0,
            skipping: false,
            descriptors,
            budget: None,
            reservation: None,
        }
    }

    /// Makes the stream read a large message only once `budget` has room for the message.
    pub(super) fn within(self, budget: Arc<Budget>) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Returns the next message. Cancelling the future loses no data.
    pub async fn receive(&mut self) -> io::Result<Message> {
        loop {
            let text = CStr::from_bytes_until_nul(&self.buffer[self.searched..]);
            let nul = text.ok().map(CStr::count_bytes);
            let length = nul.map_or(self.buffer.len(), |index| self.searched + index);
            if self.skipping || length > self.max_bytes {
                self.take(length + usize::from(nul.is_some()));
                self.reservation = None;
                if !mem::replace(&mut self.skipping, nul.is_none()) {
                    return Ok(Message::TooLarge);
                }
            } else if nul.is_some() {
                let (mut bytes, descriptors) = self.take(length + 1);
                bytes.pop();
                return Ok(Message::Whole(bytes, descriptors));
            }
            if nul.is_some() {
                continue;
            }
            self.searched = self.buffer.len();
            match self.fill_within_budget().await? {
                Transfer::Moved(0) => return Ok(Message::Closed),
                Transfer::Moved(_) => {}
                Transfer::Stalled => {
                    self.take(self.buffer.len());
                    self.skipping = true;
                    return Ok(Message::Stalled);
                }
            }
        }
    }

    /// Returns once the peer has sent more or has disconnected. Cancelling the future loses no
    /// data.
    pub async fn has_input(&mut self) {
        if self.buffer.is_empty() {
            // The result can be ignored, because the next `receive` meets the same error or end of
            // file.
            let _ = self.fill(SMALL_MESSAGE_BYTES).await;
        }
    }

    /// Returns once the peer has closed its end. A peer that has only stopped writing does not
    /// count, because that peer can still read.
    pub async fn hung_up(&mut self) {
        const RECHECK: Duration = Duration::from_secs(1);
        loop {
            self.has_input().await;
            let mut socket = [PollFd::new(&self.socket, PollFlags::empty())];
            if poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0) {
                return;
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    pub async fn send(
        &mut self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.send_frame(&frame(message)?, descriptors, None).await
    }

    /// Sends an encoded message. `reservation` is the memory that `bytes` occupy, which a client
    /// may hold only while it keeps reading.
    pub(super) async fn send_frame(
        &mut self,
        bytes: &[u8],
        descriptors: &[BorrowedFd<'_>],
        mut reservation: Option<Reservation>,
    ) -> io::Result<()> {
        let first_part = || {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty() {
                assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
            }
            Ok(sendmsg(&self.socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
        };
        let first_part = self.socket.async_io(Interest::WRITABLE, first_part);
        let sent = paced(&mut reservation, first_part).await?;
        write_all(&mut self.socket, &bytes[sent..], &mut reservation).await
    }

    /// Fills `bytes` with the raw bytes that follow an upgraded call.
    pub async fn read_raw(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let (early, _) = self.take(self.buffer.len().min(bytes.len()));
        bytes[..early.len()].copy_from_slice(&early);
        let mut filled = early.len();
        while filled < bytes.len() {
            match paced(&mut self.reservation, self.socket.read(&mut bytes[filled..])).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => filled += read,
            }
        }
        Ok(())
    }

    pub async fn write_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        write_all(&mut self.socket, bytes, &mut self.reservation).await
    }

    fn take(&mut self, length: usize) -> (Vec<u8>, Vec<OwnedFd>) {
        // The taken part keeps the allocation, so an idle connection holds none.
        let rest = self.buffer.split_off(length);
        let theirs = self.descriptors.extract_if(.., |(end, _)| *end <= length);
        let descriptors = theirs.map(|(_, descriptor)| descriptor).collect();
        self.descriptors.iter_mut().for_each(|(end, _)| *end -= length);
        self.searched = 0;
        (mem::replace(&mut self.buffer, rest), descriptors)
    }

    /// Reads more input. A large message reserves room for the longest possible message at once, so
    /// that reading can always finish.
    async fn fill_within_budget(&mut self) -> io::Result<Transfer> {
        let Some(budget) = &self.budget else {
            return self.fill(READ_BYTES).await.map(Transfer::Moved);
        };
        let mut reservation = match self.reservation.take() {
            Some(reservation) => reservation,
            None if self.buffer.len() <= SMALL_MESSAGE_BYTES => {
                return self.fill(SMALL_MESSAGE_BYTES).await.map(Transfer::Moved);
            }
            None => budget.arriving_calls.reserve(self.max_bytes).await,
        };
        let read = reservation.pace(self.fill(READ_BYTES)).await?;
        if let Transfer::Moved(_) = read {
            self.reservation = Some(reservation);
        }
        Ok(read)
    }

    async fn fill(&mut self, max_bytes: usize) -> io::Result<usize> {
        let Self { socket, buffer, descriptors, max_descriptors, .. } = self;
        let read = || {
            let mut chunk = [0; READ_BYTES];
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let slices = &mut [IoSliceMut::new(&mut chunk[..max_bytes])];
            let length = recvmsg(&*socket, slices, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
            buffer.extend_from_slice(&chunk[..length]);
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(received) = message {
                    descriptors.extend(received.map(|descriptor| (buffer.len(), descriptor)));
                }
            }
            descriptors.truncate(*max_descriptors);
            Ok(length)
        };
        socket.async_io(Interest::READABLE, read).await
    }
}

/// Encodes a message as JSON with a terminating NUL.
pub(super) fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(0);
    bytes.shrink_to_fit();
    Ok(bytes)
}

async fn write_all(
    socket: &mut UnixStream,
    mut bytes: &[u8],
    reservation: &mut Option<Reservation>,
) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[paced(reservation, socket.write(bytes)).await?..];
    }
    Ok(())
}

/// Awaits one read or write. Fails if the peer stalls while it holds memory that other connections
/// are waiting for.
async fn paced(
    reservation: &mut Option<Reservation>,
    transfer: impl Future<Output = io::Result<usize>>,
) -> io::Result<usize> {
    let Some(reservation) = reservation else { return transfer.await };
    match reservation.pace(transfer).await? {
        Transfer::Moved(bytes) => Ok(bytes),
        Transfer::Stalled => Err(io::ErrorKind::TimedOut.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    fn pair(max_bytes: usize) -> (Stream, Stream) {
        let (near, far) = UnixStream::pair().unwrap();
        (Stream::new(near, max_bytes, 1), Stream::new(far, max_bytes, 1))
    }

    async fn whole(stream: &mut Stream) -> (String, usize) {
        let Message::Whole(bytes, descriptors) = stream.receive().await.unwrap() else { panic!() };
        (String::from_utf8(bytes).unwrap(), descriptors.len())
    }

    #[tokio::test]
    async fn an_oversized_message_is_reported_once_and_skipped() {
        let (mut near, mut far) = pair(4);
        near.write_raw(b"1234\x0012345").await.unwrap();
        assert_eq!(whole(&mut far).await.0, "1234");
        assert!(matches!(far.receive().await.unwrap(), Message::TooLarge));
        near.write_raw(b"67890123\0ok\0").await.unwrap();
        assert_eq!(whole(&mut far).await.0, "ok");
        drop(near);
        assert!(matches!(far.receive().await.unwrap(), Message::Closed));
    }

    #[tokio::test]
    async fn descriptors_stay_with_their_message_and_within_their_limit() {
        let (mut near, mut far) = pair(100);
        let stdin = io::stdin();
        near.send(&1, &[]).await.unwrap();
        near.send(&2, &[stdin.as_fd(), stdin.as_fd()]).await.unwrap();
        near.send(&3, &[]).await.unwrap();
        for (text, descriptors) in [("1", 0), ("2", 1), ("3", 0)] {
            assert_eq!(whole(&mut far).await, (text.into(), descriptors));
        }
    }

    #[tokio::test]
    async fn raw_bytes_may_arrive_with_the_message_before_them() {
        let (mut near, mut far) = pair(100);
        near.write_raw(b"call\0a\0bnext\0").await.unwrap();
        assert_eq!(whole(&mut far).await.0, "call");
        let mut raw = [0; 3];
        far.read_raw(&mut raw).await.unwrap();
        assert_eq!((&raw, whole(&mut far).await.0.as_str()), (b"a\0b", "next"));
    }
}
