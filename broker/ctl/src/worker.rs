//! Calls the broker, on its host interface or on its admin interface.

use std::{
    cell::Cell,
    env, io,
    os::fd::BorrowedFd,
    path::{Path, PathBuf},
    time::Duration,
};

use stillmade_protocol::{
    admin,
    varlink::{CallError, Client, Interface, Method, Mode},
    worker::{self, Error, Request},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    error::{CommandError, Result, broker_lost, refuse},
    output::note,
    shell::this_command,
};

const BUSY_PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub type Connection = Client<Request>;

/// A signal notifies this, so that an interrupted command does not go on to submit its work.
pub static STOP_RETRYING: Notify = Notify::const_new();

thread_local! {
    /// The connection that the next call reuses. Over a forwarded socket, a new connection for each
    /// of a package's files would be slow.
    static IDLE: Cell<Option<Connection>> = const { Cell::new(None) };
}

/// Calls a method of the host interface.
pub async fn call<M: Method<Interface = Request>>(request: &M) -> Result<M::Reply> {
    let (connection, reply) = begin(request, Mode::Reply).await?;
    release(connection);
    Ok(reply)
}

/// Calls a method that sends many replies, until `on_reply` returns a value.
pub async fn watch<M: Method<Interface = Request>, T>(
    request: &M,
    mut on_reply: impl FnMut(M::Reply) -> Option<T>,
) -> Result<T> {
    let (mut connection, mut reply) = begin(request, Mode::More).await?;
    loop {
        if let Some(value) = on_reply(reply) {
            return Ok(value);
        }
        (reply, _) = connection.receive::<M>().await?;
    }
}

/// Sends a call, and returns the first reply with the connection on which the call continues. A call
/// that is refused as `Busy` has changed nothing, so it is sent again for up to [`BUSY_PATIENCE`].
pub async fn begin<M: Method<Interface = Request>>(
    request: &M,
    mode: Mode,
) -> Result<(Connection, M::Reply)> {
    let (deadline, mut pause) = (Instant::now() + BUSY_PATIENCE, FIRST_PAUSE);
    loop {
        let mut connection = send(request, mode).await?;
        match connection.receive::<M>().await {
            Err(CallError::Refused(Error::Busy { reason })) if Instant::now() < deadline => {
                if pause == FIRST_PAUSE {
                    note!("==> {reason}; trying again for up to {} s", BUSY_PATIENCE.as_secs());
                }
                let next_try = deadline.min(Instant::now() + pause);
                if timeout_at(next_try, STOP_RETRYING.notified()).await.is_ok() {
                    return Err(Error::Busy { reason }.into());
                }
                pause = LONGEST_PAUSE.min(2 * pause);
            }
            reply => return Ok((connection, reply?.0)),
        }
    }
}

/// Sends a call without waiting for a reply.
pub async fn send(request: &impl Method<Interface = Request>, mode: Mode) -> Result<Connection> {
    // Sending fails if the broker has closed the idle connection. The broker has then received no
    // whole call, so a new connection cannot repeat anything.
    if let Some(mut idle) = IDLE.take()
        && idle.send(request, mode, &[]).await.is_ok()
    {
        return Ok(idle);
    }
    let mut connection = connect().await?;
    connection.send(request, mode, &[]).await.map_err(broker_lost)?;
    Ok(connection)
}

/// Keeps a connection whose call is complete, for the next call.
pub fn release(connection: Connection) {
    IDLE.set(Some(connection));
}

/// Calls `follow`, and calls it again if the connection is lost. A broker that has restarted still
/// knows its jobs and candidates.
pub async fn through_restarts<T>(mut follow: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    const RESTARTS: u32 = 5;
    for _ in 0..RESTARTS {
        match follow().await {
            Err(error) if error.is_connection_lost => release(reconnect().await?),
            result => return result,
        }
    }
    follow().await
}

/// Keeps trying to connect while the socket restarts, as it does during an upgrade.
async fn reconnect() -> Result<Connection> {
    const PAUSE: Duration = Duration::from_millis(250);
    const ATTEMPTS: u32 = 120;
    for _ in 1..ATTEMPTS {
        if let Ok(connection) = connect().await {
            return Ok(connection);
        }
        sleep(PAUSE).await;
    }
    connect().await
}

async fn connect() -> Result<Connection> {
    connect_to(&forwarded_socket().unwrap_or(worker::SOCKET.into())).await
}

/// Calls a method of the admin interface.
pub async fn call_as_admin<M: Method<Interface = admin::Request>>(request: &M) -> Result<M::Reply> {
    call_as_admin_with(request, &[]).await
}

pub async fn call_as_admin_with<M: Method<Interface = admin::Request>>(
    request: &M,
    files: &[BorrowedFd<'_>],
) -> Result<M::Reply> {
    Ok(connect_as_admin().await?.call_with(request, files).await?)
}

pub async fn connect_as_admin() -> Result<Client<admin::Request>> {
    expect_admin()?;
    connect_to(admin::SOCKET.as_ref()).await
}

pub fn is_admin() -> bool {
    expect_admin().is_ok()
}

pub fn expect_admin() -> Result<()> {
    if forwarded_socket().is_some() {
        refuse!(
            "only root may do this, on the worker itself, but STILLMADE_SOCKET is set; on the worker, run: sudo env -u STILLMADE_SOCKET {}",
            this_command()
        );
    }
    if !rustix::process::geteuid().is_root() {
        refuse!("only root may do this; run: sudo {}", this_command());
    }
    Ok(())
}

fn forwarded_socket() -> Option<PathBuf> {
    env::var_os("STILLMADE_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from)
}

async fn connect_to<I: Interface>(socket: &Path) -> Result<Client<I>> {
    Client::connect(socket).await.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => CommandError::refused(
            "only root and the group stillmade-host may use this worker; to join the group, run this and log in again: sudo usermod -aG stillmade-host $USER",
        ),
        _ => CommandError::fault(format!(
            "cannot reach {}: {error}; to start the broker, run on the worker: sudo systemctl start stillmade-broker.socket",
            socket.display()
        )),
    })
}
