//! Varlink over a Unix socket, for daemons that run a task for each connection.
//!
//! zlink supplies the messages, the errors and `org.varlink.service`. zlink's own server is not
//! used, because that server takes one call at a time, waits on a client that does not read, and
//! buffers 100 MiB.

mod budget;
mod client;
pub(crate) mod interface;
mod parse;
mod server;
mod stream;

pub use budget::Budget;
pub use client::{CallError, Client};
pub use interface::*;
pub use server::{Call, Server};
pub use stream::{Message, Stream};
