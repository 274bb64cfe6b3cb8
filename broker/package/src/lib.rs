//! Compute packages: a manifest, its files, its state, and operations with typed ports.

mod manifest;
mod operation;
mod port;
mod state;

pub use manifest::{MANIFEST_FILE, MAX_MANIFEST_BYTES, Manifest};
pub use operation::{ExportFile, Operation, RESULT_FILE};
pub use port::{MAX_VALUES_BYTES, Port, PortType, Ports};
pub use state::State;
