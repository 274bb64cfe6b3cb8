//! The messages between the broker and the driver, which is the program that runs Git inside a
//! fetch job.

use serde::{Deserialize, Serialize};

/// The proxy answers this path with the addresses that the job must be unable to reach.
pub const PROBE_PATH: &str = "/probe";
/// A job asks the proxy for this path, and only the proxy knows which repository the path stands
/// for.
pub const REPOSITORY_PATH: &str = "/repository";
/// The driver writes the fetched Git pack to this file in `/work`.
pub const PACK_FILE: &str = "source.pack";
/// This limit is large enough for a request that names every file of the largest tree.
pub const MAX_REQUEST_BYTES: u64 = 20 << 20;

/// The request that the driver's `fetch` command reads from `/inputs/order.json`.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Commit { revision: Option<String>, without_blobs: bool },
    Blobs(Vec<String>),
}

/// What the driver says that it fetched. The broker trusts none of this until it has verified the
/// pack.
#[derive(Serialize, Deserialize)]
pub struct Delivery {
    /// The ID of a commit or a tag, which may be abbreviated.
    pub head: String,
    pub reference: Option<String>,
    pub is_sha256: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Obstacle {
    /// The repository has no such revision. The list holds some of the refs that exist.
    Unknown(Vec<String>),
    Ambiguous(Vec<String>),
    /// The repository's data is corrupt. The text is the end of Git's error output.
    Corrupt(String),
    Stalled,
    Other(String),
}
