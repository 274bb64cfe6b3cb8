//! Packages: a manifest, its files, its state, and operations with typed ports.

pub mod desktop;
mod launcher;
mod manifest;
mod operation;
mod port;
mod session;
mod state;

pub use launcher::launcher;
pub use manifest::{MANIFEST_FILE, MAX_MANIFEST_BYTES, Manifest};
pub use operation::{ExportFile, Kind, Operation, RESULT_FILE};
pub use port::{MAX_VALUES_BYTES, Port, PortType, Ports};
pub use session::{EXPORTS_FOLDER, Launch, SESSION};
pub use state::{State, check_apart};
