//! What the supervisor and a gate say to each other, as NUL-terminated JSON on a socket.
//! Both ends come from one package, so this format is not versioned.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stillmade_policy::layout::TreeMount;

/// How long a gate with a running command goes without a report.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
pub const MAX_REPORT_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Open the proxy's port. A socket belongs to the network namespace that it was made in.
    Listen,
    /// Everything but the trees is mounted, so all but the commands can be made ready. It carries
    /// the job's standard output, its error and any input, as descriptors.
    Settle { environment: Vec<(String, String)> },
    /// The release.
    Launch { commands: Vec<Vec<String>>, trees: Vec<TreeMount>, cores: Vec<usize> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Holding. It carries the gate's pidfd.
    Ready,
    /// It carries the socket, of which the gate keeps no copy.
    Listening,
    /// It carries the pidfd of the child that is to become the first command.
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
    /// The gate cannot do its work, which is never the job's fault.
    Broken {
        reason: String,
    },
}
