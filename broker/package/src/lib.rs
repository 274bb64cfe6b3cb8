//! Compute packages: a manifest, its files, and operations with typed ports.

mod manifest;
mod port;

pub use manifest::{MANIFEST_FILE, MAX_MANIFEST_BYTES, Manifest, Operation};
pub use port::{MAX_VALUES_BYTES, Port, PortType, Ports};
