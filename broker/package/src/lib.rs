//! Packages: a manifest, its files, its state, and operations with typed ports.
//!
//! `docs/glossary.md` defines the project's terms.

pub mod desktop;
mod ensure;
mod launcher;
mod manifest;
mod operation;
mod port;
mod session;
mod state;
mod work_folder;

pub use ensure::ensure;
pub use launcher::launcher;
pub use manifest::{MANIFEST_FILE, MAX_MANIFEST_BYTES, Manifest};
pub use operation::{ExportFile, Kind, Operation};
pub use port::{MAX_VALUES_BYTES, Port, PortType, Ports};
pub use session::{Launch, SESSION};
pub use state::State;
pub use work_folder::{EXPORTS_FOLDER, RESULT_FILE, check_apart};
