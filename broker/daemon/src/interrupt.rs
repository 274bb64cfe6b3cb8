//! Lets an admin command notice that its client has gone, so that it does nothing later.

use std::{
    fs::File,
    io::{self, Read, Write},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::FutureExt;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use stillmade_protocol::{
    admin::Request,
    varlink::{Mode, Server},
};

/// How often a read or write that waits for the client's stream looks for an interrupt.
const RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// A pipe that is ready for writing takes this much without blocking.
const PIPE_WRITE_BYTES: usize = libc::PIPE_BUF;

#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

/// The client's end of a backup or a restore, which stops waiting once there is an interrupt.
pub struct InterruptibleFile {
    file: File,
    is_regular: bool,
    interrupt: Interrupt,
}

impl Interrupt {
    /// Fails once the client has gone. A command calls this before each change that it makes.
    pub fn check(&self) -> io::Result<()> {
        match self.0.load(Ordering::Relaxed) {
            // `Interrupted` would have the standard library try a read or write again.
            true => Err(io::Error::new(io::ErrorKind::BrokenPipe, "the command was interrupted")),
            false => Ok(()),
        }
    }

    /// Runs `command` to its end, since a change that it has begun must be finished. Meanwhile this
    /// watches the client.
    pub async fn watch<T>(
        &self,
        server: &mut Server<Request>,
        mode: Mode,
        command: impl Future<Output = T>,
    ) -> T {
        let mut command = pin!(command);
        tokio::select! {
            biased;
            () = abandoned(server, mode) => self.0.store(true, Ordering::Relaxed),
            value = &mut command => return value,
        }
        command.await
    }

    pub fn wrap(&self, file: File) -> io::Result<InterruptibleFile> {
        let is_regular = file.metadata()?.is_file();
        Ok(InterruptibleFile { file, is_regular, interrupt: self.clone() })
    }
}

/// Whether the client has gone already, as it may have while its call waited to be read.
pub fn is_abandoned(server: &mut Server<Request>, mode: Mode) -> bool {
    abandoned(server, mode).now_or_never().is_some()
}

/// A client that wants no reply does not give its call up by leaving.
async fn abandoned(server: &mut Server<Request>, mode: Mode) {
    match mode {
        Mode::Oneway => std::future::pending().await,
        _ => server.stream().hung_up().await,
    }
}

impl InterruptibleFile {
    /// The descriptor is shared with the client's shell, so it cannot be made non-blocking.
    fn await_ready(&self, flags: PollFlags) -> io::Result<()> {
        loop {
            self.interrupt.check()?;
            if self.is_regular || poll(&mut [PollFd::new(&self.file, flags)], Some(&RECHECK))? > 0 {
                return Ok(());
            }
        }
    }
}

impl Read for InterruptibleFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.await_ready(PollFlags::IN)?;
        self.file.read(buffer)
    }
}

impl Write for InterruptibleFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.await_ready(PollFlags::OUT)?;
        let most = if self.is_regular { bytes.len() } else { bytes.len().min(PIPE_WRITE_BYTES) };
        self.file.write(&bytes[..most])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
