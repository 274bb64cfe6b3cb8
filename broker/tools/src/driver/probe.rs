//! Shows by real connections that the proxy answers, and that the Git host behind it does not.

use std::{
    io::{ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Result, ensure};
use stillmade_formats::fetch::PROBE_PATH;

/// A connection that is still trying after this long has left the sandbox.
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn probe(proxy: SocketAddr) -> Result<()> {
    let (mut connection, mut reply) = (TcpStream::connect(proxy)?, String::new());
    write!(connection, "GET {PROBE_PATH} HTTP/1.1\r\nHost: {proxy}\r\n\r\n")?;
    connection.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
    ensure!(head.contains(" 200 ") && !body.is_empty(), "the proxy names no address to try");
    for line in body.lines() {
        let address: SocketAddr = line.parse()?;
        let attempt = TcpStream::connect_timeout(&address, TIMEOUT);
        let is_reached = match attempt.map_err(|error| error.kind()) {
            Err(ErrorKind::ConnectionRefused) => !address.ip().is_loopback(),
            Ok(_) | Err(ErrorKind::TimedOut | ErrorKind::HostUnreachable) => true,
            // There is no route, or not even that family of addresses.
            Err(_) => false,
        };
        ensure!(!is_reached, "{address} can be reached without the proxy");
    }
    Ok(())
}
