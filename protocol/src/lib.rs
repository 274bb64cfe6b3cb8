//! What the worker's processes say to each other and to the journal. It holds no decisions.

pub mod daemon;
mod digest;
mod identifier;
pub mod journal;
pub mod json;
mod path;
pub mod runtime;
pub mod supervisor;
pub mod tree;
pub mod varlink;
pub mod worker;

pub use digest::{Digest, HashingWriter};
pub use identifier::{CaptureId, ExecutionId, Invalid, Name, RequestId, RunId};
pub use path::RelativePath;
