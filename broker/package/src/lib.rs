//! Packages: a manifest, its files, its state, and operations with typed ports.
//!
//! `docs/glossary.md` defines the project's terms.

mod adapter;
pub mod argument;
pub mod desktop;
mod ensure;
mod format;
mod launcher;
mod manifest;
mod operation;
mod port;
mod port_type;
mod session;
mod state;
mod work_folder;

pub use adapter::{AdapterStep, GenericAdapter};
pub use ensure::ensure;
pub use format::{Format, extension_of, is_extension};
pub use launcher::{launcher, program_behind};
pub use manifest::{MANIFEST_FILE, MAX_MANIFEST_BYTES, Manifest};
pub use operation::{ExportFile, Kind, Operation, may_read_request, type_by_name};
pub use port::{MAX_VALUES_BYTES, Port, Ports};
pub use port_type::{MAX_SEQUENCE_ITEMS, PortType};
pub use session::{Launch, SESSION};
pub use state::State;
pub use work_folder::{EXPORTS_FOLDER, RESULT_FILE, STDOUT_FILE, check_apart};
