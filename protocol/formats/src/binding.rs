//! What the broker tells the driver about a command whose ports are bound by its manifest.

use serde::{Deserialize, Serialize};

/// The binding's file in `/inputs`. No port's file has this name, because a port starts with a letter.
pub const BINDING_FILE: &str = ".binding.json";

/// A relative path is relative to `/work`.
#[derive(Serialize, Deserialize)]
pub struct Binding {
    /// The arguments to add to the command.
    pub arguments: Vec<String>,
    /// The folders to make first, because many programs write only into one that exists.
    pub folders: Vec<String>,
    /// The files or folders to copy first, each with its destination.
    pub copies: Vec<(String, String)>,
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    /// The exit statuses that the driver reports as 0.
    pub success_statuses: Vec<u8>,
}
