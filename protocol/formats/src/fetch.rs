//! What the broker and the driver of a fetch say to each other.

use serde::{Deserialize, Serialize};

/// The proxy answers this path with the addresses that the job must be unable to reach.
pub const PROBE_PATH: &str = "/probe";
/// The only repository that a job can name. The proxy knows which one it is.
pub const REPOSITORY_PATH: &str = "/repository";
/// Below `/work`.
pub const PACK_FILE: &str = "source.pack";
/// Enough to ask for every file of the largest tree.
pub const MAX_REQUEST_BYTES: u64 = 20 << 20;

/// What the driver's `fetch` finds at `/inputs/order.json`.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Commit { revision: Option<String>, without_blobs: bool },
    Blobs(Vec<String>),
}

/// None of it is believed before the pack has been verified.
#[derive(Serialize, Deserialize)]
pub struct Delivery {
    /// The ID of a commit or a tag, or the start of one.
    pub head: String,
    pub reference: Option<String>,
    pub is_sha256: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Obstacle {
    /// With some of the refs that there are.
    Unknown(Vec<String>),
    Ambiguous(Vec<String>),
    /// With Git's last words.
    Corrupt(String),
    Stalled,
    Other(String),
}
