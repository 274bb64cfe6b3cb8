//! Shows by real connections that the proxy answers, and that the Git host behind it does not.

use std::{
    io::{ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use stillmade_formats::fetch::PROBE_PATH;

use crate::error::Result;

/// A connection that is still trying after this long has left the sandbox.
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn probe(proxy: SocketAddr) -> Result<()> {
    let (mut connection, mut reply) = (TcpStream::connect(proxy)?, String::new());
    write!(connection, "GET {PROBE_PATH} HTTP/1.1\r\nHost: {proxy}\r\n\r\n")?;
    connection.read_to_string(&mut reply)?;
    let body = reply
        .split_once("\r\n\r\n")
        .filter(|(head, body)| head.contains(" 200 ") && !body.is_empty());
    for line in body.ok_or("the proxy names no address to try")?.1.lines() {
        let address: SocketAddr = line.parse()?;
        match TcpStream::connect_timeout(&address, TIMEOUT).map_err(|error| error.kind()) {
            Err(ErrorKind::ConnectionRefused) if address.ip().is_loopback() => {}
            Ok(_)
            | Err(
                ErrorKind::ConnectionRefused | ErrorKind::TimedOut | ErrorKind::HostUnreachable,
            ) => {
                return Err(format!("{address} can be reached without the proxy").into());
            }
            // There is no route, or not even that family of addresses.
            Err(_) => {}
        }
    }
    Ok(())
}
