//! Everything that the broker keeps: records in SQLite, and blobs and trees named by their digests.
//!
//! Start at [`Store`]. Its calls block, and whatever a call has written is durable when it returns.
//!
//! `docs/glossary.md` defines the project's terms.

mod backup;
mod blobs;
mod cache;
mod check;
mod collect;
mod content;
mod database;
mod evict;
mod folder;
mod holding;
mod pins;
mod readers;
mod records;
mod schema;
mod space;
mod store;
mod subscribers;
mod temp_file;
mod usage;

pub use backup::UnpackedBackup;
pub use blobs::{BlobHandle, Draft, NewBlob};
pub use cache::Cache;
pub use content::{Content, NewTree, SealedTree};
pub use records::{
    admissions::{Admissions, ReviewBasis},
    candidates::CandidateKeys,
    claims::OrphanedJob,
    connection::Records,
    documents::Document,
    holds::{Hold, Pinned},
    jobs::Jobs,
    parts::{Part, StateParts},
    placements::{AppliedInputs, Setting},
    receipts::{ChainPosition, Receipts},
    recovery_points::RecoveryPoint,
    revisions::{NewRevision, Revisions},
};
pub use space::{HEADROOM_BYTES, Priority, Reservation, ReservingWriter, Space, file_cost};
pub use store::{ROOT, Store};
pub use temp_file::TempFile;
