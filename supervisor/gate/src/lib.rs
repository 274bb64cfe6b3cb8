//! What the supervisor and a gate say to each other, as NUL-terminated JSON on a socket.
//! Both ends come from one package, so this format is not versioned.
//!
//! `docs/glossary.md` defines the project's terms.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stillmade_policy::layout::TreeMount;

/// How often a gate reports while a command runs, so that the supervisor can detect a stuck gate.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
pub const MAX_REPORT_BYTES: usize = 4096;

/// A message from the supervisor to a gate.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Open the Git proxy's port. The gate must do this, because a socket belongs to the network
    /// namespace in which it was created.
    Listen,
    /// Every mount except the staged trees is attached, so get ready to run a command. The message
    /// carries the job's standard output, standard error and optional input as descriptors.
    Settle { environment: Vec<(String, String)> },
    /// The sandbox has passed its checks, so run the job's commands in order.
    Launch { commands: Vec<Vec<String>>, trees: Vec<TreeMount>, cores: Vec<usize> },
}

/// A message from a gate to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The gate has started and is waiting for orders. The message carries the gate's pidfd.
    Ready,
    /// Answers [`Order::Listen`] with the listening socket. The gate keeps no copy of the socket.
    Listening,
    /// Answers [`Order::Settle`] with the pidfd of the child that will become the first command.
    Settled,
    Running {
        command: usize,
    },
    Exited {
        status: i32,
    },
    Signaled {
        signal: i32,
    },
    NotStarted {
        errno: i32,
    },
    /// The gate itself has failed, which is never the job's fault.
    Broken {
        reason: String,
    },
}
